//! Mounts of a new filesystem: proc, sysfs, tmpfs and the rest.

use std::os::fd::OwnedFd;
use std::path::Path;

use anyhow::{Context, Result};
use libc::{MOUNT_ATTR_NODEV, MOUNT_ATTR_NOEXEC, MOUNT_ATTR_NOSUID, MOUNT_ATTR_RDONLY, MS_RDONLY};
use nix::errno::Errno;
use nix::mount::MsFlags;
use rustix::fs::{OFlags, ResolveFlags, XattrFlags};

use super::root::Target;
use super::{Rootfs, bind};
use crate::plan::Outcome;
use crate::spec::{Mount, non_empty};
use crate::support::{files, mount_tree};

/// `mount(2)` takes no descriptor, but the working directory is as good as one.
pub fn mount_on(
    target: &OwnedFd,
    source: &Path,
    filesystem: &str,
    flags: u64,
    data: &[String],
) -> nix::Result<()> {
    nix::unistd::fchdir(target)?;
    let data = data.join(",");
    nix::mount::mount(
        Some(source),
        ".",
        Some(filesystem),
        MsFlags::from_bits_retain(flags),
        Some(data.as_str()),
    )
}

pub fn selinux_context(label: &Option<String>) -> Option<String> {
    non_empty(label).map(|label| format!("context={label:?}"))
}

impl<'a> Rootfs<'a> {
    pub(super) fn filesystem(&mut self, mount: &'a Mount, is_read_only: bool) -> Result<Outcome> {
        let (destination, filesystem) = (&mount.destination, mount.filesystem.as_str());
        let label = self.plan.spec.linux.mount_label();
        let (mut flags, mut data) = (mount.flags.set, mount.data.clone());
        let is_tmpfs = filesystem == "tmpfs";
        if is_tmpfs
            && !data.iter().any(|option| option.starts_with("mode="))
            && let Ok(existing) = files::in_root(&self.root, destination)
        {
            data.push(format!(
                "mode={:o}",
                rustix::fs::fstat(existing)?.st_mode & 0o7777
            ));
        }
        let Target {
            file: target,
            outcome,
        } = match filesystem {
            "proc" | "sysfs" => self.root.for_kernel(destination)?,
            _ => self.root.for_mount(destination, true)?,
        };
        if !matches!(filesystem, "proc" | "sysfs" | "mqueue" | "cgroup2") {
            data.extend(selinux_context(label));
        }
        if is_tmpfs {
            flags &= !MS_RDONLY;
        }
        let locks_later = is_read_only && flags & MS_RDONLY == 0;
        let open_directory = || {
            files::resolve(
                &self.root,
                destination,
                OFlags::DIRECTORY,
                ResolveFlags::IN_ROOT,
            )
        };
        let covered = mount.copy_up.then(open_directory).transpose()?;

        match mount_on(&target, &mount.source, filesystem, flags, &data) {
            // Only the owner of the network namespace may mount sysfs.
            Err(Errno::EPERM) if filesystem == "sysfs" => {
                return bind_hosts_sysfs(&target).map(|()| outcome);
            }
            mounted => mounted?,
        }

        if let Some(covered) = covered {
            files::copy::contents(&covered, &open_directory()?).context("tmpcopyup")?;
        }
        if filesystem == "mqueue"
            && let Some(label) = non_empty(label)
        {
            rustix::fs::fsetxattr(
                open_directory()?,
                "security.selinux",
                label.as_bytes(),
                XattrFlags::empty(),
            )
            .context("set its SELinux label")?;
        }
        if locks_later || !mount.propagation.is_empty() || mount.recursive != Default::default() {
            let mounted = files::in_root(&self.root, destination)?;
            mount
                .propagation
                .iter()
                .try_for_each(|flags| mount_tree::propagate(&mounted, *flags))?;
            bind::set_recursive_attributes(&mounted, mount.recursive)?;
            self.to_lock
                .extend(locks_later.then_some((destination.as_path(), mounted)));
        }
        Ok(outcome)
    }
}

fn bind_hosts_sysfs(target: &OwnedFd) -> Result<()> {
    let tree = mount_tree::copy(files::handle("/sys")?, true)?;
    mount_tree::restrict(
        &tree,
        MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | MOUNT_ATTR_NOEXEC,
        true,
    )?;
    Ok(mount_tree::attach(tree, target)?)
}
