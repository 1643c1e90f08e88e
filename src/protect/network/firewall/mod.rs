//! The rule sets.
//!
//! The *gate* is a table that stays until the namespace or the container goes. With a helper, it
//! lets out only packets that carry the container's mark. A second table sets that mark and
//! redirects to the helper; the kernel removes it when the helper dies, which closes the gate.

mod relayed;

use std::os::fd::BorrowedFd;

use anyhow::{Context, Result};
use ipnet::IpNet;
use nix::sched::CloneFlags;
use serde::{Deserialize, Serialize};

use super::nft::{Batch, Family, Hook, Rule};
use super::query::DOCKER_RESOLVER;
use super::scope::Scope;
use super::{Mode, Rules};
use crate::support::netlink::Socket;
use crate::support::thread;

pub use relayed::{Endpoints, MAX_RESOLVED, RESOLVED_LIFETIME};

// Priorities. Tracking starts at -200, and Docker redirects to its resolver at -100.
const BEFORE_TRACKING: i32 = -300;
const REDIRECT: i32 = -110;
const ADMIT: i32 = 0;
const GATE: i32 = 5;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Firewall {
    scope: Scope,
    /// Tells our table from a later one of the same name.
    serial: u32,
    /// Setting a mark takes a capability, which the container lacks.
    pub mark: u32,
    pub upstream_is_ours: bool,
}

fn when() -> Rule {
    Rule::default()
}

impl Firewall {
    pub fn new(scope: Scope, upstream_is_ours: bool) -> Result<Self> {
        // Service meshes and network plug-ins give meaning to the lower bits.
        let mark = (u32::from_ne_bytes(super::query::random()?) | 1 << 30) & 0x7fff_0000;
        Ok(Self {
            scope,
            serial: u32::from_ne_bytes(super::query::random()?),
            mark,
            upstream_is_ours,
        })
    }

    fn table(&self) -> String {
        match self.scope {
            Scope::Namespace => "construct-runc".into(),
            Scope::Cgroup { id, .. } => format!("construct-runc-{id}"),
        }
    }

    fn signature(&self) -> String {
        format!("serial-{}", self.serial)
    }

    fn begin(&self) -> Batch {
        let mut batch = Batch::begin();
        batch.table(self.table(), false);
        batch.chain(&self.signature(), &[]);
        batch
    }

    /// Removes the gate from the namespace, if it is there.
    pub fn remove(&self, namespace: BorrowedFd) -> Result<()> {
        let mut batch = Batch::begin();
        batch.delete_table(self.table(), &self.signature());
        match thread::within(namespace, CloneFlags::CLONE_NEWNET, open)?.tell(&batch.end()) {
            Err(error) if error.raw_os_error() == Some(libc::ENOENT) => Ok(()),
            other => Ok(other?),
        }
    }

    /// Whether the helper's own connections come before these rules, and so need the mark.
    pub fn covers_helper(&self) -> bool {
        matches!(self.scope, Scope::Namespace) && !self.upstream_is_ours
    }

    /// Installs rules that need no helper.
    pub fn install_alone(&self, rules: &Rules, namespace: BorrowedFd) -> Result<()> {
        let mut batch = self.begin();
        let mut gate = Vec::new();
        if rules.mode == Mode::Offline {
            let input = [when().arrives_on_loopback().accept(), when().discard()];
            self.hook(&mut batch, "input", Hook::Input, GATE, &[], &input);
            gate.extend(when().destination(DOCKER_RESOLVER).reject());
            gate.push(when().leaves_by_loopback().accept());
            gate.extend(when().reject());
        } else {
            gate.extend(forgeries());
            gate.push(when().leaves_by_loopback().accept());
            gate.push(when().replying(true).accept());
            gate.push(when().ipv6_upkeep().accept());
            gate.extend(
                ranges(&mut batch, "blocked", &rules.blocked_ips)
                    .into_iter()
                    .flat_map(Rule::reject),
            );
        }
        self.hook(&mut batch, "gate", Hook::Output, GATE, &[], &gate);
        let socket = thread::within(namespace, CloneFlags::CLONE_NEWNET, open)?;
        commit(&socket, batch)
    }

    /// Adds a chain with rules for the whole namespace, then rules for the container.
    fn hook(
        &self,
        batch: &mut Batch,
        name: &str,
        hook: Hook,
        priority: i32,
        all: &[Rule],
        own: &[Rule],
    ) {
        let kind = if priority == REDIRECT {
            "nat"
        } else {
            "filter"
        };
        let Scope::Cgroup { id, depth } = self.scope else {
            return batch.hooked_chain(name, kind, hook, priority, &[all, own].concat());
        };
        let inner = format!("{name}-container");
        batch.chain(&inner, own);
        // Where levels count from depends on the kernel and on cgroup namespaces, and a wrong one
        // would match nothing. An id is unique, so try them all.
        let levels = (1..depth + 8).map(|level| when().in_cgroup(level, id).go_to(&inner));
        let rules: Vec<_> = all.iter().cloned().chain(levels).collect();
        // Ahead of any rules that cover the whole namespace, which then apply as well.
        batch.hooked_chain(name, kind, hook, priority - 10, &rules);
    }
}

fn ranges(batch: &mut Batch, name: &str, nets: &[IpNet]) -> Vec<Rule> {
    Family::BOTH
        .into_iter()
        .filter(|&family| batch.range_set(name, family, nets))
        .map(|family| when().destination_in(name, family))
        .collect()
}

/// IPv6 lets any socket send from any address. A packet to oneself from outside would turn what
/// follows into a reply, or pass for a resolver's answer.
fn forgeries() -> [Rule; 2] {
    let local = when().family(Family::V6).leaves_by_loopback();
    [
        local.clone().protocol(libc::IPPROTO_UDP),
        local.replying(false),
    ]
    .map(|rule| rule.foreign_source().discard())
}

const KERNEL_ADVICE: &str = "the kernel must have nf_tables; see docs/network.md for its options";

pub fn open() -> Result<Socket> {
    Socket::netfilter().with_context(|| format!("open a netfilter socket ({KERNEL_ADVICE})"))
}

fn commit(socket: &Socket, batch: Batch) -> Result<()> {
    socket.tell(&batch.end()).map_err(|error| {
        let context = match error.raw_os_error() {
            Some(libc::ENOENT | libc::EOPNOTSUPP) => {
                format!("install the firewall ({KERNEL_ADVICE})")
            }
            Some(libc::EEXIST) => {
                "install the firewall: the namespace has another container's".into()
            }
            _ => "install the firewall".into(),
        };
        anyhow::Error::new(error).context(context)
    })
}
