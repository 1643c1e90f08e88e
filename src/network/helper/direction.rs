//! One direction of a relayed connection.
//!
//! Bytes that the inspector has read are sent from our own copy: with `sendfile`, those in the socket
//! are pages that the client can still change. All others go from socket to socket through a pipe.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::buffer::spare_capacity;
use rustix::event::epoll::EventFlags;
use rustix::io::{Errno, Result};
use rustix::net::{self, RecvFlags, SendFlags, Shutdown, sockopt};
use rustix::pipe::{self, PipeFlags, SpliceFlags};

use super::judge::Judge;
use super::pace::Pace;
use crate::network::inspect::{Inspector, MAX_HEAD, Step};

const PIPE_SIZE: usize = 1 << 20;
const SPARE_PIPES: usize = 2;
/// Several chunks of a body, so that each need not be sent by itself.
const PEEK_SIZE: usize = 256 * 1024;
/// How many times a direction moves data before other connections get their turn.
const TURN: usize = 8;

struct Pipe {
    read: OwnedFd,
    write: OwnedFd,
}

/// What all connections share.
pub struct Scratch {
    /// Empty pipes. A connection keeps one only while its receiver is behind.
    spare: Vec<Pipe>,
    peeked: Vec<u8>,
}

impl Scratch {
    pub fn new() -> Self {
        Self {
            spare: Vec::new(),
            peeked: Vec::with_capacity(PEEK_SIZE),
        }
    }

    fn pipe(&mut self) -> Result<Pipe> {
        if let Some(pipe) = self.spare.pop() {
            return Ok(pipe);
        }
        let (read, write) = pipe::pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
        // Past the user's allowance of pipe memory it stays small, which is only slower.
        let _ = pipe::fcntl_setpipe_size(&write, PIPE_SIZE);
        Ok(Pipe { read, write })
    }

    fn keep(&mut self, empty: Pipe) {
        if self.spare.len() < SPARE_PIPES {
            self.spare.push(empty);
        }
    }
}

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

/// What has been read and not yet sent.
enum Behind {
    Piped(Pipe, usize),
    Copied(Vec<u8>),
}

pub struct Direction {
    behind: Option<Behind>,
    /// While there is an inspector, only `cleared` bytes may pass before it is asked again.
    inspector: Option<Inspector>,
    cleared: u64,
    /// What follows the cleared bytes has been refused.
    refused: bool,
    /// How many bytes this turn has read.
    pub collected: usize,
    /// The last read of this turn left nothing waiting.
    drained: bool,
    /// All that the sender's socket has ever reported.
    pub reported: EventFlags,
    pub pace: Pace,
    pub finished: bool,
}

/// How closing the socket ends its stream: in order, with all that it holds, or with a reset.
pub fn close_in_order(socket: BorrowedFd, in_order: bool) -> Result<()> {
    sockopt::set_socket_linger(socket, (!in_order).then_some(Duration::ZERO))
}

impl Direction {
    pub fn new(inspector: Option<Inspector>) -> Self {
        Self {
            behind: None,
            inspector,
            cleared: 0,
            refused: false,
            collected: 0,
            drained: false,
            reported: EventFlags::empty(),
            pace: Pace::new(Instant::now()),
            finished: false,
        }
    }

    pub fn advance(
        &mut self,
        from: BorrowedFd,
        to: BorrowedFd,
        judge: &Judge,
        scratch: &mut Scratch,
    ) -> Result<Progress> {
        (self.collected, self.drained) = (0, false);
        for _ in 0..TURN {
            if self.finished {
                return Ok(Progress::Finished);
            }
            let moved = match self.behind.take() {
                Some(Behind::Piped(pipe, length)) => self.deliver(pipe, length, to, scratch),
                Some(Behind::Copied(bytes)) => self.send(&bytes, to),
                // Reading on would fetch the few segments that came meanwhile, again and again.
                None if self.pace.gathers() && self.drained => return Ok(Progress::Gathering),
                None if self.inspector.is_some() && self.cleared == 0 => {
                    self.inspect(from, to, judge, &mut scratch.peeked)
                }
                None => self.collect(from, to, scratch),
            };
            match moved {
                Err(Errno::AGAIN) => return Ok(Progress::Blocked),
                other => other?,
            }
        }
        Ok(Progress::Ready)
    }

