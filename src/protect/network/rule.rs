//! Puts the network rules into the plan.

use anyhow::{Result, ensure};
use oci_spec::runtime::LinuxNamespaceType;

use super::scope::SHARED_WITH_HOST;
use crate::plan::network::{Mode, Port, Ports};
use crate::plan::{Access, Key, Origin, Place};
use crate::policy::entry::Entry;
use crate::policy::{Host, Policy, Protection, is_the_hosts};
use crate::spec::Config;

pub struct Rule;

impl Protection for Rule {
    fn begin(&self, spec: &mut Config, policy: &mut Policy, host: &dyn Host) -> Result<()> {
        plan_ports(spec, policy, host)?;
        let Some(rules) = policy.settings.network_rules()? else {
            return Ok(());
        };
        ensure!(
            !is_the_hosts(spec, LinuxNamespaceType::Network, host),
            SHARED_WITH_HOST
        );
        let enforced = match rules.mode {
            Mode::Offline => "loopback only",
            Mode::Strict => "only what the allow lists name",
            Mode::Public => "public addresses, and those in allowed_ips",
            Mode::Permissive => "all but what the block lists name",
        };
        let decision = policy.plan.note(
            "network",
            "the engine's",
            enforced,
            "the `network` setting and its lists",
        );
        decision.remedy =
            (rules.mode != Mode::Permissive).then(|| Key::Network.to(Mode::Permissive));
        policy.plan.network = Some(rules);
        Ok(())
    }

    fn judge(&self, entry: &Entry, policy: &mut Policy) -> Option<Place> {
        let is_resolver_list = entry.origin == Origin::Engine
            && entry.is_plumbing()
            && entry.mount.destination.ends_with("resolv.conf");
        (is_resolver_list && policy.plan.network.is_some()).then(|| {
            entry
                .place("the network's rules follow it")
                .limited_to(Access::ReadOnly, None)
        })
    }
}

fn plan_ports(spec: &Config, policy: &mut Policy, host: &dyn Host) -> Result<()> {
    let settings = &policy.settings;
    // An engine publishes ports itself.
    let published = if settings.is_sandbox() {
        &settings.publish[..]
    } else {
        &[]
    };
    let of_host = &settings.host_ports[..];
    if (published.is_empty() && of_host.is_empty())
        || is_the_hosts(spec, LinuxNamespaceType::Network, host)
    {
        return Ok(());
    }
    for Port { container, .. } in published {
        ensure!(
            of_host.iter().all(|other| other.container != *container),
            "port {container} cannot both be published and lead to the host"
        );
    }
    let lists = [
        (
            "published ports",
            published,
            "`publish` relays them from the host's loopback",
        ),
        (
            "the host's ports",
            of_host,
            "`host_ports` relays them to the host's loopback",
        ),
    ];
    for (subject, ports, reason) in lists.into_iter().filter(|(_, ports, _)| !ports.is_empty()) {
        let ports: Vec<String> = ports.iter().map(Port::to_string).collect();
        policy.plan.note(subject, "none", ports.join(", "), reason);
    }
    let once_each = |ports: &[Port]| {
        let mut seen = std::collections::HashSet::new();
        ports
            .iter()
            .copied()
            .filter(|port| seen.insert(*port))
            .collect()
    };
    policy.plan.ports = Ports {
        published: once_each(published),
        of_host: once_each(of_host),
    };
    Ok(())
}
