//! The rule sets.
//!
//! The *gate* is a table that stays until the namespace or the container goes. With a helper, it
//! lets out only packets that carry the container's mark. A second table sets that mark and
//! redirects to the helper; the kernel removes it when the helper dies, which closes the gate.

use std::fs::File;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use ipnet::{IpNet, Ipv4Net};
use libc::{IPPROTO_TCP as TCP, IPPROTO_UDP as UDP};
use serde::{Deserialize, Serialize};

use super::netlink::Socket;
use super::nft::{Batch, Family, Hook, Rule};
use super::query::{DNS_PORT, DOCKER_RESOLVER, PASS_OFFSET, Pass};
use super::scope::{self, Scope};
use super::{Mode, Rules, routes};

/// How many addresses of each family names can hold open, and for how long after a look-up.
pub const MAX_RESOLVED: u32 = 16_384;
pub const RESOLVED_LIFETIME: Duration = Duration::from_secs(6 * 3600);

const REPORTS_EACH_SECOND: u32 = 200;
const LOOPBACK: [IpNet; 2] = [
    IpNet::V4(Ipv4Net::new_assert(Ipv4Addr::new(127, 0, 0, 0), 8)),
    IpNet::new_assert(IpAddr::V6(Ipv6Addr::LOCALHOST), 128),
];

// Priorities. Tracking starts at -200, and Docker redirects to its resolver at -100.
const BEFORE_TRACKING: i32 = -300;
const REDIRECT: i32 = -110;
const ADMIT: i32 = 0;
const GATE: i32 = 5;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Firewall {
    scope: Scope,
    /// Setting a mark takes a capability, which the container lacks.
    pub mark: u32,
    pub upstream_is_ours: bool,
}

