//! The helper's event loop. Only look-ups, which wait for a resolver, get threads.

use std::collections::{HashMap, HashSet};
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, CreateFlags, Event, EventData, EventFlags};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{self, Errno};
use rustix::net::{self, SocketFlags, sockopt};
use rustix::process::{Resource, getrlimit};
use simple_dns::RCODE;

use super::direction::{Progress, close_in_order};
use super::dns::Resolver;
use super::judge::Judge;
use super::outward::Scratch;
use super::pace::TICK;
use super::relay::{self, Connection};
use super::reports;
use crate::protect::network::Answer;
use crate::protect::network::query::{DNS_PORT, MAX_DATAGRAM, Query};
use crate::support::netlink::Socket;

const MAX_CONNECTIONS: u64 = 8192;
const MAX_LOOKUPS: usize = 128;
/// How many connections or queries are taken from one socket before others get their turn.
const TURN: usize = 32;
/// How long connections may be silent once the container has ended.
const LAST_WORDS: Duration = Duration::from_secs(1);

// What an event is about. A connection has two numbers: an even one for its client, then its server.
const INIT: u64 = 0;
const REPORTS: u64 = 1;
const TCP: u64 = 2;
const DNS: u64 = 4;
const FIRST_CONNECTION: u64 = 6;

/// What the threads of look-ups share with the loop.
struct Shared {
    judge: Judge,
    resolver: Resolver,
    dns: Vec<UdpSocket>,
}

pub struct Server {
    epoll: OwnedFd,
    init: OwnedFd,
    tcp: Vec<TcpListener>,
    netfilter: Socket,
    shared: Arc<Shared>,
    connections: HashMap<u64, Connection>,
    next_connection: u64,
    max_connections: u64,
}

