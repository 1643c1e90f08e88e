//! `explain` and `report`: the whole policy, and what became of a container.

use std::os::unix::fs::MetadataExt;

use chrono::{DateTime, SecondsFormat, Utc};
use serde::Serialize;

use super::denials::{self, Denial};
use super::path::{access, enforced};
use super::subject::in_force;
use super::{Subject, join};
use crate::plan::{
    Access, Action, CarriedOut, Confinement, Decision, Place, Project, Step, uncovered,
};
use crate::protect::git::report::GitChanges;
use crate::protect::secrets::summary::Secrets;
use crate::settings::Settings;
use crate::support::table::table;

/// The version of what `--json` prints.
const FORMAT: u32 = 1;
/// How much of the project `report` searches for new repositories.
const MOST_ENTRIES: usize = 2_000_000;
/// A longer cell, such as a list of capabilities, goes on in the rows below.
const CELL_WIDTH: usize = 30;

#[derive(Serialize)]
pub struct Summary<'a> {
    format: u32,
    /// `None` for a bundle.
    id: Option<&'a str>,
    profile: &'a str,
    project: &'a Option<Project>,
    decisions: Vec<Decision>,
    places: Vec<&'a Place>,
    notices: Vec<String>,
    settings: &'a Settings,
}

#[derive(Serialize)]
pub struct Report<'a> {
    #[serde(flatten)]
    summary: Summary<'a>,
    status: String,
    created: DateTime<Utc>,
    deleted: Option<DateTime<Utc>>,
    git: GitChanges,
    refused_network: Vec<Denial>,
    hidden_secrets: &'a Secrets,
}

pub fn time(moment: DateTime<Utc>) -> String {
    moment.to_rfc3339_opts(SecondsFormat::Secs, true)
}

fn wrapped(cell: &str) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for item in cell.split_inclusive(", ") {
        match lines.last_mut() {
            Some(line) if line.len() + item.len() <= CELL_WIDTH => line.push_str(item),
            _ => lines.push(item.into()),
        }
    }
    lines
}

fn section(title: &str, lines: impl IntoIterator<Item = String>) -> Option<String> {
    let body = join(lines.into_iter().map(|line| format!("  {line}")));
    (!body.is_empty()).then(|| format!("{title}\n{body}"))
}

fn and_more(more: usize) -> Option<String> {
    (more > 0).then(|| format!("and {more} more"))
}

impl<'a> Summary<'a> {
    /// Without a `record`, it shows what is planned.
    pub fn new(
        plan: &'a Confinement,
        record: Option<&'a CarriedOut>,
        settings: &'a Settings,
    ) -> Self {
        let is_listed = |step: &&Step| match step.action {
            Action::MakeReadOnly | Action::Mask => false,
            // Landlock keeps it as read-only as the rest of the image.
            Action::Unlock { .. } => step.place.access == Access::Writable,
            _ => true,
        };
        let steps = uncovered(in_force(plan, record)).filter(is_listed);
        let mut places: Vec<&Place> = steps.map(|step| &step.place).collect();
        places.reverse();
        places.sort_by_key(|place| &place.path);
        let mut decisions = plan.decisions.clone();
        for decision in &mut decisions {
            let has_failed = |attempt| record.is_some_and(|record| record.failed.contains(attempt));
            if decision.rests_on.as_ref().is_some_and(has_failed) {
                decision.reason = format!("the kernel refused to have it {}", decision.enforced);
                decision.enforced = decision.asked.clone();
            }
        }
        let notices = plan
            .notices
            .iter()
            .chain(record.iter().flat_map(|it| &it.notices));
        Self {
            format: FORMAT,
            id: None,
            profile: &settings.profile,
            project: &plan.project,
            decisions,
            places,
            notices: notices.cloned().collect(),
            settings,
        }
    }

    pub fn of(subject: &'a Subject) -> Self {
        let Subject {
            plan,
            record,
            settings,
            ..
        } = subject;
        let id = Some(record.id.as_str());
        Self {
            id,
            ..Self::new(plan, record.carried_out.as_ref(), settings)
        }
    }

    pub fn text(&self) -> String {
        let parts = [join(self.heading())].into_iter().chain(self.notices());
        parts.chain(self.tables()).collect::<Vec<_>>().join("\n\n")
    }

