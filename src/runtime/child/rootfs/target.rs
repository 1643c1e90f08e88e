//! Finds or makes the place where something is to be mounted.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use rustix::fs::{AtFlags, FileType, Mode, PROC_SUPER_MAGIC, StatxFlags};
use rustix::io::Errno;

use crate::support::files;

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

/// Opens `path` within `root`, making what is missing, also behind a dangling link.
pub fn ensure(root: &OwnedFd, path: &Path, is_directory: bool) -> rustix::io::Result<OwnedFd> {
    const MOST_LINKS: u8 = 40;
    ensure_following(root, path, is_directory, &mut { MOST_LINKS })
}

fn ensure_following(
    root: &OwnedFd,
    path: &Path,
    is_directory: bool,
    links: &mut u8,
) -> rustix::io::Result<OwnedFd> {
    let parent = match (files::in_root(root, path), path.parent()) {
        (Err(Errno::NOENT), Some(parent)) => parent,
        (found, _) => return found,
    };
    let directory = ensure_following(root, parent, true, links)?;
    if let Some(name) = path.file_name() {
        let made = if is_directory {
            rustix::fs::mkdirat(&directory, name, Mode::from(0o755))
        } else {
            rustix::fs::mknodat(
                &directory,
                name,
                FileType::RegularFile,
                Mode::from(0o644),
                0,
            )
        };
        if made != Err(Errno::EXIST) {
            made?;
        } else if let Ok(link) = rustix::fs::readlinkat(&directory, name, Vec::new()) {
            *links = links.checked_sub(1).ok_or(Errno::LOOP)?;
            let behind = parent.join(OsStr::from_bytes(link.as_bytes()));
            return ensure_following(root, &behind, is_directory, links);
        }
    }
    files::in_root(root, path)
}

/// The target of an ordinary mount: anywhere but on the root or in `/proc`.
pub(super) fn for_mount(root: &OwnedFd, destination: &Path, is_directory: bool) -> Result<OwnedFd> {
    if REPLACEABLE_IN_PROC
        .iter()
        .any(|path| destination.as_os_str() == *path)
    {
        return Ok(files::in_root_literally(root, destination)?);
    }
    const IN_PROC: &str = "it cannot be mounted because it is inside /proc";
    ensure!(!destination.starts_with("/proc"), IN_PROC);
    let target = ensure(root, destination, is_directory)?;
    ensure!(!is_procfs(&target)?, IN_PROC);
    ensure!(
        !is_root(root, &target)?,
        "it cannot be mounted over the container's root"
    );
    if is_directory != (files::kind(&rustix::fs::fstat(&target)?) == FileType::Directory) {
        bail!(anyhow::Error::new(Errno::NOTDIR).context("one is a directory and the other a file"));
    }
    Ok(target)
}

/// A mount there would not be seen, since the process is already beneath it.
pub(super) fn is_root(root: &OwnedFd, file: &OwnedFd) -> rustix::io::Result<bool> {
    let identify = |file| {
        let found = rustix::fs::statx(
            file,
            "",
            AtFlags::EMPTY_PATH,
            StatxFlags::MNT_ID | StatxFlags::INO,
        );
        found.map(|found| (found.stx_mnt_id, found.stx_ino))
    };
    Ok(identify(file)? == identify(root)?)
}

/// The target of procfs or sysfs. Behind a link, the masks would miss it.
pub(super) fn for_kernel(root: &OwnedFd, destination: &Path) -> Result<OwnedFd> {
    let mut found = files::in_root_literally(root, destination);
    if matches!(found, Err(Errno::NOENT)) {
        ensure(root, destination, true)?;
        found = files::in_root_literally(root, destination);
    }
    match found {
        Ok(target) if files::kind(&rustix::fs::fstat(&target)?) == FileType::Directory => {
            Ok(target)
        }
        Ok(_) | Err(Errno::LOOP) => {
            bail!("its mount point must be a directory, and the image has a link or a file there")
        }
        Err(error) => Err(error.into()),
    }
}

pub(super) fn is_procfs(file: &OwnedFd) -> rustix::io::Result<bool> {
    Ok(rustix::fs::fstatfs(file)?.f_type == PROC_SUPER_MAGIC)
}
