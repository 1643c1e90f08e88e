//! The helper's event loop. Only look-ups, which wait for a resolver, get threads.

use std::collections::{HashMap, HashSet};
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use anyhow::Result;
use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, Event, EventData, EventFlags};
use rustix::io::Errno;
use rustix::net::{self, SocketFlags, sockopt};
use rustix::process::{Resource, getrlimit};
use simple_dns::RCODE;

use super::dns::Resolver;
use super::judge::Judge;
use super::relay::{self, Connection, Progress, Scratch};
use super::reports;
use crate::network::Answer;
use crate::network::netlink::Socket;
use crate::network::query::{DNS_PORT, MAX_DATAGRAM, Query};

const MAX_CONNECTIONS: u64 = 8192;
const MAX_LOOKUPS: usize = 128;
/// How many connections or queries are taken from one socket before others get their turn.
const TURN: usize = 32;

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
        let mut ready = HashSet::new();
        let mut scratch = Scratch::new();
        let mut ending = false;
        // What the container sent last may still be on its way out.
        while !ending || !self.connections.is_empty() {
            events.clear();
            let wait = match (ready.is_empty(), ending) {
                (false, _) => Some(Timespec::default()),
                (true, true) => Some(Timespec {
                    tv_sec: 1,
                    tv_nsec: 0,
                }),
                (true, false) => None,
            };
            match epoll::wait(
                &self.epoll,
                rustix::buffer::spare_capacity(&mut events),
                wait.as_ref(),
            ) {
                Ok(0) if ready.is_empty() => break,
                Ok(_) | Err(Errno::INTR) => {}
                Err(error) => return Err(error.into()),
            }
            for &Event { flags, data, .. } in &events {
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
                        ready.insert(number & !1);
                    }
                }
            }
            ready.retain(|number| {
                let connection = self.connections.get_mut(number);
                let progress = connection.map(|c| c.advance(&self.shared.judge, &mut scratch));
                if progress == Some(Progress::Finished) {
                    self.connections.remove(number);
                }
                progress == Some(Progress::Ready)
            });
        }
        Ok(())
    }

    fn accept(&mut self, door: usize) {
        for _ in 0..TURN {
            let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
            let Ok(client) = net::accept_with(&self.tcp[door], flags) else {
                return;
            };
            let to = sockopt::ip_original_dst(&client).map(SocketAddr::V4);
            match to.or_else(|_| sockopt::ipv6_original_dst(&client).map(SocketAddr::V6)) {
                Ok(to) if to.port() == DNS_PORT => {
                    self.spawn(move |shared| {
                        drop(shared.resolver.converse(&shared.judge, client.as_fd(), to))
                    });
                }
                Ok(to) if !to.ip().is_loopback() => self.relay(client, to),
                _ => relay::reset(&client),
            }
        }
    }

    fn relay(&mut self, client: OwnedFd, to: SocketAddr) {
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
            return relay::reset(&client);
        }
        let Some(connection) = Connection::open(judge, client, to) else {
            return;
        };
        let number = self.next_connection;
        self.next_connection += 2;
        let changes = EventFlags::IN | EventFlags::OUT | EventFlags::RDHUP | EventFlags::ET;
        let watch =
            |socket, number| epoll::add(&self.epoll, socket, EventData::new_u64(number), changes);
        match watch(&connection.client, number).and_then(|()| watch(&connection.server, number + 1))
        {
            Ok(()) => drop(self.connections.insert(number, connection)),
            Err(_) => relay::reset(&connection.client),
        }
    }

    /// A reply that cannot be sent is lost like any datagram, and the client asks again.
    fn answer(&self, door: usize) {
        let Shared {
            judge,
            resolver,
            dns,
        } = &*self.shared;
        let mut message = [0; MAX_DATAGRAM as usize];
        for _ in 0..TURN {
            let Ok((length, client)) = dns[door].recv_from(&mut message) else {
                return;
            };
            let Some(query) = Query::parse(&message[..length]) else {
                continue;
            };
            let reply = resolver.settle(judge, &query).or_else(|| {
                let busy = query.reply_with_code(RCODE::ServerFailure);
                let started = self.spawn(move |shared| {
                    let reply = shared.resolver.forward(&shared.judge, &query, true);
                    let _ = shared.dns[door].send_to(&reply, client);
                });
                (!started).then_some(busy)
            });
            let _ = reply.map(|reply| dns[door].send_to(&reply, client));
        }
    }

    /// Says whether there was room for one more look-up.
    fn spawn(&self, work: impl FnOnce(&Shared) + Send + 'static) -> bool {
        let shared = Arc::clone(&self.shared);
        let thread = std::thread::Builder::new().stack_size(256 * 1024);
        Arc::strong_count(&shared) <= MAX_LOOKUPS + 1 && thread.spawn(move || work(&shared)).is_ok()
    }
}
