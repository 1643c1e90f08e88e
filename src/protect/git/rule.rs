//! Git's control files run code on the host later, so the container may not write them.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::config::configured_places;
use super::scan;
use crate::plan::git::GitScan;
use crate::plan::seccomp::ProfileName;
use crate::plan::{Access, Action, IfAbsent, Key, Origin, Place};
use crate::policy::entry::{Entry, holder};
use crate::policy::facts::Source;
use crate::policy::host::Machine;
use crate::policy::project::Found;
use crate::policy::{Policy, Protection, Survey};
use crate::support::{files, paths};

/// What the rule asks of the host's repositories. No question changes anything.
pub trait Repositories {
    /// The control files of the repositories at `starts`, as far as they lie within `boundary`.
    /// `hooks` are further directories of hooks.
    fn scan(&self, boundary: &Path, starts: &[PathBuf], hooks: &[PathBuf]) -> Result<GitScan>;
    /// What a git directory's config names as hooks, as it is written there.
    fn hook_paths(&self, git_directory: &Source) -> Result<Vec<String>>;
    /// The first line of a small file within `directory`.
    fn first_line(&self, directory: &Source, relative: &Path) -> Option<String>;
}

pub struct Rule<'a> {
    repositories: &'a dyn Repositories,
    linked: OnceCell<Entry>,
}

impl Protection for Rule<'_> {
    fn part(&self, survey: &Survey, policy: &mut Policy) -> Option<(usize, Entry, Place)> {
        if policy.settings.hides_git_dir() {
            return None;
        }
        let (holder, linked) = self.linked_directory(survey, policy)?;
        let place = linked.place("the git directory of this linked worktree");
        Some((holder, self.linked.get_or_init(|| linked).clone(), place))
    }

    fn tighten(
        &self,
        survey: &Survey,
        ruled: &mut [(Entry, Place)],
        policy: &mut Policy,
    ) -> Result<()> {
        let mut scans = Vec::from_iter(self.scan_project(survey, policy)?);
        for (entry, place) in ruled.iter() {
            scans.extend(self.scan_other(entry, place, policy)?);
        }
        if !policy.settings.protect_git {
            return Ok(());
        }
        let all = |paths: fn(&GitScan) -> &BTreeSet<PathBuf>| -> BTreeSet<&Path> {
            scans.iter().flat_map(paths).map(AsRef::as_ref).collect()
        };
        let (controls, approaches) = (all(|scan| &scan.controls), all(|scan| &scan.approaches));
        // The kernel keeps a mount point from being renamed only in the caller's own mount namespace.
        if policy.settings.seccomp == ProfileName::Nested
            && !policy.settings.is_ephemeral()
            && !controls.is_empty()
        {
            policy.plan.note(
                "git's control files",
                "writable",
                "guarded against accidents",
                "from a mount namespace of its own, a process can replace them; see ephemeral",
            );
        }
        for (entry, place) in ruled {
            guard(entry, place, &controls, &approaches);
        }
        Ok(())
    }
}

impl<'a> Rule<'a> {
    pub fn new(repositories: &'a dyn Repositories) -> Self {
        let linked = OnceCell::new();
        Self {
            repositories,
            linked,
        }
    }

    /// The git directory of a project that is a linked worktree, and the mount that holds it.
    ///
    /// The project's `.git` file is a stranger's word. It counts only within what the engine
    /// mounted, and only if the directory that it names points back at this project.
    fn linked_directory(&self, survey: &Survey, policy: &mut Policy) -> Option<(usize, Entry)> {
        let (found, host) = (survey.project?, survey.host);
        let project = found.source.as_ref()?;
        let line = self.repositories.first_line(project, Path::new(".git"))?;
        let own = files::clean(found.path.join(line.strip_prefix("gitdir:")?.trim()));
        if own.starts_with(&found.path) {
            return None;
        }
        let common = own
            .parent()
            .filter(|parent| parent.ends_with("worktrees"))
            .and_then(Path::parent);
        let mounted = holder(survey.entries, &own)
            .and_then(|(index, entry)| Some((index, entry, entry.source.as_ref()?)));
        let Some((index, entry, source)) = mounted else {
            let needed = common.unwrap_or(&own).display();
            let flag = match policy.settings.is_sandbox() {
                true => format!("--mount {needed}:rw"),
                false => format!("-v {needed}:{needed}"),
            };
            policy.plan.notices.push(format!(
                "git will not work, as the project's git directory is not mounted; add {flag}"
            ));
            return None;
        };
        let within =
            |path: &Path| Some(path.strip_prefix(&entry.mount.destination).ok()?.to_owned());
        let back = files::clean(
            own.join(
                self.repositories
                    .first_line(source, &within(&own.join("gitdir"))?)?,
            ),
        );
        if back != project.path.join(".git") && back != found.path.join(".git") {
            return None;
        }
        let common = common?;
        let directory = host
            .beneath(source, &within(common)?)
            .filter(|found| found.broad.is_none())?;
        host.beneath(&directory, Path::new("objects"))?;
        let mut linked = entry.part(common, directory);
        // Commits there would land on the host at once.
        if policy.settings.is_ephemeral() {
            linked.mount.flags.turn_on(libc::MS_RDONLY);
        }
        Some((index, linked))
    }

