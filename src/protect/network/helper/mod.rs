//! The helper: a process outside the container that answers its DNS and relays its TCP.

mod direction;
mod dns;
mod inward;
mod judge;
mod outward;
mod pace;
mod relay;
mod reports;
mod resolvers;
mod server;
mod watermarks;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;

use anyhow::{Context, Result};
use ipnet::IpNet;
use nix::sched::CloneFlags;
use nix::sys::socket::setsockopt;
use nix::sys::socket::sockopt::Mark;
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};
use serde::{Deserialize, Serialize};

use super::firewall::{self, Endpoints, Firewall};
use super::refusals::Log;
use super::{Mode, query, routes, scope};
use crate::plan::network::Rules;
use crate::supervisor;
use crate::support::netlink::Socket;
use crate::support::thread;
use judge::Judge;
use resolvers::Resolvers;
use server::Server;

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub rules: Rules,
    pub firewall: Firewall,
    pub pid: i32,
    pub refusal_log: PathBuf,
}

impl Job {
    /// Whether the helper has work once the firewall is in place.
    pub fn serves(&self) -> bool {
        self.rules.judges_names()
            || self.firewall.upstream_is_ours && self.rules.mode != Mode::Offline
    }
}

/// The sockets in the container's namespace.
struct Sockets {
    tcp: Vec<TcpListener>,
    dns: Vec<UdpSocket>,
    opener: UdpSocket,
    /// Owns the helper's table, and receives the firewall's reports.
    netfilter: Socket,
}

pub fn prepare(job: Job, init: OwnedFd) -> Result<Option<Server>> {
    let firewall = job.firewall;
    scope::gain_access(init.as_fd())?;
    if !job.serves() {
        return firewall
            .install_alone(&job.rules, init.as_fd())
            .map(|()| None);
    }
    let log = Log::open(&job.refusal_log)?;
    let resolvers = Resolvers::open(job.pid, firewall.upstream_is_ours)?;
    let mut tables = vec![Socket::route()?];
    let sockets = if firewall.upstream_is_ours {
        thread::within(init.as_fd(), CloneFlags::CLONE_NEWNET, || {
            routes::route_to_loopback().context("add routes to the container's namespace")?;
            Sockets::open()
        })?
    } else {
        scope::enter(init.as_fd())?;
        tables.push(Socket::route()?);
        Sockets::open()?
    };
    setsockopt(&sockets.opener, Mark, &firewall.mark).context("mark a socket")?;

    let opener = sockets.opener.local_addr()?;
    let endpoints = Endpoints {
        tcp: sockets
            .tcp
            .iter()
            .map(TcpListener::local_addr)
            .collect::<Result<_, _>>()?,
        dns: sockets
            .dns
            .iter()
            .map(UdpSocket::local_addr)
            .collect::<Result<_, _>>()?,
        opener,
        number: opener.port(),
        pass: query::random()?,
        open_resolvers: open_resolvers(&job, &resolvers),
    };
    sockets.opener.connect(opener)?;
    reports::subscribe(&sockets.netfilter, endpoints.number)?;
    firewall.install_with_helper(&job.rules, &endpoints, &sockets.netfilter)?;

    let judge = Judge::new(job.rules, firewall, log, tables, sockets.opener);
    let resolver = dns::Resolver::new(resolvers, endpoints.pass);
    let server = Server::new(
        init,
        judge,
        resolver,
        sockets.tcp,
        sockets.dns,
        sockets.netfilter,
    )?;
    supervisor::confine(firewall.covers_helper()).context("confine the network helper")?;
    Ok(Some(server))
}

/// A range is not enough, and the container's own resolver never counts: names that are not
/// allowed would then resolve without anyone having asked for that.
fn open_resolvers(job: &Job, resolvers: &Resolvers) -> Vec<IpNet> {
    if job.rules.mode != Mode::Strict || job.firewall.upstream_is_ours {
        return Vec::new();
    }
    let own = resolvers.current().servers;
    let is_open =
        |net: &&IpNet| net.prefix_len() == net.max_prefix_len() && !own.contains(&net.addr());
    job.rules
        .allowed_ips
        .iter()
        .filter(is_open)
        .copied()
        .collect()
}

impl Sockets {
    fn open() -> Result<Self> {
        let v4 = IpAddr::from(Ipv4Addr::LOCALHOST);
        let (mut tcp, mut dns) = (Vec::new(), Vec::new());
        for address in [v4, Ipv6Addr::LOCALHOST.into()] {
            let listener = match bound(address, SocketType::STREAM) {
                Err(Errno::AFNOSUPPORT) => continue,
                other => other.with_context(|| format!("listen on {address}"))?,
            };
            relay::tune_listener(&listener)?;
            net::listen(&listener, 4096)?;
            tcp.push(listener.into());
            dns.push(bound(address, SocketType::DGRAM)?.into());
        }
        let opener = bound(v4, SocketType::DGRAM)?.into();
        Ok(Self {
            tcp,
            dns,
            opener,
            netfilter: firewall::open()?,
        })
    }
}

fn socket(address: IpAddr, kind: SocketType) -> rustix::io::Result<OwnedFd> {
    let family = if address.is_ipv4() {
        AddressFamily::INET
    } else {
        AddressFamily::INET6
    };
    net::socket_with(
        family,
        kind,
        SocketFlags::CLOEXEC | SocketFlags::NONBLOCK,
        None,
    )
}

fn bound(address: IpAddr, kind: SocketType) -> rustix::io::Result<OwnedFd> {
    let socket = socket(address, kind)?;
    // An engine may enable IPv6 only when it attaches a network.
    sockopt::set_ip_freebind(&socket, true)?;
    net::bind(&socket, &SocketAddr::new(address, 0))?;
    Ok(socket)
}
