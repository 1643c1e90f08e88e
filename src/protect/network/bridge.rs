//! Relays named TCP ports between the host's loopback and the container's.
//!
//! A socket belongs to the network namespace in which it was made. So each direction has a process
//! of its own, which opens its listeners on one side and then stays on the other.

use std::io::{self, Read};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, TcpListener, TcpStream};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::sched::CloneFlags;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::net::sockopt;
use serde::{Deserialize, Serialize};

use super::{Work, scope};
use crate::plan::network::{Port, Ports};
use crate::spec::Namespace;
use crate::{supervisor, support};

const LOOPBACK: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::LOCALHOST),
    IpAddr::V6(Ipv6Addr::LOCALHOST),
];
const MAX_CONNECTIONS: usize = 512;
/// How long what the container sent last may take to arrive, once it has ended.
const LAST_WORDS: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
pub struct Job {
    ports: Vec<Port>,
    listens_on_host: bool,
    /// Another container of the same Pod may be relaying these ports already.
    shares_namespace: bool,
}

pub struct Bridge {
    init: OwnedFd,
    /// Each with the port that its clients are connected to.
    listeners: Vec<(TcpListener, u16)>,
}

/// Returns once every port is listened on. The processes end with the container.
pub fn bridge(ports: &Ports, init: BorrowedFd, namespace: Namespace) -> Result<()> {
    for (ports, listens_on_host) in [(&ports.published, true), (&ports.of_host, false)] {
        if !ports.is_empty() {
            let shares_namespace = namespace != Namespace::New && !listens_on_host;
            let job = Job {
                ports: ports.clone(),
                listens_on_host,
                shares_namespace,
            };
            supervisor::start(&Work::Bridge(job), init)?;
        }
    }
    Ok(())
}

impl Job {
    pub fn prepare(self, init: OwnedFd) -> Result<Bridge> {
        let listeners = if self.listens_on_host {
            // The host's own rule on low ports must apply, so this comes before any change of namespace.
            let listeners = self.listen()?;
            scope::gain_access(init.as_fd())?;
            scope::enter(init.as_fd())?;
            listeners
        } else {
            scope::gain_access(init.as_fd())?;
            support::thread::within(init.as_fd(), CloneFlags::CLONE_NEWNET, || self.listen())?
        };
        supervisor::confine(false)?;
        Ok(Bridge { init, listeners })
    }

    fn listen(&self) -> Result<Vec<(TcpListener, u16)>> {
        let mut listeners = Vec::new();
        for port in &self.ports {
            let (side, own, other) = match self.listens_on_host {
                true => ("the host", port.host, port.container),
                false => ("the container", port.container, port.host),
            };
            for address in LOOPBACK {
                let listener = match TcpListener::bind((address, own)) {
                    Err(taken)
                        if taken.kind() == io::ErrorKind::AddrInUse && self.shares_namespace =>
                    {
                        continue;
                    }
                    Err(taken) if taken.kind() == io::ErrorKind::AddrInUse => anyhow::bail!(
                        "port {own} of {side} is taken; write HOST_PORT:CONTAINER_PORT to use another"
                    ),
                    // IPv6 may be off.
                    Err(_) if address.is_ipv6() => continue,
                    bound => bound.with_context(|| format!("listen on port {own} of {side}"))?,
                };
                listener.set_nonblocking(true)?;
                listeners.push((listener, other));
            }
        }
        Ok(listeners)
    }
}

impl Bridge {
    pub fn run(self) -> Result<()> {
        let open = Arc::new(());
        loop {
            let sockets = self.listeners.iter().map(|(listener, _)| listener.as_fd());
            let all = [self.init.as_fd()].into_iter().chain(sockets);
            let mut watched: Vec<_> = all
                .map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN))
                .collect();
            rustix::io::retry_on_intr(|| poll(&mut watched, None))?;
            if !watched[0].revents().is_empty() {
                break;
            }
            for (listener, port) in &self.listeners {
                // A client that is dropped here sees its connection closed.
                if let Ok((client, _)) = listener.accept()
                    && Arc::strong_count(&open) <= MAX_CONNECTIONS
                {
                    let (token, port) = (Arc::clone(&open), *port);
                    let _ = small_thread().spawn(move || (relay(&client, port), drop(token)));
                }
            }
        }
        drop(self.listeners);
        let deadline = Instant::now() + LAST_WORDS;
        while Arc::strong_count(&open) > 1 && Instant::now() < deadline {
            let _ = poll(&mut [], Some(&Duration::from_millis(10).try_into()?));
        }
        Ok(())
    }
}

fn small_thread() -> thread::Builder {
    thread::Builder::new().stack_size(128 * 1024)
}

fn relay(client: &TcpStream, port: u16) -> io::Result<()> {
    // Servers that listen on "localhost" differ in which of the two they take.
    let server = TcpStream::connect(&LOOPBACK.map(|address| (address, port).into())[..]);
    let server = &server.inspect_err(|_| reset(client))?;
    [client, server]
        .iter()
        .try_for_each(|it| it.set_nodelay(true))?;
    thread::scope(|scope| {
        small_thread().spawn_scoped(scope, || pour(client, server))?;
        pour(server, client);
        Ok(())
    })
}

fn pour(mut from: &TcpStream, mut to: &TcpStream) {
    // Through the trait object, so that the copy makes none of the calls that the filter refuses.
    let mut buffered = io::BufReader::with_capacity(64 * 1024, &mut from as &mut dyn Read);
    match io::copy(&mut buffered, &mut to) {
        Ok(_) => drop(to.shutdown(Shutdown::Write)),
        Err(_) => [from, to].into_iter().for_each(reset),
    }
}

/// A stream that was cut short must not pass for a whole one.
fn reset(socket: &TcpStream) {
    let _ = sockopt::set_socket_linger(socket, Some(Duration::ZERO));
    let _ = socket.shutdown(Shutdown::Read);
}