impl Server {
    pub fn new(
        init: OwnedFd,
        judge: Judge,
        resolver: Resolver,
        tcp: Vec<TcpListener>,
        dns: Vec<UdpSocket>,
        netfilter: Socket,
    ) -> Result<Self> {
        let epoll = epoll::create(CreateFlags::CLOEXEC)?;
        let fixed = [(INIT, init.as_fd()), (REPORTS, netfilter.0.as_fd())].into_iter();
        let listeners = (TCP..).zip(tcp.iter().map(AsFd::as_fd));
        for (number, socket) in fixed
            .chain(listeners)
            .chain((DNS..).zip(dns.iter().map(AsFd::as_fd)))
        {
            epoll::add(&epoll, socket, EventData::new_u64(number), EventFlags::IN)?;
        }
        // Keeping descriptors back for look-ups and pipes means that accepting does not fail.
        let files = getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX);
        Ok(Self {
            epoll,
            init,
            tcp,
            netfilter,
            shared: Arc::new(Shared {
                judge,
                resolver,
                dns,
            }),
            connections: HashMap::new(),
            next_connection: FIRST_CONNECTION,
            max_connections: MAX_CONNECTIONS.min(files / 3),
        })
    }

    /// Serves until the container's first process ends.
    pub fn run(mut self) -> Result<()> {
        let mut events: Vec<Event> = Vec::with_capacity(256);
        let mut due = HashSet::new();
        let mut scratch = Scratch::new();
        let mut progress = Progress::Blocked;
        let mut ending = false;
        // What the container sent last may still be on its way out.
        while !ending || !self.connections.is_empty() {
            let patience = match progress {
                Progress::Ready => Some(Duration::ZERO),
                Progress::Gathering => Some(TICK),
                _ => ending.then_some(LAST_WORDS),
            };
            match self.wait(&mut events, patience) {
                Ok(0) if due.is_empty() => break,
                Ok(_) | Err(Errno::INTR) => {}
                Err(error) => return Err(error.into()),
            }
            for Event { flags, data, .. } in events.drain(..) {
                match data.u64() {
                    INIT => {
                        ending = true;
                        epoll::delete(&self.epoll, &self.init)?;
                    }
                    REPORTS => reports::record(&self.netfilter, &self.shared.judge),
                    number @ TCP..DNS => self.accept((number - TCP) as usize),
                    number @ DNS..FIRST_CONNECTION => self.answer((number - DNS) as usize),
                    number => {
                        if let Some(connection) = self.connections.get_mut(&number) {
                            connection.notice_client(flags);
                        }
                        due.insert(number & !1);
                    }
                }
            }
            progress = self.advance(&mut due, &mut scratch);
        }
        Ok(())
    }

    fn wait(&self, events: &mut Vec<Event>, patience: Option<Duration>) -> io::Result<usize> {
        let mut timeout = patience.and_then(|patience| Timespec::try_from(patience).ok());
        // epoll counts in whole milliseconds.
        if patience == Some(TICK) {
            let mut any = [PollFd::new(&self.epoll, PollFlags::IN)];
            if poll(&mut any, timeout.as_ref())? == 0 {
                return Ok(0);
            }
            timeout = Some(Timespec::default());
        }
        epoll::wait(&self.epoll, spare_capacity(events), timeout.as_ref())
    }

    /// Gives each due connection a turn, keeps those that want another, and says how soon.
    fn advance(&mut self, due: &mut HashSet<u64>, scratch: &mut Scratch) -> Progress {
        let mut soonest = Progress::Blocked;
        due.retain(|number| {
            let Some(connection) = self.connections.get_mut(number) else {
                return false;
            };
            let progress = connection.advance(&self.shared.judge, scratch);
            if progress == Progress::Finished {
                self.connections.remove(number);
            }
            soonest = soonest.max(progress);
            progress > Progress::Blocked
        });
        soonest
    }

    /// A client that is dropped here is reset.
    fn accept(&mut self, endpoint: usize) {
        for _ in 0..TURN {
            let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
            let Ok(client) = net::accept_with(&self.tcp[endpoint], flags) else {
                return;
            };
            let to = sockopt::ip_original_dst(&client).map(SocketAddr::V4);
            match to.or_else(|_| sockopt::ipv6_original_dst(&client).map(SocketAddr::V6)) {
                Ok(to) if to.port() == DNS_PORT => {
                    self.spawn(move |shared| {
                        let _ = shared.resolver.converse(&shared.judge, client.as_fd(), to);
                        let _ = close_in_order(client.as_fd(), true);
                    });
                }
                Ok(to) if !to.ip().is_loopback() => drop(self.relay(client, to)),
                _ => {}
            }
        }
    }

    fn relay(&mut self, client: OwnedFd, to: SocketAddr) -> Result<()> {
        let judge = &self.shared.judge;
        let mut answer = judge.connection(to);
        if answer.allowed && self.connections.len() as u64 >= self.max_connections {
            answer = Answer::refuse(
                format!("{} connections are open already", self.max_connections),
                None,
            );
        }
        if !answer.allowed {
            judge.record(format!("{to}/tcp"), answer);
            return Ok(());
        }
        let connection = Connection::open(judge, client, to)?;
        let first = self.next_connection;
        self.next_connection += 2;
        for (number, socket) in (first..).zip([&connection.client, &connection.server]) {
            epoll::add(
                &self.epoll,
                socket,
                EventData::new_u64(number),
                relay::EVENTS,
            )?;
        }
        self.connections.insert(first, connection);
        Ok(())
    }

    /// A reply that cannot be sent is lost like any datagram, and the client asks again.
    fn answer(&self, endpoint: usize) {
        let Shared {
            judge,
            resolver,
            dns,
        } = &*self.shared;
        let mut message = [0; MAX_DATAGRAM as usize];
        for _ in 0..TURN {
            let Ok((length, client)) = dns[endpoint].recv_from(&mut message) else {
                return;
            };
            let Some(query) = Query::parse(&message[..length]) else {
                continue;
            };
            let reply = resolver.settle(judge, &query).or_else(|| {
                let busy = query.reply_with_code(RCODE::ServerFailure);
                let started = self.spawn(move |shared| {
                    let reply = shared.resolver.forward(&shared.judge, &query, true);
                    let _ = shared.dns[endpoint].send_to(&reply, client);
                });
                (!started).then_some(busy)
            });
            let _ = reply.map(|reply| dns[endpoint].send_to(&reply, client));
        }
    }

    /// Says whether there was room for one more look-up.
    fn spawn(&self, work: impl FnOnce(&Shared) + Send + 'static) -> bool {
        let shared = Arc::clone(&self.shared);
        let thread = std::thread::Builder::new().stack_size(256 * 1024);
        Arc::strong_count(&shared) <= MAX_LOOKUPS + 1 && thread.spawn(move || work(&shared)).is_ok()
    }
}
