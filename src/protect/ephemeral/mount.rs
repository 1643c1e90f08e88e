//! Mounts the overlay.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use nix::mount::{MntFlags, umount2};
use nix::sys::prctl::{get_pdeathsig, set_pdeathsig};
use nix::unistd::{Gid, Uid, setfsgid, setfsuid};
use rustix::fs::{Access, AtFlags};
use rustix::io::Errno;
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsconfig_set_flag,
    fsconfig_set_string, fsmount, fsopen,
};

use rustix::thread::{capabilities, set_capabilities};

use crate::support::escape::quoted;
use crate::support::{files, mount_tree};

/// Id-maps a detached mount. That takes privilege over its filesystem, which the container may lack.
pub type MapIds<'a> = &'a dyn Fn(&OwnedFd) -> Result<()>;

/// A detached overlay of the `layers` of the set at `place`, over `lower`.
pub fn overlay(
    place: &Path,
    lower: BorrowedFd,
    layers: BorrowedFd,
    map_ids: Option<MapIds>,
    user_xattrs: bool,
) -> Result<OwnedFd> {
    let assemble = |lower: BorrowedFd, layers: BorrowedFd| {
        assemble(lower, layers, user_xattrs).with_context(|| {
            let hint = if user_xattrs {
                " (in a user namespace, the project must hold no mount point)"
            } else {
                ""
            };
            format!(
                "mount an overlay that keeps its changes in {}{hint}",
                quoted(place)
            )
        })
    };
    let Some(map_ids) = map_ids else {
        return assemble(lower, layers);
    };
    // An overlay cannot be id-mapped on every kernel, but its layers can.
    let lower = Mapped::attach(lower, map_ids).context("id-map the project")?;
    let layers =
        Mapped::attach(layers, map_ids).with_context(|| format!("id-map {}", quoted(place)))?;
    assemble(lower.0.as_fd(), layers.0.as_fd())
}

fn assemble(lower: BorrowedFd, layers: BorrowedFd, user_xattrs: bool) -> Result<OwnedFd> {
    let path_of = |fd: BorrowedFd, name: &str| format!("/proc/self/fd/{}/{name}", fd.as_raw_fd());
    // Capabilities count for nothing on a file whose owner has no id in the user namespace.
    rustix::fs::accessat(layers, ".", Access::WRITE_OK, AtFlags::EACCESS)
        .context("the project's owner must exist in the container's user namespace")?;
    let owner = rustix::fs::fstat(layers)?;
    as_owner(owner.st_uid.into(), owner.st_gid.into(), || {
        let context = fsopen("overlay", FsOpenFlags::FSOPEN_CLOEXEC)?;
        let configure = || {
            fsconfig_set_string(&context, "source", "construct-runc")?;
            fsconfig_set_string(&context, "lowerdir", path_of(lower, "."))?;
            fsconfig_set_string(&context, "upperdir", path_of(layers, "upper"))?;
            fsconfig_set_string(&context, "workdir", path_of(layers, "work"))?;
            // Whatever the kernel's defaults, a changed file is whole in the upper layer.
            fsconfig_set_string(&context, "metacopy", "off")?;
            fsconfig_set_string(&context, "index", "off")?;
            if user_xattrs {
                fsconfig_set_flag(&context, "userxattr")?;
            } else {
                // Lets a directory of the project be renamed. The kernel has it for root only.
                fsconfig_set_string(&context, "redirect_dir", "on")?;
            }
            // Otherwise the container's exit waits until the host's whole filesystem is synced.
            fsconfig_set_flag(&context, "volatile")?;
            fsconfig_create(&context)
        };
        configure().map_err(|errno| explained(errno, &context))?;
        let flags = MountAttrFlags::MOUNT_ATTR_NODEV | MountAttrFlags::MOUNT_ATTR_NOSUID;
        let mount = fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, flags)?;
        // Overlayfs turns read-only, and succeeds, when it cannot use its work directory.
        if rustix::fs::fstatvfs(&mount)?
            .f_flag
            .contains(rustix::fs::StatVfsMountFlags::RDONLY)
        {
            return Err(anyhow!("the overlay cannot write there"));
        }
        Ok(mount)
    })
}

/// Adds the message that the kernel left in the filesystem context, if any.
fn explained(errno: Errno, context: &OwnedFd) -> anyhow::Error {
    let mut message = [0; 256];
    let length = rustix::io::read(context, &mut message).unwrap_or(0);
    match String::from_utf8_lossy(&message[..length]).strip_prefix("e ") {
        Some(message) => anyhow!(errno).context(message.trim_end().to_owned()),
        None => anyhow!(errno),
    }
}

/// Overlayfs makes its own files with the ids of whoever mounted it. Ours may have no number under
/// an id mapping, or in a user namespace one that the set's owner could not remove afterwards.
fn as_owner<T>(uid: Uid, gid: Gid, act: impl FnOnce() -> Result<T>) -> Result<T> {
    let own = (Uid::effective(), Gid::effective());
    if (uid, gid) == own {
        return act();
    }
    // The kernel clears this signal and the filesystem capabilities when the ids change.
    let (death_signal, held) = (get_pdeathsig()?, capabilities(None)?);
    let switch = |(uid, gid)| -> Result<()> {
        setfsgid(gid);
        setfsuid(uid);
        set_capabilities(None, held)?;
        Ok(set_pdeathsig(death_signal)?)
    };
    switch((uid, gid))?;
    let outcome = act();
    switch(own)?;
    outcome
}

/// An id-mapped view of a directory. Before Linux 6.15 a layer must be attached somewhere, so it
/// lies on the directory itself, in the container's mount namespace, until the overlay is made.
struct Mapped(OwnedFd);

impl Mapped {
    fn attach(directory: BorrowedFd, map_ids: MapIds) -> Result<Mapped> {
        let view = mount_tree::copy(directory, false)?;
        map_ids(&view)?;
        mount_tree::propagate(&view, libc::MS_PRIVATE)?;
        mount_tree::attach(&view, directory)?;
        Ok(Mapped(view))
    }
}

impl Drop for Mapped {
    fn drop(&mut self) {
        let _ = umount2(files::link_to(&self.0).as_str(), MntFlags::MNT_DETACH);
    }
}
