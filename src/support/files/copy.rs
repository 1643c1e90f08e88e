//! Copies a stranger's tree into an empty directory, with its owners and modes, following no link.

use std::ffi::CStr;
use std::fs::File;
use std::os::fd::OwnedFd;

use anyhow::{Context, Result, ensure};
use rustix::fs::{AtFlags, Dir, FileType, Gid, Mode, OFlags, Uid};

use crate::support::files;

const DEEPEST: usize = 256;

pub fn contents(from: &OwnedFd, to: &OwnedFd) -> Result<()> {
    directory(from, to, 0)
}

fn directory(from: &OwnedFd, to: &OwnedFd, depth: usize) -> Result<()> {
    ensure!(
        depth < DEEPEST,
        "deeper than the limit of {DEEPEST} directories"
    );
    for found in Dir::read_from(from)? {
        let found = found?;
        let name = found.file_name();
        if name != c"." && name != c".." {
            entry(from, to, name, depth).with_context(|| name.to_string_lossy().into_owned())?;
        }
    }
    Ok(())
}

fn entry(from: &OwnedFd, to: &OwnedFd, name: &CStr, depth: usize) -> Result<()> {
    let stat = rustix::fs::statat(from, name, AtFlags::SYMLINK_NOFOLLOW)?;
    let (kind, mode) = (files::kind(&stat), Mode::from_raw_mode(stat.st_mode));
    let open = |directory, flags| {
        rustix::fs::openat(
            directory,
            name,
            flags | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC,
            mode,
        )
    };
    match kind {
        FileType::Directory => {
            rustix::fs::mkdirat(to, name, mode)?;
            directory(
                &open(from, OFlags::DIRECTORY)?,
                &open(to, OFlags::DIRECTORY)?,
                depth + 1,
            )?;
        }
        FileType::RegularFile => {
            let mut copy = File::from(open(to, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?);
            std::io::copy(&mut File::from(open(from, OFlags::RDONLY)?), &mut copy)?;
        }
        FileType::Symlink => {
            rustix::fs::symlinkat(rustix::fs::readlinkat(from, name, Vec::new())?, to, name)?
        }
        _ => rustix::fs::mknodat(to, name, kind, mode, stat.st_rdev)?,
    }
    let (owner, group) = (Uid::from_raw(stat.st_uid), Gid::from_raw(stat.st_gid));
    rustix::fs::chownat(
        to,
        name,
        Some(owner),
        Some(group),
        AtFlags::SYMLINK_NOFOLLOW,
    )?;
    // Changing the owner clears the set-id bits.
    if kind != FileType::Symlink {
        rustix::fs::chmodat(to, name, mode, AtFlags::empty())?;
    }
    Ok(())
}
