//! Who the process is: its user, groups, capabilities, keyring and home.

use std::ffi::CString;
use std::os::fd::OwnedFd;

use anyhow::{Context, Result};
use caps::{CapSet, Capability, CapsHashSet};
use libcontainer::capabilities::CapabilityExt;
use nix::errno::Errno;
use nix::sys::prctl;
use nix::unistd::{Gid, Uid, setgroups, setresgid, setresuid};
use oci_spec::runtime::{Capabilities, LinuxCapabilities, Process};
use rustix::fs::{AtFlags, Mode};

use super::Steps;
use crate::plan::ProcessPlan;
use crate::spec::{items, non_empty};
use crate::support::capabilities::{self, Sets};
use crate::support::channel::{Channel, Message};
use crate::support::{error, files};
use crate::sys;

fn set_user(uid: u32, gid: u32) -> Result<()> {
    let (user, group) = (Uid::from_raw(uid), Gid::from_raw(gid));
    let explain = |kind: &str, id: u32, errno: Errno| match errno {
        Errno::EINVAL => anyhow::Error::new(errno).context(format!(
            "cannot set{kind} to unmapped {kind} {id} in user namespace"
        )),
        other => anyhow::Error::new(other).context(format!("set{kind} {id}")),
    };
    setresgid(group, group, group).map_err(|errno| explain("gid", gid, errno))?;
    setresuid(user, user, user).map_err(|errno| explain("uid", uid, errno))
}

/// In a user namespace, files can be made only under an id that it maps. It need not map root.
pub fn become_root() -> Result<()> {
    match set_user(0, 0) {
        Err(error) if error.downcast_ref() == Some(&Errno::EINVAL) => Ok(()),
        other => other,
    }
}

/// Keeps the caller's keys from the container.
pub fn join_keyring(steps: &Steps) -> Result<()> {
    const OWNER_SEARCH: u32 = 0x8_0000;
    const OTHERS_SEARCH: u32 = 0x8;
    if let Some(label) = non_empty(steps.plan.process.selinux_label()) {
        let root = files::handle("/")?;
        super::procfs::Procfs::new(&root)
            .set_attribute("keycreate", label)
            .context("label the session keyring")?;
    }
    let name = CString::new(format!("_ses.{}", steps.state.id))?;
    let search = if steps.has_user_namespace() {
        OTHERS_SEARCH
    } else {
        OWNER_SEARCH
    };
    match sys::process::join_session_keyring(&name, search) {
        Err(Errno::ENOSYS) => Ok(()),
        // A later process that may not change the keyring has joined it all the same.
        Err(Errno::EACCES) if matches!(steps.role, super::Role::Later(_)) => Ok(()),
        joined => joined.context("join a session keyring (--no-new-keyring skips it)"),
    }
}

pub fn make_scratch_home(root: &OwnedFd, plan: &ProcessPlan, runtime: &Channel) -> Result<()> {
    let Some(home) = plan
        .terms
        .home
        .as_ref()
        .filter(|_| plan.terms.home_is_scratch)
    else {
        return Ok(());
    };
    let make = || -> Result<()> {
        let (parent, name) = home
            .parent()
            .zip(home.file_name())
            .context("it has no name")?;
        let homes = crate::runtime::child::rootfs::target::ensure(root, parent, true)?;
        match rustix::fs::mkdirat(&homes, name, Mode::from(0o700)) {
            Err(rustix::io::Errno::EXIST) => return Ok(()),
            made => made?,
        }
        let user = plan.process.user();
        let (uid, gid) = (
            rustix::fs::Uid::from_raw(user.uid()),
            rustix::fs::Gid::from_raw(user.gid()),
        );
        Ok(rustix::fs::chownat(
            homes,
            name,
            Some(uid),
            Some(gid),
            AtFlags::SYMLINK_NOFOLLOW,
        )?)
    };
    // Most programs need no home, so the lack of one does not stop the container.
    match make().with_context(|| format!("create the home {}", home.display())) {
        Err(failure) => runtime.send(&Message::Warning(error::describe(&failure)), None),
        Ok(()) => Ok(()),
    }
}

fn named(process: &Process, pick: fn(&LinuxCapabilities) -> &Option<Capabilities>) -> CapsHashSet {
    let named = process.capabilities().iter().flat_map(pick).flatten();
    named.map(CapabilityExt::to_cap).collect()
}

fn in_order(set: CapsHashSet) -> Vec<Capability> {
    let mut all = Vec::from_iter(set);
    all.sort_by_key(Capability::index);
    all
}

/// Becomes the spec's user, with exactly the spec's capabilities in all five sets.
pub fn assume(process: &Process, installs_filter: bool, runtime: &Channel) -> Result<()> {
    let warn = |text: String| runtime.send(&Message::Warning(text), None);
    let held = caps::read(None, CapSet::Permitted)?;
    let mut permitted = named(process, LinuxCapabilities::permitted);
    let mut effective = named(process, LinuxCapabilities::effective);
    let inheritable = named(process, LinuxCapabilities::inheritable);
    let wanted = &(&permitted | &effective) | &inheritable;
    for lacking in in_order(&wanted - &held) {
        warn(format!(
            "can't grant {lacking}, which the runtime does not hold"
        ))?;
    }

    capabilities::limit_bounding_set(&named(process, LinuxCapabilities::bounding))?;
    prctl::set_keepcaps(true)?;
    let user = process.user();
    let groups: Vec<Gid> = items(user.additional_gids())
        .iter()
        .map(|gid| Gid::from_raw(*gid))
        .collect();
    match setgroups(&groups) {
        // We hold CAP_SETGID, so the namespace forbids it: it was made without root.
        Err(Errno::EPERM) if held.contains(&Capability::CAP_SETGID) => {}
        set => set.context("set the supplementary groups")?,
    }
    set_user(user.uid(), user.gid())?;
    prctl::set_keepcaps(false)?;

    let ambient = named(process, LinuxCapabilities::ambient);
    let inheritable = &inheritable & &held;
    let raisable = &(&ambient & &permitted) & &inheritable;
    // Without no-new-privileges, installing the filter takes this. `execve` then takes it away.
    if installs_filter && process.no_new_privileges() != Some(true) {
        permitted.insert(Capability::CAP_SYS_ADMIN);
        effective.insert(Capability::CAP_SYS_ADMIN);
    }
    capabilities::set(&Sets {
        permitted: &(&permitted & &held),
        effective: &(&effective & &held),
        inheritable: &inheritable,
        ambient: &raisable,
    })?;
    for lacking in in_order(&ambient - &raisable) {
        warn(format!(
            "can't raise ambient capability {lacking}: it is not both permitted and inheritable"
        ))?;
    }
    Ok(())
}
