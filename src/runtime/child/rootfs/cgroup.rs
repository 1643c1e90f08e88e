//! The container's view of its cgroups.

use std::os::fd::OwnedFd;
use std::path::Path;

use anyhow::{Context, Result};
use libc::MS_RDONLY;
use oci_spec::runtime::LinuxNamespaceType;
use rustix::fs::Mode;

use super::filesystem::{mount_on, selinux_context};
use super::root::Target;
use super::{Rootfs, bind, open_on_host};
use crate::plan::Outcome;
use crate::runtime::cgroup::{Hierarchy, View};
use crate::spec::mount::Bits;
use crate::spec::{Mount, Namespace};
use crate::support::{files, mount_tree};

impl Rootfs<'_> {
    pub(super) fn cgroup(&self, mount: &Mount, is_read_only: bool) -> Result<Outcome> {
        let Target {
            file: target,
            outcome,
        } = self.root.for_mount(&mount.destination, true)?;
        let mut flags = mount.flags;
        if is_read_only {
            flags.turn_on(MS_RDONLY);
        }
        // A bind mount costs nothing, where a new cgroup2 can take 10 ms.
        match (
            self.first.cgroup,
            self.plan.spec.namespace(LinuxNamespaceType::Cgroup),
        ) {
            (View::Split(hierarchies), _) => self.hierarchies(hierarchies, &target, mount, flags),
            (View::Unified(_), Namespace::Inherited) => {
                self.bind_cgroup(Path::new("/sys/fs/cgroup"), &target, flags)
            }
            (View::Unified(Some(own)), Namespace::New) => self.bind_cgroup(own, &target, flags),
            (View::Unified(_), _) => Ok(mount_on(
                &target,
                &mount.source,
                "cgroup2",
                flags.set,
                &mount.data,
            )?),
        }?;
        Ok(outcome)
    }

    fn bind_cgroup(&self, source: &Path, target: &OwnedFd, flags: Bits) -> Result<()> {
        let tree = mount_tree::copy(open_on_host(source, self.runtime)?, true)?;
        // The access time is the host's business, and locked in a user namespace.
        bind::set_flags(
            &tree,
            Bits {
                set: flags.set & !libc::MS_RELATIME,
                ..flags
            },
        )?;
        Ok(mount_tree::attach(tree, target)?)
    }

    fn hierarchies(
        &self,
        hierarchies: &[Hierarchy],
        target: &OwnedFd,
        mount: &Mount,
        flags: Bits,
    ) -> Result<()> {
        let mut data = vec!["mode=755".to_owned()];
        data.extend(selinux_context(self.plan.spec.linux.mount_label()));
        mount_on(
            target,
            Path::new("tmpfs"),
            "tmpfs",
            flags.set & !MS_RDONLY,
            &data,
        )?;
        let top = files::in_root(&self.root, &mount.destination)?;
        for Hierarchy { name, path } in hierarchies {
            rustix::fs::mkdirat(&top, name, Mode::from(0o755))?;
            let directory = files::in_root_literally(&top, Path::new(name))?;
            self.bind_cgroup(path, &directory, flags)
                .with_context(|| name.clone())?;
            for controller in name.split(',').filter(|controller| controller != name) {
                rustix::fs::symlinkat(name, &top, controller)?;
            }
        }
        if flags.set & MS_RDONLY != 0 {
            mount_tree::make_read_only(top, false)?;
        }
        Ok(())
    }
}
