//! Puts links, files and mount points into the directory that becomes the sandbox's home.
//!
//! An earlier container may have written all that is there, so no link in it is ever followed.

use std::fs::File;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::path::Path;

use anyhow::{Context, Result};
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use super::user::User;
use crate::support::files;

pub struct Home<'a> {
    pub top: OwnedFd,
    pub user: &'a User,
}

fn kind_of(directory: &OwnedFd, name: &Path) -> Option<FileType> {
    Some(files::kind(
        &fs::statat(directory, name, AtFlags::SYMLINK_NOFOLLOW).ok()?,
    ))
}

/// What stands where we need something else may be the agent's work, so it is kept beside.
fn set_aside(directory: &OwnedFd, name: &Path) -> rustix::io::Result<()> {
    let attempt = |number| {
        let aside = format!("{}.moved-{number}", name.display());
        fs::renameat_with(
            directory,
            name,
            directory,
            aside,
            fs::RenameFlags::NOREPLACE,
        )
    };
    (1..)
        .map(attempt)
        .find(|moved| *moved != Err(Errno::EXIST))
        .unwrap_or(Ok(()))
}

impl Home<'_> {
    pub fn directory(&self, path: &Path) -> rustix::io::Result<OwnedFd> {
        let how = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
        let open = || files::resolve(&self.top, path, OFlags::PATH | OFlags::DIRECTORY, how);
        if let Ok(directory) = open() {
            return Ok(directory);
        }
        let (parent, name) = self.place(path)?;
        if kind_of(&parent, name).is_some_and(|kind| kind != FileType::Directory) {
            set_aside(&parent, name)?;
        }
        match fs::mkdirat(&parent, name, Mode::from(0o700)) {
            Ok(()) | Err(Errno::EXIST) => self.user.give(&parent, name).and_then(|()| open()),
            Err(failure) => Err(failure),
        }
    }

    /// The directory that holds `path`, which is made if need be, and the last name.
    fn place<'p>(&self, path: &'p Path) -> rustix::io::Result<(OwnedFd, &'p Path)> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        Ok((self.directory(parent)?, name.as_ref()))
    }

    pub fn link(&self, path: &Path, target: &Path) -> rustix::io::Result<()> {
        let (parent, name) = self.place(path)?;
        match (
            kind_of(&parent, name),
            fs::readlinkat(&parent, name, Vec::new()),
        ) {
            (_, Ok(old)) if old.as_bytes() == target.as_os_str().as_encoded_bytes() => {
                return Ok(());
            }
            (Some(FileType::Symlink), _) => fs::unlinkat(&parent, name, AtFlags::empty())?,
            (Some(_), _) => set_aside(&parent, name)?,
            (None, _) => {}
        }
        match fs::symlinkat(target, &parent, name) {
            Err(Errno::EXIST) => Ok(()),
            made => made,
        }
    }

    /// Makes an empty file, unless a file is there.
    pub fn touch(&self, path: &Path) -> Result<()> {
        let (parent, name) = self.place(path)?;
        match kind_of(&parent, name) {
            Some(FileType::RegularFile) => Ok(()),
            _ => self.write(path, b"", 0o600).map(drop),
        }
    }

    /// Replaces the file, so that another sandbox with this home sees the old one or the new.
    pub fn write(&self, path: &Path, content: &[u8], mode: u32) -> Result<File> {
        let write = || -> Result<File> {
            let (parent, name) = self.place(path)?;
            if kind_of(&parent, name).is_some_and(|kind| kind != FileType::RegularFile) {
                set_aside(&parent, name)?;
            }
            let draft = format!(".construct-runc-{}", std::process::id());
            let _ = fs::unlinkat(&parent, &draft, AtFlags::empty());
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let mut file = File::from(fs::openat(&parent, &draft, flags, Mode::from(mode))?);
            file.write_all(content)?;
            self.user.give(&file, "")?;
            fs::renameat(&parent, &draft, &parent, name)?;
            Ok(file)
        };
        write().with_context(|| format!("write ~/{} in the sandbox's home", path.display()))
    }

    /// A handle to what is at `path`, if that is reached without a link.
    pub fn find(&self, path: &Path) -> Option<File> {
        files::in_root_literally(&self.top, path)
            .ok()
            .map(File::from)
    }
}
