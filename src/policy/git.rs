//! Git's control files run code on the host later, so the container may not write them.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::entry::{Entry, holder};
use super::facts::{GitScan, Host, Source};
use super::project::Found;
use super::{Access, Origin, Place, Policy};
use crate::files;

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
fn scan(
    boundary: &Path,
    starts: &[PathBuf],
    policy: &Policy,
    host: &dyn Host,
) -> Result<Option<GitScan>> {
    match host.scan_git(boundary, starts) {
        Err(_) if !policy.settings.protect_git => Ok(None),
        scanned => scanned.map(Some),
    }
}

/// Looks at the few places where a repository can be, never at the whole tree.
pub fn scan_project(
    entries: &[Entry],
    found: Option<&Found>,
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
    let scanned = scan(&top.path, &starts, policy, host)?;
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
        scans.extend(scan(path, &[start], policy, host)?.filter(|scan| !scan.controls.is_empty()));
    }
    Ok(scans)
}

/// Guards the control files in every writable mount that shows them.
pub fn protect(entry: &mut Entry, place: &mut Place, scans: &[GitScan], policy: &mut Policy) {
    const REASON: &str = "git on the host runs code from it";
    const REMEDY: &str = "protect_git=false";
    let is_exposed = place.access == Access::Writable && !entry.mount.terms.overlay;
    let Some(source) = entry
        .source
        .as_ref()
        .filter(|_| is_exposed && policy.settings.protect_git)
    else {
        return;
    };
    let controls = || scans.iter().flat_map(|scan| &scan.controls);
    if controls().any(|control| source.path.starts_with(control)) {
        *place = entry
            .place(REASON)
            .limited_to(Access::ReadOnly, REMEDY.to_owned());
        return;
    }
    let within = |path: &PathBuf| {
        let relative = path.strip_prefix(&source.path).ok()?;
        relative.parent().map(|_| relative.to_owned())
    };
    let protected: Vec<PathBuf> = controls().filter_map(within).collect();
    for path in &protected {
        let guarded = Place::new(
            &place.path.join(path),
            place.origin,
            Access::Writable,
            REASON,
        );
        policy
            .places
            .push(guarded.limited_to(Access::ReadOnly, REMEDY.to_owned()));
    }
    let terms = &mut entry.mount.terms;
    terms.pinned.extend(
        scans
            .iter()
            .flat_map(|scan| &scan.approaches)
            .filter_map(within),
    );
    terms.protected = protected;
}
