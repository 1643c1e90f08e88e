//! Builds the container's file tree. The image is a stranger's, so every target is
//! resolved inside it and then used through its descriptor, never by path again.

mod bind;
mod cgroup;
mod copy;
mod devices;
mod filesystem;
mod guard;
pub mod mask;
mod pivot;
pub mod target;
pub mod unmap;

use std::collections::{BTreeSet, HashSet};
use std::os::fd::OwnedFd;
use std::path::Path;

use anyhow::{Context, Result};
use libc::{MS_REC, MS_REMOUNT, MS_SLAVE};
use rustix::fs::{FileType, Mode};
use rustix::io::Errno;

use crate::policy::{Policy, paths};
use crate::protect::ephemeral::Overlay;
use crate::runtime::cgroup::View;
use crate::spec::{Config, Mount};
use crate::support::channel::{Channel, Message};
use crate::support::{files, mount_tree};

pub use devices::{STANDARD as STANDARD_DEVICES, is_null_stream, reopen_null_streams};

/// All that the tree is built from.
#[derive(Clone, Copy)]
pub struct Blueprint<'a> {
    pub config: &'a Config,
    pub policy: Option<&'a Policy>,
    pub cgroup: &'a View,
    pub overlay: Option<&'a Overlay>,
    pub no_pivot: bool,
}

pub struct Rootfs<'a> {
    plan: Blueprint<'a>,
    runtime: &'a Channel,
    pub root: OwnedFd,
    /// Every directory that some mount lies beneath.
    holds_mounts: HashSet<&'a Path>,
    /// Mounts that become read-only once nothing more has to be made in them.
    to_lock: Vec<(&'a Path, OwnedFd)>,
    pub notices: Vec<String>,
}

impl<'a> Rootfs<'a> {
    /// Mounts everything. The host's tree is still the root afterwards.
    /// It calls `enter_network` as late as it can.
    pub fn build(
        plan: Blueprint<'a>,
        runtime: &'a Channel,
        enter_network: impl FnOnce() -> Result<()>,
    ) -> Result<Self> {
        let config = plan.config;
        let root = pivot::prepare(plan, runtime)
            .with_context(|| format!("prepare the rootfs {}", config.rootfs.display()))?;
        let above = config
            .mounts
            .iter()
            .flat_map(|mount| mount.destination.ancestors().skip(1));
        let mut rootfs = Self {
            plan,
            runtime,
            root,
            holds_mounts: above.collect(),
            to_lock: Vec::new(),
            notices: Vec::new(),
        };
        if let Some(policy) = plan.policy {
            rootfs.unlock_image_directories(policy)?;
        }
        let mut mounts = config.mounts.iter().enumerate().peekable();
        let mut mount =
            |(index, mount)| rootfs.mount(index, mount).with_context(|| describe(mount));
        while let Some(next) = mounts.next_if(|(_, mount)| ignores_network(mount)) {
            mount(next)?;
        }
        enter_network()?;
        mounts.try_for_each(mount)?;
        devices::populate(&rootfs.root, config)?;
        Ok(rootfs)
    }

    fn mount(&mut self, index: usize, mount: &'a Mount) -> Result<()> {
        match mount.filesystem.as_str() {
            _ if makes_bind(mount) => self.bind(index, mount),
            "cgroup" => self.cgroup(mount),
            _ => self.filesystem(mount),
        }
    }

    /// Gives each directory a mount of its own, which stays writable when the root is locked.
    fn unlock_image_directories(&self, policy: &Policy) -> Result<()> {
        let cwd = self.plan.config.process.cwd();
        let unlocked: BTreeSet<&Path> = policy.unlocked.iter().map(AsRef::as_ref).collect();
        let asked: HashSet<_> = policy.settings.writable.iter().collect();
        for path in &policy.unlocked {
            // A mount within another would only make renames between them fail.
            if path.parent().is_some_and(|it| paths::covers(&unlocked, it)) {
                continue;
            }
            let is_needed = path == Path::new("/tmp")
                || *path == policy.scratch_homes
                || cwd.starts_with(path)
                || self.holds_mounts.contains(path.as_path())
                || asked.contains(path);
            let unlock = || -> Result<()> {
                // A link here could unlock any part of the image.
                let directory = match files::in_root_literally(&self.root, path) {
                    Err(Errno::NOENT) if is_needed => self.make_image_directory(path)?,
                    Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => return Ok(()),
                    found => found?,
                };
                if files::kind(&rustix::fs::fstat(&directory)?) != FileType::Symlink {
                    mount_tree::bind_onto_itself(&directory)?;
                }
                Ok(())
            };
            unlock().with_context(|| format!("keep {} writable", path.display()))?;
        }
        Ok(())
    }

    fn make_image_directory(&self, path: &Path) -> Result<OwnedFd> {
        if path == Path::new("/tmp") {
            rustix::fs::mkdirat(&self.root, "tmp", Mode::from(0o1777))?;
        }
        target::ensure(&self.root, path, true)?;
        Ok(files::in_root_literally(&self.root, path)?)
    }

    /// Makes the tree the process's root, and lets go of the host's.
    pub fn enter(&self) -> Result<()> {
        pivot::enter(&self.root, self.plan).context("change the root")
    }

    /// Makes read-only what was writable only for the set-up.
    pub fn lock(&mut self) -> Result<()> {
        let Blueprint { config, policy, .. } = self.plan;
        for (path, mount) in self.to_lock.drain(..) {
            mount_tree::make_read_only(&mount, false)
                .with_context(|| format!("make {} read-only", path.display()))?;
        }
        if config.read_only_root || policy.is_some_and(|policy| policy.read_only_image) {
            mount_tree::make_read_only(&self.root, false).context("make the root read-only")?;
        }
        Ok(())
    }
}

pub fn makes_bind(mount: &Mount) -> bool {
    mount.is_bind() && mount.flags.set & MS_REMOUNT == 0
}

/// sysfs and network filesystems belong to the network namespace that they are mounted from.
fn ignores_network(mount: &Mount) -> bool {
    mount.is_bind() || ["proc", "tmpfs", "devpts", "mqueue"].contains(&mount.filesystem.as_str())
}

fn describe(mount: &Mount) -> String {
    let what = if mount.is_bind() {
        mount.source.to_string_lossy()
    } else {
        mount.filesystem.as_str().into()
    };
    format!("mount {what} at {}", mount.destination.display())
}

/// In a user namespace, the container's root may lack the right to walk to a path on the host.
fn open_on_host(path: &Path, runtime: &Channel) -> Result<OwnedFd> {
    match files::handle(path) {
        Err(Errno::ACCESS) => runtime.ask_for_descriptor(&Message::Open(path.into())),
        opened => Ok(opened?),
    }
}

/// By default, mount events arrive from the host and none go back.
const DEFAULT_PROPAGATION: u64 = MS_SLAVE | MS_REC;
