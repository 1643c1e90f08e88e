//! Runs the runtime from a view of its binary that nothing can write.
//!
//! Our child becomes the container's process, and could be made to hand it `/proc/self/exe`
//! for writing (CVE-2019-5736).

use std::convert::Infallible;
use std::ffi::{CString, OsString};
use std::fs::{self, File};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result};
use rustix::fs::{CWD, MemfdFlags, SealFlags, StatVfsMountFlags};
use rustix::mount::{OpenTreeFlags, open_tree};

use crate::support::{caller, files};
use crate::sys;
use crate::sys::mount::{Change, change};

const OWN_BINARY: &str = "/proc/self/exe";
const SEALS: SealFlags = SealFlags::SEAL
    .union(SealFlags::SHRINK)
    .union(SealFlags::GROW)
    .union(SealFlags::WRITE);

/// Returns only with the binary out of reach. The program may have to start over for that.
pub fn ensure() -> Result<()> {
    let seal = || -> Result<()> {
        if is_out_of_reach()? {
            return Ok(());
        }
        let sealed = read_only_view().or_else(|_| sealed_copy())?;
        if switch_to(&sealed).is_ok() && is_out_of_reach()? {
            return Ok(());
        }
        match start_over(sealed)? {}
    };
    seal().context("seal the runtime's binary")
}

/// Where the kernel allows this, it saves a second start of libc and its relocations.
fn switch_to(sealed: &OwnedFd) -> Result<()> {
    let opened = files::reopen(sealed)?;
    Ok(sys::executable::switch_to(opened.as_fd())?)
}

fn start_over(sealed: OwnedFd) -> Result<Infallible> {
    let to_c = |text: OsString| CString::new(text.into_vec());
    let arguments: Vec<_> = std::env::args_os().map(to_c).collect::<Result<_, _>>()?;
    let variables = std::env::vars_os().map(|(name, value)| to_c([name, value].join("=".as_ref())));
    let env: Vec<_> = variables.collect::<Result<_, _>>()?;
    Ok(nix::unistd::fexecve(sealed, &arguments, &env)?)
}

fn is_out_of_reach() -> Result<bool> {
    let name = fs::read_link(OWN_BINARY)?;
    // Only a file that is the root of a detached mount has this name, and nobody can remount that.
    if name == Path::new("/") {
        return Ok(rustix::fs::statvfs(OWN_BINARY)?
            .f_flag
            .contains(StatVfsMountFlags::RDONLY));
    }
    if name.to_string_lossy().starts_with("/memfd:") {
        return Ok(rustix::fs::fcntl_get_seals(File::open(OWN_BINARY)?)
            .is_ok_and(|seals| seals.contains(SEALS)));
    }
    // An ordinary user's container can do no more to root's file than that user can.
    let is_roots_alone = |binary: fs::Metadata| binary.uid() == 0 && binary.mode() & 0o022 == 0;
    Ok(!caller::is_root()
        && !caller::in_user_namespace()
        && is_roots_alone(fs::metadata(OWN_BINARY)?))
}

/// Needs no copy, but the right to mount.
fn read_only_view() -> Result<OwnedFd> {
    let view = open_tree(
        CWD,
        OWN_BINARY,
        OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC,
    )?;
    change(
        &view,
        Change {
            set: libc::MOUNT_ATTR_RDONLY,
            ..Change::default()
        },
    )?;
    Ok(view)
}

fn sealed_copy() -> Result<OwnedFd> {
    let create = |flags| {
        rustix::fs::memfd_create(
            "construct-runc",
            MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING | flags,
        )
    };
    // Kernels before 6.3 do not know the flag, and make every memfd executable.
    let mut copy = File::from(create(MemfdFlags::EXEC).or_else(|_| create(MemfdFlags::empty()))?);
    std::io::copy(&mut File::open(OWN_BINARY)?, &mut copy)?;
    rustix::fs::fcntl_add_seals(&copy, SEALS)?;
    Ok(copy.into())
}
