//! Whose traffic the rules may touch, and how to get into the namespace.

use std::os::fd::BorrowedFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io};

use anyhow::{Context, Result, bail, ensure};
use nix::sched::{CloneFlags, setns};
use rustix::thread::{CapabilitySet, capabilities};
use serde::{Deserialize, Serialize};

use super::{Namespace, Target};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Scope {
    /// Everything in the namespace, which is the container's own.
    Namespace,
    /// The sockets of one cgroup, whose directory has `depth` components.
    Cgroup { id: u64, depth: u32 },
}

pub const SHARED_WITH_HOST: &str = "network rules would change the host's own traffic, because the \
    container shares the host's network namespace; give it a network of its own (no --network=host, no hostNetwork)";

pub fn identity(namespace: impl AsRef<Path>) -> io::Result<(u64, u64)> {
    fs::metadata(namespace).map(|file| (file.dev(), file.ino()))
}

pub fn choose(target: &Target) -> Result<Scope> {
    let joined = match target.namespace {
        Namespace::New => return Ok(Scope::Namespace),
        Namespace::Inherited => bail!(SHARED_WITH_HOST),
        Namespace::Joined(path) => {
            identity(path).with_context(|| format!("examine {}", path.display()))?
        }
    };
    let is_joined = |host| identity(host).is_ok_and(|host| host == joined);
    ensure!(
        !is_joined("/proc/self/ns/net") && !is_joined("/proc/1/ns/net"),
        SHARED_WITH_HOST
    );
    if let Some(cgroup) = target.cgroup_v2 {
        let context = || format!("examine {}", cgroup.display());
        let cgroup = cgroup.canonicalize().with_context(context)?;
        let id = fs::metadata(&cgroup).with_context(context)?.ino();
        let depth = cgroup.components().count() as u32;
        return Ok(Scope::Cgroup { id, depth });
    }
    match other_tenant(target.pid).context("look for others in the network namespace")? {
        None => Ok(Scope::Namespace),
        Some(pid) => bail!(
            "the network namespace is shared with process {pid}, and without a cgroup v2 of the \
             container's own its traffic cannot be told apart; give it a network of its own"
        ),
    }
}

/// A process of another container in the same network namespace. An engine's port forwarder
/// is none: it has our own mount namespace.
fn other_tenant(init: i32) -> io::Result<Option<u32>> {
    let network = identity(format!("/proc/{init}/ns/net"))?;
    let ours = [
        identity("/proc/self/ns/mnt")?,
        identity(format!("/proc/{init}/ns/mnt"))?,
    ];
    let mut pids =
        fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    Ok(pids.find(|pid| {
        identity(format!("/proc/{pid}/ns/net")).is_ok_and(|theirs| theirs == network)
            && identity(format!("/proc/{pid}/ns/mnt")).is_ok_and(|theirs| !ours.contains(&theirs))
    }))
}

/// Whether this process can enter a network namespace as it is.
pub fn privileged() -> Result<bool> {
    let held = capabilities(None)
        .context("read our capabilities")?
        .effective;
    Ok(held.contains(CapabilitySet::SYS_ADMIN))
}

/// Enters the network namespace of a pidfd, or the one that a descriptor names.
pub fn enter(namespace: BorrowedFd) -> Result<()> {
    setns(namespace, CloneFlags::CLONE_NEWNET).context("enter the container's network namespace")
}

/// An ordinary user gets the right to enter from the container's user namespace. There is no way back.
pub fn gain_access(init: BorrowedFd) -> Result<()> {
    if privileged()? {
        return Ok(());
    }
    setns(init, CloneFlags::CLONE_NEWUSER).context("enter the container's user namespace")
}
