//! Takes the engine's mounts through the rules, and writes the mounts that enforce the verdicts.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use libc::{MOUNT_ATTR_NOSUID, MS_PRIVATE, MS_REC, MS_SHARED, MS_SLAVE};

use super::entry::Entry;
use super::facts::Host;
use super::judge::{Judge, refuse_engine_socket, writable};
use super::project::{self, Found};
use super::{Access, Origin, Place, Policy, Project, git, owner};
use crate::spec::{Config, Mount};

pub fn decide(config: &mut Config, policy: &mut Policy, host: &dyn Host) -> Result<()> {
    let mounts = std::mem::take(&mut config.mounts).into_iter();
    let entries: Vec<Entry> = mounts
        .map(|mount| Entry::new(mount, policy, host))
        .collect::<Result<_>>()?;
    let found = project::find(&entries, config.process.cwd(), &policy.settings, host)?;
    record_project(found.as_ref(), policy)?;

    let linked = found
        .as_ref()
        .and_then(|found| git::linked_directory(&entries, found, policy, host));
    let judge = Judge {
        config,
        found: found.as_ref(),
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
            refuse_engine_socket(&part, entry.is_named_writable)?;
            ruled.push((part, place));
        }
    }

    let mut scans =
        git::scan_project(&entries, found.as_ref(), config.process.cwd(), policy, host)?;
    let linked = linked.as_ref().map(|(_, entry)| entry);
    scans.extend(git::scan_others(&ruled, linked, policy, host)?);
    for (mut entry, mut place) in ruled {
        keep_apart_from_ephemeral_project(&entry, &mut place, policy);
        git::protect(&mut entry, &mut place, &scans, policy);
        owner::map(&mut entry, &place, config, policy, host);
        config.mounts.extend(enforce(entry, &mut place, policy));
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
fn enforce(entry: Entry, place: &mut Place, policy: &Policy) -> Option<Mount> {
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
    // Renaming a directory above a hidden path would uncover it for the next container.
    let hidden = policy
        .settings
        .hidden
        .iter()
        .filter_map(|path| path.strip_prefix(&place.path).ok());
    let above = hidden
        .flat_map(|path| path.ancestors().skip(1))
        .filter(|path| path.parent().is_some());
    if !mount.terms.read_only {
        mount.terms.pinned.extend(above.map(PathBuf::from));
    }
    Some(mount)
}
