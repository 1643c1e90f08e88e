//! The container that a question is about, whether it still exists or only its record does.

use std::os::fd::OwnedFd;
use std::path::Path;

use anyhow::{Context, Result, bail};
use rustix::fs::Stat;

use crate::plan::seccomp::Profile;
use crate::plan::{Action, CarriedOut, Confinement, IfAbsent, Outcome, Step, deciding};
use crate::runtime::state::report::Record;
use crate::runtime::state::{Container, Missing};
use crate::settings::Settings;
use crate::spec::Config;
use crate::support::{caller, files};

pub struct Subject {
    pub record: Record,
    pub plan: Confinement,
    pub settings: Settings,
    /// `None` once it is deleted, like the next two.
    pub container: Option<Container>,
    pub(super) spec: Option<Config>,
    pub(super) seccomp_file: Option<Profile>,
    /// Only while the container has a process.
    pub(super) root: Option<OwnedFd>,
}

/// The steps that took effect, each with the path at which it did. Without a record, all count.
pub(super) fn in_force<'a>(
    plan: &'a Confinement,
    record: Option<&'a CarriedOut>,
) -> impl DoubleEndedIterator<Item = (&'a Step, &'a Path)> {
    let outcomes = record.map_or(&[][..], |record| &record.steps);
    plan.steps.iter().enumerate().filter_map(|(index, step)| {
        match (outcomes.get(index), &step.action) {
            (Some(Outcome::Skipped), _) => None,
            (Some(Outcome::DoneAt(real)), _) => Some((step, real.as_path())),
            // Most such paths do not exist.
            (
                None,
                Action::Hide {
                    if_absent: IfAbsent::Ignore,
                    ..
                },
            ) => None,
            _ => Some(step.as_planned()),
        }
    })
}

impl Subject {
    /// By the start of its id, under any engine.
    pub fn find(root: &Path, prefix: &str) -> Result<Self> {
        let container = match Container::find(root, prefix) {
            Err(failure) if failure.is::<Missing>() => None,
            found => Some(found?),
        };
        let record = match &container {
            Some(container) => Record::of(container)?.with_context(|| {
                format!(
                    "container {prefix} runs under the profile off: only the engine's own limits apply"
                )
            })?,
            None => match Record::find(prefix)? {
                Some(record) => record,
                None => bail!(
                    "no container or report has an id that starts with {prefix}; give the id that \
                     the engine shows, not the name, and ask as {}",
                    if caller::is_root() {
                        "the user whose container it is, if it is rootless"
                    } else {
                        "root, unless the container is rootless"
                    }
                ),
            },
        };
        let plan: Confinement = serde_json::from_str(record.plan.get())?;
        let whole = container.as_ref().map(Container::plan).transpose()?;
        let (spec, seccomp_file) = whole.map(|it| (it.spec, it.seccomp_file)).unzip();
        let init = container
            .as_ref()
            .map(Container::running)
            .transpose()?
            .flatten();
        Ok(Self {
            settings: Settings::of(&plan)?,
            root: init.and_then(|init| init.root().ok()),
            seccomp_file: seccomp_file.flatten(),
            spec,
            record,
            plan,
            container,
        })
    }

    /// Such as `running`, or `deleted`.
    pub fn status(&self) -> Result<String> {
        Ok(match &self.container {
            Some(container) => container.status()?.to_string(),
            None => "deleted".into(),
        })
    }

    pub(super) fn stat(&self, path: &Path) -> Option<Stat> {
        rustix::fs::fstat(files::in_root_literally(self.root.as_ref()?, path).ok()?).ok()
    }

    /// The step that decides about `path`, which is free of links, and the path from there on.
    pub(super) fn step_for<'a>(&self, path: &'a Path) -> Option<(&Step, &'a Path)> {
        self.step_among(|_| true, path)
    }

    pub(super) fn step_among<'a>(
        &self,
        counts: fn(&Step) -> bool,
        path: &'a Path,
    ) -> Option<(&Step, &'a Path)> {
        let steps = in_force(&self.plan, self.record.carried_out.as_ref());
        let (step, at) = deciding(steps.filter(|(step, _)| counts(step)), path)?;
        Some((step, path.strip_prefix(at).ok()?))
    }
}
