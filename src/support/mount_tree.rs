//! The few things that are done to a mount through its descriptor.

use std::os::fd::{AsFd, OwnedFd};

use anyhow::Result;
use libc::{MOUNT_ATTR_RDONLY, MS_REC};
use rustix::mount::{MoveMountFlags, OpenTreeFlags, move_mount, open_tree};

use crate::sys::mount::{Change, change};

/// A bind mount of `source` that is attached nowhere yet.
pub fn copy(source: impl AsFd, recursive: bool) -> rustix::io::Result<OwnedFd> {
    let mut flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH;
    flags.set(OpenTreeFlags::AT_RECURSIVE, recursive);
    open_tree(source, "", flags)
}

pub fn attach(tree: impl AsFd, target: impl AsFd) -> rustix::io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    move_mount(tree, "", target, "", flags)
}

pub fn bind_onto_itself(place: &OwnedFd) -> rustix::io::Result<OwnedFd> {
    let tree = copy(place, true)?;
    attach(&tree, place)?;
    Ok(tree)
}

/// Adds `MOUNT_ATTR_*` bits and leaves the rest, which a user namespace may have locked.
pub fn restrict(mount: impl AsFd, set: u64, recursive: bool) -> nix::Result<()> {
    change(
        mount,
        Change {
            set,
            recursive,
            ..Change::default()
        },
    )
}

pub fn make_read_only(mount: impl AsFd, recursive: bool) -> nix::Result<()> {
    restrict(mount, MOUNT_ATTR_RDONLY, recursive)
}

pub fn propagate(mount: impl AsFd, flags: u64) -> Result<()> {
    let wanted = Change {
        propagation: flags & !MS_REC,
        recursive: flags & MS_REC != 0,
        ..Change::default()
    };
    Ok(change(mount, wanted)?)
}

pub fn is_mount_root(file: impl AsFd) -> rustix::io::Result<bool> {
    use rustix::fs::{AtFlags, StatxAttributes, StatxFlags, statx};
    let found = statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::empty())?;
    Ok(found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}
