//! The first entries of a directory. One listing spares a look-up of each name that is not there.

use std::ffi::{OsStr, OsString};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{FileType, Mode, OFlags, RawDir};

const MOST_ENTRIES: usize = 64;

#[derive(Default)]
pub struct Listing {
    entries: Vec<(OsString, FileType)>,
    is_complete: bool,
}

impl Listing {
    /// One that cannot be read is empty and incomplete, so that it rules nothing out.
    pub fn of(directory: &Path) -> Self {
        let mut listing = Self::default();
        listing.is_complete = listing.read(directory) == Ok(true);
        listing
    }

    fn read(&mut self, directory: &Path) -> rustix::io::Result<bool> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let directory = rustix::fs::open(directory, flags, Mode::empty())?;
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut entries = RawDir::new(directory, &mut buffer);
        while let Some(entry) = entries.next() {
            let entry = entry?;
            if self.entries.len() == MOST_ENTRIES {
                return Ok(false);
            }
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if name != "." && name != ".." {
                self.entries.push((name.into(), entry.file_type()));
            }
        }
        Ok(true)
    }

    /// Whether `relative` is worth looking up. Some filesystems ignore letter case.
    pub fn may_have(&self, relative: &str) -> bool {
        let first = relative.split('/').next().unwrap_or_default();
        let mut names = self.entries.iter().map(|(name, _)| name);
        !self.is_complete || names.any(|name| name.eq_ignore_ascii_case(first))
    }

    pub fn subdirectories(&self) -> impl Iterator<Item = &OsStr> {
        let entries = self.entries.iter();
        entries
            .filter(|(_, kind)| matches!(kind, FileType::Directory | FileType::Unknown))
            .map(|(name, _)| name.as_os_str())
    }
}
