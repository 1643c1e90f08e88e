//! Bind mounts.

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use libc::*;
use nix::errno::Errno;
use rustix::fs::{FileType, StatVfsMountFlags};

use super::root::is_procfs;
use super::{Rootfs, guard, open_on_host};
use crate::plan::{Attempt, MountPlan, Outcome, Place, Plan};
use crate::runtime::message::Message;
use crate::spec::mount::{Bits, Mount};
use crate::support::files::{self, FileId};
use crate::support::mount_tree;
use crate::sys::mount::{Change, change};

/// The `MS_*` flags that belong to a mount, not to its filesystem.
const ATTRIBUTES: [(u64, u64); 5] = [
    (MS_RDONLY, MOUNT_ATTR_RDONLY),
    (MS_NOSUID, MOUNT_ATTR_NOSUID),
    (MS_NODEV, MOUNT_ATTR_NODEV),
    (MS_NOEXEC, MOUNT_ATTR_NOEXEC),
    (MS_NOSYMFOLLOW, MOUNT_ATTR_NOSYMFOLLOW),
];

impl<'a> Rootfs<'a> {
    pub(super) fn bind(
        &mut self,
        mount: &'a Mount,
        planned: &MountPlan,
        place: &Place,
    ) -> Result<Outcome> {
        let (runtime, destination) = (self.runtime, mount.destination.as_path());
        let source = open_on_host(&mount.source, runtime)?;
        let is_directory = check_source(&source, planned)?;
        let mut target = if destination == Path::new("/proc") && is_procfs(&source)? {
            self.root.for_kernel(destination)?
        } else {
            self.root.for_mount(destination, is_directory)?
        };
        // It takes privilege over the filesystem, which the runtime has and the child may lack.
        let map_ids = |tree: &OwnedFd| {
            runtime
                .ask(&Message::MapIds(planned.index), Some(tree.as_fd()))
                .map(drop)
        };
        let tree = if planned.overlay {
            self.first.overlay.context("it has no overlay")?.mount(
                source.as_fd(),
                self.plan.spec.is_in_user_namespace(),
                mount.id_map.as_ref().map(|_| &map_ids as _),
                |path| open_on_host(path, runtime),
            )?
        } else {
            let tree = mount_tree::copy(&source, mount.flags.set & MS_REC != 0)?;
            match mount.id_map.as_ref().map_or(Ok(()), |_| map_ids(&tree)) {
                // Unmapped, the container has less access, never more.
                Err(_) if planned.owner_mapped => {
                    let record = &mut self.carried_out;
                    record
                        .failed
                        .push(Attempt::OwnerMapping(destination.into()));
                    record.notices.extend(planned.unmapped_notice.clone());
                }
                mapped => mapped.context("set the id mapping (does the filesystem support it?)")?,
            }
            tree
        };
        let needs_mount_points = place.access < place.asked
            && self.holds_mounts.contains(destination)
            && !rustix::fs::fstatvfs(&tree)?
                .f_flag
                .contains(StatVfsMountFlags::RDONLY);
        target.file = install(tree, &target.file, mount, planned, self.plan)?;
        if needs_mount_points {
            let clear = MOUNT_ATTR_RDONLY;
            change(
                &target.file,
                Change {
                    clear,
                    ..Change::default()
                },
            )?;
            self.to_lock.push((destination, target.file.try_clone()?));
        }
        Ok(self.latest.insert((destination, target)).1.outcome.clone())
    }
}

/// Whether the source is a directory. It must be the file that the policy judged.
pub fn check_source(source: &OwnedFd, planned: &MountPlan) -> Result<bool> {
    let stat = rustix::fs::fstat(source)?;
    ensure!(
        planned
            .source
            .is_none_or(|judged| judged == FileId::from(&stat)),
        "the source was replaced after the policy had judged it"
    );
    Ok(files::kind(&stat) == FileType::Directory)
}

/// Attaches `tree` as planned, and returns the mount that the container sees.
pub fn install(
    tree: OwnedFd,
    target: &OwnedFd,
    mount: &Mount,
    planned: &MountPlan,
    plan: &Plan,
) -> Result<OwnedFd> {
    set_flags(&tree, mount.flags).context("set its options")?;
    set_recursive_attributes(&tree, mount.recursive)?;
    mount_tree::attach(&tree, target)?;
    for flags in &mount.propagation {
        mount_tree::propagate(&tree, *flags)?;
    }
    guard::pin(tree, &planned.pinned, plan.confinement.landlock.files)
}

pub fn set_recursive_attributes(tree: &OwnedFd, Bits { set, clear }: Bits) -> Result<()> {
    if set | clear == 0 {
        return Ok(());
    }
    change(
        tree,
        Change {
            set,
            clear,
            recursive: true,
            ..Change::default()
        },
    )
    .context("set its recursive options")
}

/// With no option the source's flags stay. With any, the mount has just those that are named.
pub fn set_flags(tree: &OwnedFd, flags: Bits) -> nix::Result<()> {
    if flags.set & !(MS_BIND | MS_REC) == 0 && flags.clear == 0 {
        return Ok(());
    }
    let attributes = |flags: u64| {
        ATTRIBUTES
            .iter()
            .filter(|(flag, _)| flags & flag != 0)
            .map(|(_, bit)| bit)
            .sum::<u64>()
    };
    let (mut set, mut clear) = (attributes(flags.set), attributes(flags.clear));
    if flags.set & (MS_NOATIME | MS_NODIRATIME | MS_RELATIME | MS_STRICTATIME) != 0 {
        clear |= MOUNT_ATTR__ATIME | MOUNT_ATTR_NODIRATIME;
        set |= match flags.set {
            all if all & MS_STRICTATIME != 0 => MOUNT_ATTR_STRICTATIME,
            all if all & MS_NOATIME != 0 => MOUNT_ATTR_NOATIME,
            _ => MOUNT_ATTR_RELATIME,
        };
        set |= if flags.set & MS_NODIRATIME != 0 {
            MOUNT_ATTR_NODIRATIME
        } else {
            0
        };
    }
    let apply = |clear| {
        change(
            tree,
            Change {
                set,
                clear,
                ..Change::default()
            },
        )
    };
    match apply(clear | attributes(!flags.set)) {
        // A user namespace locks the source's flags. Those that were not asked away may stay.
        Err(Errno::EPERM) => apply(clear | attributes(!flags.set & MS_NOSYMFOLLOW)),
        applied => applied,
    }
}
