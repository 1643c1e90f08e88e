//! Git's control files run code on the host later, so the container may not write them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::entry::{Entry, holder};
use super::facts::{GitScan, Host, Source};
use super::project::Found;
use super::{Access, Origin, Place, Policy, paths};
use crate::support::files;

/// The git directory of a project that is a linked worktree, and the mount that holds it.
///
/// The project's `.git` file is a stranger's word. It counts only within what the engine
/// mounted, and only if the directory that it names points back at this project.
pub fn linked_directory(
    entries: &[Entry],
    found: &Found,
    policy: &mut Policy,
    host: &dyn Host,
) -> Option<(usize, Entry)> {
    let project = found
        .source
        .as_ref()
        .filter(|_| !policy.settings.hides_git_dir())?;
    let line = host.first_line(project, Path::new(".git"))?;
    let own = files::clean(found.path.join(line.strip_prefix("gitdir:")?.trim()));
    if own.starts_with(&found.path) {
        return None;
    }
    let common = own
        .parent()
        .filter(|parent| parent.ends_with("worktrees"))
        .and_then(Path::parent);
    let mounted = holder(entries, &own)
        .and_then(|(index, entry)| Some((index, entry, entry.source.as_ref()?)));
    let Some((index, entry, source)) = mounted else {
        let needed = common.unwrap_or(&own).display();
        policy.notices.push(format!(
            "git will not work, as the project's git directory is not mounted; add -v {needed}:{needed}"
        ));
        return None;
    };
    let within = |path: &Path| Some(path.strip_prefix(&entry.mount.destination).ok()?.to_owned());
    let back = files::clean(own.join(host.first_line(source, &within(&own.join("gitdir"))?)?));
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

/// Without `protect_git`, a scan serves only the report, and may fail.
fn if_needed<T>(scanned: Result<T>, policy: &Policy) -> Result<Option<T>> {
    match scanned {
        Err(_) if !policy.settings.protect_git => Ok(None),
        scanned => scanned.map(Some),
    }
}

/// Looks at the few places where a repository can be, never at the whole tree.
pub fn scan_project(
    entries: &[Entry],
    found: Option<&Found>,
    linked: Option<&Entry>,
    cwd: &Path,
    policy: &mut Policy,
    host: &dyn Host,
) -> Result<Vec<GitScan>> {
    let Some(Found {
        path,
        holder: Some(index),
        source: Some(project),
        ..
    }) = found
    else {
        return Ok(Vec::new());
    };
    // From the top of the mount, so that a project set inside `.git` unlocks nothing.
    let top = entries
        .get(*index)
        .and_then(|entry| entry.source.as_ref())
        .unwrap_or(project);
    let working = cwd
        .strip_prefix(path)
        .ok()
        .and_then(|within| host.beneath(project, within));
    let deepest = working.as_ref().unwrap_or(project);
    let above = deepest
        .path
        .ancestors()
        .take_while(|path| path.starts_with(&top.path));
    let starts: Vec<PathBuf> = above.map(|directory| directory.join(".git")).collect();
    let scan = || {
        let shared = linked.and_then(|entry| entry.source.as_ref());
        let named = shared
            .map(|shared| host.git_hook_paths(shared))
            .transpose()?;
        let hooks = named
            .iter()
            .flatten()
            .flat_map(|path| configured_places(&project.path, path));
        host.scan_git(&top.path, &starts, &hooks.collect::<Vec<_>>())
    };
    let scanned = if_needed(scan(), policy)?;
    if policy.settings.hides_git_dir() && !policy.settings.hide_secrets {
        policy.hidden.push(path.join(".git"));
    }
    if !policy.settings.is_ephemeral() {
        policy.git = scanned.clone().map(|scan| GitScan {
            project: Some(project.path.clone()),
            ..scan
        });
    }
    Ok(scanned.into_iter().collect())
}

/// The linked worktree's git directory, and any repository that another writable host mount is.
pub fn scan_others(
    ruled: &[(Entry, Place)],
    linked: Option<&Entry>,
    policy: &Policy,
    host: &dyn Host,
) -> Result<Vec<GitScan>> {
    let project = policy.project.as_ref().map(|project| &project.path);
    let others = ruled.iter().filter(|(entry, place)| {
        entry.origin == Origin::Host
            && entry.is_directory()
            && place.access == Access::Writable
            && Some(&place.path) != project
    });
    let mut scans = Vec::new();
    for (entry, place) in others {
        let Some(Source { path, .. }) = &entry.source else {
            continue;
        };
        let is_git_directory = path.ends_with(".git")
            || linked.is_some_and(|linked| linked.mount.destination == place.path);
        let start = if is_git_directory {
            path.clone()
        } else {
            path.join(".git")
        };
        scans.extend(if_needed(host.scan_git(path, &[start], &[]), policy)?);
    }
    Ok(scans)
}

/// What all the scans found.
pub struct Guards<'a> {
    controls: BTreeSet<&'a Path>,
    approaches: BTreeSet<&'a Path>,
}

impl<'a> Guards<'a> {
    pub fn new(scans: &'a [GitScan]) -> Self {
        let controls = scans.iter().flat_map(|scan| &scan.controls);
        let approaches = scans.iter().flat_map(|scan| &scan.approaches);
        Self {
            controls: controls.map(PathBuf::as_path).collect(),
            approaches: approaches.map(PathBuf::as_path).collect(),
        }
    }

    /// The kernel keeps a mount point from being renamed only in the caller's own mount namespace.
    pub fn note_limit(&self, policy: &mut Policy) {
        let settings = &policy.settings;
        let is_guarded =
            settings.protect_git && !settings.is_ephemeral() && !self.controls.is_empty();
        if is_guarded && settings.seccomp == "nested" {
            policy.note(
                "git's control files",
                "writable",
                "guarded against accidents",
                "from a mount namespace of its own, a process can replace them; see ephemeral",
            );
        }
    }

    /// Guards the control files in every writable mount that shows them.
    pub fn protect(&self, entry: &mut Entry, place: &mut Place, policy: &mut Policy) {
        const REASON: &str = "git on the host runs code from it";
        let guarded =
            |place: Place| place.limited_to(Access::ReadOnly, "protect_git=false".to_owned());
        let is_exposed = place.access == Access::Writable && !entry.mount.terms.overlay;
        let Some(source) = entry
            .source
            .as_ref()
            .filter(|_| is_exposed && policy.settings.protect_git)
        else {
            return;
        };
        if paths::covers(&self.controls, &source.path) {
            *place = guarded(entry.place(REASON));
            return;
        }
        let terms = &mut entry.mount.terms;
        terms
            .pinned
            .extend(paths::within(&self.approaches, &source.path));
        terms.protected = paths::within(&self.controls, &source.path).collect();
        policy.places.extend(terms.protected.iter().map(|path| {
            guarded(Place::new(
                &place.path.join(path),
                place.origin,
                Access::Writable,
                REASON,
            ))
        }));
    }
}

/// Where a path in git's config may lead from `base`. `~` is the home of whoever runs git, so it
/// is tried as each directory above.
pub fn configured_places(base: &Path, value: &str) -> Vec<PathBuf> {
    match value.split_once('/').filter(|_| value.starts_with('~')) {
        Some((_, rest)) => base
            .ancestors()
            .skip(1)
            .map(|home| home.join(rest))
            .collect(),
        None => vec![base.join(value)],
    }
}
