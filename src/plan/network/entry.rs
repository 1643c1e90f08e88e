//! The entries of the four lists, and host names as they appear on the wire.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Result, bail, ensure};
use ipnet::{IpNet, Ipv4Net};
use serde::{Deserialize, Serialize};

/// `example.com` or `*.example.com`, on one port or on all.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Domain {
    name: String,
    beneath: bool,
    pub port: Option<u16>,
}

impl Domain {
    pub fn parse(text: &str) -> Result<Self> {
        ensure!(
            !text.contains('/'),
            "write the host name alone, such as example.com, with no scheme or path"
        );
        let (beneath, rest) = match text.strip_prefix("*.") {
            Some(rest) => (true, rest),
            None => (false, text),
        };
        ensure!(
            !rest.contains('*'),
            "a wildcard can only be the whole first label, as in *.example.com"
        );
        match authority(rest)? {
            (Host::Name(name), port) => Ok(Self {
                name,
                beneath,
                port,
            }),
            (Host::Address(_), _) => bail!("an address belongs in allowed_ips or blocked_ips"),
        }
    }

    pub fn covers(&self, name: &str) -> bool {
        match name.strip_suffix(&self.name) {
            Some(front) if self.beneath => front.ends_with('.'),
            Some(front) => front.is_empty(),
            None => false,
        }
    }
}

impl fmt::Display for Domain {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}", if self.beneath { "*." } else { "" }, self.name)?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

/// An address, or a range in CIDR notation.
pub fn network(text: &str) -> Result<IpNet> {
    let (address, length) = match text.split_once('/') {
        Some((address, length)) => (address, Some(length)),
        None => (text, None),
    };
    let expected =
        "expected an address or a range, such as 192.0.2.7, 192.0.2.0/24 or 2001:db8::/32";
    let address: IpAddr = address.parse().ok().context(expected)?;
    let net = match length {
        None => IpNet::from(address),
        Some(length) => length
            .parse()
            .ok()
            .and_then(|length| IpNet::new(address, length).ok())
            .context(expected)?,
    };
    ensure!(
        net == net.trunc(),
        "write {} for the range, or {address} for the one address",
        net.trunc()
    );
    // On the wire a mapped address is plain IPv4.
    match (address, address.to_canonical()) {
        (IpAddr::V6(_), IpAddr::V4(plain)) => {
            Ok(Ipv4Net::new(plain, net.prefix_len().saturating_sub(96))?.into())
        }
        _ => Ok(net),
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Host {
    /// In lower case, with no final dot.
    Name(String),
    Address(IpAddr),
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Name(name) => name.fmt(f),
            Self::Address(address) => address.fmt(f),
        }
    }
}

impl Host {
    pub fn is_loopback(&self) -> bool {
        match self {
            Self::Name(name) => name == "localhost",
            Self::Address(address) => address.is_loopback(),
        }
    }
}

/// Where `HOST`, `HOST:PORT` or a URL leads.
pub fn target(text: &str) -> Result<(Host, Option<u16>)> {
    let text = text.trim();
    let (scheme, rest) = text.split_once("://").unwrap_or(("", text));
    let authority = match scheme {
        "" => rest,
        _ => rest.split(['/', '?', '#']).next().unwrap_or(rest),
    };
    let (host, port) = self::authority(authority.rsplit('@').next().unwrap_or(authority))
        .with_context(|| format!("{text:?} is not a host name or an address"))?;
    let port = port.or(match scheme {
        "http" => Some(80),
        "https" => Some(443),
        "ssh" => Some(22),
        _ => None,
    });
    Ok((host, port))
}

/// Splits `HOST` or `HOST:PORT`.
pub fn authority(text: &str) -> Result<(Host, Option<u16>)> {
    let bare = text.strip_prefix('[').and_then(|t| t.strip_suffix(']'));
    if let Ok(address) = bare.unwrap_or(text).parse::<IpAddr>() {
        return Ok((Host::Address(address.to_canonical()), None));
    }
    if let Ok(socket) = text.parse::<SocketAddr>() {
        return Ok((
            Host::Address(socket.ip().to_canonical()),
            Some(socket.port()),
        ));
    }
    let Some((host, port)) = text.split_once(':') else {
        return Ok((Host::Name(name(text)?), None));
    };
    let port = port.parse().ok().filter(|&port| port != 0);
    let port = port.context("the port must be a number from 1 to 65535")?;
    Ok((Host::Name(name(host)?), Some(port)))
}

/// Checks a host name and gives its one spelling.
pub fn name(text: &str) -> Result<String> {
    ensure!(
        !text.chars().any(|c| c.is_alphabetic() && !c.is_ascii()),
        "write an international name in its ASCII form, which starts with xn--"
    );
    let text = text.strip_suffix('.').unwrap_or(text);
    ensure!(text.len() <= 253, "a name has at most 253 characters");
    if let Some(odd) = text
        .chars()
        .find(|&c| !c.is_ascii_alphanumeric() && !"-_.".contains(c))
    {
        bail!("a name cannot contain {odd:?}");
    }
    ensure!(
        !text.starts_with('.'),
        "a name cannot start with a dot; for every name beneath it, write *{text}"
    );
    ensure!(
        text.split('.').all(|label| (1..=63).contains(&label.len())),
        "each label of a name has 1 to 63 characters"
    );
    let last = text.rsplit('.').next().unwrap_or(text);
    ensure!(
        !last.bytes().all(|byte| byte.is_ascii_digit()),
        "this is neither a name nor a whole address"
    );
    Ok(text.to_ascii_lowercase())
}
