//! `denials`: what Landlock, seccomp and the network rules refused, grouped and counted.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use serde::Serialize;

use super::remedy::{Assignments, Remedies};
use super::{Subject, call, join, path};
use crate::inspect::audit::{self, Refused};
use crate::plan::{Key, Origin, Step};
use crate::protect::network::Refusal;
use crate::settings::ConfigFile;
use crate::support::table::table;

/// The first ABI whose Landlock writes audit records.
const LOGGING_LANDLOCK: i32 = 7;

#[derive(Serialize)]
pub struct Denial {
    pub by: &'static str,
    pub what: String,
    pub count: u64,
    #[serde(skip)]
    change: Remedies,
    remedy: Option<Assignments>,
}

impl Denial {
    fn new(
        by: &'static str,
        what: String,
        count: u64,
        change: Remedies,
        subject: &Subject,
    ) -> Self {
        let remedy = (!change.is_empty()).then(|| change.assignments(&subject.settings));
        Self {
            by,
            what,
            count,
            change,
            remedy,
        }
    }

    pub fn line(&self) -> String {
        join([format!(
            "{}: {}; allowed by {}",
            self.by,
            self.what,
            self.change.brief()
        )])
    }
}

pub fn of_network(refusals: &[Refusal], subject: &Subject) -> Vec<Denial> {
    let denial = |refusal: &Refusal| {
        let what = format!("{} ({})", refusal.what, refusal.rule);
        Denial::new(
            "network",
            what,
            refusal.count,
            Remedies::of(refusal.remedy.clone()),
            subject,
        )
    };
    refusals.iter().map(denial).collect()
}

pub fn of_kernel(counts: &BTreeMap<Refused, u64>, subject: &Subject) -> Result<Vec<Denial>> {
    let denial = |(refused, &count): (&Refused, &u64)| {
        Ok(match refused {
            Refused::Call { name, program } => {
                let change = call::answer(name, subject)?.remedy;
                Denial::new(
                    "seccomp",
                    format!("{name} by {program}"),
                    count,
                    change,
                    subject,
                )
            }
            Refused::ForeignCall { program } => {
                let what =
                    format!("a call of another architecture, or an unknown one, by {program}");
                let change = if subject.settings.allow_32bit {
                    Remedies::default()
                } else {
                    Remedies::set(Key::Allow32Bit, "true")
                };
                Denial::new("seccomp", what, count, change, subject)
            }
            Refused::Access { blockers, object } => {
                let change = lift(blockers, Path::new(object), subject);
                Denial::new(
                    "Landlock",
                    format!("{blockers} {object}"),
                    count,
                    change,
                    subject,
                )
            }
        })
    };
    counts.iter().map(denial).collect()
}

/// For what makes or removes a name, the kernel gives the directory.
fn lift(blockers: &str, object: &Path, subject: &Subject) -> Remedies {
    let has = |name| blockers.split(',').any(|blocker| blocker == name);
    if has("fs.change_topology") {
        return Remedies::set(Key::Landlock, "off");
    }
    if has("scope.abstract_unix_socket") {
        return Remedies::advice("mount the socket by its path, as abstract ones are the host's");
    }
    if has("ptrace") {
        return Remedies::advice(
            "start the tracer and its target from one process, not from two execs",
        );
    }
    if !blockers.starts_with("fs.") || has("fs.make_char") || has("fs.make_block") {
        return Remedies::default();
    }
    match subject.step_for(object) {
        // This opens its sockets even where the engine mounts it read-only.
        Some((Step { place, .. }, _)) if has("fs.resolve_unix") && place.origin == Origin::Host => {
            Remedies::writable(&place.path)
        }
        _ => path::remedy(object, subject),
    }
}

/// Why the kernel has no records at all of this container, if it has none.
pub fn kernel_is_silent(subject: &Subject) -> Option<String> {
    let cause = match audit::status() {
        _ if !subject.record.audit.is_empty() => return None,
        audit::Status::OutOfReach => {
            "the audit log is closed to rootless containers, and to a runtime that is itself in a container"
        }
        audit::Status::Absent => "this kernel is built without audit",
        _ => {
            "audit was off when the container started; start auditd or boot with audit=1, and run it again"
        }
    };
    Some(format!(
        "the kernel cannot report what Landlock and seccomp refused: {cause}"
    ))
}

/// What the records of this container cannot show.
pub fn blind_spots(subject: &Subject) -> Vec<String> {
    let landlock = subject.plan.landlock;
    let mut spots = Vec::new();
    if let audit::Status::Off = audit::status() {
        spots.push("audit is off now, so the kernel records nothing".into());
    }
    if landlock.files && landlock.abi < LOGGING_LANDLOCK {
        spots.push(format!(
            "this kernel's Landlock (ABI {}) records nothing; that takes Linux 6.15",
            landlock.abi
        ));
    }
    if subject
        .record
        .audit
        .iter()
        .any(|mark| mark.session.is_none())
    {
        spots.push("the container has no audit session of its own, so calls refused to child processes are missing".into());
    }
    spots.push(
        "a read-only mount (\"Read-only file system\") leaves no record; ask `why ID PATH`".into(),
    );
    spots
}

pub fn table_of(denials: &[Denial]) -> String {
    let mut rows = vec![["COUNT", "BY", "REFUSED", "ALLOWED BY"].map(String::from)];
    rows.extend(denials.iter().map(|denial| {
        [
            denial.count.to_string(),
            denial.by.into(),
            denial.what.clone(),
            denial.change.brief(),
        ]
    }));
    table(&rows)
}

fn together(denials: &[Denial]) -> Remedies {
    denials
        .iter()
        .fold(Remedies::default(), |all, denial| all.and(&denial.change))
}

/// One entry alone would replace the list that the container has.
pub fn instructions(denials: &[Denial], subject: &Subject) -> String {
    join(together(denials).without_advice().instructions(subject))
}

/// A profile that allows all of `denials`, to append to the config file.
pub fn suggestion(denials: &[Denial], subject: &Subject, config: &ConfigFile) -> String {
    let settings = &subject.settings;
    let assignments = together(denials).assignments(settings);
    let numbered = (2..).map(|number| format!("suggested-{number}"));
    let mut names = std::iter::once("suggested".to_owned()).chain(numbered);
    let name = names
        .find(|name| config.settings_of(name).is_err())
        .unwrap_or_default();
    let mut lines = vec![
        "# The container chose what to try, so keep only what you mean to allow.".into(),
        format!("# Append this to the config file, and give the runtime --profile {name}."),
    ];
    lines.extend(
        denials
            .iter()
            .map(|denial| format!("#   {}", denial.line())),
    );
    lines.push(format!("[profiles.{name}]"));
    lines.push(format!(
        "extends = {}",
        toml::Value::from(settings.profile.as_str())
    ));
    lines.extend(assignments.config);
    join(lines)
}
