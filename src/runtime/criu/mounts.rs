//! The mounts that come from outside the container, which CRIU leaves to us.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use nix::mount::{MntFlags, umount2};
use nix::sched::{CloneFlags, unshare};
use oci_spec::runtime::LinuxNamespaceType as Kind;
use rust_criu::rust_criu_protobuf::rpc::Ext_mount_map;
use rustix::fs::FileType;

use super::text;
use crate::policy::Policy;
use crate::runtime::cgroup::View;
use crate::runtime::child::rootfs::{STANDARD_DEVICES, target};
use crate::runtime::parent;
use crate::spec::{Config, Mount, Namespace, items};
use crate::support::files::{self, FileId};
use crate::support::mount_tree;
use crate::support::process::Running;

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

fn root_of(pid: i32) -> Result<OwnedFd> {
    files::handle(format!("/proc/{pid}/root")).context("open the container's root")
}

/// From each mount point, which a link may have moved, to its name in the images.
pub fn for_dump(config: &Config, cgroup: &View, pid: i32) -> Result<Vec<Ext_mount_map>> {
    let root = root_of(pid)?;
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
    unshare(CloneFlags::CLONE_FS | CloneFlags::CLONE_NEWNS)?;
    mount_tree::propagate(files::handle("/")?, libc::MS_SLAVE | libc::MS_REC)?;
    let rootfs = files::handle(&config.rootfs)?;
    let rehearsal = mount_tree::bind_onto_itself(&rootfs)?;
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

fn make_mount_point(root: &OwnedFd, mount: &Mount) -> Result<()> {
    if !mount.is_bind() {
        target::ensure(root, &mount.destination, true)?;
        return Ok(());
    }
    let source =
        files::handle(&mount.source).with_context(|| format!("open {}", mount.source.display()))?;
    let is_directory = files::kind(&rustix::fs::fstat(&source)?) == FileType::Directory;
    let target = target::ensure(root, &mount.destination, is_directory)?;
    // Later mount points may lie within this one.
    Ok(mount_tree::attach(mount_tree::copy(source, true)?, target)?)
}

/// CRIU restores the flags of every mount but the root.
pub fn restrict_root(config: &Config, policy: Option<&Policy>, init: &Running) -> Result<()> {
    let mut flags = policy.map_or(0, |_| libc::MOUNT_ATTR_NOSUID);
    if config.read_only_root || policy.is_some_and(|policy| policy.read_only_image) {
        flags |= libc::MOUNT_ATTR_RDONLY;
    }
    let root = root_of(init.pid)?;
    parent::within(init, CloneFlags::CLONE_NEWNS, || {
        mount_tree::restrict(&root, flags, false)
    })?
    .context("restrict the restored root")
}

/// Each mount of a process, and each of its flags that forbids something.
pub fn restrictions(pid: i32) -> Result<BTreeSet<String>> {
    let table = std::fs::read(format!("/proc/{pid}/mountinfo")).context("read the mount table")?;
    let mut found = BTreeSet::new();
    for line in String::from_utf8_lossy(&table).lines() {
        if let [_, _, _, _, place, flags, ..] = line.split(' ').collect::<Vec<_>>()[..] {
            let forbids =
                |flag: &&str| matches!(*flag, "ro" | "nosuid" | "nodev" | "noexec" | "nosymfollow");
            found.insert(format!("the mount at {place}"));
            found.extend(
                flags
                    .split(',')
                    .filter(forbids)
                    .map(|flag| format!("{flag} on {place}")),
            );
        }
    }
    Ok(found)
}

/// Checks that CRIU kept what the checkpoint `had`. It mounts by path, so also that it got the
/// files that the policy judged.
pub fn verify(config: &Config, policy: &Policy, had: &BTreeSet<String>, pid: i32) -> Result<()> {
    if let Some(lost) = had.difference(&restrictions(pid)?).next() {
        bail!("CRIU did not restore {lost}");
    }
    let root = root_of(pid)?;
    let mut covers: Vec<&Path> = policy.hidden.iter().map(PathBuf::as_path).collect();
    for mount in config.mounts.iter().rev() {
        let place = &mount.destination;
        if let Some(judged) = mount.terms.source
            && !covers.iter().any(|cover| place.starts_with(cover))
        {
            let found = files::in_root(&root, place).and_then(rustix::fs::fstat);
            ensure!(
                found.is_ok_and(|found| FileId::from(&found) == judged),
                "the mount at {} is not the one that the policy judged",
                place.display()
            );
        }
        covers.push(place);
    }
    Ok(())
}
