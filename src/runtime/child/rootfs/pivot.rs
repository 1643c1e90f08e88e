//! Turns the image's directory into a mount, and later into the root.

use std::path::Path;

use anyhow::Result;
use libc::{MOUNT_ATTR_NOSUID, MS_PRIVATE, MS_REC, MS_SHARED, MS_SLAVE};
use nix::mount::{MntFlags, MsFlags, umount2};
use nix::unistd::{chdir, chroot, fchdir, pivot_root};
use oci_spec::runtime::LinuxNamespaceType;

use super::{DEFAULT_PROPAGATION, Root, open_on_host};
use crate::plan::Plan;
use crate::spec::Config;
use crate::support::channel::Channel;
use crate::support::{files, mount_tree};

pub fn prepare(plan: &Plan, runtime: &Channel) -> Result<Root> {
    let (config, is_hardened) = (&plan.spec, plan.confinement.is_hardened());
    let propagation = config.root_propagation()?.unwrap_or(DEFAULT_PROPAGATION);
    // Without a namespace of its own, these would be the host's mounts.
    if config.has_namespace(LinuxNamespaceType::Mount) {
        // An unbindable root could not be bound, and a hardened one must reach no peer.
        let is_recursive = is_hardened || propagation & MS_REC != 0;
        let kind = if propagation & libc::MS_UNBINDABLE != 0 {
            MS_SLAVE
        } else {
            propagation
        };
        mount_tree::propagate(
            files::handle("/")?,
            kind | if is_recursive { MS_REC } else { 0 },
        )?;
        // pivot_root refuses a root whose parent mount is shared.
        if !is_recursive || propagation & MS_SHARED != 0 {
            let is_private_now = |path: &Path| {
                files::handle(path)
                    .is_ok_and(|mount| mount_tree::propagate(mount, MS_PRIVATE).is_ok())
            };
            config.rootfs.ancestors().any(is_private_now);
        }
    }
    let root = mount_tree::bind_onto_itself(&open_on_host(&config.rootfs, runtime)?)?;
    if is_hardened {
        // Without capabilities to grant, a program with file capabilities would not start at all.
        mount_tree::restrict(&root, MOUNT_ATTR_NOSUID, true)?;
    }
    Ok(Root(root))
}

pub fn enter(root: &Root, config: &Config, no_pivot: bool) -> Result<()> {
    let propagation = config.root_propagation()?;
    if !config.has_namespace(LinuxNamespaceType::Mount) {
        fchdir(root)?;
        chroot(".")?;
    } else if no_pivot {
        hide_kernel_filesystems(&config.rootfs)?;
        fchdir(root)?;
        nix::mount::mount(Some("."), "/", None::<&str>, MsFlags::MS_MOVE, None::<&str>)?;
        chroot(".")?;
    } else {
        let old_root = files::handle("/")?;
        fchdir(root)?;
        // The old root lands on top of the new one, and needs no directory in the image.
        pivot_root(".", ".")?;
        fchdir(&old_root)?;
        if propagation.is_some() {
            // Otherwise the unmounts would reach the host.
            mount_tree::propagate(&old_root, MS_SLAVE | MS_REC)?;
        }
        umount2(".", MntFlags::MNT_DETACH)?;
    }
    chdir("/")?;
    match propagation {
        Some(flags) if flags & MS_PRIVATE == 0 => mount_tree::propagate(root, flags),
        _ => Ok(()),
    }
}

/// While an unmasked procfs or sysfs is in the namespace, a user namespace may mount a fresh one.
fn hide_kernel_filesystems(rootfs: &Path) -> Result<()> {
    let table = String::from_utf8_lossy(&std::fs::read("/proc/self/mounts")?).into_owned();
    for line in table.lines().rev() {
        let [_, place, "proc" | "sysfs", ..] = line.split(' ').collect::<Vec<_>>()[..] else {
            continue;
        };
        let place = place.replace("\\040", " ");
        if Path::new(&place).starts_with(rootfs) {
            continue;
        }
        let Some(mount) = files::if_present(files::handle(&place))? else {
            continue;
        };
        if mount_tree::propagate(&mount, MS_SLAVE | MS_REC).is_ok()
            && umount2(place.as_str(), MntFlags::MNT_DETACH).is_err()
        {
            super::filesystem::mount_on(&mount, Path::new("tmpfs"), "tmpfs", 0, &[])?;
        }
    }
    Ok(())
}
