//! The rules that go with a helper.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use anyhow::Result;
use ipnet::{IpNet, Ipv4Net};
use libc::{IPPROTO_TCP as TCP, IPPROTO_UDP as UDP};

use super::{ADMIT, BEFORE_TRACKING, Firewall, GATE, REDIRECT, commit, forgeries, ranges, when};
use crate::protect::network::nft::{Batch, Family, Hook, Rule};
use crate::protect::network::query::{DNS_PORT, DOCKER_RESOLVER, PASS_OFFSET, Pass};
use crate::protect::network::{Mode, Rules, routes};
use crate::support::netlink::Socket;

/// How many addresses of each family names can hold open, and for how long after a look-up.
pub const MAX_RESOLVED: u32 = 16_384;
pub const RESOLVED_LIFETIME: Duration = Duration::from_secs(6 * 3600);

/// Past this many ports, one rule sends them all to the helper.
const MAX_PORT_RULES: usize = 32;
const REPORTS_EACH_SECOND: u32 = 200;
const LOOPBACK: [IpNet; 2] = [
    IpNet::V4(Ipv4Net::new_assert(Ipv4Addr::new(127, 0, 0, 0), 8)),
    IpNet::new_assert(IpAddr::V6(Ipv6Addr::LOCALHOST), 128),
];

/// Where the helper listens, and what else the rules need to know of it.
pub struct Endpoints {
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

impl Firewall {
    /// Installs both tables. The second lasts as long as the socket.
    pub fn install_with_helper(
        &self,
        rules: &Rules,
        endpoints: &Endpoints,
        socket: &Socket,
    ) -> Result<()> {
        let mut batch = self.begin();
        self.gate(&mut batch);

        batch.table(format!("{}-helper", self.table()), true);
        let blocked = ranges(&mut batch, "blocked", &rules.blocked_ips);
        let open_resolvers = ranges(&mut batch, "resolvers", &endpoints.open_resolvers);
        let lists = match rules.mode {
            Mode::Strict | Mode::Public => {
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
        let apart = when().port(UDP, DNS_PORT).set_zone(endpoints.number);
        let zone = [&self.trusted(endpoints)[..], &[apart]].concat();
        self.hook(
            &mut batch,
            "zone",
            Hook::Output,
            BEFORE_TRACKING,
            &[],
            &zone,
        );
        self.redirect(&mut batch, rules, &lists, endpoints);
        self.admit(&mut batch, &lists, endpoints);
        commit(socket, batch)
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
    fn forwarded(endpoints: &Endpoints) -> Rule {
        when()
            .port(UDP, DNS_PORT)
            .carries(PASS_OFFSET, &endpoints.pass)
    }

    fn trusted(&self, endpoints: &Endpoints) -> [Rule; 2] {
        [
            when().marked(self.mark).accept(),
            Self::forwarded(endpoints).accept(),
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

        // The kernel tracks and translates only while some rule needs it to. A dying helper can lose
        // its table before its connections, whose resets must still be translated back to arrive.
        let tracking = [when().replying(true).accept()];
        batch.hooked_chain("translation", "nat", Hook::Output, REDIRECT, &tracking);
    }

    fn redirect(&self, batch: &mut Batch, rules: &Rules, lists: &Lists, endpoints: &Endpoints) {
        let (ports, is_public) = (rules.watched_ports(), rules.mode == Mode::Public);
        let to_helper = |rule: Rule, endpoints: &[SocketAddr]| -> Vec<Rule> {
            let to = |endpoint: &SocketAddr| {
                rule.clone()
                    .family(Family::of(endpoint.ip()))
                    .redirect(endpoint.port())
            };
            endpoints.iter().map(to).collect()
        };
        let dns = |rule: Rule| {
            let mut both = to_helper(rule.clone().port(UDP, DNS_PORT), &endpoints.dns);
            both.extend(to_helper(rule.port(TCP, DNS_PORT), &endpoints.tcp));
            both
        };
        let mut rules = Vec::from(self.trusted(endpoints));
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
            _ if is_public => vec![when()],
            Some(allowed) => {
                let resolved = Family::BOTH.map(|family| when().destination_in("resolved", family));
                [allowed, &resolved[..]].concat()
            }
            None if self.upstream_is_ours || ports.len() > MAX_PORT_RULES => vec![when()],
            None => ports.iter().map(|&port| when().port(TCP, port)).collect(),
        };
        rules.extend(
            relayed
                .into_iter()
                .flat_map(|rule| to_helper(rule.protocol(TCP), &endpoints.tcp)),
        );
        self.hook(batch, "redirect", Hook::Output, REDIRECT, &[], &rules);
    }

    /// Marks what may pass the gate, and reports what may not.
    fn admit(&self, batch: &mut Batch, lists: &Lists, endpoints: &Endpoints) {
        let mut all = Vec::new();
        if lists.allowed.is_some() {
            let opener = when()
                .marked(self.mark)
                .destination(endpoints.opener.ip())
                .port(UDP, endpoints.opener.port());
            all.extend(Family::BOTH.map(|family| {
                opener
                    .clone()
                    .remember_payload("resolved", family)
                    .discard()
            }));
        }
        // The helper serves this container alone, also where others share its loopback.
        for (protocol, endpoints) in [(TCP, &endpoints.tcp), (UDP, &endpoints.dns)] {
            let endpoint = |endpoint: &SocketAddr| {
                when()
                    .port(protocol, endpoint.port())
                    .destination(endpoint.ip())
            };
            all.extend(
                endpoints
                    .iter()
                    .map(|d| endpoint(d).not_redirected().discard()),
            );
        }

        let pass = |rule: Rule| rule.set_mark(self.mark).accept();
        let report = |rule: Rule| rule.at_most(REPORTS_EACH_SECOND).report(endpoints.number);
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
        own.extend([Self::forwarded(endpoints), when().replying(true)].map(pass));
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
