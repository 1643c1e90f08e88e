//! Answers the container's queries. A name that is not allowed is never sent on.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags, SocketType};
use simple_dns::RCODE;

use super::judge::Judge;
use super::resolvers::Resolvers;
use crate::protect::network::query::{
    self, DNS_PORT, DOCKER_RESOLVER, MAX_DATAGRAM, PASS_OFFSET, Pass, Query,
};

/// Clients commonly wait five seconds, in which a second resolver should get its turn.
const PATIENCE: Duration = Duration::from_secs(2);
const PATIENCE_WITH_LAST: Duration = Duration::from_secs(8);
const CLIENT_IDLE: Duration = Duration::from_secs(10);

pub struct Resolver {
    resolvers: Resolvers,
    pass: Pass,
}

impl Resolver {
    pub fn new(resolvers: Resolvers, pass: Pass) -> Self {
        Self { resolvers, pass }
    }

    /// The reply, if it can be given without asking anyone.
    pub fn settle(&self, judge: &Judge, query: &Query) -> Option<Vec<u8>> {
        let Some(name) = query.name() else {
            return Some(query.reply_with_code(RCODE::NameError));
        };
        if judge.rules.name(&name, None).allowed {
            return (!query.may_be_forwarded()).then(|| query.reply_with_code(RCODE::NoError));
        }
        // Libraries also try a name with each search domain after it. Log the name that was meant.
        let search = self.resolvers.current().search;
        let stems = search
            .iter()
            .filter_map(|domain| name.strip_suffix(domain)?.strip_suffix('.'));
        let meant = stems
            .filter(|stem| stem.contains('.') || judge.rules.name(stem, None).allowed)
            .min_by_key(|stem| stem.len())
            .unwrap_or(&name);
        let answer = judge.rules.name(meant, None);
        if !answer.allowed && !query.is_reverse() {
            judge.record(meant.to_owned(), answer);
        }
        Some(query.reply_with_code(RCODE::NameError))
    }

    /// Asks each resolver in turn about a query that `settle` left open. This blocks.
    pub fn forward(&self, judge: &Judge, query: &Query, over_udp: bool) -> Vec<u8> {
        let servers = self.resolvers.current().servers;
        let ask = |(index, &server): (usize, &IpAddr)| {
            let patience = if index + 1 == servers.len() {
                PATIENCE_WITH_LAST
            } else {
                PATIENCE
            };
            self.ask(judge, query, server, Instant::now() + patience, over_udp)
                .ok()
        };
        let reply = servers.iter().enumerate().find_map(ask);
        reply.unwrap_or_else(|| query.reply_with_code(RCODE::ServerFailure))
    }

    fn ask(
        &self,
        judge: &Judge,
        query: &Query,
        server: IpAddr,
        deadline: Instant,
        over_udp: bool,
    ) -> Result<Vec<u8>> {
        let id = u16::from_ne_bytes(query::random()?);
        let needs_pass = server == DOCKER_RESOLVER && judge.firewall.covers_helper();
        let request = query.upstream(id, needs_pass.then_some(&self.pass))?;
        let server = SocketAddr::new(server, DNS_PORT);

        let fits_udp = !needs_pass || request.get(PASS_OFFSET..) == Some(&self.pass);
        let mut message = Vec::new();
        if fits_udp {
            message = exchange_over_udp(judge, server, &request, deadline)?;
        }
        if !fits_udp || query.response(id, &message)?.is_truncated() {
            message = exchange_over_tcp(judge, server, &request, deadline)?;
        }

        let mut response = query.response(id, &message)?;
        ensure!(response.is_final(), "the resolver failed");
        let blocked = |alias: String| {
            judge
                .rules
                .blocked_name(&alias, None)
                .map(|answer| (alias, answer))
        };
        if let Some((alias, answer)) = response.aliases().find_map(blocked) {
            judge.record(alias, answer);
            return Ok(query.reply_with_code(RCODE::NameError));
        }
        let name = query.name().context("not a host name")?;
        response.retain_addresses(|address| {
            judge.learn(&name, address);
            // The container's stand-in routes make each family look usable. Connecting a UDP
            // socket tells whether it is, and sends nothing.
            !judge.firewall.upstream_is_ours
                || judge
                    .connect((address, DNS_PORT).into(), SocketType::DGRAM)
                    .is_ok()
        });
        Ok(query.reply_with(response, over_udp))
    }

