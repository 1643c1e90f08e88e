//! Says what happens to a call and why, from the same rules that are compiled.

use std::fmt;

use anyhow::Result;
use oci_spec::runtime::LinuxSeccomp;
use serde::{Serialize, Serializer};

use super::calls::{Abi, Call};
use super::layers::Layers;
use super::rules::Rules;
use super::verdict::Verdict;
use super::{Hardening, guards, merge};

/// Every verdict that a call can get, mildest first. With several, its arguments decide.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome(pub Vec<Verdict>);

impl Outcome {
    pub fn always_allowed(&self) -> bool {
        self.0.iter().all(|verdict| verdict.allows())
    }

    pub fn depends_on_arguments(&self) -> bool {
        self.0.len() > 1
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let verdicts: Vec<String> = self.0.iter().map(Verdict::to_string).collect();
        f.write_str(&verdicts.join(" or "))?;
        if self.depends_on_arguments() {
            f.write_str(", depending on its arguments")?;
        }
        Ok(())
    }
}

impl Serialize for Outcome {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Explanation {
    pub call: &'static str,
    /// What the container sees.
    pub outcome: Outcome,
    /// By the engine's profile alone, if it sent one and the call was not lifted from it.
    pub engine: Option<Outcome>,
    /// Whether the engine's profile is stock and leaves this call to ours.
    pub lifted: bool,
    /// By our profile and settings alone, if the container is hardened.
    pub ours: Option<Outcome>,
    /// The comments on our rules for the call.
    pub reasons: Vec<String>,
}

/// `None` if the native architecture has no call of that name.
pub fn explain(
    engine: Option<&LinuxSeccomp>,
    ours: Option<&Hardening>,
    syscall: &str,
) -> Result<Option<Explanation>> {
    let abi = Abi::NATIVE;
    let Some((call, row)) = Call::find(syscall).and_then(|call| Some((call, abi.row(call)?)))
    else {
        return Ok(None);
    };
    let layers = Layers::new(engine, ours, abi)?;
    let outcome = |layers: &[&Rules]| {
        let decisions = layers
            .iter()
            .map(|rules| rules.for_abi(abi).decide(row, Some(call)));
        merge::verdicts(&decisions.collect::<Vec<_>>(), abi).map(Outcome)
    };
    let lifted = layers.lifted.contains(call);
    let mut explanation = Explanation {
        call: call.name(),
        outcome: outcome(&layers.in_order())?,
        engine: layers
            .engine
            .as_ref()
            .filter(|_| !lifted)
            .map(|it| outcome(&[it]))
            .transpose()?,
        lifted,
        ours: None,
        reasons: Vec::new(),
    };
    if let (Some(ours), Some(profile), Some(guards)) = (ours, &layers.profile, &layers.guards) {
        explanation.ours = Some(outcome(&[profile, guards])?);
        explanation.reasons = ours.profile.reasons(call, ours.capabilities);
        if !profile.allowing.union(profile.restricting).contains(call) {
            explanation
                .reasons
                .push("The profile does not list this call.".into());
        }
        if guards.restricting.contains(call) {
            explanation.reasons.push(guards::reason(call).into());
        }
    }
    Ok(Some(explanation))
}

/// The outcome on one line, then an indented line for each profile and each reason.
impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", self.call, self.outcome)?;
        if let Some(engine) = &self.engine {
            write!(f, "\n  the engine's profile: {engine}")?;
        } else if self.lifted {
            write!(
                f,
                "\n  the engine's profile: its stock one, from which this call is lifted"
            )?;
        }
        if let Some(ours) = &self.ours {
            write!(f, "\n  construct-runc's profile: {ours}")?;
        }
        self.reasons
            .iter()
            .try_for_each(|reason| write!(f, "\n    {reason}"))
    }
}