/// Where the helper listens, and what else the rules need to know of it.
pub struct Doors {
    pub tcp: Vec<SocketAddr>,
    pub dns: Vec<SocketAddr>,
    /// A marked datagram to this address opens the address that is its payload.
    pub opener: SocketAddr,
    /// The number of the log group and of the tracking zone: a port that the helper holds.
    pub number: u16,
    pub pass: Pass,
    /// Resolvers that `allowed_ips` lists one by one.
    pub open_resolvers: Vec<IpNet>,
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
            mark,
            upstream_is_ours,
        })
    }

    pub fn table(&self) -> String {
        match self.scope {
            Scope::Namespace => "construct-runc".into(),
            Scope::Cgroup { id, .. } => format!("construct-runc-{id}"),
        }
    }

    /// Whether the helper's own connections come before these rules, and so need the mark.
    pub fn covers_helper(&self) -> bool {
        matches!(self.scope, Scope::Namespace) && !self.upstream_is_ours
    }

    /// Installs rules that need no helper.
    pub fn install_alone(&self, rules: &Rules, namespace: BorrowedFd) -> Result<()> {
        let mut batch = Batch::begin();
        batch.table(self.table(), false);
        let mut gate = Vec::new();
        if rules.mode() == Mode::Offline {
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
        let socket = scope::visit(namespace, open)?;
        commit(&socket, batch)
    }

    /// Installs both tables. The second lasts as long as the socket.
    pub fn install_with_helper(&self, rules: &Rules, doors: &Doors, socket: &Socket) -> Result<()> {
        let mut batch = Batch::begin();
        batch.table(self.table(), false);
        self.gate(&mut batch);

        batch.table(format!("{}-helper", self.table()), true);
        let blocked = ranges(&mut batch, "blocked", &rules.blocked_ips);
        let open_resolvers = ranges(&mut batch, "resolvers", &doors.open_resolvers);
        let lists = match rules.mode() {
            Mode::Strict => {
                for family in Family::BOTH {
                    batch.growing_set("resolved", family, MAX_RESOLVED, RESOLVED_LIFETIME);
                }
                Lists {
                    blocked,
                    open_resolvers,
                    allowed: Some(ranges(&mut batch, "allowed", &rules.allowed_ips)),
                }
            }
            _ => Lists {
                blocked,
                open_resolvers,
                allowed: None,
            },
        };
        // Else a query whose source port someone else has just used would share that flow's fate.
        let apart = when().port(UDP, DNS_PORT).set_zone(doors.number);
        let zone = [&self.trusted(doors)[..], &[apart]].concat();
        self.hook(
            &mut batch,
            "zone",
            Hook::Output,
            BEFORE_TRACKING,
            &[],
            &zone,
        );
        self.redirect(&mut batch, &lists, doors);
        self.admit(&mut batch, &lists, doors);
        commit(socket, batch)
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

    /// Accepts what stays in the namespace. Redirected packets still name their first device.
    fn inside(&self) -> Vec<Rule> {
        let mut inside: Vec<_> = LOOPBACK.map(|net| when().destination(net)).into();
        if self.upstream_is_ours {
            inside.extend(routes::STAND_INS.map(|own| when().destination(own)));
        } else {
            inside.push(when().leaves_by_loopback());
        }
        inside.into_iter().map(Rule::accept).collect()
    }

    /// Docker's resolver forwards from inside the namespace. What the helper asked it carries a pass.
    fn forwarded(doors: &Doors) -> Rule {
        when().port(UDP, DNS_PORT).carries(PASS_OFFSET, &doors.pass)
    }

    fn trusted(&self, doors: &Doors) -> [Rule; 2] {
        [
            when().marked(self.mark).accept(),
            Self::forwarded(doors).accept(),
        ]
    }

    fn gate(&self, batch: &mut Batch) {
        let mut gate = vec![when().marked(self.mark).accept()];
        gate.extend(when().destination(DOCKER_RESOLVER).reject());
        gate.extend(self.inside());
        gate.push(when().ipv6_upkeep().accept());
        gate.extend(when().reject());
        self.hook(batch, "gate", Hook::Output, GATE, &[], &gate);

        // A socket that is bound to a device sends even loopback addresses through it.
        let mut strays = vec![when().leaves_by_loopback().accept()];
        strays.extend(LOOPBACK.map(|net| when().destination(net).discard()));
        batch.hooked_chain("strays", "filter", Hook::Postrouting, GATE, &strays);
    }

    fn redirect(&self, batch: &mut Batch, lists: &Lists, doors: &Doors) {
        let to_helper = |rule: Rule, doors: &[SocketAddr]| -> Vec<Rule> {
            let to = |door: &SocketAddr| {
                rule.clone()
                    .family(Family::of(door.ip()))
                    .redirect(door.port())
            };
            doors.iter().map(to).collect()
        };
        let dns = |rule: Rule| {
            let mut both = to_helper(rule.clone().port(UDP, DNS_PORT), &doors.dns);
            both.extend(to_helper(rule.port(TCP, DNS_PORT), &doors.tcp));
            both
        };
        let mut rules = Vec::from(self.trusted(doors));
        // The host's resolv.conf, which such a container sees, often names a loopback address.
        rules.extend(dns(if self.upstream_is_ours {
            when()
        } else {
            when().destination(DOCKER_RESOLVER)
        }));
        rules.extend(self.inside());
        rules.extend(lists.open_dns().map(Rule::accept));
        rules.extend(dns(when()));
        rules.extend(lists.blocked.iter().cloned().map(Rule::accept));
        let relayed = match &lists.allowed {
            Some(allowed) => {
                let resolved = Family::BOTH.map(|family| when().destination_in("resolved", family));
                [allowed, &resolved[..]].concat()
            }
            None if self.upstream_is_ours => vec![when()],
            None => vec![when().port(TCP, 80), when().port(TCP, 443)],
        };
        rules.extend(
            relayed
                .into_iter()
                .flat_map(|rule| to_helper(rule.protocol(TCP), &doors.tcp)),
        );
        self.hook(batch, "redirect", Hook::Output, REDIRECT, &[], &rules);
    }

    /// Marks what may pass the gate, and reports what may not.
    fn admit(&self, batch: &mut Batch, lists: &Lists, doors: &Doors) {
        let mut all = Vec::new();
        if lists.allowed.is_some() {
            let opener = when()
                .marked(self.mark)
                .destination(doors.opener.ip())
                .port(UDP, doors.opener.port());
            all.extend(Family::BOTH.map(|family| {
                opener
                    .clone()
                    .remember_payload("resolved", family)
                    .discard()
            }));
        }
        // The helper serves this container alone, also where others share its loopback.
        for (protocol, doors) in [(TCP, &doors.tcp), (UDP, &doors.dns)] {
            let door =
                |door: &SocketAddr| when().port(protocol, door.port()).destination(door.ip());
            all.extend(doors.iter().map(|d| door(d).not_redirected().discard()));
        }

        let pass = |rule: Rule| rule.set_mark(self.mark).accept();
        let report = |rule: Rule| rule.at_most(REPORTS_EACH_SECOND).report(doors.number);
        let mut own = vec![when().marked(self.mark).accept()];
        own.extend(forgeries());
        own.push(
            when()
                .source_port(UDP, DNS_PORT)
                .source(DOCKER_RESOLVER)
                .discard(),
        );
        own.extend(self.inside());
        own.push(when().ipv6_upkeep().accept());
        own.extend([Self::forwarded(doors), when().replying(true)].map(pass));
        for blocked in &lists.blocked {
            own.extend([report(blocked.clone()), blocked.clone().accept()]);
        }
        if !self.upstream_is_ours {
            own.extend(lists.open_dns().map(pass));
            match &lists.allowed {
                Some(allowed) => {
                    // What is left of TCP here was not redirected, so the helper has not seen it.
                    own.extend([report(when().protocol(TCP)), when().protocol(TCP).accept()]);
                    own.extend(allowed.iter().cloned().map(pass));
                }
                None => own.push(pass(when())),
            }
        }
        own.push(report(when()));
        self.hook(batch, "admit", Hook::Output, ADMIT, &all, &own);
    }
}

/// Conditions that match the address lists.
struct Lists {
    blocked: Vec<Rule>,
    /// `None` where everything is allowed.
    allowed: Option<Vec<Rule>>,
    open_resolvers: Vec<Rule>,
}

impl Lists {
    fn open_dns(&self) -> impl Iterator<Item = Rule> {
        let both =
            |resolver: &Rule| [TCP, UDP].map(|protocol| resolver.clone().port(protocol, DNS_PORT));
        self.open_resolvers.iter().flat_map(both)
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
    [local.clone().protocol(UDP), local.replying(false)].map(|rule| rule.foreign_source().discard())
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

pub fn remove(namespace: &Path, table: &str) -> Result<()> {
    let gone = |error: &io::Error| matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESRCH));
    let namespace = match File::open(namespace) {
        Err(error) if gone(&error) => return Ok(()),
        other => other?,
    };
    let mut batch = Batch::begin();
    batch.delete_table(table);
    match scope::visit(namespace.as_fd(), open)?.tell(&batch.end()) {
        Err(error) if gone(&error) => Ok(()),
        other => Ok(other?),
    }
}
