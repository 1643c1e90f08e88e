//! Tells the directories that a container could have written. What lies there must not choose what a
//! sandbox is shown.

use std::collections::HashMap;
use std::hash::Hasher;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result};

use crate::support::{dirs, files};

pub struct Trust {
    /// Holds a link to each directory that an earlier sandbox could write.
    record: PathBuf,
    home: PathBuf,
    /// Some toolchains are git checkouts, and no project for all that.
    pub toolchains: Vec<PathBuf>,
    writable: Vec<PathBuf>,
    known: HashMap<PathBuf, bool>,
}

/// A file name that stands for `path`, and is the same in every release.
pub fn digest(path: &Path) -> String {
    let mut hasher = siphasher::sip::SipHasher24::new();
    hasher.write(path.as_os_str().as_bytes());
    format!("{:016x}", hasher.finish())
}

impl Trust {
    pub fn new(home: &Path) -> Self {
        Self {
            record: dirs::data().join("written"),
            home: home.into(),
            toolchains: Vec::new(),
            writable: Vec::new(),
            known: HashMap::new(),
        }
    }

    pub fn distrust(&mut self, directory: &Path) {
        self.writable.push(directory.into());
        self.known.clear();
    }

    /// Tells later sandboxes what this one can write.
    pub fn remember(&self) -> Result<()> {
        for directory in &self.writable {
            let mark = || symlink(directory, self.record.join(digest(directory)));
            match mark() {
                Err(missing) if missing.kind() == io::ErrorKind::NotFound => {
                    files::private_directory(&self.record)?;
                    mark()
                }
                marked => marked,
            }
            .or_else(|failure| match failure.kind() {
                io::ErrorKind::AlreadyExists => Ok(()),
                _ => Err(failure),
            })
            .with_context(|| format!("write to {}", self.record.display()))?;
        }
        Ok(())
    }

    /// `directory` is free of links.
    pub fn holds(&mut self, directory: &Path) -> bool {
        let is_open_to_all =
            fs::metadata(directory).map_or(true, |found| found.mode() & 0o002 != 0);
        !is_open_to_all && !self.was_exposed(directory)
    }

    fn was_exposed(&mut self, directory: &Path) -> bool {
        let Some(parent) = directory.parent() else {
            return false;
        };
        if let Some(known) = self.known.get(directory) {
            return *known;
        }
        let exists = |path: PathBuf| fs::symlink_metadata(path).is_ok();
        // Engines leave no record, but what they are given is nearly always a work tree.
        let may_be_a_project = || {
            !self.home.starts_with(directory)
                && directory != Path::new("/etc")
                && !self.toolchains.iter().any(|it| directory.starts_with(it))
                && exists(directory.join(".git"))
        };
        let was_exposed = self.writable.iter().any(|it| it == directory)
            || Some(directory) == self.record.parent()
            || exists(self.record.join(digest(directory)))
            || may_be_a_project()
            || self.was_exposed(parent);
        self.known.insert(directory.into(), was_exposed);
        was_exposed
    }
}
