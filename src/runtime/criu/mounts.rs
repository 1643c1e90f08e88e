//! The mounts that come from outside the container, which CRIU leaves to us.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use nix::mount::{MntFlags, umount2};
use nix::sched::{CloneFlags, unshare};
use oci_spec::runtime::LinuxNamespaceType as Kind;
use procfs_core::process::MountInfo;
use rust_criu::rust_criu_protobuf::rpc::Ext_mount_map;

use super::text;
use crate::plan::{Confinement, Plan, Step, uncovered};
use crate::runtime::cgroup::View;
use crate::runtime::child::rootfs::{Root, STANDARD_DEVICES};
use crate::spec::{Config, Mount, Namespace, items};
use crate::support::files::{self, FileId};
use crate::support::process::Running;
use crate::support::{mount_tree, thread};

/// Each destination with its source. The images know a mount by its destination.
fn external(config: &Config, cgroup: &View) -> BTreeMap<PathBuf, PathBuf> {
    // In a user namespace, device nodes are the host's.
    let standard = STANDARD_DEVICES.iter().map(|(path, ..)| Path::new(path));
    let listed = items(config.linux.devices())
        .iter()
        .map(|it| it.path().as_path());
    let devices = standard.chain(listed);
    let mut found: BTreeMap<_, _> = devices.map(|path| (path.into(), path.into())).collect();
    for mount in &config.mounts {
        let destination = mount.destination.clone();
        match (
            mount.filesystem.as_str(),
            cgroup,
            config.namespace(Kind::Cgroup),
        ) {
            _ if mount.is_bind() => found.extend([(destination, mount.source.clone())]),
            ("cgroup", View::Split(hierarchies), _) => found.extend(
                hierarchies
                    .iter()
                    .map(|it| (destination.join(&it.name), it.path.clone())),
            ),
            ("cgroup", View::Unified(_), Namespace::Inherited) => {
                found.extend([(destination, "/sys/fs/cgroup".into())]);
            }
            ("cgroup", View::Unified(Some(own)), Namespace::New) => {
                found.extend([(destination, own.clone())]);
            }
            _ => {}
        }
    }
    found
}

fn pair(key: &Path, value: &Path) -> Result<Ext_mount_map> {
    Ok(Ext_mount_map {
        key: Some(text(key)?),
        val: Some(text(value)?),
        ..Ext_mount_map::default()
    })
}

/// From each mount point, which a link may have moved, to its name in the images.
pub fn for_dump(config: &Config, cgroup: &View, init: &Running) -> Result<Vec<Ext_mount_map>> {
    let root = init.root()?;
    let place = |destination: &Path| files::path_of(files::in_root(&root, destination).ok()?).ok();
    external(config, cgroup)
        .keys()
        .map(|destination| {
            pair(
                place(destination).as_ref().unwrap_or(destination),
                destination,
            )
        })
        .collect()
}

/// From each name in the images to today's source.
pub fn for_restore(config: &Config, cgroup: &View) -> Result<Vec<Ext_mount_map>> {
    external(config, cgroup)
        .iter()
        .map(|(destination, source)| {
            // CRIU finds a source's mount by spelling. A listed device need not exist on the host.
            pair(
                destination,
                source.canonicalize().as_ref().unwrap_or(source),
            )
        })
        .collect()
}

/// CRIU needs the rootfs to be a mount, with every mount point in place. The calling thread gets
/// a mount namespace of its own for that, so that no crash can leave a mount on the host.
pub fn stage(config: &Config) -> Result<()> {
    unshare(CloneFlags::CLONE_NEWNS)?;
    mount_tree::propagate(files::handle("/")?, libc::MS_SLAVE | libc::MS_REC)?;
    let rootfs = files::handle(&config.rootfs)?;
    let rehearsal = Root(mount_tree::bind_onto_itself(&rootfs)?);
    // What lies in a tmpfs is in the checkpoint.
    let mut in_memory: Vec<&Path> = Vec::new();
    for mount in &config.mounts {
        if in_memory
            .iter()
            .any(|above| mount.destination.starts_with(above))
        {
            continue;
        }
        make_mount_point(&rehearsal, mount)
            .with_context(|| format!("make the mount point {}", mount.destination.display()))?;
        if !mount.is_bind() {
            in_memory.push(&mount.destination);
        }
    }
    umount2(&config.rootfs, MntFlags::MNT_DETACH)?;
    mount_tree::bind_onto_itself(&rootfs)?;
    Ok(())
}

fn make_mount_point(root: &Root, mount: &Mount) -> Result<()> {
    if !mount.is_bind() {
        root.ensure(&mount.destination, true)?;
        return Ok(());
    }
    let source =
        files::handle(&mount.source).with_context(|| format!("open {}", mount.source.display()))?;
    let target = root
        .ensure(&mount.destination, files::is_directory(&source)?)?
        .file;
    // Later mount points may lie within this one.
    Ok(mount_tree::attach(mount_tree::copy(source, true)?, target)?)
}

/// CRIU restores the flags of every mount but the root.
pub fn restrict_root(plan: &Confinement, init: &Running) -> Result<()> {
    let flag_if = |is_wanted, flag| if is_wanted { flag } else { 0 };
    let flags = flag_if(plan.is_hardened(), libc::MOUNT_ATTR_NOSUID)
        | flag_if(plan.root_is_read_only(), libc::MOUNT_ATTR_RDONLY);
    let root = init.root()?;
    thread::within(init.pidfd.as_fd(), CloneFlags::CLONE_NEWNS, || {
        mount_tree::restrict(&root, flags, false).context("restrict the restored root")
    })
}

/// Each mount of a process, and each of its flags that forbids something.
pub fn restrictions(pid: i32) -> Result<BTreeSet<String>> {
    let table = std::fs::read(format!("/proc/{pid}/mountinfo")).context("read the mount table")?;
    let mut found = BTreeSet::new();
    for mount in String::from_utf8_lossy(&table)
        .lines()
        .flat_map(MountInfo::from_line)
    {
        let place = mount.mount_point.display();
        let forbidding = ["ro", "nosuid", "nodev", "noexec", "nosymfollow"].into_iter();
        let flags = forbidding.filter(|flag| mount.mount_options.contains_key(*flag));
        found.extend(flags.map(|flag| format!("{flag} on {place}")));
        found.insert(format!("the mount at {place}"));
    }
    Ok(found)
}

/// Checks that CRIU kept what the checkpoint `had`. It mounts by path, so also that it got the
/// files that the policy judged.
pub fn verify(plan: &Plan, had: &BTreeSet<String>, init: &Running) -> Result<()> {
    if let Some(lost) = had.difference(&restrictions(init.pid)?).next() {
        bail!("CRIU did not restore {lost}");
    }
    let root = init.root()?;
    for step in uncovered(plan.confinement.steps.iter().map(Step::as_planned)) {
        let place = &step.place.path;
        if let Some(judged) = step.action.mount().and_then(|mount| mount.source) {
            let found = files::in_root(&root, place).and_then(rustix::fs::fstat);
            ensure!(
                found.is_ok_and(|found| FileId::from(&found) == judged),
                "the mount at {} is not the one that the policy judged",
                place.display()
            );
        }
    }
    Ok(())
}
