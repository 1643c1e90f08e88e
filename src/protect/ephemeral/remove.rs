//! Removes a tree that a container made, however deep it is and whatever its modes are.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{self, AtFlags, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use crate::support::files;
use crate::support::files::tree::names_in;

/// Holds one descriptor at a time and climbs back by `..`, so depth costs neither stack nor descriptors.
pub fn remove_all(parent: BorrowedFd, name: &OsStr) -> io::Result<()> {
    struct Level {
        inode: u64,
        /// The last is the directory being emptied, if we are below this level.
        remaining: Vec<OsString>,
    }
    let mut directory = parent.try_clone_to_owned()?;
    let mut level = Level {
        inode: fs::fstat(parent)?.st_ino,
        remaining: vec![name.to_owned()],
    };
    let mut above = Vec::new();
    loop {
        if let Some(name) = level.remaining.last() {
            match fs::unlinkat(&directory, name, AtFlags::empty()) {
                Ok(()) | Err(Errno::NOENT) => {}
                Err(Errno::ISDIR) if fs::unlinkat(&directory, name, AtFlags::REMOVEDIR).is_ok() => {
                }
                Err(Errno::ISDIR) => {
                    let inode;
                    (directory, inode) = enter(directory.as_fd(), name)?;
                    let remaining = names_in(&directory)?;
                    above.push(std::mem::replace(&mut level, Level { inode, remaining }));
                    continue;
                }
                Err(error) => return Err(error.into()),
            }
            level.remaining.pop();
            continue;
        }
        let Some(outer) = above.pop() else {
            return Ok(());
        };
        level = outer;
        directory = fs::openat(
            &directory,
            "..",
            OFlags::PATH | OFlags::CLOEXEC,
            Mode::empty(),
        )?;
        if fs::fstat(&directory)?.st_ino != level.inode {
            return Err(io::Error::other("a directory was moved meanwhile"));
        }
        if let Some(emptied) = level.remaining.pop() {
            fs::unlinkat(&directory, emptied, AtFlags::REMOVEDIR)?;
        }
    }
}

fn enter(parent: BorrowedFd, name: &OsStr) -> io::Result<(OwnedFd, u64)> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let resolve = ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
    let directory = fs::openat2(parent, name, flags, Mode::empty(), resolve)?;
    let stat = fs::fstat(&directory)?;
    if !Mode::from_raw_mode(stat.st_mode).contains(Mode::RWXU) {
        fs::chmod(files::link_to(&directory), Mode::RWXU)?;
    }
    Ok((directory, stat.st_ino))
}
