//! From the server to the container. Bytes stay in one socket until the other has taken them.
//!
//! They are copied, which is faster here than `splice`: the client reads them from the cache, and
//! their pages go back to the processor that received them.

use std::os::fd::BorrowedFd;
use std::time::Instant;

use rustix::event::epoll::EventFlags;
use rustix::io::{Errno, Result};
use rustix::net::{self, RecvFlags, SendFlags};

use super::direction::{Progress, TURN, pass_end};
use super::pace::Pace;

/// The size of the buffer that all connections share. It should fit the processor's cache.
pub const BUFFER: usize = 256 * 1024;

pub struct Inward {
    /// How many bytes this turn has read.
    pub collected: usize,
    pub pace: Pace,
    /// The client's socket takes no more until it says so.
    full: bool,
    finished: bool,
}

impl Inward {
    pub fn new() -> Self {
        Self {
            collected: 0,
            pace: Pace::new(Instant::now()),
            full: false,
            finished: false,
        }
    }

    pub fn notice_client(&mut self, events: EventFlags) {
        self.full &= !events.contains(EventFlags::OUT);
        // Nothing more can be delivered, and a silent server must not keep the connection for ever.
        self.finished |= events.contains(EventFlags::HUP);
    }

    pub fn advance(
        &mut self,
        from: BorrowedFd,
        to: BorrowedFd,
        buffer: &mut [u8],
    ) -> Result<Progress> {
        self.collected = 0;
        for _ in 0..TURN {
            if self.finished {
                return Ok(Progress::Finished);
            }
            if self.full {
                return Ok(Progress::Blocked);
            }
            match self.pass(from, to, buffer) {
                Err(Errno::AGAIN) => return Ok(Progress::Blocked),
                Ok(1..BUFFER) if self.pace.gathers() => return Ok(Progress::Gathering),
                other => other?,
            };
        }
        Ok(Progress::Ready)
    }

    /// Passes on what it can of the bytes that are waiting, and says how many that was.
    fn pass(&mut self, from: BorrowedFd, to: BorrowedFd, buffer: &mut [u8]) -> Result<usize> {
        let (waiting, _) = net::recv(from, &mut *buffer, RecvFlags::PEEK)?;
        if waiting == 0 {
            pass_end(to)?;
            self.finished = true;
            return Ok(0);
        }
        let sent = match net::send(to, &buffer[..waiting], SendFlags::NOSIGNAL) {
            // If the client has gone, its socket is about to say so.
            Err(Errno::AGAIN | Errno::PIPE | Errno::CONNRESET) => 0,
            sent => sent?,
        };
        // This discards them without another copy.
        net::recv(from, &mut buffer[..sent], RecvFlags::TRUNC)?;
        self.collected += sent;
        self.full = sent < waiting;
        Ok(sent)
    }
}
