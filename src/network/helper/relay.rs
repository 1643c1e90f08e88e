//! One relayed connection. Its bytes go from socket to socket through a pipe, never through us.

use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::event::epoll::EventFlags;
use rustix::io::{Errno, Result};
use rustix::net::{self, RecvFlags, Shutdown, SocketType, sockopt};
use rustix::pipe::{self, PipeFlags, SpliceFlags};

use super::judge::Judge;
use super::pace::Pace;
use crate::network::inspect::{Inspector, MAX_HEAD, Step};

const PIPE_SIZE: usize = 1 << 20;
const SPARE_PIPES: usize = 2;
/// How many times a direction moves data before other connections get their turn.
const TURN: usize = 8;
/// How many chunks of an HTTP body are moved as one.
const CHUNKS: usize = 64;

/// What a connection must be told of its sockets.
pub const EVENTS: EventFlags = EventFlags::IN
    .union(EventFlags::OUT)
    .union(EventFlags::PRI)
    .union(EventFlags::RDHUP)
    .union(EventFlags::ET);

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
            peeked: Vec::with_capacity(MAX_HEAD),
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

struct Direction {
    /// A pipe and the number of bytes in it.
    behind: Option<(Pipe, usize)>,
    /// While there is an inspector, only `cleared` bytes may pass before it is asked again.
    inspector: Option<Inspector>,
    cleared: u64,
    /// How many bytes this turn has read.
    collected: usize,
    /// This turn has read less than a full pipe.
    drained: bool,
    /// All that the sender's socket has ever reported.
    reported: EventFlags,
    pace: Pace,
    finished: bool,
}

pub struct Connection {
    pub client: OwnedFd,
    pub server: OwnedFd,
    outward: Direction,
    inward: Direction,
}

/// Accepted sockets inherit these options.
pub fn tune_listener(listener: &OwnedFd) -> Result<()> {
    // Loopback has no congestion, and pacing it as BBR does takes a timer for each segment.
    sockopt::set_tcp_congestion(listener, "reno")?;
    tune(listener)
}

fn tune(socket: &OwnedFd) -> Result<()> {
    // The sender has chosen when to send.
    sockopt::set_tcp_nodelay(socket, true)?;
    // Probes are not relayed. Ours find a peer that has gone, and hold address translations.
    sockopt::set_socket_keepalive(socket, true)?;
    sockopt::set_tcp_keepidle(socket, Duration::from_secs(45))?;
    // Until `end_in_order`, closing resets: a stream that is cut short, even by our death, must not
    // pass for a whole one.
    sockopt::set_socket_linger(socket, Some(Duration::ZERO))
}

/// Lets closing the socket deliver what it still holds.
pub fn end_in_order(socket: BorrowedFd) -> Result<()> {
    sockopt::set_socket_linger(socket, None)
}

impl Connection {
    /// Connects before the client has spoken, since in some protocols the server speaks first.
    pub fn open(judge: &Judge, client: OwnedFd, to: SocketAddr) -> std::io::Result<Self> {
        let server = judge.connect(to, SocketType::STREAM)?;
        tune(&server)?;
        Ok(Self {
            client,
            server,
            outward: Direction::new(Some(Inspector::new(to))),
            inward: Direction::new(None),
        })
    }

    pub fn notice_client(&mut self, events: EventFlags) {
        self.outward.reported |= events;
        // Nothing more can be delivered, and a silent server must not keep the connection for ever.
        self.inward.finished |= events.contains(EventFlags::HUP);
    }

    pub fn notice_server(&mut self, events: EventFlags) {
        self.inward.reported |= events;
    }

    pub fn advance(&mut self, judge: &Judge, scratch: &mut Scratch) -> Progress {
        self.turn(judge, scratch).unwrap_or_else(|_| {
            // A peer that has had its orderly end must still learn that it was not heard.
            for socket in [&self.client, &self.server] {
                let _ = sockopt::set_socket_linger(socket, Some(Duration::ZERO));
            }
            Progress::Finished
        })
    }

