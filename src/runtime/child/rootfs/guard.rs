//! Guards paths within a writable mount. Only what exists is guarded, so nothing is left there.

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{OFlags, ResolveFlags};
use rustix::io::Errno;

use super::root::Target;
use crate::plan::Outcome;
use crate::support::{files, mount_tree};

/// Keeps `paths` from being renamed or removed. Returns the mount that the container sees.
pub fn pin(mount: OwnedFd, paths: &[PathBuf], mounting_is_forbidden: bool) -> Result<OwnedFd> {
    // The kernel refuses to rename or remove what is a mount point anywhere in the namespace.
    // So the pins can lie under a second copy, where they are no border for renames and links.
    // A process that may mount could leave that copy behind, and gets its pins in plain sight.
    let hides_pins = mounting_is_forbidden && !paths.is_empty();
    let cover = hides_pins
        .then(|| mount_tree::copy(&mount, true))
        .transpose()?;
    for path in paths.iter().collect::<BTreeSet<_>>() {
        let pinned = match files::in_root_literally(&mount, path) {
            // The way to a hidden path may be absent, or go through a link that is pinned itself.
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => continue,
            found => found.and_then(|found| mount_tree::bind_onto_itself(&found)),
        };
        pinned.with_context(|| format!("pin {}", path.display()))?;
    }
    let Some(cover) = cover else {
        return Ok(mount);
    };
    mount_tree::attach(&cover, &mount)?;
    Ok(cover)
}

/// Makes `path` read-only through `holder`, the mount that was judged, with its destination.
/// The policy found the path free of links, so one that is there now is an error.
pub fn protect(holder: Option<&(&Path, Target)>, path: &Path) -> Result<Outcome> {
    let protect = || -> Result<Outcome> {
        let (destination, mount) = holder.context("it is in no bind mount")?;
        let within = path.strip_prefix(destination)?;
        let how = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS;
        let Some(found) =
            files::if_present(files::resolve(&mount.file, within, OFlags::PATH, how))?
        else {
            return Ok(Outcome::Skipped);
        };
        mount_tree::make_read_only(mount_tree::bind_onto_itself(&found)?, true)?;
        Ok(match &mount.outcome {
            Outcome::DoneAt(real) => Outcome::DoneAt(real.join(within)),
            _ => Outcome::Done,
        })
    };
    protect().with_context(|| format!("protect {}", path.display()))
}
