//! The profiles that a container's calls must pass.

use anyhow::{Context, Result};
use oci_spec::runtime::LinuxSeccomp;

use super::calls::{Abi, Call, CallSet};
use super::rules::Rules;
use super::{Hardening, Kept, guards, lifting};

pub struct Layers {
    pub profile: Option<Rules>,
    pub guards: Option<Rules>,
    pub engine: Option<Rules>,
    /// The calls on which the engine's profile yields to ours.
    pub lifted: CallSet,
    /// Why it yields on none.
    pub kept: Option<Kept>,
}

impl Layers {
    pub fn new(
        engine: Option<&LinuxSeccomp>,
        ours: Option<&Hardening>,
        native: Abi,
    ) -> Result<Layers> {
        let profile = ours.map(|ours| own_rules(ours, native));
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
            kept: None,
        };
        if let (Some(ours), Some(engine), Some(profile)) =
            (ours, &mut layers.engine, &layers.profile)
        {
            match lifting::lift(engine, profile, ours) {
                Ok(lifted) => layers.lifted = lifted,
                Err(kept) => layers.kept = Some(kept),
            }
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

fn own_rules(ours: &Hardening, native: Abi) -> Result<Rules> {
    let mut rules = ours.profile.rules(ours.capabilities, native)?;
    rules.closes_multiplexers = true;
    for call in ours.allowed_calls.iter().filter_map(|it| Call::find(it)) {
        rules.allowing.insert(call);
        rules.lift(call);
    }
    Ok(rules)
}
