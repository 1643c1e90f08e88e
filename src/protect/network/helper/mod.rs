//! The helper: a process outside the container that answers its DNS and relays its TCP.

mod confine;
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

use std::io::{Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result};
use ipnet::IpNet;
use nix::sched::{CloneFlags, setns};
use nix::sys::socket::setsockopt;
use nix::sys::socket::sockopt::Mark;
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

use super::firewall::{self, Doors};
use super::launch::{Order, Readiness};
use super::refusals::Log;
use super::{Mode, query, routes, scope};
use crate::support::netlink::Socket;
use judge::Judge;
use resolvers::Resolvers;
use server::Server;

/// The whole life of the process that `launch::start` starts.
pub fn main() -> Result<()> {
    crate::sys::descriptors::close_all_from(3, &[]).context("close inherited descriptors")?;
    let mut runtime = UnixStream::from(std::io::stdout().as_fd().try_clone_to_owned()?);
    let mut order = Vec::new();
    runtime
        .read_to_end(&mut order)
        .context("network-helper is started by the runtime itself")?;
    let prepared = prepare(serde_json::from_slice(&order)?);
    let readiness: Readiness = prepared
        .as_ref()
        .map(drop)
        .map_err(|error| format!("{error:#}"));
    runtime.write_all(format!("{}\n", serde_json::to_string(&readiness)?).as_bytes())?;
    prepared?.map_or(Ok(()), Server::run)
}

/// The sockets in the container's namespace.
struct Sockets {
    tcp: Vec<TcpListener>,
    dns: Vec<UdpSocket>,
    opener: UdpSocket,
    /// Owns the helper's table, and receives the firewall's reports.
    netfilter: Socket,
}

fn prepare(order: Order) -> Result<Option<Server>> {
    // A signal for the terminal's foreground is meant for the container.
    nix::unistd::setsid().context("start a session")?;
    let init = std::io::stdin().as_fd().try_clone_to_owned()?;
    let firewall = order.firewall;
    if !scope::privileged()? {
        setns(&init, CloneFlags::CLONE_NEWUSER).context("enter the container's user namespace")?;
    }
    if !order.serves() {
        return firewall
            .install_alone(&order.rules, init.as_fd())
            .map(|()| None);
    }
    let log = Log::open(&order.refusal_log)?;
    let resolvers = Resolvers::open(order.pid, firewall.upstream_is_ours)?;
    let mut tables = vec![Socket::route()?];
    let sockets = if firewall.upstream_is_ours {
        scope::visit(init.as_fd(), || {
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
    let doors = Doors {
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
        open_resolvers: open_resolvers(&order, &resolvers),
    };
    sockets.opener.connect(opener)?;
    reports::subscribe(&sockets.netfilter, doors.number)?;
    firewall.install_with_helper(&order.rules, &doors, &sockets.netfilter)?;

    let judge = Judge::new(order.rules, firewall, log, tables, sockets.opener);
    let resolver = dns::Resolver::new(resolvers, doors.pass);
    let server = Server::new(
        init,
        judge,
        resolver,
        sockets.tcp,
        sockets.dns,
        sockets.netfilter,
    )?;
    confine::confine(&firewall).context("confine the network helper")?;
    Ok(Some(server))
}

/// A range is not enough, and the container's own resolver never counts: names that are not
/// allowed would then resolve without anyone having asked for that.
fn open_resolvers(order: &Order, resolvers: &Resolvers) -> Vec<IpNet> {
    if order.rules.mode() != Mode::Strict || order.firewall.upstream_is_ours {
        return Vec::new();
    }
    let own = resolvers.current().servers;
    let is_open =
        |net: &&IpNet| net.prefix_len() == net.max_prefix_len() && !own.contains(&net.addr());
    order
        .rules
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
