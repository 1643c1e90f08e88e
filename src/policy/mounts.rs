//! Takes the engine's mounts through the rules, and writes the mounts that enforce the verdicts.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use libc::{MOUNT_ATTR_NOSUID, MS_PRIVATE, MS_REC, MS_SHARED, MS_SLAVE};

use super::entry::Entry;
use super::facts::Host;
use super::judge::{Judge, writable};
use super::project::{self, Found};
use super::{Access, Origin, Place, Policy, Project, git, owner, paths, sockets};
use crate::spec::{Config, Mount};

pub fn decide(config: &mut Config, policy: &mut Policy, host: &dyn Host) -> Result<()> {
    let writable = policy.settings.writable.iter().cloned().collect();
    let mounts = std::mem::take(&mut config.mounts).into_iter();
    let entries: Vec<Entry> = mounts
        .map(|mount| Entry::new(mount, &writable, policy, host))
        .collect::<Result<_>>()?;
    let found = project::find(&entries, config.process.cwd(), &policy.settings, host)?;
    record_project(found.as_ref(), policy)?;
    if found.is_none() && policy.settings.hide_secrets {
        refuse_unscanned_directory(&entries)?;
    }

    let linked = found
        .as_ref()
        .and_then(|found| git::linked_directory(&entries, found, policy, host));
    let judge = Judge {
        config,
        found: found.as_ref(),
        writable: &writable,
        host,
    };
    let mut ruled = Vec::with_capacity(entries.len() + 1);
    for (index, entry) in entries.iter().enumerate() {
        let mut parts = judge.parts_of(index, entry, policy);
        if let Some((_, directory)) = linked.as_ref().filter(|(holder, _)| *holder == index) {
            parts.push((
                directory.clone(),
                directory.place("the git directory of this linked worktree"),
            ));
        }
        if !parts
            .iter()
            .any(|(part, _)| part.mount.destination == entry.mount.destination)
        {
            ruled.push((
                entry.clone(),
                judge.whole(entry, !parts.is_empty(), policy)?,
            ));
        }
        for (part, place) in parts {
            if part.origin == Origin::Host && !entry.is_named_writable {
                sockets::refuse(&part, &config.process, host)?;
            }
            ruled.push((part, place));
        }
    }

    let (linked, cwd) = (
        linked.as_ref().map(|(_, entry)| entry),
        config.process.cwd(),
    );
    let mut scans = git::scan_project(&entries, found.as_ref(), linked, cwd, policy, host)?;
    scans.extend(git::scan_others(&ruled, linked, policy, host)?);
    let guards = git::Guards::new(&scans);
    guards.note_limit(policy);
    let maps_owners = owner::is_wanted(config, policy, host);
    // Renaming a directory above a hidden path would uncover it for the next container.
    let hidden = policy.settings.hidden.iter().chain(&policy.hidden);
    let above_hidden = hidden
        .flat_map(|path| path.ancestors().skip(1))
        .map(Path::to_owned)
        .collect();
    for (mut entry, mut place) in ruled {
        keep_apart_from_ephemeral_project(&entry, &mut place, policy);
        guards.protect(&mut entry, &mut place, policy);
        owner::map(&mut entry, &place, maps_owners, config, policy, host);
        let is_remote = match &entry.source {
            Some(source) => place.access == Access::Writable && host.is_remote(source),
            None => matches!(entry.mount.filesystem.as_str(), "nfs" | "nfs4" | "9p"),
        };
        policy.writes_clear_setuid &= !is_remote;
        config.mounts.extend(enforce(entry, &place, &above_hidden));
        policy.places.push(place);
    }
    Ok(())
}

fn record_project(found: Option<&Found>, policy: &mut Policy) -> Result<()> {
    let source = found.and_then(|found| Some(found.source.as_ref()?.path.clone()));
    match found {
        Some(found) => policy.note("project", "", found.path.to_string_lossy(), found.reason),
        None => policy.note(
            "project",
            "",
            "none",
            "no mount or working directory qualifies",
        ),
    }
    let is_in_image = found.is_some() && source.is_none();
    ensure!(
        !(is_in_image && policy.settings.hide_secrets),
        "hide_secrets needs a project mounted from the host or a volume, and this one is in the image"
    );
    policy.project = found.map(|found| Project {
        path: found.path.clone(),
        source,
    });
    Ok(())
}

/// Without a project nothing is redacted, though one of the mounts was surely meant to be.
fn refuse_unscanned_directory(entries: &[Entry]) -> Result<()> {
    let unscanned = entries.iter().find(|entry| {
        entry.origin == Origin::Host && entry.is_directory() && !entry.holds_credentials()
    });
    match unscanned.map(|entry| entry.mount.destination.display()) {
        Some(path) => bail!(
            "hide_secrets redacts the project, and none was found; \
             make {path} the working directory, or set project={path}"
        ),
        None => Ok(()),
    }
}

/// A second mount of the project would go round the overlay and the snapshot.
fn keep_apart_from_ephemeral_project(entry: &Entry, place: &mut Place, policy: &Policy) {
    let project = policy
        .project
        .as_ref()
        .filter(|_| policy.settings.is_ephemeral());
    let (
        Some(Project {
            path,
            source: Some(real),
        }),
        Some(source),
    ) = (project, &entry.source)
    else {
        return;
    };
    let overlaps = source.path.starts_with(real) || real.starts_with(&source.path);
    let hides_secrets = policy.settings.hide_secrets;
    let is_unscanned =
        hides_secrets && entry.origin == Origin::Host && place.path.starts_with(path);
    let limit = if hides_secrets {
        Access::Hidden
    } else {
        Access::ReadOnly
    };
    if !entry.mount.terms.overlay
        && place.access > limit
        && (overlaps || (is_unscanned && !entry.is_named_writable))
    {
        let remedy = (!overlaps).then(|| writable(&place.path));
        *place = entry
            .place("it would go round the ephemeral project")
            .limited_to(limit, remedy);
    }
}

/// The mount that carries out `place`. A hidden file needs none.
fn enforce(entry: Entry, place: &Place, to_pin: &BTreeSet<PathBuf>) -> Option<Mount> {
    if place.access == Access::Hidden {
        let mut stand_in = Mount::tmpfs(
            &place.path,
            &["nosuid", "nodev", "noexec", "mode=755", "size=4k"],
        );
        stand_in.terms.read_only = true;
        return entry.is_directory().then_some(stand_in);
    }
    let mut mount = entry.mount;
    mount.terms.read_only = place.access == Access::ReadOnly;
    mount.terms.source = entry.source.map(|source| source.id);
    if !mount.is_bind() {
        return Some(mount);
    }
    mount.recursive.turn_on(MOUNT_ATTR_NOSUID);
    // What the host mounts there later would arrive writable, and our own mounts must not leave.
    let follows_host = mount
        .propagation
        .iter()
        .any(|flags| flags & (MS_SHARED | MS_SLAVE) != 0);
    let follows_host = follows_host && !mount.terms.read_only;
    mount.propagation = vec![MS_REC | if follows_host { MS_SLAVE } else { MS_PRIVATE }];
    if !mount.terms.read_only {
        mount
            .terms
            .pinned
            .extend(paths::within(to_pin, &place.path));
    }
    Some(mount)
}
