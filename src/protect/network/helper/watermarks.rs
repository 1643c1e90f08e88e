//! Two socket options that neither nix nor rustix names.

use std::os::fd::BorrowedFd;

use nix::sys::socket::setsockopt;
use nix::{setsockopt_impl, sockopt_impl};
use rustix::io::{Errno, Result};

sockopt_impl!(
    Received,
    SetOnly,
    libc::SOL_SOCKET,
    libc::SO_RCVLOWAT,
    usize
);
sockopt_impl!(
    Unsent,
    SetOnly,
    libc::IPPROTO_TCP,
    libc::TCP_NOTSENT_LOWAT,
    usize
);

/// Until so many bytes are waiting, the socket acknowledges at once and wakes nobody.
pub fn wake_at(socket: BorrowedFd, bytes: usize) -> Result<()> {
    setsockopt(&socket, Received, &bytes).map_err(errno)
}

/// The socket takes no more while so many bytes have yet to be sent for the first time.
pub fn limit_unsent(socket: BorrowedFd, bytes: usize) -> Result<()> {
    setsockopt(&socket, Unsent, &bytes).map_err(errno)
}

fn errno(error: nix::Error) -> Errno {
    Errno::from_raw_os_error(error as i32)
}