    /// Looks at the few places where a repository can be, never at the whole tree.
    fn scan_project(&self, survey: &Survey, policy: &mut Policy) -> Result<Option<GitScan>> {
        let Some(Found {
            path,
            holder: Some(index),
            source: Some(project),
            ..
        }) = survey.project
        else {
            return Ok(None);
        };
        // From the top of the mount, so that a project set inside `.git` unlocks nothing.
        let top = survey
            .entries
            .get(*index)
            .and_then(|entry| entry.source.as_ref());
        let top = top.unwrap_or(project);
        let within = survey.cwd.strip_prefix(path).ok();
        let working = within.and_then(|within| survey.host.beneath(project, within));
        let above = working.as_ref().unwrap_or(project).path.ancestors();
        let above = above.take_while(|path| path.starts_with(&top.path));
        let starts: Vec<PathBuf> = above.map(|directory| directory.join(".git")).collect();
        let scan = || {
            let mut hooks = Vec::new();
            if let Some(shared) = self.linked.get().and_then(|entry| entry.source.as_ref()) {
                for named in self.repositories.hook_paths(shared)? {
                    hooks.extend(configured_places(&project.path, &named));
                }
            }
            self.repositories.scan(&top.path, &starts, &hooks)
        };
        let scanned = if_needed(scan(), policy)?;
        if policy.settings.hides_git_dir() {
            hide_directory(&path.join(".git"), policy);
        }
        if !policy.settings.is_ephemeral() {
            let project = Some(project.path.clone());
            policy.plan.git = scanned.clone().map(|scan| GitScan { project, ..scan });
        }
        Ok(scanned)
    }

    /// The linked worktree's git directory, or the repository that another writable host mount is.
    fn scan_other(&self, entry: &Entry, place: &Place, policy: &Policy) -> Result<Option<GitScan>> {
        let is_exposed = entry.origin == Origin::Host
            && entry.is_directory()
            && place.access == Access::Writable;
        let (Some(Source { path, .. }), true, false) =
            (&entry.source, is_exposed, entry.is_project)
        else {
            return Ok(None);
        };
        let is_linked = self
            .linked
            .get()
            .is_some_and(|it| it.mount.destination == place.path);
        let start = if is_linked || path.ends_with(".git") {
            path.clone()
        } else {
            path.join(".git")
        };
        if_needed(self.repositories.scan(path, &[start], &[]), policy)
    }
}

/// Without `protect_git`, a scan serves only the report, and may fail.
fn if_needed<T>(scanned: Result<T>, policy: &Policy) -> Result<Option<T>> {
    match scanned {
        Err(_) if !policy.settings.protect_git => Ok(None),
        scanned => scanned.map(Some),
    }
}

fn hide_directory(path: &Path, policy: &mut Policy) {
    const REASON: &str = "hide_git_dir is on";
    policy.plan.hides_git_dir = true;
    if policy.settings.is_ephemeral() {
        // The overlay that the container gets is made without it.
        let place = Place::new(path, Origin::Host, Access::Writable, REASON);
        policy
            .plan
            .steps
            .push(Action::Omit.at(place.limited_to(Access::Hidden, None)));
    }
    if !policy.settings.hide_secrets {
        policy
            .hidden
            .entry(path.into())
            .or_insert((REASON, IfAbsent::Ignore));
    }
}

/// Makes the `controls` that a writable mount shows read-only, and pins the `approaches` to them.
fn guard(
    entry: &mut Entry,
    place: &mut Place,
    controls: &BTreeSet<&Path>,
    approaches: &BTreeSet<&Path>,
) {
    let is_exposed = place.access == Access::Writable && !entry.planned.overlay;
    let (Some(source), true) = (&entry.source, is_exposed) else {
        return;
    };
    let guarded = |path: &Path| {
        Place::new(
            path,
            entry.origin,
            Access::Writable,
            "git on the host runs code from it",
        )
        .limited_to(Access::ReadOnly, Key::ProtectGit.to(false))
    };
    if paths::covers(controls, &source.path) {
        *place = guarded(&place.path);
        return;
    }
    entry
        .planned
        .pinned
        .extend(paths::within(approaches, &source.path));
    let within = paths::within(controls, &source.path);
    entry
        .guards
        .extend(within.map(|path| guarded(&place.path.join(path))));
}

impl Repositories for Machine {
    fn scan(&self, boundary: &Path, starts: &[PathBuf], hooks: &[PathBuf]) -> Result<GitScan> {
        scan::scan(boundary, starts, hooks)
    }

    fn hook_paths(&self, git_directory: &Source) -> Result<Vec<String>> {
        scan::hook_paths(&git_directory.path)
    }

    fn first_line(&self, directory: &Source, relative: &Path) -> Option<String> {
        self.read_beneath(directory, relative, scan::first_line)
    }
}
