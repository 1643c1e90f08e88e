//! `mount_setattr(2)`.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use super::checked;

/// A change to a mount: `MOUNT_ATTR_*` bits, and an `MS_*` propagation type.
#[derive(Clone, Copy, Default)]
pub struct Change<'a> {
    pub set: u64,
    pub clear: u64,
    pub propagation: u64,
    pub id_map: Option<BorrowedFd<'a>>,
    pub recursive: bool,
}

pub fn change(mount: impl AsFd, change: Change) -> nix::Result<()> {
    let attributes = libc::mount_attr {
        attr_set: change.set | change.id_map.map_or(0, |_| libc::MOUNT_ATTR_IDMAP),
        attr_clr: change.clear,
        propagation: change.propagation,
        userns_fd: change
            .id_map
            .map_or(0, |namespace| namespace.as_raw_fd() as u64),
    };
    let flags = libc::AT_EMPTY_PATH
        | if change.recursive {
            libc::AT_RECURSIVE
        } else {
            0
        };
    // SAFETY: the path is a C string, and the kernel reads as many bytes as the structure has.
    checked(unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            mount.as_fd().as_raw_fd(),
            c"".as_ptr(),
            flags,
            &raw const attributes,
            size_of_val(&attributes),
        )
    })
    .map(drop)
}
