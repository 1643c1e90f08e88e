//! The rules, with what the helper has learnt: where allowed names lead, and where the host is.

use std::collections::{HashMap, HashSet};
use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::os::fd::OwnedFd;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use nix::sys::socket::setsockopt;
use nix::sys::socket::sockopt::Mark;
use rustix::io::Errno;
use rustix::net::{self, SocketType};

use crate::protect::network::firewall::{Firewall, MAX_RESOLVED, RESOLVED_LIFETIME};
use crate::protect::network::refusals::Log;
use crate::protect::network::{Answer, Mode, Rules, nft, routes};
use crate::support::netlink::Socket;

const MAX_NAMES_OF_ADDRESS: usize = 8;
const ROUTES_LIFETIME: Duration = Duration::from_secs(1);

pub struct Judge {
    pub rules: Rules,
    pub firewall: Firewall,
    log: Mutex<Log>,
    resolved: Mutex<HashMap<IpAddr, Resolved>>,
    nearby: Mutex<Nearby>,
    opener: UdpSocket,
}

struct Resolved {
    /// The latest is last.
    names: Vec<String>,
    at: Instant,
}

/// The addresses of the host and of gateways, which may be public ones.
struct Nearby {
    tables: Vec<Socket>,
    addresses: HashSet<IpAddr>,
    read_at: Option<Instant>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Judge {
    pub fn new(
        rules: Rules,
        firewall: Firewall,
        log: Log,
        tables: Vec<Socket>,
        opener: UdpSocket,
    ) -> Self {
        let nearby = Nearby {
            tables,
            addresses: HashSet::new(),
            read_at: None,
        };
        Self {
            rules,
            firewall,
            log: log.into(),
            resolved: Mutex::default(),
            nearby: nearby.into(),
            opener,
        }
    }

    pub fn record(&self, what: String, answer: Answer) {
        // A full disk must not stop what is allowed, and the refusal stands either way.
        let _ = lock(&self.log).record(what, answer);
    }

    /// Notes that an allowed name leads to this address, and under `strict` opens it if a name can.
    pub fn learn(&self, name: &str, address: IpAddr) {
        let opens = self.rules.mode == Mode::Strict
            && self.rules.name_can_open(address)
            && !self.is_nearby(address);
        let mut resolved = lock(&self.resolved);
        if resolved.len() >= MAX_RESOLVED as usize {
            resolved.retain(|_, entry| entry.at.elapsed() < RESOLVED_LIFETIME);
        }
        if resolved.len() >= MAX_RESOLVED as usize && !resolved.contains_key(&address) {
            return;
        }
        let at = Instant::now();
        let entry = resolved.entry(address).or_insert(Resolved {
            names: Vec::new(),
            at,
        });
        entry.at = at;
        entry.names.retain(|known| known != name);
        if entry.names.len() == MAX_NAMES_OF_ADDRESS {
            entry.names.remove(0);
        }
        entry.names.push(name.to_owned());
        if opens {
            // The firewall takes the address and drops the datagram, so this always fails.
            let _ = self.opener.send(&nft::octets(address));
        }
    }

    pub fn connection(&self, to: SocketAddr) -> Answer {
        let nearby = self.rules.mode != Mode::Permissive && self.is_nearby(to.ip());
        let resolved = lock(&self.resolved);
        let entry = resolved
            .get(&to.ip())
            .filter(|entry| entry.at.elapsed() < RESOLVED_LIFETIME);
        self.rules
            .connection(to, entry.map_or(&[], |entry| &entry.names), nearby)
    }

    fn is_nearby(&self, address: IpAddr) -> bool {
        let mut nearby = lock(&self.nearby);
        if nearby
            .read_at
            .is_none_or(|at| at.elapsed() > ROUTES_LIFETIME)
        {
            let mut addresses = HashSet::new();
            if nearby
                .tables
                .iter()
                .any(|table| routes::own_and_gateways(table, &mut addresses).is_err())
            {
                return true;
            }
            (nearby.addresses, nearby.read_at) = (addresses, Some(Instant::now()));
        }
        nearby.addresses.contains(&address)
    }

    /// A socket that the firewall lets out, connected or on its way. It does not block.
    pub fn connect(&self, to: SocketAddr, kind: SocketType) -> io::Result<OwnedFd> {
        let socket = super::socket(to.ip(), kind)?;
        if self.firewall.covers_helper() {
            setsockopt(&socket, Mark, &self.firewall.mark)?;
        }
        match net::connect(&socket, &to) {
            Ok(()) | Err(Errno::INPROGRESS) => Ok(socket),
            Err(error) => Err(error.into()),
        }
    }
}
