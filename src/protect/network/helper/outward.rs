//! From the container to the server, past the inspector and through a pipe.
//!
//! Bytes that the inspector has read are sent from our own copy: with `sendfile`, those in the socket
//! are pages that the client can still change. All others are spliced.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::Instant;

use rustix::event::epoll::EventFlags;
use rustix::io::{Errno, Result};
use rustix::net::{self, RecvFlags};
use rustix::pipe::{self, PipeFlags, SpliceFlags};

use super::direction::{Progress, TURN, pass_end};
use super::inward::BUFFER;
use super::judge::Judge;
use super::pace::Pace;
use crate::protect::network::inspect::{Inspector, MAX_HEAD, Step};

const PIPE_SIZE: usize = 1 << 20;
const SPARE_PIPES: usize = 2;
/// How many pieces share a pipe. Sent one by one, the chunks of a body would leave short segments.
const PIECES: usize = 64;
/// Enough to see what stands between two chunks.
const GLANCE: usize = 2048;

struct Pipe {
    read: OwnedFd,
    write: OwnedFd,
}

/// What all connections share.
pub struct Scratch {
    /// Empty pipes. A connection keeps one only while its receiver is behind.
    spare: Vec<Pipe>,
    pub buffer: Vec<u8>,
}

impl Scratch {
    pub fn new() -> Self {
        Self {
            spare: Vec::new(),
            buffer: vec![0; BUFFER],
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

pub struct Outward {
    /// A pipe and the number of bytes in it.
    behind: Option<(Pipe, usize)>,
    /// Bytes that have left the socket, and go into the pipe next.
    copied: Vec<u8>,
    /// While there is an inspector, only `cleared` bytes may pass before it is asked again.
    inspector: Option<Inspector>,
    cleared: u64,
    /// What follows the cleared bytes has been refused.
    refused: bool,
    /// How many bytes this turn has read.
    pub collected: usize,
    /// The last read of this turn left nothing waiting.
    drained: bool,
    /// All that the client's socket has ever reported.
    reported: EventFlags,
    pub pace: Pace,
    finished: bool,
}

impl Outward {
    pub fn new(inspector: Inspector) -> Self {
        Self {
            behind: None,
            copied: Vec::new(),
            inspector: Some(inspector),
            cleared: 0,
            refused: false,
            collected: 0,
            drained: false,
            reported: EventFlags::empty(),
            pace: Pace::new(Instant::now()),
            finished: false,
        }
    }

    pub fn notice_client(&mut self, events: EventFlags) {
        self.reported |= events;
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
                Some((pipe, length)) => self.deliver(pipe, length, to, scratch),
                None if self.pace.gathers() && self.drained => return Ok(Progress::Gathering),
                None => self.collect(from, to, judge, scratch),
            };
            match moved {
                Err(Errno::AGAIN) => return Ok(Progress::Blocked),
                other => other?,
            }
        }
        Ok(Progress::Ready)
    }

    /// Fills a pipe with what may pass.
    fn collect(
        &mut self,
        from: BorrowedFd,
        to: BorrowedFd,
        judge: &Judge,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let pipe = scratch.pipe()?;
        let mut length = 0;
        for _ in 0..PIECES {
            match self.add_piece(&pipe, length, from, judge, &mut scratch.buffer) {
                Ok(more @ 1..) => length += more,
                nothing if length == 0 => {
                    scratch.keep(pipe);
                    return nothing
                        .and_then(|_| pass_end(to))
                        .map(|()| self.finished = true);
                }
                Ok(0) | Err(Errno::AGAIN) => break,
                Err(error) => return Err(error),
            }
            if self.drained || length >= PIPE_SIZE || self.inspector.is_none() {
                break;
            }
        }
        self.collected += length;
        self.behind = Some((pipe, length));
        Ok(())
    }

    /// Adds bytes to a pipe that `holds` some already, and says how many: none at the stream's end.
    fn add_piece(
        &mut self,
        pipe: &Pipe,
        holds: usize,
        from: BorrowedFd,
        judge: &Judge,
        peeked: &mut [u8],
    ) -> Result<usize> {
        let most = self.allowance(PIPE_SIZE - holds);
        if self.copied.is_empty() && most == 0 {
            self.inspect(from, holds == 0, judge, peeked)?;
        } else if self.copied.is_empty() {
            match pipe::splice(from, None, &pipe.write, None, most, SpliceFlags::NONBLOCK) {
                // To splice, an urgent byte is the end of the stream. A read skips it.
                Ok(0) => self.copy_byte(from)?,
                Err(Errno::AGAIN) if self.reported.contains(EventFlags::PRI) => {
                    self.copy_byte(from)?
                }
                spliced => {
                    let length = spliced?;
                    self.cleared = self.cleared.saturating_sub(length as u64);
                    self.drained = length < most;
                    return Ok(length);
                }
            }
        }
        let length = rustix::io::write(&pipe.write, &self.copied)?;
        self.copied = self.copied[length..].into();
        Ok(length)
    }

    /// Takes the waiting bytes that the inspector clears. Only the `first` look is a long one.
    fn inspect(
        &mut self,
        from: BorrowedFd,
        first: bool,
        judge: &Judge,
        peeked: &mut [u8],
    ) -> Result<()> {
        let size = if first { MAX_HEAD } else { GLANCE };
        let (waiting, _) = net::recv(from, &mut peeked[..size], RecvFlags::PEEK)?;
        if waiting == 0 {
            return Ok(());
        }
        self.clear(judge, &peeked[..waiting]);
        let length = self.allowance(waiting);
        if length == 0 {
            let hopeless = first && (self.refused || self.reported.contains(EventFlags::RDHUP));
            return Err(if hopeless {
                Errno::CONNABORTED
            } else {
                Errno::AGAIN
            });
        }
        self.copied = peeked[..length].into();
        self.cleared = self.cleared.saturating_sub(length as u64);
        self.drained = waiting < size;
        // This discards them without another copy.
        net::recv(from, &mut peeked[..length], RecvFlags::TRUNC).map(drop)
    }

    fn clear(&mut self, judge: &Judge, waiting: &[u8]) {
        while !self.refused
            && self.cleared < waiting.len() as u64
            && let Some(inspector) = &mut self.inspector
        {
            match inspector.step(&judge.rules, &waiting[self.cleared as usize..]) {
                Step::Wait => break,
                Step::Pass(length) => self.cleared = self.cleared.saturating_add(length),
                Step::Open => self.inspector = None,
                Step::Refuse { what, answer } => {
                    judge.record(what, answer);
                    self.refused = true;
                }
            }
        }
    }

    /// How many of the next bytes may pass.
    fn allowance(&self, most: usize) -> usize {
        match self.inspector {
            Some(_) => self.cleared.min(most as u64) as usize,
            None => most,
        }
    }

    fn copy_byte(&mut self, from: BorrowedFd) -> Result<()> {
        let mut byte = [0];
        let (length, _) = net::recv(from, &mut byte, RecvFlags::empty())?;
        self.copied = byte[..length].into();
        self.cleared = self.cleared.saturating_sub(length as u64);
        Ok(())
    }

    fn deliver(
        &mut self,
        pipe: Pipe,
        length: usize,
        to: BorrowedFd,
        scratch: &mut Scratch,
    ) -> Result<()> {
        match pipe::splice(&pipe.read, None, to, None, length, SpliceFlags::NONBLOCK) {
            Ok(sent) if sent == length => scratch.keep(pipe),
            Ok(sent) => self.behind = Some((pipe, length - sent)),
            Err(Errno::AGAIN) => {
                self.behind = Some((pipe, length));
                return Err(Errno::AGAIN);
            }
            // The receiver has gone, but what it said before that may still be on its way back.
            Err(Errno::PIPE | Errno::CONNRESET) => self.finished = true,
            Err(error) => return Err(error),
        }
        Ok(())
    }
}
