//! Makes an upper layer independent of the directories that the container renamed.
//!
//! Overlayfs records such a rename as a pointer to the old place in the project, which `apply` is
//! about to delete. Each step here leaves the container's view as it was, so it may be interrupted.

use anyhow::{Context, Result};
use rustix::fs::{XattrFlags, fsetxattr};

use super::walk::{Change, Layers};
use super::write::Slot;
use crate::support::escape::quoted;
use crate::support::files::tree::Kind;

/// Tells whether there was anything to do.
pub fn flatten(layers: &Layers, changes: &[Change]) -> Result<bool> {
    if layers.has_snapshot() || !changes.iter().any(|change| change.redirected) {
        return Ok(false);
    }
    let failed =
        |change: &Change| format!("copy {} out of its renamed directory", quoted(&change.path));
    for change in changes
        .iter()
        .filter(|change| change.lower_source.is_some())
    {
        if let Some(source) = layers
            .after(change)
            .filter(|source| source.node.kind != Kind::Special)
        {
            let copy = || Slot::open(&layers.upper, &change.path)?.put(source, None, None);
            copy().with_context(|| failed(change))?;
        }
    }
    for change in changes.iter().rev().filter(|change| change.redirected) {
        let mut beneath = changes
            .iter()
            .filter(|other| other.unreadable.is_some() && other.path.starts_with(&change.path));
        if let Some(Change {
            unreadable: Some(cause),
            ..
        }) = beneath.next()
        {
            anyhow::bail!("{}: {cause}", failed(change));
        }
        let seal = || {
            let directory = layers.upper.open_directory(&change.path)?;
            anyhow::Ok(fsetxattr(
                directory,
                layers.mark_name("opaque"),
                b"y",
                XattrFlags::empty(),
            )?)
        };
        seal().with_context(|| failed(change))?;
    }
    Ok(true)
}