    fn turn(&mut self, judge: &Judge, scratch: &mut Scratch) -> Result<Progress> {
        let (client, server) = (self.client.as_fd(), self.server.as_fd());
        let (inward, outward) = (&mut self.inward, &mut self.outward);
        // Inward first: a failure to connect shows when reading from the server.
        let progress = inward
            .advance(server, client, judge, scratch)?
            .max(outward.advance(client, server, judge, scratch)?);
        let (down, up, now) = (inward.collected, outward.collected, Instant::now());
        // A flow that stops gathering may have left bytes unread, of which no event will tell.
        let gathered = inward.pace.gathers() || outward.pace.gathers();
        inward.pace.note(server, down, up > 0, now)?;
        outward.pace.note(client, up, down > 0, now)?;
        let gathers = inward.pace.gathers() || outward.pace.gathers();
        Ok(match progress {
            Progress::Blocked if gathers => Progress::Gathering,
            Progress::Blocked if gathered => Progress::Ready,
            other => other,
        })
    }
}

impl Direction {
    fn new(inspector: Option<Inspector>) -> Self {
        Self {
            behind: None,
            inspector,
            cleared: 0,
            collected: 0,
            drained: false,
            reported: EventFlags::empty(),
            pace: Pace::new(Instant::now()),
            finished: false,
        }
    }

    fn advance(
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
                // Reading on would fetch the few segments that came meanwhile, again and again.
                None if self.pace.gathers() && self.drained => Err(Errno::AGAIN),
                None if self.inspector.is_some() && self.cleared == 0 => {
                    self.inspect(from, to, judge, scratch)
                }
                None => self.collect(from, to, judge, scratch),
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
        end_in_order(to)
    }

    fn inspect(
        &mut self,
        from: BorrowedFd,
        to: BorrowedFd,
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
            Step::Wait if self.reported.contains(EventFlags::RDHUP) => {
                return Err(Errno::CONNABORTED);
            }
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

    fn collect(
        &mut self,
        from: BorrowedFd,
        to: BorrowedFd,
        judge: &Judge,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let pipe = scratch.pipe()?;
        let mut length = match self.fill(&pipe, from, PIPE_SIZE) {
            Ok(length @ 1..) => length,
            nothing => {
                scratch.keep(pipe);
                return nothing.and_then(|_| self.finish(to));
            }
        };
        // Sent one by one, the chunks of a body would each leave a short segment.
        for _ in 0..CHUNKS {
            if length == PIPE_SIZE || !self.clear_chunk(from, judge) {
                break;
            }
            length += match self.fill(&pipe, from, PIPE_SIZE - length) {
                Err(Errno::AGAIN) => break,
                more => more?,
            };
        }
        self.collected += length;
        self.drained = length < PIPE_SIZE;
        self.behind = Some((pipe, length));
        Ok(())
    }

    /// Clears the next chunk if that is plain. `inspect` sees to anything else.
    fn clear_chunk(&mut self, from: BorrowedFd, judge: &Judge) -> bool {
        let mut framing = [0; 32];
        if self.cleared == 0
            && let Some(inspector) = &mut self.inspector
            && inspector.is_between_chunks()
            && let Ok((length, _)) = net::recv(from, &mut framing, RecvFlags::PEEK)
            && let Step::Pass(cleared) = inspector.step(&judge.rules, &framing[..length])
        {
            self.cleared = cleared;
            return true;
        }
        false
    }

    /// Moves what may pass into the pipe, and says how much that was.
    fn fill(&mut self, pipe: &Pipe, from: BorrowedFd, room: usize) -> Result<usize> {
        let most = match self.inspector {
            Some(_) => self.cleared.min(room as u64) as usize,
            None => room,
        };
        let length = match pipe::splice(from, None, &pipe.write, None, most, SpliceFlags::NONBLOCK)
        {
            // To splice, an urgent byte is the end of the stream. A read skips it.
            Ok(0) => copy_byte(from, pipe)?,
            Err(Errno::AGAIN) if self.reported.contains(EventFlags::PRI) => copy_byte(from, pipe)?,
            other => other?,
        };
        self.cleared = self.cleared.saturating_sub(length as u64);
        Ok(length)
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

/// The byte stays in the socket unless the pipe has room for it.
fn copy_byte(from: BorrowedFd, pipe: &Pipe) -> Result<usize> {
    let mut byte = [0];
    if net::recv(from, &mut byte, RecvFlags::PEEK)?.0 == 0 {
        return Ok(0);
    }
    rustix::io::write(&pipe.write, &byte)?;
    net::recv(from, &mut byte, RecvFlags::empty()).map(|(length, _)| length)
}
