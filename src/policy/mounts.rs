//! Takes the engine's mounts through the rules, and writes the mounts that enforce the verdicts.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use libc::{MOUNT_ATTR_NOSUID, MOUNT_ATTR_RDONLY, MS_PRIVATE, MS_REC, MS_SHARED, MS_SLAVE};

use super::entry::Entry;
use super::facts::Host;
use super::judge::Judge;
use super::project::{self, Found};
use super::{Policy, Protection, Survey, owner, sockets};
use crate::plan::{
    Access, Action, Confinement, Grant, MountPlan, NOTIFY_DIRECTORY, Origin, Place, Project, Step,
};
use crate::spec::{Config, Mount};
use crate::support::paths;

pub fn decide(
    config: &mut Config,
    policy: &mut Policy,
    notify: Option<&Path>,
    protections: &[Box<dyn Protection + '_>],
    host: &dyn Host,
) -> Result<()> {
    let writable = policy.settings.writable.iter().cloned().collect();
    let mounts = std::mem::take(&mut config.mounts).into_iter();
    let entries: Vec<Entry> = mounts
        .map(|mount| Entry::new(mount, &writable, policy, host))
        .collect::<Result<_>>()?;
    let cwd = config.process.cwd();
    let found = project::find(&entries, cwd, &policy.settings, host)?;
    record_project(found.as_ref(), &mut policy.plan);

    let survey = Survey {
        entries: &entries,
        project: found.as_ref(),
        cwd,
        host,
    };
    let judge = Judge {
        config,
        found: found.as_ref(),
        writable: &writable,
        host,
    };
    let mut further: Vec<_> = protections
        .iter()
        .filter_map(|it| it.part(&survey, policy))
        .collect();
    let mut ruled = Vec::with_capacity(entries.len() + 1);
    for (index, entry) in entries.iter().enumerate() {
        let mut parts = judge.parts_of(index, entry);
        let own = further.extract_if(.., |(holder, ..)| *holder == index);
        parts.extend(own.map(|(_, part, place)| (part, place)));
        if parts
            .iter()
            .all(|(part, _)| part.mount.destination != entry.mount.destination)
        {
            let provided = policy
                .settings
                .provided
                .get(&entry.mount.destination)
                .copied();
            let by_protection =
                |policy: &mut Policy| protections.iter().find_map(|it| it.judge(entry, policy));
            let place = match provided {
                Some(provided) if provided.origin != Origin::Host => {
                    judge.provided(entry, provided)?
                }
                _ => match (by_protection(policy), provided) {
                    (Some(place), _) => place,
                    (None, Some(provided)) => judge.provided(entry, provided)?,
                    (None, None) => judge.whole(entry, !parts.is_empty(), policy)?,
                },
            };
            ruled.push((entry.clone(), place));
        }
        for (part, place) in parts {
            if part.origin == Origin::Host && !entry.is_named_writable {
                sockets::refuse(&part, &config.process, host)?;
            }
            ruled.push((part, place));
        }
    }
    for protection in protections {
        protection.tighten(&survey, &mut ruled, policy)?;
    }
    ruled.extend(notify.map(|directory| {
        let entry = Entry::plain(for_notify(directory), None, Origin::Engine);
        let place = entry.place("the socket that tells systemd of readiness");
        (entry, place.granting(Grant::Connect))
    }));

    let maps_owners = owner::is_wanted(config, policy, host);
    // Renaming a directory above a hidden path would uncover it for the next container.
    let above_hidden = policy
        .hidden
        .keys()
        .flat_map(|path| path.ancestors().skip(1));
    let above_hidden = above_hidden.map(Path::to_owned).collect();
    for (mut entry, place) in ruled {
        owner::map(&mut entry, &place, maps_owners, config, policy, host);
        let is_remote = match &entry.source {
            Some(source) => place.access == Access::Writable && host.is_remote(source),
            None => matches!(entry.mount.filesystem.as_str(), "nfs" | "nfs4" | "9p"),
        };
        policy.plan.seccomp.writes_clear_setuid &= !is_remote;
        enforce(
            entry,
            place,
            &above_hidden,
            &mut config.mounts,
            &mut policy.plan.steps,
        );
    }
    Ok(())
}

pub fn for_notify(directory: &Path) -> Mount {
    let mut mount = Mount::bind(directory, Path::new(NOTIFY_DIRECTORY));
    mount.recursive.turn_on(MOUNT_ATTR_RDONLY);
    mount
}

fn record_project(found: Option<&Found>, plan: &mut Confinement) {
    match found {
        Some(found) => plan.note("project", "", found.path.display(), found.reason),
        None => plan.note(
            "project",
            "",
            "none",
            "no mount or working directory qualifies",
        ),
    };
    plan.project = found.map(|found| Project {
        path: found.path.clone(),
        source: found.source.as_ref().map(|source| source.path.clone()),
    });
}

/// Adds the mount and the steps that carry out the verdict `place`.
fn enforce(
    entry: Entry,
    place: Place,
    to_pin: &BTreeSet<PathBuf>,
    mounts: &mut Vec<Mount>,
    steps: &mut Vec<Step>,
) {
    let index = mounts.len();
    if place.access == Access::Hidden {
        if !entry.is_directory() {
            return steps.push(Action::Omit.at(place));
        }
        let options = ["nosuid", "nodev", "noexec", "mode=755", "size=4k"];
        mounts.push(Mount::tmpfs(&place.path, &options));
        return steps.push(
            Action::Mount(MountPlan {
                index,
                ..MountPlan::default()
            })
            .at(place),
        );
    }
    let source = entry.source.map(|source| source.id);
    let (mut mount, mut planned) = (
        entry.mount,
        MountPlan {
            index,
            source,
            ..entry.planned
        },
    );
    if mount.is_bind() {
        mount.recursive.turn_on(MOUNT_ATTR_NOSUID);
        let mut follows_host = mount
            .propagation
            .iter()
            .any(|flags| flags & (MS_SHARED | MS_SLAVE) != 0);
        if place.access == Access::Writable {
            planned.pinned.extend(paths::within(to_pin, &place.path));
        } else {
            mount.recursive.turn_on(MOUNT_ATTR_RDONLY);
            // What the host mounts there later would arrive writable.
            follows_host = false;
        }
        // Our own mounts must never travel to the host.
        mount.propagation = vec![MS_REC | if follows_host { MS_SLAVE } else { MS_PRIVATE }];
    }
    mounts.push(mount);
    steps.push(Action::Mount(planned).at(place));
    steps.extend(
        entry
            .guards
            .into_iter()
            .map(|guard| Action::Protect.at(guard)),
    );
}
