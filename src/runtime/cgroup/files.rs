//! Reading, writing and waiting on cgroup files.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result};
use libcgroups::common::{self, WrappedIoError};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

pub fn read(path: &Path) -> Result<String> {
    common::read_cgroup_file(path)
        .map_err(system_error)
        .with_context(|| format!("read {}", path.display()))
}

/// One write a line, since the kernel takes one entry at a time.
pub fn write(path: &Path, lines: &str) -> Result<()> {
    common::write_cgroup_file_by_line(path, lines)
        .map_err(system_error)
        .with_context(|| format!("write {:?} to {}", lines.trim_end(), path.display()))
}

/// The bare cause, so that it prints like every other system error.
fn system_error(error: WrappedIoError) -> io::Error {
    match error {
        WrappedIoError::Open { err, .. }
        | WrappedIoError::Read { err, .. }
        | WrappedIoError::Write { err, .. } => err,
        other => io::Error::other(other),
    }
}

/// A file of `name number` lines.
pub fn read_table(path: &Path) -> Result<BTreeMap<String, u64>> {
    let entry = |line: &str| {
        let (name, value) = line.split_once(' ')?;
        Some((name.to_owned(), value.parse().ok()?))
    };
    Ok(read(path)?.lines().filter_map(entry).collect())
}

/// The system's error behind `error`.
pub fn errno(error: &anyhow::Error) -> Option<Errno> {
    Errno::from_io_error(error.downcast_ref()?)
}

/// A file that is open while its cgroup is removed gives ENODEV.
pub fn is_gone(error: &anyhow::Error) -> bool {
    matches!(errno(error), Some(Errno::NOENT | Errno::NODEV))
}

pub fn is_denied(error: &anyhow::Error) -> bool {
    matches!(
        errno(error),
        Some(Errno::ACCESS | Errno::PERM | Errno::ROFS)
    )
}

/// Turns "no such file" into `None`.
pub fn unless_gone<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if is_gone(&error) => Ok(None),
        result => result.map(Some),
    }
}

/// `top` and every cgroup below it, parents first.
pub fn tree(top: &Path) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    let mut pending = vec![top.to_owned()];
    while let Some(dir) = pending.pop() {
        let entries = fs::read_dir(&dir).with_context(|| format!("list {}", dir.display()));
        let Some(entries) = unless_gone(entries)? else {
            continue;
        };
        let is_dir = |entry: &fs::DirEntry| entry.file_type().is_ok_and(|kind| kind.is_dir());
        pending.extend(entries.flatten().filter(is_dir).map(|entry| entry.path()));
        found.push(dir);
    }
    Ok(found)
}

/// Sleeps until `cgroup.events` in `dir` has `line`. False if the deadline comes first.
pub fn wait_for_event(dir: &Path, line: &str, deadline: Instant) -> Result<bool> {
    let path = dir.join("cgroup.events");
    let wait = || -> io::Result<bool> {
        let file = File::open(&path)?;
        loop {
            let mut buffer = [0; 256];
            file.read_at(&mut buffer, 0)?;
            if String::from_utf8_lossy(&buffer)
                .lines()
                .any(|it| it == line)
            {
                return Ok(true);
            }
            if !wait_until_ready(file.as_fd(), PollFlags::PRI, deadline)? {
                return Ok(false);
            }
        }
    };
    wait().with_context(|| format!("wait on {}", path.display()))
}

/// False if the deadline comes first.
pub fn wait_until_ready(fd: BorrowedFd, flags: PollFlags, deadline: Instant) -> io::Result<bool> {
    loop {
        let left = deadline.saturating_duration_since(Instant::now());
        let timeout = Timespec::try_from(left).ok();
        match poll(&mut [PollFd::new(&fd, flags)], timeout.as_ref()) {
            Err(Errno::INTR) => {}
            ready => return Ok(ready? > 0),
        }
    }
}
