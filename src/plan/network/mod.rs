//! The network rules, parsed.

pub mod entry;

use std::fmt;

use anyhow::{Context, Result, ensure};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use entry::Domain;

const MAX_DOMAINS: usize = 10_000;
/// The firewall is installed with one netlink message, which must fit a socket's buffer.
const MAX_NETWORKS: usize = 2_000;

/// From the tightest to the loosest.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    #[default]
    Offline,
    Strict,
    /// The internet, without this machine and private ranges.
    Public,
    Permissive,
}

impl fmt::Display for Mode {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(formatter)
    }
}

/// A TCP port on the host's loopback, and the one on the container's that stands for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Port {
    pub host: u16,
    pub container: u16,
}

/// The ports that are relayed, whatever the rules say.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Ports {
    /// The container's servers that the host can reach.
    pub published: Vec<Port>,
    /// The host's servers that the container can reach.
    pub of_host: Vec<Port>,
}

impl std::str::FromStr for Port {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let number = |digits: &str| {
            let port = digits.trim().parse::<std::num::NonZeroU16>().ok();
            port.map(u16::from).with_context(|| {
                format!("{text:?} is not a port; write a number from 1 to 65535, or HOST_PORT:CONTAINER_PORT")
            })
        };
        let (host, container) = text.split_once(':').unwrap_or((text, text));
        Ok(Self {
            host: number(host)?,
            container: number(container)?,
        })
    }
}

impl fmt::Display for Port {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        if self.host == self.container {
            return self.host.fmt(formatter);
        }
        write!(formatter, "{}:{}", self.host, self.container)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rules {
    pub mode: Mode,
    pub allowed_domains: Vec<Domain>,
    pub allowed_ips: Vec<IpNet>,
    pub blocked_domains: Vec<Domain>,
    pub blocked_ips: Vec<IpNet>,
}

impl Rules {
    /// `None` means that there is nothing to enforce.
    pub fn parse(
        mode: Mode,
        allowed_domains: &[String],
        allowed_ips: &[String],
        blocked_domains: &[String],
        blocked_ips: &[String],
    ) -> Result<Option<Self>> {
        let rules = Self {
            mode,
            allowed_domains: list(
                "allowed_domains",
                allowed_domains,
                MAX_DOMAINS,
                Domain::parse,
            )?,
            allowed_ips: list("allowed_ips", allowed_ips, MAX_NETWORKS, entry::network)?,
            blocked_domains: list(
                "blocked_domains",
                blocked_domains,
                MAX_DOMAINS,
                Domain::parse,
            )?,
            blocked_ips: list("blocked_ips", blocked_ips, MAX_NETWORKS, entry::network)?,
        };
        let open = mode == Mode::Permissive
            && rules.blocked_domains.is_empty()
            && rules.blocked_ips.is_empty();
        Ok((!open).then_some(rules))
    }
}

fn list<T>(
    key: &str,
    entries: &[String],
    limit: usize,
    parse: fn(&str) -> Result<T>,
) -> Result<Vec<T>> {
    ensure!(
        entries.len() <= limit,
        "{key} has {} entries; the limit is {limit}",
        entries.len()
    );
    entries
        .iter()
        .map(|text| text.trim())
        .filter(|text| !text.is_empty())
        .map(|text| parse(text).with_context(|| format!("{key}: {text:?}")))
        .collect()
}
