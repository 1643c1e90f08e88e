//! What the two directions of a relayed connection have in common.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use rustix::io::{Errno, Result};
use rustix::net::{self, SendFlags, Shutdown, sockopt};

/// How many times a direction moves data before other connections get their turn.
pub const TURN: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Progress {
    Finished,
    /// Nothing more can happen until a socket says so.
    Blocked,
    /// It wants a turn at the next tick.
    Gathering,
    /// It could go on at once.
    Ready,
}

/// How closing the socket ends its stream: in order, with all that it holds, or with a reset.
pub fn close_in_order(socket: BorrowedFd, in_order: bool) -> Result<()> {
    sockopt::set_socket_linger(socket, (!in_order).then_some(Duration::ZERO))
}

/// Tells the receiver that the sender has ended its stream.
pub fn pass_end(to: BorrowedFd) -> Result<()> {
    // Shutting down a socket that is still connecting would abandon the connection.
    if net::send(to, &[], SendFlags::NOSIGNAL) == Err(Errno::AGAIN) {
        return Err(Errno::AGAIN);
    }
    // It fails only if the peer has gone, which the other direction finds out.
    let _ = net::shutdown(to, Shutdown::Write);
    close_in_order(to, true)
}
