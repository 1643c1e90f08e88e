//! The profiles that a container's calls must pass.

use anyhow::{Context, Result};
use oci_spec::runtime::LinuxSeccomp;

use super::calls::{Abi, Call, CallSet};
use super::rules::Rules;
use super::{Hardening, guards, stock};

pub struct Layers {
    pub profile: Option<Rules>,
    pub guards: Option<Rules>,
    pub engine: Option<Rules>,
    /// The calls on which the engine's profile no longer has a say.
    pub lifted: CallSet,
}

impl Layers {
    pub fn new(
        engine: Option<&LinuxSeccomp>,
        ours: Option<&Hardening>,
        native: Abi,
    ) -> Result<Layers> {
        let profile = ours.map(|ours| ours.profile.rules(ours.capabilities, native));
        let mut layers = Layers {
            profile: profile
                .transpose()
                .context("the profile in the seccomp setting")?,
            guards: ours.map(guards::rules).transpose()?,
            engine: engine
                .map(Rules::from_oci)
                .transpose()
                .context("the engine's seccomp profile")?,
            lifted: CallSet::default(),
        };
        if let (Some(sent), Some(ours), Some(rules), Some(profile)) =
            (engine, ours, &mut layers.engine, &layers.profile)
            && !ours.engine_profile_is_custom
            && !withholds_chroot(rules, ours.granted_capabilities)
            && stock::matches(sent, rules, native)
        {
            layers.lifted = stock::LIFTED.intersection(profile.allowing);
            layers.lifted.iter().for_each(|call| rules.lift(call));
        }
        Ok(layers)
    }

    /// Ours come first, so that their errno is the one returned where the engine denies too.
    pub fn in_order(&self) -> Vec<&Rules> {
        [&self.profile, &self.guards, &self.engine]
            .into_iter()
            .flatten()
            .collect()
    }
}

/// A stock profile lacks chroot only when the capability is dropped. Otherwise the user removed it.
fn withholds_chroot(engine: &Rules, granted: &[String]) -> bool {
    const CHROOT: Call = Call::named("chroot");
    granted
        .iter()
        .any(|capability| capability == "CAP_SYS_CHROOT")
        && (!engine.allowing.contains(CHROOT) || engine.restricting.contains(CHROOT))
}
