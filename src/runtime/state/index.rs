//! Links to every live container, so that users need not know where an engine keeps its state.

use std::fs;
use std::io::ErrorKind::{InvalidInput, NotADirectory, NotFound, PermissionDenied};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{Container, Missing};
use crate::support::{dirs, files, id};

/// No id has an `@`, so this cannot collide with a container under the default root.
fn directory() -> PathBuf {
    dirs::runtime().join("@index")
}

fn link_for(container: &Path) -> PathBuf {
    directory().join(container.file_name().unwrap_or_default())
}

/// Only a convenience, so a failure does not stop the container.
pub fn add(container: &Path) {
    let link = link_for(container);
    if files::private_directory(&dirs::runtime()).is_ok() && symlink(container, &link).is_err() {
        let _ = fs::create_dir(directory());
        let _ = fs::remove_file(&link);
        let _ = symlink(container, &link);
    }
}

pub fn remove(container: &Path) -> Result<()> {
    let link = link_for(container);
    match fs::read_link(&link) {
        Ok(target) if target == container => Ok(fs::remove_file(link)?),
        // Not there, or not ours to see.
        Err(error)
            if !matches!(
                error.kind(),
                NotFound | NotADirectory | PermissionDenied | InvalidInput
            ) =>
        {
            Err(error.into())
        }
        _ => Ok(()),
    }
}

pub fn find(root: &Path, prefix: &str) -> Result<Container> {
    super::validate_id(prefix)?;
    let mut found: Vec<Container> = Vec::new();
    for parent in [root, &directory()] {
        let ids = Container::ids(parent).unwrap_or_default();
        for id in ids.iter().filter(|id| id.starts_with(prefix)) {
            let real = fs::read_link(parent.join(id)).unwrap_or_else(|_| parent.join(id));
            if found.iter().all(|known| known.state.id != *id) {
                found.extend(
                    real.parent()
                        .and_then(|root| Container::open(root, id).ok()),
                );
            }
        }
    }
    let ids = found.iter().map(|container| &*container.state.id);
    let id = id::complete(prefix, ids)?.map(String::from);
    found.retain(|container| Some(&container.state.id) == id.as_ref());
    Ok(found.pop().ok_or(Missing)?)
}
