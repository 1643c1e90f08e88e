//! An answer of `why`, as text and as JSON.

use oci_spec::runtime::Capability;
use serde_json::{Value, json};

use super::Subject;
use super::remedy::Remedies;
use crate::plan::Key;

#[derive(Default)]
pub struct Answer {
    pub(super) kind: &'static str,
    pub(super) subject: String,
    /// Without limits: a path may be written, and a call made with any arguments.
    pub(super) allowed: bool,
    pub(super) verdict: String,
    /// The rule that decides, then whatever else bears on it.
    pub(super) reasons: Vec<String>,
    pub(super) remedy: Remedies,
}

impl Answer {
    pub fn text(&self, subject: &Subject) -> String {
        let mut lines = vec![format!("{} {}: {}", self.kind, self.subject, self.verdict)];
        lines.extend(self.reasons.iter().map(|reason| format!("  {reason}")));
        lines.extend(self.remedy.instructions(subject));
        super::join(lines)
    }

    pub fn json(&self, subject: &Subject) -> Value {
        let remedy = Some(&self.remedy).filter(|remedy| !remedy.is_empty());
        json!({
            "kind": self.kind,
            "subject": self.subject,
            "allowed": self.allowed,
            "verdict": self.verdict,
            "reasons": self.reasons,
            "remedy": remedy.map(|remedy| remedy.assignments(&subject.settings)),
        })
    }
}

/// Keeps a capability, which the engine has to grant as well.
pub(super) fn keep(capability: Capability, subject: &Subject) -> Remedies {
    if subject.settings.is_sandbox() {
        return Remedies::advice(format!(
            "sandbox gives no capability, so run it under an engine with {capability}"
        ));
    }
    let mut remedy = Remedies::default();
    if !subject.settings.capabilities.contains(&capability) {
        remedy = Remedies::set(Key::Capabilities, capability.to_string());
    }
    if !subject.plan.granted_capabilities.contains(&capability) {
        remedy = remedy.and(&Remedies::advice(format!(
            "give the engine --cap-add={capability}"
        )));
    }
    remedy
}
