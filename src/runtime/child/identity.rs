//! Who the process is: its user, groups, capabilities, keyring and home.

use std::ffi::CString;

use anyhow::{Context, Result};
use caps::{CapSet, Capability, CapsHashSet};
use libcontainer::capabilities::CapabilityExt;
use nix::errno::Errno;
use nix::sys::prctl;
use nix::unistd::{Gid, Uid, setgroups, setresgid, setresuid};
use oci_spec::runtime::{Capabilities, LinuxCapabilities, Process};

use super::Init;
use super::rootfs::Root;
use crate::runtime::message::Message;
use crate::spec::{items, non_empty};
use crate::support::capabilities::{self, Sets};
use crate::support::channel::Channel;
use crate::support::files;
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
pub fn join_keyring(init: &Init) -> Result<()> {
    const OWNER_SEARCH: u32 = 0x8_0000;
    const OTHERS_SEARCH: u32 = 0x8;
    if let Some(label) = non_empty(init.process().selinux_label()) {
        let root = Root(files::handle("/")?);
        super::procfs::Procfs::new(&root)
            .set_attribute("keycreate", label)
            .context("label the session keyring")?;
    }
    let name = CString::new(format!("_ses.{}", init.state.id))?;
    let search = if init.has_user_namespace() {
        OTHERS_SEARCH
    } else {
        OWNER_SEARCH
    };
    match sys::process::join_session_keyring(&name, search) {
        Err(Errno::ENOSYS) => Ok(()),
        // A later process that may not change the keyring has joined it all the same.
        Err(Errno::EACCES) if matches!(init.role, super::Role::Exec(_)) => Ok(()),
        joined => joined.context("join a session keyring (--no-new-keyring skips it)"),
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
/// The inheritable set is never widened (CVE-2022-29162).
pub fn assume(
    process: &Process,
    installs_filter: bool,
    is_init: bool,
    runtime: &Channel,
) -> Result<()> {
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
    // Init's memory holds the caller's environment. No process can trace or look into one that is
    // permitted more than itself, and unlike PR_SET_DUMPABLE this leaves the runtime its way in.
    if is_init {
        permitted.insert(Capability::CAP_KILL);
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
