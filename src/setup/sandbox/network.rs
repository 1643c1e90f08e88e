//! Turns the flags and the presets into network settings.

use anyhow::{Context, Result, bail, ensure};

use crate::plan::network::Port;
use crate::plan::network::entry::{self, Host};
use crate::settings::{NetworkMode, Preset, Settings};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Network {
    /// Its own loopback only
    #[value(alias = "offline")]
    None,
    /// The internet, without this machine and private ranges
    Public,
    /// The host's network
    Host,
}

/// Allows a name, an address, a range or a URL's host.
fn allow(text: &str, settings: &mut Settings) -> Result<()> {
    let text = text.trim().to_ascii_lowercase();
    if entry::network(&text).is_ok() {
        settings.allowed_ips.push(text);
        return Ok(());
    }
    if text.starts_with('*') {
        entry::Domain::parse(&text)?;
        settings.allowed_domains.push(text);
        return Ok(());
    }
    match entry::target(&text)? {
        (host, port) if host.is_loopback() => {
            let port = port.map_or("PORT".into(), |port| port.to_string());
            bail!(
                "the sandbox has a loopback of its own; for a server on the host's, use --host-port {port}"
            )
        }
        (Host::Address(address), None) => settings.allowed_ips.push(address.to_string()),
        (Host::Address(address), Some(_)) => {
            bail!("an address is allowed on every port; write {address}")
        }
        (Host::Name(name), Some(port)) if !text.contains("://") => {
            settings.allowed_domains.push(format!("{name}:{port}"))
        }
        (Host::Name(name), _) => settings.allowed_domains.push(name),
    }
    Ok(())
}

/// Opens the way to the server that one of a preset's `endpoints` names, and returns how to call it.
fn allow_endpoint(url: &str, settings: &mut Settings) -> Result<String> {
    let (host, port) = entry::target(url).ok().context("it is not a URL")?;
    match (&host, port) {
        (_, Some(port)) if host.is_loopback() => {
            settings.host_ports.push(Port {
                host: port,
                container: port,
            });
            return Ok(format!("the host's port {port}"));
        }
        (Host::Address(address), _) => settings.allowed_ips.push(address.to_string()),
        (Host::Name(name), _) => settings.allowed_domains.push(name.clone()),
    }
    Ok(host.to_string())
}

/// Returns what it opened for the presets.
pub fn choose(
    asked: Option<Network>,
    allowed: &[String],
    presets: &[Preset],
    settings: &mut Settings,
) -> Result<Vec<String>> {
    let has_rules = settings.network_rules()?.is_some();
    ensure!(
        allowed.is_empty() || asked != Some(Network::None),
        "--allow contradicts --network none; leave one out"
    );
    if let Some(Network::Host) = asked {
        ensure!(
            allowed.is_empty(),
            "--allow limits nothing beside --network host; leave one out"
        );
        if let Some(port) = settings
            .publish
            .iter()
            .chain(&settings.host_ports)
            .find(|it| it.host != it.container)
        {
            bail!("under --network host each port is the host's own, so {port} cannot be relayed");
        }
        ensure!(
            !has_rules,
            "--network host would go round the `network` setting and its lists; leave it out, or add --set network=permissive"
        );
        return Ok(Vec::new());
    }
    let wants_hosts = !allowed.is_empty() || (!presets.is_empty() && asked.is_none() && !has_rules);
    if wants_hosts && !has_rules {
        // A list that the config keeps for other containers does not come into force by the way.
        settings.allowed_domains.clear();
        settings.allowed_ips.clear();
    }
    settings.network = match (asked, settings.network) {
        (Some(Network::Public), _) | (None, NetworkMode::Public) => NetworkMode::Public,
        _ if wants_hosts => NetworkMode::Strict,
        // No engine connects this namespace, so without rules it reaches nothing.
        _ if !has_rules => NetworkMode::Offline,
        (_, mode) => mode,
    };
    for host in allowed {
        allow(host, settings).with_context(|| format!("--allow {host}"))?;
    }
    let mut opened = Vec::new();
    if settings.network == NetworkMode::Offline || asked == Some(Network::None) {
        return Ok(opened);
    }
    for preset in presets {
        preset.allow_hosts(settings);
        if settings.network == NetworkMode::Strict {
            opened.extend(preset.hosts.iter().cloned());
        }
        for name in &preset.endpoints {
            if let Some(url) = std::env::var(name).ok().filter(|url| !url.is_empty()) {
                let server = allow_endpoint(&url, settings).context(name.clone())?;
                opened.extend((!opened.contains(&server)).then_some(server));
            }
        }
    }
    Ok(opened)
}
