//! Builds the container's file tree. The image is a stranger's, so every target is
//! resolved inside it and then used through its descriptor, never by path again.

mod bind;
mod cgroup;
mod devices;
mod filesystem;
mod finish;
mod guard;
mod mask;
mod pivot;
mod root;
pub mod unmap;

use std::collections::HashSet;
use std::os::fd::OwnedFd;
use std::path::Path;

use anyhow::{Context, Result};
use libc::{MS_REC, MS_REMOUNT, MS_SLAVE};
use rustix::fs::Mode;
use rustix::io::Errno;

use super::First;
use crate::plan::{Access, Action, CarriedOut, MountPlan, Outcome, Place, Plan, Step};
use crate::runtime::message::Message;
use crate::spec::Mount;
use crate::support::channel::Channel;
use crate::support::{files, mount_tree};
use root::Target;

pub use devices::{STANDARD as STANDARD_DEVICES, is_null_stream, reopen_null_streams};
pub use finish::finish;
pub use root::Root;

pub struct Rootfs<'a> {
    plan: &'a Plan,
    first: &'a First<'a>,
    runtime: &'a Channel,
    pub root: Root,
    /// Every directory that some mount lies beneath.
    holds_mounts: HashSet<&'a Path>,
    /// Mounts that become read-only once nothing more has to be made in them.
    to_lock: Vec<(&'a Path, OwnedFd)>,
    /// The latest bind mount, through which the steps that protect a part of it go.
    latest: Option<(&'a Path, Target)>,
    pub carried_out: CarriedOut,
}

impl<'a> Rootfs<'a> {
    /// Carries out the steps up to the last mount. The host's tree is still the root afterwards.
    /// It calls `enter_network` as late as it can.
    pub fn build(
        plan: &'a Plan,
        first: &'a First<'a>,
        runtime: &'a Channel,
        enter_network: impl FnOnce() -> Result<()>,
    ) -> Result<Self> {
        let spec = &plan.spec;
        let root = pivot::prepare(plan, runtime)
            .with_context(|| format!("prepare the rootfs {}", spec.rootfs.display()))?;
        let above = spec
            .mounts
            .iter()
            .flat_map(|mount| mount.destination.ancestors().skip(1));
        let mut rootfs = Self {
            plan,
            first,
            runtime,
            root,
            holds_mounts: above.collect(),
            to_lock: Vec::new(),
            latest: None,
            carried_out: CarriedOut::default(),
        };
        let mut enter_network = Some(enter_network);
        for Step { action, place } in &plan.confinement.steps {
            let path = place.path.display();
            let outcome = match action {
                Action::Root => Outcome::Done,
                Action::Unlock { creates } => rootfs
                    .unlock(&place.path, *creates)
                    .with_context(|| format!("keep {path} writable"))?,
                Action::Mount(planned) => {
                    let mount = spec.mounts.get(planned.index).context("no such mount")?;
                    if !ignores_network(mount) {
                        enter_network.take().map_or(Ok(()), |enter| enter())?;
                    }
                    match rootfs.mount(mount, planned, place) {
                        Err(_) if planned.is_optional => Outcome::Skipped,
                        mounted => mounted.with_context(|| describe(mount))?,
                    }
                }
                Action::Protect => guard::protect(rootfs.latest.as_ref(), &place.path)?,
                _ => break,
            };
            if (action, &outcome) == (&Action::Protect, &Outcome::Skipped) {
                let notice =
                    format!("{path} is not protected, as it was gone when the container started");
                rootfs.carried_out.notices.push(notice);
            }
            rootfs.carried_out.steps.push(outcome);
        }
        enter_network.map_or(Ok(()), |enter| enter())?;
        devices::populate(&rootfs.root, spec)?;
        Ok(rootfs)
    }

    fn mount(&mut self, mount: &'a Mount, planned: &MountPlan, place: &Place) -> Result<Outcome> {
        let is_read_only = place.access != Access::Writable;
        match mount.filesystem.as_str() {
            _ if makes_bind(mount) => self.bind(mount, planned, place),
            "cgroup" => self.cgroup(mount, is_read_only),
            _ => self.filesystem(mount, is_read_only),
        }
    }

    fn unlock(&self, path: &Path, creates: bool) -> Result<Outcome> {
        if creates
            && matches!(
                files::in_root_literally(&self.root, path),
                Err(Errno::NOENT)
            )
        {
            if path == Path::new("/tmp") {
                rustix::fs::mkdirat(&self.root, "tmp", Mode::from(0o1777))?;
            }
            self.root.ensure(path, true)?;
        }
        // A link here could unlock any part of the image.
        let Some(directory) = self.root.find_literally(path)? else {
            return Ok(Outcome::Skipped);
        };
        mount_tree::bind_onto_itself(&directory)?;
        Ok(Outcome::Done)
    }

    /// Makes the tree the process's root, and lets go of the host's.
    pub fn enter(&self) -> Result<()> {
        pivot::enter(&self.root, &self.plan.spec, self.first.no_pivot).context("change the root")
    }

    /// Makes read-only what was writable only for the set-up.
    pub fn lock(self) -> Result<(Root, CarriedOut)> {
        for (path, mount) in self.to_lock {
            mount_tree::make_read_only(&mount, false)
                .with_context(|| format!("make {} read-only", path.display()))?;
        }
        if self.plan.confinement.root_is_read_only() {
            mount_tree::make_read_only(&self.root, false).context("make the root read-only")?;
        }
        Ok((self.root, self.carried_out))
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