    fn inspect(
        &mut self,
        from: BorrowedFd,
        to: BorrowedFd,
        judge: &Judge,
        peeked: &mut Vec<u8>,
    ) -> Result<()> {
        peeked.clear();
        net::recv(from, spare_capacity(peeked), RecvFlags::PEEK)?;
        if peeked.is_empty() {
            return self.finish(to);
        }
        let length = self.clear(judge, peeked);
        if length == 0 {
            let hopeless = self.refused || self.reported.contains(EventFlags::RDHUP);
            return Err(if hopeless {
                Errno::CONNABORTED
            } else {
                Errno::AGAIN
            });
        }
        self.count(length, peeked.len() < PEEK_SIZE);
        let sent = self.send(&peeked[..length], to);
        // This discards them without another copy.
        net::recv(from, &mut peeked[..length], RecvFlags::TRUNC)?;
        sent
    }

    /// How many of these bytes may pass.
    fn clear(&mut self, judge: &Judge, waiting: &[u8]) -> usize {
        while !self.refused
            && self.cleared < waiting.len() as u64
            && let Some(inspector) = &mut self.inspector
        {
            let rest = &waiting[self.cleared as usize..];
            match inspector.step(&judge.rules, &rest[..rest.len().min(MAX_HEAD)]) {
                Step::Wait => break,
                Step::Pass(length) => self.cleared = self.cleared.saturating_add(length),
                Step::Open => self.inspector = None,
                Step::Refuse { what, answer } => {
                    judge.record(what, answer);
                    self.refused = true;
                }
            }
        }
        self.allowance(waiting.len())
    }

    fn allowance(&self, most: usize) -> usize {
        match self.inspector {
            Some(_) => self.cleared.min(most as u64) as usize,
            None => most,
        }
    }

    fn count(&mut self, length: usize, drained: bool) {
        self.cleared = self.cleared.saturating_sub(length as u64);
        self.collected += length;
        self.drained = drained;
    }

    fn collect(&mut self, from: BorrowedFd, to: BorrowedFd, scratch: &mut Scratch) -> Result<()> {
        let most = self.allowance(PIPE_SIZE);
        let pipe = scratch.pipe()?;
        let moved = match pipe::splice(from, None, &pipe.write, None, most, SpliceFlags::NONBLOCK) {
            // To splice, an urgent byte is the end of the stream. A read skips it.
            Ok(0) => copy_byte(from, &pipe),
            Err(Errno::AGAIN) if self.reported.contains(EventFlags::PRI) => copy_byte(from, &pipe),
            other => other,
        };
        match moved {
            Ok(length @ 1..) => {
                self.count(length, length < most);
                self.behind = Some(Behind::Piped(pipe, length));
                Ok(())
            }
            nothing => {
                scratch.keep(pipe);
                nothing.and_then(|_| self.finish(to))
            }
        }
    }

    fn send(&mut self, bytes: &[u8], to: BorrowedFd) -> Result<()> {
        let sent = self.taken(net::send(to, bytes, SendFlags::NOSIGNAL))?;
        if sent == bytes.len() || self.finished {
            return Ok(());
        }
        self.behind = Some(Behind::Copied(bytes[sent..].into()));
        Err(Errno::AGAIN)
    }

    fn deliver(
        &mut self,
        pipe: Pipe,
        length: usize,
        to: BorrowedFd,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let sent = self.taken(pipe::splice(
            &pipe.read,
            None,
            to,
            None,
            length,
            SpliceFlags::NONBLOCK,
        ))?;
        if sent == length {
            scratch.keep(pipe);
        } else if !self.finished {
            self.behind = Some(Behind::Piped(pipe, length - sent));
            if sent == 0 {
                return Err(Errno::AGAIN);
            }
        }
        Ok(())
    }

    /// How many bytes the receiver's socket took.
    fn taken(&mut self, sent: Result<usize>) -> Result<usize> {
        match sent {
            Err(Errno::AGAIN) => Ok(0),
            // The receiver has gone, but what it said before that may still be on its way back.
            Err(Errno::PIPE | Errno::CONNRESET) => {
                self.finished = true;
                Ok(0)
            }
            other => other,
        }
    }

    fn finish(&mut self, to: BorrowedFd) -> Result<()> {
        // Shutting down a socket that is still connecting would abandon the connection.
        if net::send(to, &[], SendFlags::NOSIGNAL) == Err(Errno::AGAIN) {
            return Err(Errno::AGAIN);
        }
        self.finished = true;
        // It fails only if the peer has gone, which the other direction finds out.
        let _ = net::shutdown(to, Shutdown::Write);
        close_in_order(to, true)
    }
}

fn copy_byte(from: BorrowedFd, empty: &Pipe) -> Result<usize> {
    let mut byte = [0];
    let (length, _) = net::recv(from, &mut byte, RecvFlags::empty())?;
    rustix::io::write(&empty.write, &byte[..length])
}
