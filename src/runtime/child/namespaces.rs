//! Which namespaces a process joins and which it makes.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::sched::{CloneFlags, setns};
use oci_spec::runtime::LinuxNamespaceType as Kind;

use crate::runtime::message::Message;
use crate::spec::{Config, Namespace, items};
use crate::support::channel::Channel;
use crate::support::files::{self, FileId};
use crate::support::process::Running;

/// A process cannot enter these itself, or not while it can be seen in the container.
const FOR_CHILDREN: CloneFlags = CloneFlags::CLONE_NEWUSER.union(CloneFlags::CLONE_NEWPID);

fn flag(kind: Kind) -> CloneFlags {
    CloneFlags::from_bits_retain(kind as i32)
}

fn kinds(config: &Config) -> impl Iterator<Item = Kind> {
    items(config.linux.namespaces())
        .iter()
        .map(|namespace| namespace.typ())
}

fn new_ones(config: &Config) -> CloneFlags {
    kinds(config)
        .filter(|kind| config.namespace(*kind) == Namespace::New)
        .map(flag)
        .collect()
}

/// The kernel refuses to let a process join the user namespace that it is in.
fn is_own_user_namespace(kind: Kind, path: impl AsRef<std::path::Path>) -> bool {
    kind == Kind::User && FileId::of(path) == FileId::of("/proc/self/ns/user")
}

/// What happens to namespaces before and in the clone.
pub struct Namespaces {
    joins: Vec<(CloneFlags, OwnedFd)>,
    pub clone_flags: CloneFlags,
}

impl Namespaces {
    pub fn for_first(config: &Config) -> Result<Self> {
        let mut joins = Vec::new();
        for kind in kinds(config) {
            if let Namespace::Joined(path) = config.namespace(kind)
                && !is_own_user_namespace(kind, path)
            {
                let namespace = files::open_without_waiting(path)
                    .with_context(|| format!("open the {kind} namespace {}", path.display()))?;
                joins.push((flag(kind), namespace.into()));
            }
        }
        joins.sort_by_key(|(flags, _)| *flags == CloneFlags::CLONE_NEWUSER);
        Ok(Self {
            joins,
            clone_flags: new_ones(config) & FOR_CHILDREN,
        })
    }

    pub fn beside(init: &Running, config: &Config) -> Result<Self> {
        let users = format!("/proc/{}/ns/user", init.pid);
        let flags: CloneFlags = kinds(config)
            .filter(|kind| !is_own_user_namespace(*kind, &users))
            .map(flag)
            .collect();
        let joins = if flags.is_empty() {
            Vec::new()
        } else {
            vec![(flags, init.pidfd.try_clone()?)]
        };
        Ok(Self {
            joins,
            clone_flags: CloneFlags::empty(),
        })
    }

    /// Whether a short-lived process has to join first and make the real child after.
    pub fn needs_helper(&self) -> bool {
        self.joins
            .iter()
            .any(|(flags, _)| flags.intersects(FOR_CHILDREN))
            || (!self.joins.is_empty() && self.clone_flags.contains(CloneFlags::CLONE_NEWUSER))
    }

    /// The user namespace comes last, as it takes away our rights over the host's namespaces.
    /// Those that it gives the right to join are tried again after it.
    pub fn join(&self) -> Result<()> {
        let refused: Vec<_> = self
            .joins
            .iter()
            .map(|join| (join, setns(join.1.as_fd(), join.0)))
            .collect();
        refused
            .into_iter()
            .try_for_each(|((flags, namespace), first_try)| {
                match first_try {
                    Err(Errno::EPERM) => setns(namespace.as_fd(), *flags),
                    other => other,
                }
                .with_context(|| format!("join the namespaces {flags:?}"))
            })
    }
}

/// Makes the namespaces that the clone did not, but for the network's.
pub(super) fn unshare(config: &Config, runtime: &Channel) -> Result<()> {
    let flags = new_ones(config) - FOR_CHILDREN - flag(Kind::Network);
    nix::sched::unshare(flags).context("create namespaces")?;
    if flags.contains(flag(Kind::Time)) {
        // The offsets are fixed once a process is in the namespace.
        runtime.ask(&Message::SetTimeOffsets, None)?;
        setns(
            File::open("/proc/self/ns/time_for_children")?,
            flag(Kind::Time),
        )
        .context("enter the time namespace")?;
    }
    Ok(())
}
