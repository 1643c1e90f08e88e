//! What only a process of `exec` does: it settles into a container that exists.

use anyhow::{Context, Result};
use nix::sched::{CloneFlags, unshare};
use oci_spec::runtime::LinuxNamespaceType;

use super::rootfs::{self, Root, unmap};
use super::{Exec, Init, console, identity};
use crate::plan::CarriedOut;
use crate::support::channel::Channel;
use crate::support::files;

pub fn enter_container(init: &Init, exec: &Exec, runtime: &Channel) -> Result<(Root, CarriedOut)> {
    if !init.plan.spec.has_namespace(LinuxNamespaceType::Mount) {
        nix::unistd::fchdir(&exec.root)?;
        nix::unistd::chroot(".").context("enter the container's root")?;
    }
    identity::join_keyring(init)?;

    let steps = &init.own.steps;
    if !exec.unmapped.is_empty() || steps.iter().any(|step| step.action.overrides()) {
        unshare(CloneFlags::CLONE_NEWNS).context("create a mount namespace")?;
    }
    let (root, mut record) = (Root(files::handle("/")?), CarriedOut::default());
    if !exec.unmapped.is_empty() {
        unmap::replace(&exec.unmapped, &root, init)?;
    }
    rootfs::finish(steps, &root, init, &mut record)?;
    console::connect(init, &root, runtime)?;
    Ok((root, record))
}
