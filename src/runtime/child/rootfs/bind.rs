//! Bind mounts.

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use libc::*;
use nix::errno::Errno;
use rustix::fs::{FileType, StatVfsMountFlags};

use super::{Rootfs, guard, open_on_host, target};
use crate::spec::mount::{Bits, Mount};
use crate::support::channel::Message;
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
    pub(super) fn bind(&mut self, index: usize, mount: &'a Mount) -> Result<()> {
        let source = open_on_host(&mount.source, self.runtime)?;
        let is_directory = check_source(&source, mount)?;
        let target = if mount.destination == Path::new("/proc") && target::is_procfs(&source)? {
            target::for_kernel(&self.root, &mount.destination)?
        } else {
            target::for_mount(&self.root, &mount.destination, is_directory)?
        };
        let tree = match self.plan.overlay.filter(|_| mount.terms.overlay) {
            Some(overlay) => {
                let map_ids = |tree: &OwnedFd| {
                    self.runtime
                        .ask(&Message::MapIds(index), Some(tree.as_fd()))
                        .map(drop)
                };
                overlay.mount(
                    source.as_fd(),
                    self.plan.config.is_in_user_namespace(),
                    mount.id_map.as_ref().map(|_| &map_ids as _),
                    |path| open_on_host(path, self.runtime),
                )?
            }
            None => {
                let tree = mount_tree::copy(&source, mount.flags.set & MS_REC != 0)?;
                self.map_ids(&tree, index, mount)?;
                tree
            }
        };
        let needs_mount_points = mount.terms.read_only
            && !mount.is_read_only()
            && self.holds_mounts.contains(mount.destination.as_path())
            && !rustix::fs::fstatvfs(&tree)?
                .f_flag
                .contains(StatVfsMountFlags::RDONLY);
        let tree = install(
            tree,
            &target,
            mount,
            self.plan.policy.is_some_and(|policy| policy.landlock.files),
        )?;
        if needs_mount_points {
            change(
                &tree,
                Change {
                    clear: MOUNT_ATTR_RDONLY,
                    ..Change::default()
                },
            )?;
            self.to_lock.push((&mount.destination, tree));
        }
        Ok(())
    }

    /// It takes privilege over the filesystem, which the runtime has and the child may lack.
    fn map_ids(&mut self, tree: &OwnedFd, index: usize, mount: &Mount) -> Result<()> {
        if mount.id_map.is_none() {
            return Ok(());
        }
        match self
            .runtime
            .ask(&Message::MapIds(index), Some(tree.as_fd()))
        {
            // Unmapped, the container has less access, never more.
            Err(_) if mount.terms.owner_mapped => {
                self.notices.extend(mount.terms.unmapped_notice.clone());
                Ok(())
            }
            mapped => mapped
                .map(drop)
                .context("set the id mapping (does the filesystem support it?)"),
        }
    }
}

/// Whether the source is a directory. It must be the file that the policy judged.
pub fn check_source(source: &OwnedFd, mount: &Mount) -> Result<bool> {
    let stat = rustix::fs::fstat(source)?;
    ensure!(
        mount
            .terms
            .source
            .is_none_or(|judged| judged == FileId::from(&stat)),
        "the source was replaced after the policy had judged it"
    );
    Ok(files::kind(&stat) == FileType::Directory)
}

/// Attaches `tree` on the mount's terms, and returns the mount that the container sees.
pub fn install(
    tree: OwnedFd,
    target: &OwnedFd,
    mount: &Mount,
    mounting_is_forbidden: bool,
) -> Result<OwnedFd> {
    set_flags(&tree, mount.flags).context("set its options")?;
    let mut recursive = mount.recursive;
    if mount.terms.read_only {
        recursive.turn_on(MOUNT_ATTR_RDONLY);
    }
    set_recursive_attributes(&tree, recursive)?;
    mount_tree::attach(&tree, target)?;
    mount
        .propagation
        .iter()
        .try_for_each(|flags| mount_tree::propagate(&tree, *flags))?;
    guard::apply(tree, &mount.terms, mounting_is_forbidden)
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
