//! What happens to a system call. A remedy is found by compiling the rules again with it.

use anyhow::{Context, Result};
use oci_spec::runtime::Capability;

use super::answer::{self, Answer};
use super::remedy::Remedies;
use super::{Subject, browser};
use crate::plan::Key;
use crate::plan::seccomp::{self, Abi, Explanation, Hardening, Outcome, ProfileName};

/// Landlock's file rules forbid these, whatever seccomp says.
const MOUNTING: [&str; 10] = [
    "mount",
    "umount2",
    "pivot_root",
    "open_tree",
    "move_mount",
    "mount_setattr",
    "fsopen",
    "fsconfig",
    "fsmount",
    "fspick",
];

pub fn answer(name: &str, subject: &Subject) -> Result<Answer> {
    let mut answer = Answer {
        kind: "system call",
        subject: name.into(),
        ..Answer::default()
    };
    if let (Some(file), None) = (subject.settings.seccomp.file(), &subject.seccomp_file) {
        let file = file.display();
        answer.verdict = "unknown".into();
        answer.reasons.push(format!(
            "{file} decided, and a deleted container's report has no copy of it"
        ));
        return Ok(answer);
    }
    let engine = subject
        .spec
        .as_ref()
        .and_then(|config| config.linux.seccomp().as_ref());
    subject
        .plan
        .with_seccomp(subject.seccomp_file.as_ref(), |ours| {
            let ours = &ours;
            let explain = |ours: &Hardening| {
                seccomp::explain(engine, Some(ours), name)?
                    .with_context(|| format!("no system call {name}"))
            };
            let now = explain(ours)?;
            answer.allowed = now.outcome.always_allowed();
            answer.verdict = now.outcome.to_string();
            answer.reasons = now.lines();
            let (remedy, then) = loosen(&now, ours, subject, explain)?;
            // The engine derives its profile from the capabilities that it grants.
            let engine_will_change =
                remedy.has_advice() && then.ours.as_ref().is_some_and(Outcome::always_allowed);
            answer.remedy = remedy;
            if !engine_will_change
                && then
                    .engine
                    .as_ref()
                    .is_some_and(|engine| !is_ever_allowed(engine))
                && !is_probe(name)
            {
                answer.remedy = answer.remedy.clone().and(&Remedies::advice(format!(
                    "allow {name} in the engine's profile, or give the engine \
                 --security-opt seccomp=unconfined, which leaves ours in force"
                )));
            }
            Ok(())
        })?;
    browser::amend_call(name, subject, &mut answer);
    if is_probe(name) && !answer.allowed {
        answer.remedy = Remedies::advice("none is needed: libc falls back to clone");
    }
    if MOUNTING.contains(&name) && subject.plan.landlock.files {
        answer.allowed = false;
        answer.reasons.push(
            "Landlock's file rules forbid mounting too; the profile nested does without them"
                .into(),
        );
        answer.remedy = answer.remedy.and(&Remedies::set(Key::Landlock, "off"));
    }
    // Mounting takes a user namespace, into which root cannot map itself without it.
    if MOUNTING.contains(&name) && subject.plan.seccomp.root_without_setfcap {
        answer.remedy = answer
            .remedy
            .and(&answer::keep(Capability::Setfcap, subject));
    }
    if subject.container.is_none() {
        if answer.allowed {
            answer.verdict += ", unless the engine's profile denied it";
        }
        answer
            .reasons
            .push("the container is deleted, and the engine's own profile is not on record".into());
    }
    Ok(answer)
}

/// Its flags are in memory, so allowing it would void every rule on namespaces.
fn is_probe(name: &str) -> bool {
    name == "clone3"
}

fn is_ever_allowed(outcome: &Outcome) -> bool {
    outcome.0.iter().any(|verdict| verdict.allows())
}

/// The smallest change on our side that helps, and how the call fares with it.
fn loosen(
    now: &Explanation,
    ours: &Hardening,
    subject: &Subject,
    explain: impl Fn(&Hardening) -> Result<Explanation>,
) -> Result<(Remedies, Explanation)> {
    let is_open = |found: &Explanation| found.ours.as_ref().is_none_or(Outcome::always_allowed);
    if is_open(now) {
        return Ok((Remedies::default(), now.clone()));
    }
    let settings = &subject.settings;
    let mut remedy = Remedies::default();
    if now.is_32bit && !ours.allow_32bit {
        remedy = Remedies::set(Key::Allow32Bit, "true");
    }
    let ours = &Hardening {
        allow_32bit: true,
        ..*ours
    };
    let guarded = explain(ours)?;
    let ours = &Hardening {
        deny_setuid_files: false,
        ..*ours
    };
    let unguarded = explain(ours)?;
    // A guard is at work where its reason goes with it.
    if unguarded.reasons != guarded.reasons {
        remedy = remedy.and(&Remedies::set(Key::SetuidFiles, "true"));
    }
    if is_open(&unguarded) {
        return Ok((remedy, unguarded));
    }
    if settings.seccomp == ProfileName::Strict {
        let chrome = ProfileName::Chrome.builtin()?;
        let then = explain(&Hardening {
            profile: &chrome,
            ..*ours
        })?;
        if then.reasons != unguarded.reasons && then.ours.as_ref().is_some_and(is_ever_allowed) {
            return Ok((remedy.and(&Remedies::set(Key::Seccomp, "chrome")), then));
        }
    }
    for capability in [Capability::SysPtrace, Capability::SysNice] {
        let capabilities = &[ours.capabilities, &[format!("CAP_{capability}")]].concat();
        let then = explain(&Hardening {
            capabilities,
            ..*ours
        })?;
        if is_open(&then) {
            return Ok((remedy.and(&answer::keep(capability, subject)), then));
        }
    }
    if settings.seccomp.file().is_none() {
        let nested = ProfileName::Nested.builtin()?;
        let then = explain(&Hardening {
            profile: &nested,
            root_without_setfcap: false,
            ..*ours
        })?;
        if is_open(&then) {
            if settings.seccomp != ProfileName::Nested {
                remedy = remedy.and(&Remedies::set(Key::Seccomp, "nested"));
            }
            if !is_open(&explain(&Hardening {
                profile: &nested,
                ..*ours
            })?) {
                remedy = remedy.and(&answer::keep(Capability::Setfcap, subject));
            }
            return Ok((remedy, then));
        }
    }
    // Allowing all of ioctl or socket would give far more than the one use that was refused.
    if unguarded.ours.as_ref().is_some_and(is_ever_allowed) && !now.is_32bit {
        let advice =
            Remedies::advice("allow the arguments that you need in a seccomp file of your own");
        return Ok((remedy.and(&advice), unguarded));
    }
    for call in family(now.call) {
        remedy = remedy.and(&Remedies::set(Key::AllowSyscalls, call));
    }
    Ok((remedy, unguarded))
}

/// The calls that are of no use without each other, such as those on a message queue.
fn family(call: &'static str) -> Vec<&'static str> {
    const PREFIXES: [&str; 4] = ["fanotify_", "io_uring_", "mq_", "msg"];
    let names = Abi::NATIVE.calls().map(|(name, _)| name);
    match PREFIXES.iter().find(|prefix| call.starts_with(*prefix)) {
        Some(prefix) if Abi::NATIVE.number(call).is_some() => {
            names.filter(|name| name.starts_with(prefix)).collect()
        }
        _ => vec![call],
    }
}
