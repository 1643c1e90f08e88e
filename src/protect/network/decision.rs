//! Every decision that follows from the rules. None has a side effect.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use anyhow::Result;
use ipnet::IpNet;
use serde::Serialize;

use super::ranges;
use crate::plan::network::entry::{self, Domain, Host};
use crate::plan::network::{Mode, Rules};
use crate::plan::{Key, Remedy};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Answer {
    pub allowed: bool,
    /// The rule that decides, as a phrase.
    pub rule: String,
    /// The mode to choose, or the entry to add to a list.
    pub remedy: Option<Remedy>,
}

impl Answer {
    fn allow(rule: impl Into<String>) -> Self {
        Self {
            allowed: true,
            rule: rule.into(),
            remedy: None,
        }
    }

    pub(super) fn refuse(rule: impl Into<String>, remedy: Option<Remedy>) -> Self {
        Self {
            allowed: false,
            rule: rule.into(),
            remedy,
        }
    }

    pub(super) fn needs_listing(address: IpAddr, rule: impl Into<String>) -> Self {
        Self::refuse(rule, Some(Key::AllowedIps.to(address)))
    }
}

impl Rules {
    /// Whether the container may reach `HOST`, `HOST:PORT`, an address or a URL's host.
    pub fn why(&self, host_or_address: &str) -> Result<Answer> {
        let (host, port) = entry::target(host_or_address)?;
        Ok(match self.mode {
            _ if host.is_loopback() => Answer::allow("loopback stays inside the container"),
            Mode::Offline => {
                Answer::refuse("network = offline", Some(Key::Network.to(Mode::Strict)))
            }
            _ => self.host(&host, port),
        })
    }

    pub(super) fn judges_names(&self) -> bool {
        match self.mode {
            Mode::Permissive => !self.blocked_domains.is_empty(),
            Mode::Strict | Mode::Public => true,
            Mode::Offline => false,
        }
    }

    /// The ports on which `blocked_domains` must see connections: the web's, and those it names.
    pub(super) fn watched_ports(&self) -> BTreeSet<u16> {
        let named = self.blocked_domains.iter().filter_map(|domain| domain.port);
        named.chain([80, 443]).collect()
    }

    pub(super) fn host(&self, host: &Host, port: Option<u16>) -> Answer {
        match host {
            Host::Name(name) => self.name(name, port),
            Host::Address(address) => self.address(*address),
        }
    }

    /// With no port: whether the name may be looked up, which it may if any port is open.
    pub(super) fn name(&self, name: &str, port: Option<u16>) -> Answer {
        if let Some(refusal) = self.blocked_name(name, port) {
            return refusal;
        }
        if self.mode == Mode::Permissive {
            return Answer::allow("network = permissive, and no block list names it");
        }
        if self.mode == Mode::Public {
            return Answer::allow("network = public, so it is open if its address is a public one");
        }
        let mut covering = self.allowed_domains.iter().filter(|d| d.covers(name));
        let fits = |d: &&Domain| port.is_none() || d.port.is_none() || d.port == port;
        match (covering.clone().find(fits), covering.next(), port) {
            (Some(domain), ..) => Answer::allow(format!("allowed_domains has {domain}")),
            (None, Some(other), Some(port)) => Answer::refuse(
                format!("allowed_domains has {other}, but not port {port}"),
                Some(Key::AllowedDomains.to(format!("{name}:{port}"))),
            ),
            _ => Answer::refuse("not in allowed_domains", Some(Key::AllowedDomains.to(name))),
        }
    }

    pub(super) fn blocked_name(&self, name: &str, port: Option<u16>) -> Option<Answer> {
        self.blocked_domains
            .iter()
            .find(|d| d.covers(name) && (d.port.is_none() || d.port == port))
            .map(|domain| Answer::refuse(format!("blocked_domains has {domain}"), None))
    }

    /// Whether the address is open by itself, with no name leading to it.
    pub(super) fn address(&self, address: IpAddr) -> Answer {
        let address = address.to_canonical();
        if let Some(net) = holder(&self.blocked_ips, address) {
            return Answer::refuse(format!("blocked_ips has {net}"), None);
        }
        if self.mode == Mode::Permissive {
            return Answer::allow("network = permissive, and no block list names it");
        }
        match (holder(&self.allowed_ips, address), ranges::special(address)) {
            (Some(net), _) => Answer::allow(format!("allowed_ips has {net}")),
            (None, Some(kind)) => {
                Answer::needs_listing(address, format!("{kind}, not in allowed_ips"))
            }
            (None, None) if self.mode == Mode::Public => Answer::allow("network = public"),
            (None, None) => Answer::needs_listing(address, "not in allowed_ips"),
        }
    }

    /// Whether an allowed name that resolves to this address opens it.
    pub(super) fn name_can_open(&self, address: IpAddr) -> bool {
        ranges::special(address).is_none()
            && holder(&self.blocked_ips, address.to_canonical()).is_none()
    }

    /// Decides a TCP connection. `names` have resolved to the address; `of_host` says that the
    /// address is the host's own or a gateway's.
    pub fn connection(&self, to: SocketAddr, names: &[String], of_host: bool) -> Answer {
        let blocked = |name: &String| self.blocked_name(name, Some(to.port()));
        // Another name that leads here may be the one that is meant.
        if let Some(Some(refusal)) = names.iter().map(blocked).min_by_key(Option::is_some) {
            return refusal;
        }
        let direct = self.address(to.ip());
        let is_unlisted = self.mode == Mode::Public
            && holder(&self.allowed_ips, to.ip().to_canonical()).is_none();
        if (direct.allowed && !(of_host && is_unlisted)) || !self.name_can_open(to.ip()) {
            return direct;
        }
        if of_host {
            return Answer::needs_listing(to.ip(), "the host or a gateway, not in allowed_ips");
        }
        names
            .iter()
            .map(|name| self.name(name, Some(to.port())))
            .max_by_key(|answer| answer.allowed)
            .unwrap_or(direct)
    }
}

fn holder(nets: &[IpNet], address: IpAddr) -> Option<&IpNet> {
    nets.iter().find(|net| net.contains(&address))
}
