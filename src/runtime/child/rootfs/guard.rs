//! Guards paths within a writable mount. Only what exists is guarded, so nothing is left there.

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;
use std::path::Path;

use anyhow::{Context, Result};
use rustix::io::Errno;

use crate::spec::mount::Terms;
use crate::support::{files, mount_tree};

/// Returns the mount that the container sees at the place of `mount`.
pub fn apply(mut mount: OwnedFd, terms: &Terms, mounting_is_forbidden: bool) -> Result<OwnedFd> {
    // The kernel refuses to rename or remove what is a mount point anywhere in the namespace.
    // So the pins can lie under a second copy, where they are no border for renames and links.
    // A process that may mount could leave that copy behind, and gets its pins in plain sight.
    let hides_pins = mounting_is_forbidden && !terms.pinned.is_empty();
    let cover = hides_pins
        .then(|| mount_tree::copy(&mount, true))
        .transpose()?;
    for path in terms.pinned.iter().collect::<BTreeSet<_>>() {
        bind(&mount, path).with_context(|| format!("pin {}", path.display()))?;
    }
    if let Some(cover) = cover {
        mount_tree::attach(&cover, &mount)?;
        mount = cover;
    }
    for path in &terms.protected {
        let protect = || -> Result<()> {
            let guard = bind(&mount, path)?;
            Ok(guard
                .iter()
                .try_for_each(|guard| mount_tree::make_read_only(guard, true))?)
        };
        protect().with_context(|| format!("protect {}", path.display()))?;
    }
    Ok(mount)
}

fn bind(mount: &OwnedFd, path: &Path) -> Result<Option<OwnedFd>> {
    match files::in_root_literally(mount, path) {
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
        found => Ok(Some(mount_tree::bind_onto_itself(&found?)?)),
    }
}
