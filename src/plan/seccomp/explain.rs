//! Says what happens to a call and why, from the same rules that are compiled.

use std::fmt;

use anyhow::Result;
use oci_spec::runtime::LinuxSeccomp;

use super::calls::{Abi, Call};
use super::layers::Layers;
use super::rules::Rules;
use super::verdict::Verdict;
use super::{Hardening, admits, guards, merge};

const SOCKETCALL: &str = "Its arguments are in memory, so it would go round the rules on making \
    sockets and on their options. It can use a socket that exists.";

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

#[derive(Clone, Debug)]
pub struct Explanation {
    pub call: &'static str,
    /// What the container sees.
    pub outcome: Outcome,
    /// By the engine's profile alone, if it sent one and still has a say.
    pub engine: Option<Outcome>,
    /// Whether the engine's profile leaves this call to ours. Of `clone` it leaves the namespaces.
    pub lifted: bool,
    /// Only 32-bit programs have this call.
    pub is_32bit: bool,
    /// By our profile and settings alone, if the container is hardened.
    pub ours: Option<Outcome>,
    /// The comments on our rules for the call.
    pub reasons: Vec<String>,
}

/// `None` if neither the native architecture nor its 32-bit twin has a call of that name.
pub fn explain(
    engine: Option<&LinuxSeccomp>,
    ours: Option<&Hardening>,
    syscall: &str,
) -> Result<Option<Explanation>> {
    let in_abi = |abi: Abi| {
        let call = Call::find(syscall)?;
        Some((abi, call, abi.row(call)?))
    };
    let Some((abi, call, row)) = in_abi(Abi::NATIVE).or_else(|| in_abi(Abi::NATIVE.compat()))
    else {
        return Ok(None);
    };
    let layers = Layers::new(engine, ours, Abi::NATIVE)?;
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
            .map(|it| outcome(&[it]))
            .transpose()?
            .filter(|outcome| !(lifted && outcome.always_allowed())),
        lifted,
        is_32bit: abi != Abi::NATIVE,
        ours: None,
        reasons: Vec::new(),
    };
    if let (Some(ours), Some(profile), Some(guards)) = (ours, &layers.profile, &layers.guards) {
        explanation.ours = Some(outcome(&[profile, guards])?);
        explanation.reasons = if ours.allowed_calls.iter().any(|name| name == syscall) {
            vec!["The `allow_syscalls` setting names it.".into()]
        } else if profile.allowing.union(profile.restricting).contains(call) {
            ours.profile.reasons(call, ours.capabilities)
        } else if syscall == "socketcall" {
            vec![SOCKETCALL.into()]
        } else {
            vec!["The profile does not list this call.".into()]
        };
        if guards.restricting.contains(call) {
            explanation.reasons.push(guards::reason(call, ours).into());
        }
    }
    if explanation.is_32bit {
        let killed = || Outcome(vec![Verdict::KillProcess]);
        if !admits(engine, abi) {
            (explanation.outcome, explanation.engine) = (killed(), Some(killed()));
        }
        if ours.is_some_and(|ours| !ours.allow_32bit) {
            (explanation.outcome, explanation.ours) = (killed(), Some(killed()));
            explanation.reasons =
                vec!["Only 32-bit programs make it, and allow_32bit is off.".into()];
        }
    }
    Ok(Some(explanation))
}

impl Explanation {
    /// A line for each profile, then an indented one for each reason.
    pub fn lines(&self) -> Vec<String> {
        let engine = match &self.engine {
            None if self.lifted => Some("it leaves this call to ours".into()),
            outcome => outcome.as_ref().map(Outcome::to_string),
        };
        let engine = engine.map(|outcome| format!("the engine's profile: {outcome}"));
        let ours = self
            .ours
            .iter()
            .map(|outcome| format!("construct-runc's profile: {outcome}"));
        let reasons = self.reasons.iter().map(|reason| format!("  {reason}"));
        engine.into_iter().chain(ours).chain(reasons).collect()
    }
}
