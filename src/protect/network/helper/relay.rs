//! One relayed connection: its two sockets and its two directions.

use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::event::epoll::EventFlags;
use rustix::io::Result;
use rustix::net::{SocketType, sockopt};

use super::direction::{Progress, close_in_order};
use super::inward::Inward;
use super::judge::Judge;
use super::outward::{Outward, Scratch};
use super::watermarks;
use crate::protect::network::inspect::Inspector;

/// A longer queue towards the server is sent from timers and acknowledgements, which is slower.
const UNSENT: usize = 128 * 1024;

/// What a connection must be told of its sockets.
pub const EVENTS: EventFlags = EventFlags::IN
    .union(EventFlags::OUT)
    .union(EventFlags::PRI)
    .union(EventFlags::RDHUP)
    .union(EventFlags::ET);

pub struct Connection {
    pub client: OwnedFd,
    pub server: OwnedFd,
    outward: Outward,
    inward: Inward,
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
    // A stream that is cut short, even by our death, must not pass for a whole one.
    close_in_order(socket.as_fd(), false)
}

impl Connection {
    /// Connects before the client has spoken, since in some protocols the server speaks first.
    pub fn open(judge: &Judge, client: OwnedFd, to: SocketAddr) -> std::io::Result<Self> {
        let server = judge.connect(to, SocketType::STREAM)?;
        tune(&server)?;
        watermarks::limit_unsent(server.as_fd(), UNSENT)?;
        Ok(Self {
            client,
            server,
            outward: Outward::new(Inspector::new(to)),
            inward: Inward::new(),
        })
    }

    pub fn notice_client(&mut self, events: EventFlags) {
        self.outward.notice_client(events);
        self.inward.notice_client(events);
    }

    pub fn advance(&mut self, judge: &Judge, scratch: &mut Scratch) -> Progress {
        self.turn(judge, scratch).unwrap_or_else(|_| {
            // A peer that has had its orderly end must still learn that it was not heard.
            for socket in [&self.client, &self.server] {
                let _ = close_in_order(socket.as_fd(), false);
            }
            Progress::Finished
        })
    }

    fn turn(&mut self, judge: &Judge, scratch: &mut Scratch) -> Result<Progress> {
        let (client, server) = (self.client.as_fd(), self.server.as_fd());
        let (inward, outward) = (&mut self.inward, &mut self.outward);
        // Inward first: a failure to connect shows when reading from the server.
        let progress = inward
            .advance(server, client, &mut scratch.buffer)?
            .max(outward.advance(client, server, judge, scratch)?);
        let (down, up, now) = (inward.collected, outward.collected, Instant::now());
        inward.pace.note(server, down, up > 0, now)?;
        outward.pace.note(client, up, down > 0, now)?;
        let gathers = inward.pace.gathers() || outward.pace.gathers();
        Ok(match progress {
            Progress::Blocked if gathers => Progress::Gathering,
            other => other,
        })
    }
}