    fn heading(&self) -> Vec<String> {
        let mut lines: Vec<String> = self
            .id
            .iter()
            .map(|id| format!("container  {id}"))
            .collect();
        lines.push(format!("profile    {}", self.profile));
        lines.extend(self.project.iter().map(|project| match &project.source {
            Some(source) => format!(
                "project    {} ({} on the host)",
                project.path.display(),
                source.display()
            ),
            None => format!("project    {}", project.path.display()),
        }));
        lines
    }

    fn notices(&self) -> Option<String> {
        section("Notices", self.notices.iter().cloned())
    }

    fn tables(&self) -> [String; 2] {
        let mut decisions = vec![["WHAT", "ASKED", "ENFORCED", "WHY"].map(String::from)];
        for decision in &self.decisions {
            let (asked, enforced) = (wrapped(&decision.asked), wrapped(&decision.enforced));
            decisions.extend((0..asked.len().max(enforced.len())).map(|row| {
                let first = |text: &String| {
                    if row == 0 {
                        text.clone()
                    } else {
                        String::new()
                    }
                };
                let cell = |lines: &[String]| lines.get(row).cloned().unwrap_or_default();
                [
                    first(&decision.subject),
                    cell(&asked),
                    cell(&enforced),
                    first(&decision.reason),
                ]
            }));
        }
        let mut places = vec![["PATH", "ASKED", "ENFORCED", "WHY"].map(String::from)];
        places.extend(self.places.iter().map(|place| {
            [
                place.path.display().to_string(),
                access(place.asked).into(),
                enforced(place).into(),
                place.reason.clone(),
            ]
        }));
        [table(&decisions), table(&places)]
    }
}

impl<'a> Report<'a> {
    pub fn of(subject: &'a Subject) -> anyhow::Result<Self> {
        let record = &subject.record;
        let mut git = GitChanges::find(subject.plan.git.as_ref(), record.created, MOST_ENTRIES);
        if let Some(deleted) = record.deleted {
            // What changed later is not this container's doing.
            git.changed.retain(|path| {
                let changed = std::fs::symlink_metadata(path).ok().and_then(|found| {
                    DateTime::from_timestamp(found.ctime(), found.ctime_nsec().try_into().ok()?)
                });
                changed.is_some_and(|changed| changed <= deleted)
            });
            git.changed.extend(record.git.changed.iter().cloned());
            git.changed.sort();
            git.changed.dedup();
            git.more = git.more.max(record.git.more);
            git.failure = git.failure.or(record.git.failure.clone());
        }
        Ok(Self {
            summary: Summary::of(subject),
            status: subject.status()?,
            created: record.created,
            deleted: record.deleted,
            git,
            refused_network: denials::of_network(&record.refused_network, subject),
            hidden_secrets: &record.hidden_secrets,
        })
    }

    pub fn text(&self) -> String {
        let mut heading = self.summary.heading();
        heading.push(format!("created    {}", time(self.created)));
        heading.push(match self.deleted {
            Some(deleted) => format!("deleted    {}", time(deleted)),
            None => format!("status     {}", self.status),
        });
        let failure = self
            .git
            .failure
            .iter()
            .map(|failure| format!("unknown: {failure}"));
        let git = self
            .git
            .changed
            .iter()
            .cloned()
            .chain(and_more(self.git.more))
            .chain(failure);
        let refused =
            (!self.refused_network.is_empty()).then(|| denials::table_of(&self.refused_network));
        let secrets = self
            .hidden_secrets
            .files
            .iter()
            .map(|file| match &file.hidden {
                Some(reason) => format!("{}: left out ({reason})", file.path),
                None => format!("{}: {}", file.path, file.redacted.join(", ")),
            });
        let sections = [
            Some(join(heading)),
            section(
                "Git control files that appeared or changed; read them before you run git there",
                git,
            ),
            self.summary.notices(),
            section(
                "Hidden secrets",
                secrets.chain(and_more(self.hidden_secrets.more)),
            ),
            refused,
        ];
        let parts = sections.into_iter().flatten().chain(self.summary.tables());
        parts.collect::<Vec<_>>().join("\n\n")
    }
}
