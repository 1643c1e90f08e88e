//! What only a process of `exec` does: it settles into a container that exists.

use std::os::fd::OwnedFd;

use anyhow::{Context, Result, ensure};
use nix::sched::{CloneFlags, unshare};
use oci_spec::runtime::LinuxNamespaceType;

use super::{Later, Steps, console, identity};
use crate::policy::HIDDEN_VARIABLE;
use crate::runtime::child::rootfs::mask::Masks;
use crate::runtime::child::rootfs::unmap;
use crate::support::channel::Channel;
use crate::support::files;

/// Returns the container's root.
pub fn enter_container(steps: &Steps, later: &Later, runtime: &Channel) -> Result<OwnedFd> {
    let Steps { config, plan, .. } = *steps;
    if !config.has_namespace(LinuxNamespaceType::Mount) {
        nix::unistd::fchdir(&later.root)?;
        nix::unistd::chroot(".").context("enter the container's root")?;
    }
    identity::join_keyring(steps)?;

    let has_own_view = !later.unmapped.is_empty() || !plan.terms.hidden.is_empty();
    if has_own_view {
        unshare(CloneFlags::CLONE_NEWNS).context("create a mount namespace")?;
    }
    let root = files::handle("/")?;
    if let Some(policy) = steps.policy.filter(|_| !later.unmapped.is_empty()) {
        unmap::replace(&later.unmapped, &root, config, policy)?;
    }
    let mut masks = Masks::new(&root, config);
    for path in &plan.terms.hidden {
        // Made later, it would be in plain sight.
        ensure!(
            masks.hide(path)?,
            "{HIDDEN_VARIABLE} names {}, which does not exist",
            path.display()
        );
        masks.pin_above(path)?;
    }
    drop(masks);
    identity::make_scratch_home(&root, plan, runtime)?;
    console::connect(steps, &root, runtime)?;
    Ok(root)
}
