//! The container's root, and the places in it where something is to be mounted.
//!
//! A target is used through its descriptor, so no link can be swapped in later (CVE-2021-30465).

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use anyhow::{Result, bail, ensure};
use rustix::fs::{
    AtFlags, FileType, Mode, OFlags, PROC_SUPER_MAGIC, ResolveFlags, StatxFlags, mkdirat, mknodat,
    statx,
};
use rustix::io::Errno;

use crate::plan::Outcome;
use crate::support::{files, links};

/// The files under `/proc` that lxcfs and the like may replace.
const REPLACEABLE_IN_PROC: [&str; 10] = [
    "/proc/cpuinfo",
    "/proc/diskstats",
    "/proc/loadavg",
    "/proc/meminfo",
    "/proc/slabinfo",
    "/proc/stat",
    "/proc/swaps",
    "/proc/sys/crypto/fips_enabled",
    "/proc/sys/kernel/ns_last_pid",
    "/proc/uptime",
];

pub struct Root(pub OwnedFd);

/// A file within the root.
pub struct Target {
    pub file: OwnedFd,
    /// Says whether a link led there.
    pub outcome: Outcome,
}

impl AsFd for Root {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl From<OwnedFd> for Target {
    fn from(file: OwnedFd) -> Self {
        let outcome = Outcome::Done;
        Self { file, outcome }
    }
}

impl Root {
    fn without_links(&self, path: &Path) -> rustix::io::Result<OwnedFd> {
        let how = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS;
        files::resolve(self, path, OFlags::PATH, how)
    }

    /// `None` if it is absent or a link is in the way.
    pub fn find_literally(&self, path: &Path) -> rustix::io::Result<Option<OwnedFd>> {
        match self.without_links(path) {
            Err(Errno::LOOP) => Ok(None),
            found => files::if_present(found),
        }
    }

    pub fn find(&self, path: &Path) -> rustix::io::Result<Target> {
        match self.without_links(path) {
            Err(Errno::LOOP) => Ok(Target {
                file: files::in_root(self, path)?,
                outcome: Outcome::DoneAt(links::resolve(self, path)?),
            }),
            found => found.map(Into::into),
        }
    }

    /// Makes what is missing, also behind a dangling link, and never outside (CVE-2024-45310).
    pub fn ensure(&self, path: &Path, is_directory: bool) -> rustix::io::Result<Target> {
        match self.make(path, is_directory) {
            Err(Errno::LOOP) => {}
            made => return made.map(Into::into),
        }
        match self.find(path) {
            Err(Errno::NOENT) => {
                let real = links::resolve(self, path)?;
                Ok(Target {
                    file: self.make(&real, is_directory)?,
                    outcome: Outcome::DoneAt(real),
                })
            }
            found => found,
        }
    }

    fn make(&self, path: &Path, is_directory: bool) -> rustix::io::Result<OwnedFd> {
        let directory = match (self.without_links(path), path.parent()) {
            (Err(Errno::NOENT), Some(parent)) => self.make(parent, true)?,
            (found, _) => return found,
        };
        let made = match path.file_name() {
            Some(name) if is_directory => mkdirat(&directory, name, Mode::from(0o755)),
            Some(name) => mknodat(
                &directory,
                name,
                FileType::RegularFile,
                Mode::from(0o644),
                0,
            ),
            None => Ok(()),
        };
        if made != Err(Errno::EXIST) {
            made?;
        }
        self.without_links(path)
    }

    /// The target of an ordinary mount: anywhere but on the root or in `/proc` (CVE-2019-16884).
    pub(super) fn for_mount(&self, destination: &Path, is_directory: bool) -> Result<Target> {
        const IN_PROC: &str = "it cannot be mounted because it is inside /proc";
        if REPLACEABLE_IN_PROC
            .iter()
            .any(|path| destination.as_os_str() == *path)
        {
            return Ok(files::in_root_literally(self, destination)?.into());
        }
        ensure!(!destination.starts_with("/proc"), IN_PROC);
        let target = self.ensure(destination, is_directory)?;
        ensure!(!is_procfs(&target.file)?, IN_PROC);
        ensure!(
            !self.is(&target.file)?,
            "it cannot be mounted over the container's root"
        );
        if is_directory != files::is_directory(&target.file)? {
            bail!(
                anyhow::Error::new(Errno::NOTDIR)
                    .context("one is a directory and the other a file")
            );
        }
        Ok(target)
    }

    /// A mount on the root would not be seen, since the process is already beneath it.
    pub(super) fn is(&self, file: &OwnedFd) -> rustix::io::Result<bool> {
        let identify = |file| {
            let found = statx(
                file,
                "",
                AtFlags::EMPTY_PATH,
                StatxFlags::MNT_ID | StatxFlags::INO,
            );
            found.map(|found| (found.stx_mnt_id, found.stx_ino))
        };
        Ok(identify(file)? == identify(&self.0)?)
    }

    /// The target of procfs or sysfs. Behind a link, the masks would miss it (CVE-2023-28642).
    pub(super) fn for_kernel(&self, destination: &Path) -> Result<Target> {
        match self.make(destination, true) {
            Ok(target) if files::is_directory(&target)? => Ok(target.into()),
            Ok(_) | Err(Errno::LOOP) => bail!(
                "its mount point must be a directory, and the image has a link or a file there"
            ),
            Err(error) => Err(error.into()),
        }
    }
}

pub(super) fn is_procfs(file: &OwnedFd) -> rustix::io::Result<bool> {
    Ok(rustix::fs::fstatfs(file)?.f_type == PROC_SUPER_MAGIC)
}
