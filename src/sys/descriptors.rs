//! Descriptors that the process inherited, and so has no Rust owner for.

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use super::checked;

/// Closes every descriptor from `first` up, but for those in `keep`.
///
/// It refuses unless this is a child of `fork`, which never returns to the owners of the others.
pub fn close_all_from(first: u32, keep: &[BorrowedFd]) -> nix::Result<()> {
    if !super::process::is_forked() {
        return Err(nix::Error::EPERM);
    }
    let mut kept: Vec<u32> = keep.iter().map(|fd| fd.as_raw_fd() as u32).collect();
    kept.sort_unstable();
    let mut from = first;
    for next in kept.into_iter().chain([u32::MAX]) {
        if next > from {
            // SAFETY: closing descriptors touches no memory, and their owners are never dropped.
            checked(unsafe { libc::syscall(libc::SYS_close_range, from, next - 1, 0) })?;
        }
        from = from.max(next.saturating_add(1));
    }
    Ok(())
}

/// Keeps what we inherited from the programs that we start.
pub fn close_on_exec_from(first: u32) -> nix::Result<()> {
    // SAFETY: with this flag, every descriptor stays open.
    checked(unsafe {
        libc::syscall(
            libc::SYS_close_range,
            first,
            u32::MAX,
            libc::CLOSE_RANGE_CLOEXEC,
        )
    })
    .map(drop)
}

/// Whether `fd` is open and would survive `execve`, as all inherited ones do and none of our own.
pub fn is_inherited(fd: RawFd) -> bool {
    // SAFETY: F_GETFD only reads the descriptor's flags.
    unsafe { libc::fcntl(fd, libc::F_GETFD) == 0 }
}

/// Takes ownership of an inherited descriptor that a flag names.
pub fn take_inherited(fd: RawFd) -> Option<OwnedFd> {
    // SAFETY: it is open, and nothing owns it, since what we open ourselves is close-on-exec.
    (fd > 2 && is_inherited(fd)).then(|| unsafe { OwnedFd::from_raw_fd(fd) })
}
