//! Shows owner-mapped mounts unmapped to an `exec` under another uid, in a mount namespace
//! of its own. A development container starts as root, and its user owns the project.

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;

use anyhow::{Context, Result};

use super::mask::Masks;
use super::{bind, describe};
use crate::policy::{Policy, paths};
use crate::spec::{Config, Mount};
use crate::support::{files, mount_tree};

/// Fresh copies of the mapped mounts' sources, with the index of the mount and in that order.
pub type Unmapped = Vec<(usize, OwnedFd)>;

/// In the runtime, which can still see the host.
pub fn open_sources(config: &Config) -> Result<Unmapped> {
    let open = |mount: &Mount| -> Result<OwnedFd> {
        let source = files::handle(&mount.source)?;
        bind::check_source(&source, mount)?;
        Ok(mount_tree::copy(
            source,
            mount.flags.set & libc::MS_REC != 0,
        )?)
    };
    let mapped = config
        .mounts
        .iter()
        .enumerate()
        .filter(|(_, mount)| mount.terms.owner_mapped && !mount.terms.overlay);
    mapped
        .map(|(index, mount)| Ok((index, open(mount).with_context(|| describe(mount))?)))
        .collect()
}

/// Mounts them over the mapped ones, and then all that lay beneath those.
pub fn replace(
    unmapped: &Unmapped,
    root: &OwnedFd,
    config: &Config,
    policy: &Policy,
) -> Result<()> {
    let mut replaced = BTreeSet::new();
    let mut unmapped = unmapped.iter().peekable();
    let mut steps = Vec::new();
    for (index, mount) in config.mounts.iter().enumerate() {
        if let Some((_, fresh)) = unmapped.next_if(|(mapped, _)| *mapped == index) {
            replaced.insert(mount.destination.as_path());
            steps.push((mount, fresh.try_clone()?, true));
        } else if paths::covers(&replaced, &mount.destination)
            && let Some(present) = files::if_present(files::in_root(root, &mount.destination))?
        {
            steps.push((mount, mount_tree::copy(present, true)?, false));
        }
    }
    for (mount, tree, is_fresh) in steps {
        let install = || -> Result<()> {
            let target = files::in_root(root, &mount.destination)?;
            if is_fresh {
                return bind::install(tree, &target, mount, policy.landlock.files).map(drop);
            }
            Ok(mount_tree::attach(tree, target)?)
        };
        install().with_context(|| describe(mount))?;
    }
    let mut masks = Masks::new(root, config);
    masks.apply_specs(|path| paths::covers(&replaced, path))?;
    policy
        .hidden
        .iter()
        .try_for_each(|path| masks.hide(path).map(drop))
}
