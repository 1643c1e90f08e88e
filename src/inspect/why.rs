//! `why`: whether one thing is allowed, by which rule, and what would change that.

use anyhow::{Result, bail};
use oci_spec::runtime::Capability;

use super::answer::{Answer, keep};
use super::remedy::Remedies;
use super::{Subject, browser, call, path};
use crate::plan::Key;
use crate::plan::network::{Mode, Rules, entry};
use crate::plan::seccomp::Abi;

/// `chown` is the system call and `CHOWN` the capability.
pub fn answer(question: &str, subject: &Subject) -> Result<Answer> {
    let word = question.trim();
    let lower = word.to_ascii_lowercase();
    let is_call = [Abi::NATIVE, Abi::NATIVE.compat()]
        .iter()
        .any(|abi| abi.number(&lower).is_some());
    let upper = word.to_ascii_uppercase();
    let named = upper.trim_start_matches("CAP_").parse::<Capability>().ok();
    if word.starts_with(['/', '.']) || (word.contains('/') && !word.contains("://")) {
        path::answer(question, subject)
    } else if let Some(named) = named
        && (!is_call || word != lower)
    {
        capability(named, subject)
    } else if browser::NAMES.contains(&lower.as_str()) {
        Ok(browser::answer(subject))
    } else if is_call {
        call::answer(&lower, subject)
    } else if word.contains(['.', ':']) || lower == "localhost" {
        host(word, subject)
    } else {
        bail!(
            "{word:?} is neither a system call nor a capability; \
                 write a path as ./{word}, and a host as {word}:PORT"
        )
    }
}

fn capability(capability: Capability, subject: &Subject) -> Result<Answer> {
    let settings = &subject.settings;
    let allowed = subject.plan.capabilities.contains(&capability);
    let is_granted = subject.plan.granted_capabilities.contains(&capability);
    let undoes_network = matches!(capability, Capability::NetAdmin | Capability::NetRaw)
        && subject.plan.network.is_some();
    let mut reasons = vec![
        match (is_granted, settings.capabilities.contains(&capability)) {
            _ if undoes_network => {
                "it could undo the network rules, so no setting keeps it beside them"
            }
            _ if settings.is_sandbox() => "sandbox runs the command as an ordinary user",
            (true, true) => "the engine grants it, and the `capabilities` setting names it",
            (true, false) => {
                "the engine grants it, but the `capabilities` setting does not name it"
            }
            (false, true) => {
                "the `capabilities` setting names it, but the engine does not grant it"
            }
            (false, false) => {
                "the engine does not grant it, nor does the `capabilities` setting name it"
            }
        }
        .to_owned(),
    ];
    let uid = subject
        .spec
        .as_ref()
        .map(|config| config.process.user().uid());
    if let (Some(uid @ 1..), false) = (uid, settings.is_sandbox()) {
        reasons.push(format!(
            "engines give capabilities only to root, and this runs as uid {uid}"
        ));
    }
    Ok(Answer {
        kind: "capability",
        subject: capability.to_string(),
        allowed,
        verdict: if allowed { "kept" } else { "not held" }.into(),
        reasons,
        remedy: if undoes_network {
            Remedies::default()
        } else {
            keep(capability, subject)
        },
    })
}

fn host(name: &str, subject: &Subject) -> Result<Answer> {
    let mut answer = Answer {
        kind: "host",
        subject: name.into(),
        allowed: true,
        verdict: "allowed".into(),
        reasons: vec![
            "network = permissive: the container has what network the engine gave it".into(),
        ],
        ..Answer::default()
    };
    let (target, port) = entry::target(name)?;
    if let (true, Some(port)) = (target.is_loopback(), port)
        && let Some(relayed) = subject
            .plan
            .ports
            .of_host
            .iter()
            .find(|it| it.container == port)
    {
        answer.reasons = vec![format!(
            "host_ports leads it to the host's port {}",
            relayed.host
        )];
        return Ok(answer);
    }
    let Some(rules) = &subject.plan.network else {
        return Ok(answer);
    };
    let found = rules.why(name)?;
    answer.reasons = vec![found.rule];
    if let (true, Some(port)) = (target.is_loopback(), port) {
        answer
            .reasons
            .push("a server on the host's loopback is not reached that way".into());
        answer.verdict = "allowed, on its own loopback".into();
        answer.remedy = Remedies::set(Key::HostPorts, port);
    }
    if found.allowed {
        return Ok(answer);
    }
    answer.allowed = false;
    answer.verdict = "refused".into();
    answer.remedy = Remedies::of(found.remedy.clone());
    // Leaving `offline` is only the first step.
    if rules.mode == Mode::Offline {
        let mode = Mode::Strict;
        let next = Rules {
            mode,
            ..rules.clone()
        }
        .why(name)?;
        answer.remedy = answer.remedy.and(&Remedies::of(next.remedy.clone()));
        if !next.allowed && next.remedy.is_none() {
            answer.reasons.push(next.rule);
        }
    }
    if answer.remedy.is_empty() {
        answer.remedy =
            Remedies::advice("take it off the block list, which wins over the allow lists");
    }
    Ok(answer)
}
