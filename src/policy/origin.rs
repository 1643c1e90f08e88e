//! Tells an engine's own files and volumes from the host's.
//!
//! No field of a mount says which it is, and an engine's data root can be anywhere. So the place
//! where the source is really stored has to tell.

use std::path::{Path, PathBuf};

use super::facts::{Evidence, Host, Kind, Source};
use crate::plan::Origin;

enum Shape {
    EngineFile,
    PodVolume,
    /// The kubelet binds a `subPath` here, whether of a volume or of a host path.
    PodSubpath,
    /// A volume within `store`, whose top directory is `top`.
    Stored {
        store: PathBuf,
        top: PathBuf,
    },
}

fn is_id(name: &str, shortest: usize) -> bool {
    name.len() >= shortest
        && name
            .bytes()
            .all(|byte| byte.is_ascii_hexdigit() || byte == b'-')
}

/// Provisioners of local claims put the volume's name, `pvc-UUID`, into that of its directory.
fn is_claim(name: &str) -> bool {
    let mut after = name.split("pvc-").skip(1);
    after.any(|rest| rest.get(..36).is_some_and(|uuid| is_id(uuid, 36)))
}

fn shape(path: &Path) -> Option<Shape> {
    let names: Vec<&str> = path
        .iter()
        .map(|name| name.to_str().unwrap_or(""))
        .collect();
    (0..names.len()).find_map(|start| {
        let stored = |depth: usize| Shape::Stored {
            store: path.iter().take(start + 1).collect(),
            top: path.iter().take(start + 1 + depth).collect(),
        };
        Some(match names[start..] {
            ["pods", uid, "volumes", _, _, ..] if is_id(uid, 32) => Shape::PodVolume,
            ["pods", uid, "volume-subpaths", _, _, ..] if is_id(uid, 32) => Shape::PodSubpath,
            ["pods", uid, "etc-hosts" | "containers", ..] if is_id(uid, 32) => Shape::EngineFile,
            ["volumes", _, "_data", ..] => stored(2),
            // nerdctl keeps each namespace's apart.
            ["volumes", _, _, "_data", ..] => stored(3),
            ["containers" | "etchosts", _, id, _] if is_id(id, 64) => Shape::EngineFile,
            ["plugins", id, "propagated-mount" | "rootfs", _, ..] if is_id(id, 64) => {
                stored(names.len())
            }
            ["image-volumes", _, ..] => stored(0),
            [_, name, ..] if is_claim(name) => stored(0),
            [store, id, _, ..]
                if is_id(id, 64) && (store.ends_with("containers") || store == "sandboxes") =>
            {
                Shape::EngineFile
            }
            _ => return None,
        })
    })
}

/// `asked` is the mount's source as the engine spells it.
pub fn of(source: &Source, asked: &Path, host: &dyn Host) -> Origin {
    let is_engines_socket = source.kind == Kind::Socket && host.engine_socket(source).is_some();
    if (source.broad.is_some() && source.evidence == Evidence::Identity) || is_engines_socket {
        return Origin::Host;
    }
    // Docker's `volume-subpath` and the kubelet's `subPath` are binds of a part of something else.
    let is_part_of_a_volume = |path: &Path| {
        host.bound_from(path)
            .is_some_and(|real| match shape(&real) {
                Some(Shape::PodVolume) => true,
                Some(Shape::Stored { store, .. }) => host.engines_store(&store).is_some(),
                _ => false,
            })
    };
    let is_volume = match shape(&source.path) {
        Some(Shape::EngineFile) => return Origin::Engine,
        Some(Shape::PodVolume) => true,
        Some(Shape::PodSubpath) => {
            host.is_subpath_of_a_pods_volume(&source.path) || is_part_of_a_volume(&source.path)
        }
        // A volume can be a host directory that is bound into the store.
        Some(Shape::Stored { store, top }) => {
            host.engines_store(&store).is_some()
                && (top == store || host.bound_from(&top).is_none() || is_part_of_a_volume(&top))
        }
        None => is_in_a_linked_store(source, asked, host) || is_part_of_a_volume(&source.path),
    };
    if is_volume {
        Origin::Volume
    } else {
        Origin::Host
    }
}

/// An administrator may have moved the store, and left a link. No other link on the way counts.
fn is_in_a_linked_store(source: &Source, asked: &Path, host: &dyn Host) -> bool {
    let Some(Shape::Stored { store, top }) = shape(asked) else {
        return false;
    };
    let moved = |path: &Path| {
        Some(
            host.engines_store(&store)?
                .join(path.strip_prefix(&store).ok()?),
        )
    };
    moved(asked).is_some_and(|real| real == source.path)
        && moved(&top).is_some_and(|top| host.bound_from(&top).is_none())
}
