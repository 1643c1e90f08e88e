//! Shows owner-mapped mounts unmapped to an `exec` under another uid, in a mount namespace
//! of its own. A development container starts as root, and its user owns the project.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::OwnedFd;

use anyhow::{Context, Result};

use super::{Root, bind, describe, finish, guard};
use crate::plan::{Action, CarriedOut, Plan, Step};
use crate::runtime::child::Init;
use crate::spec::Mount;
use crate::support::{files, mount_tree, paths};

/// Fresh copies of the mapped mounts' sources, by the index of the mount.
pub type Unmapped = BTreeMap<usize, OwnedFd>;

/// In the runtime, which can still see the host.
pub fn open_sources(plan: &Plan) -> Result<Unmapped> {
    let open = |mount: &Mount, planned| -> Result<OwnedFd> {
        let source = files::handle(&mount.source)?;
        bind::check_source(&source, planned)?;
        Ok(mount_tree::copy(
            source,
            mount.flags.set & libc::MS_REC != 0,
        )?)
    };
    plan.mounts()
        .filter(|(_, planned, _)| planned.owner_mapped && !planned.overlay)
        .map(|(mount, planned, _)| {
            Ok((
                planned.index,
                open(mount, planned).with_context(|| describe(mount))?,
            ))
        })
        .collect()
}

/// Mounts them over the mapped ones, and repeats each step that this undoes.
pub fn replace(unmapped: &Unmapped, root: &Root, init: &Init) -> Result<()> {
    let plan = init.plan;
    let mut replaced = BTreeSet::new();
    // The mounts beneath have to be copied while they can still be reached.
    let mut copies = BTreeMap::new();
    for (mount, planned, _) in plan.mounts() {
        if unmapped.contains_key(&planned.index) {
            replaced.insert(mount.destination.as_path());
        } else if paths::covers(&replaced, &mount.destination)
            && let Some(present) = files::if_present(files::in_root(root, &mount.destination))?
        {
            copies.insert(planned.index, mount_tree::copy(present, true)?);
        }
    }
    let (mut latest, mut covers) = (None, Vec::new());
    for step @ Step { action, place } in &plan.confinement.steps {
        match action {
            Action::Mount(planned) => {
                let mount = plan
                    .spec
                    .mounts
                    .get(planned.index)
                    .context("no such mount")?;
                let target = || files::in_root(root, &place.path).with_context(|| describe(mount));
                latest = None;
                if let Some(fresh) = unmapped.get(&planned.index) {
                    let tree = bind::install(fresh.try_clone()?, &target()?, mount, planned, plan);
                    latest = Some((&*place.path, tree.with_context(|| describe(mount))?.into()));
                } else if let Some(copy) = copies.get(&planned.index) {
                    mount_tree::attach(copy, target()?).with_context(|| describe(mount))?;
                }
            }
            Action::Protect if latest.is_some() => {
                drop(guard::protect(latest.as_ref(), &place.path)?)
            }
            Action::MakeReadOnly | Action::Mask if paths::covers(&replaced, &place.path) => {
                covers.push(step)
            }
            Action::Hide { .. } => covers.push(step),
            _ => {}
        }
    }
    finish(covers, root, init, &mut CarriedOut::default())
}