    /// Serves a client that asks over TCP, until it leaves or idles. This blocks.
    pub fn converse(&self, judge: &Judge, client: BorrowedFd, to: SocketAddr) -> Result<()> {
        loop {
            let message = receive_framed(client, Instant::now() + CLIENT_IDLE)?;
            // The firewall cannot see the pass in a stream, so Docker's resolver ends up here.
            let reply = if message.ends_with(&self.pass) {
                exchange_over_tcp(judge, to, &message, Instant::now() + PATIENCE_WITH_LAST)?
            } else {
                let query = Query::parse(&message).context("not a query")?;
                self.settle(judge, &query)
                    .unwrap_or_else(|| self.forward(judge, &query, false))
            };
            send_framed(client, &reply, Instant::now() + CLIENT_IDLE)?;
        }
    }
}

fn exchange_over_udp(
    judge: &Judge,
    server: SocketAddr,
    request: &[u8],
    deadline: Instant,
) -> Result<Vec<u8>> {
    let socket = judge.connect(server, SocketType::DGRAM)?;
    send(socket.as_fd(), request, deadline)?;
    let mut message = vec![0; MAX_DATAGRAM.into()];
    let length = receive(socket.as_fd(), &mut message, deadline)?;
    message.truncate(length);
    Ok(message)
}

fn exchange_over_tcp(
    judge: &Judge,
    server: SocketAddr,
    request: &[u8],
    deadline: Instant,
) -> Result<Vec<u8>> {
    let socket = judge.connect(server, SocketType::STREAM)?;
    send_framed(socket.as_fd(), request, deadline)?;
    receive_framed(socket.as_fd(), deadline)
}

/// Repeats an operation on a socket that does not block, until it does something.
fn patiently(
    socket: BorrowedFd,
    ready: PollFlags,
    deadline: Instant,
    mut operation: impl FnMut() -> rustix::io::Result<usize>,
) -> Result<usize> {
    loop {
        match operation() {
            Err(Errno::AGAIN | Errno::INTR) => {}
            Ok(0) => return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into()),
            done => return Ok(done?),
        }
        let left = deadline
            .checked_duration_since(Instant::now())
            .context("timed out")?;
        poll(&mut [PollFd::new(&socket, ready)], Some(&left.try_into()?))?;
    }
}

fn receive(socket: BorrowedFd, buffer: &mut [u8], deadline: Instant) -> Result<usize> {
    let operation =
        || net::recv(socket, &mut *buffer, RecvFlags::empty()).map(|(length, _)| length);
    patiently(socket, PollFlags::IN, deadline, operation)
}

fn send(socket: BorrowedFd, mut bytes: &[u8], deadline: Instant) -> Result<()> {
    while !bytes.is_empty() {
        let sent = patiently(socket, PollFlags::OUT, deadline, || {
            net::send(socket, bytes, SendFlags::NOSIGNAL)
        })?;
        bytes = &bytes[sent..];
    }
    Ok(())
}

fn send_framed(socket: BorrowedFd, message: &[u8], deadline: Instant) -> Result<()> {
    let length = u16::try_from(message.len())?.to_be_bytes();
    send(socket, &[&length, message].concat(), deadline)
}

fn receive_framed(socket: BorrowedFd, deadline: Instant) -> Result<Vec<u8>> {
    let fill = |buffer: &mut [u8]| -> Result<()> {
        let mut filled = 0;
        while filled < buffer.len() {
            filled += receive(socket, &mut buffer[filled..], deadline)?;
        }
        Ok(())
    };
    let mut length = [0; 2];
    fill(&mut length)?;
    let mut message = vec![0; u16::from_be_bytes(length).into()];
    fill(&mut message)?;
    Ok(message)
}
