//! One relayed connection. Its bytes go from socket to socket through a pipe, never through us.

use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::event::epoll::EventFlags;
use rustix::io::{Errno, Result};
use rustix::net::{self, RecvFlags, Shutdown, SocketType, sockopt};
use rustix::pipe::{self, PipeFlags, SpliceFlags};

use super::judge::Judge;
use crate::network::inspect::{Inspector, MAX_HEAD, Step};

const PIPE_SIZE: usize = 1 << 20;
/// How many times a direction moves data before other connections get their turn.
const TURN: usize = 8;

struct Pipe {
    read: OwnedFd,
    write: OwnedFd,
}

/// What all connections share.
pub struct Scratch {
    /// An empty pipe. A connection keeps one only while its receiver is behind.
    spare: Option<Pipe>,
    peeked: Vec<u8>,
}

impl Scratch {
    pub fn new() -> Self {
        Self {
            spare: None,
            peeked: Vec::with_capacity(MAX_HEAD),
        }
    }

    fn pipe(&mut self) -> Result<Pipe> {
        if let Some(pipe) = self.spare.take() {
            return Ok(pipe);
        }
        let (read, write) = pipe::pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
        // Past the user's allowance of pipe memory it stays small, which is only slower.
        let _ = pipe::fcntl_setpipe_size(&write, PIPE_SIZE);
        Ok(Pipe { read, write })
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Progress {
    Finished,
    /// Nothing more can happen until a socket says so.
    Blocked,
    /// It could go on at once.
    Ready,
}

#[derive(Default)]
struct Direction {
    /// A pipe and the number of bytes in it.
    behind: Option<(Pipe, usize)>,
    /// While there is an inspector, only `cleared` bytes may pass before it is asked again.
    inspector: Option<Inspector>,
    cleared: u64,
    finished: bool,
}

pub struct Connection {
    pub client: OwnedFd,
    pub server: OwnedFd,
    /// The client will send nothing beyond what is waiting.
    client_hung_up: bool,
    outward: Direction,
    inward: Direction,
}

/// The client has chosen when to send. Keep-alive probes, which are not relayed, find a peer that
/// has gone and hold address translations on the way.
pub fn tune(socket: &OwnedFd) -> Result<()> {
    sockopt::set_tcp_nodelay(socket, true)?;
    sockopt::set_socket_keepalive(socket, true)?;
    sockopt::set_tcp_keepidle(socket, Duration::from_secs(45))
}

/// Makes the coming close a reset, so that the peer sees a failure and not an orderly end.
pub fn reset(socket: &OwnedFd) {
    let _ = sockopt::set_socket_linger(socket, Some(Duration::ZERO));
}

impl Connection {
    /// Connects before the client has spoken, since in some protocols the server speaks first.
    pub fn open(judge: &Judge, client: OwnedFd, to: SocketAddr) -> Option<Self> {
        let connect = || -> std::io::Result<OwnedFd> {
            let server = judge.connect(to, SocketType::STREAM)?;
            tune(&server)?;
            Ok(server)
        };
        let server = connect().inspect_err(|_| reset(&client)).ok()?;
        let outward = Direction {
            inspector: Some(Inspector::new(to)),
            ..Direction::default()
        };
        Some(Self {
            client,
            server,
            client_hung_up: false,
            outward,
            inward: Direction::default(),
        })
    }

    pub fn notice_client(&mut self, events: EventFlags) {
        self.client_hung_up |= events.contains(EventFlags::RDHUP);
        // Nothing more can be delivered, and a silent server must not keep the connection for ever.
        self.inward.finished |= events.contains(EventFlags::HUP);
    }

    pub fn advance(&mut self, judge: &Judge, scratch: &mut Scratch) -> Progress {
        let (client, server) = (self.client.as_fd(), self.server.as_fd());
        // Inward first: a failure to connect shows when reading from the server.
        let progress = self
            .inward
            .advance(server, client, false, judge, scratch)
            .and_then(|inward| {
                Ok(inward.max(self.outward.advance(
                    client,
                    server,
                    self.client_hung_up,
                    judge,
                    scratch,
                )?))
            });
        progress.unwrap_or_else(|_| {
            reset(&self.client);
            reset(&self.server);
            Progress::Finished
        })
    }
}

impl Direction {
    fn advance(
        &mut self,
        from: BorrowedFd,
        to: BorrowedFd,
        hung_up: bool,
        judge: &Judge,
        scratch: &mut Scratch,
    ) -> Result<Progress> {
        for _ in 0..TURN {
            if self.finished {
                return Ok(Progress::Finished);
            }
            let moved = match self.behind.take() {
                Some((pipe, length)) => self.deliver(pipe, length, to, scratch),
                None if self.inspector.is_some() && self.cleared == 0 => {
                    self.inspect(from, to, hung_up, judge, scratch)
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

    fn finish(&mut self, to: BorrowedFd) -> Result<()> {
        // Shutting down a socket that is still connecting would abandon the connection.
        if net::send(to, &[], net::SendFlags::NOSIGNAL) == Err(Errno::AGAIN) {
            return Err(Errno::AGAIN);
        }
        self.finished = true;
        // It fails only if the peer has gone, which the other direction finds out.
        let _ = net::shutdown(to, Shutdown::Write);
        Ok(())
    }

    fn inspect(
        &mut self,
        from: BorrowedFd,
        to: BorrowedFd,
        hung_up: bool,
        judge: &Judge,
        scratch: &mut Scratch,
    ) -> Result<()> {
        scratch.peeked.clear();
        net::recv(
            from,
            rustix::buffer::spare_capacity(&mut scratch.peeked),
            RecvFlags::PEEK,
        )?;
        if scratch.peeked.is_empty() {
            return self.finish(to);
        }
        match self
            .inspector
            .as_mut()
            .map_or(Step::Open, |i| i.step(&judge.rules, &scratch.peeked))
        {
            Step::Wait if hung_up => return Err(Errno::CONNABORTED),
            Step::Wait => return Err(Errno::AGAIN),
            Step::Pass(length) => self.cleared = length,
            Step::Open => self.inspector = None,
            Step::Refuse { what, answer } => {
                judge.record(what, answer);
                return Err(Errno::PERM);
            }
        }
        Ok(())
    }

    fn collect(&mut self, from: BorrowedFd, to: BorrowedFd, scratch: &mut Scratch) -> Result<()> {
        let most = match self.inspector {
            Some(_) => self.cleared.min(PIPE_SIZE as u64) as usize,
            None => PIPE_SIZE,
        };
        let pipe = scratch.pipe()?;
        match pipe::splice(from, None, &pipe.write, None, most, SpliceFlags::NONBLOCK) {
            Ok(length @ 1..) => {
                self.cleared = self.cleared.saturating_sub(length as u64);
                self.behind = Some((pipe, length));
                Ok(())
            }
            nothing => {
                scratch.spare = Some(pipe);
                nothing.and_then(|_| self.finish(to))
            }
        }
    }

    fn deliver(
        &mut self,
        pipe: Pipe,
        length: usize,
        to: BorrowedFd,
        scratch: &mut Scratch,
    ) -> Result<()> {
        match pipe::splice(&pipe.read, None, to, None, length, SpliceFlags::NONBLOCK) {
            Ok(sent) if sent == length => scratch.spare = Some(pipe),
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
