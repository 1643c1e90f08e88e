//! Puts the network rules into the plan.

use anyhow::{Result, ensure};
use oci_spec::runtime::LinuxNamespaceType;

use super::scope::SHARED_WITH_HOST;
use crate::plan::network::Mode;
use crate::plan::{Access, Key, Origin, Place};
use crate::policy::entry::Entry;
use crate::policy::{Host, Policy, Protection, is_the_hosts};
use crate::spec::Config;

pub struct Rule;

impl Protection for Rule {
    fn begin(&self, spec: &mut Config, policy: &mut Policy, host: &dyn Host) -> Result<()> {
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
