//! Refuses the sockets through which a container could start anything on the host.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use oci_spec::runtime::Process;

use super::entry::Entry;
use super::facts::{Host, Kind, Source};
use crate::spec::process::variable;
use crate::support::files;

/// Relative to `/run` or to a user's runtime directory.
pub const USUAL_PLACES: [&str; 12] = [
    "docker.sock",
    "containerd/containerd.sock",
    "docker/containerd/containerd.sock",
    "k3s/containerd/containerd.sock",
    "podman/podman.sock",
    "crio/crio.sock",
    "buildkit/buildkitd.sock",
    "cri-dockerd.sock",
    "dockershim.sock",
    "systemd/private",
    "dbus/system_bus_socket",
    "bus",
];

/// These tell an engine's client where its socket is.
const CLIENT_VARIABLES: [&str; 5] = [
    "BUILDKIT_HOST",
    "CONTAINER_HOST",
    "CONTAINER_RUNTIME_ENDPOINT",
    "CONTAINERD_ADDRESS",
    "DOCKER_HOST",
];

/// The engines' names for their sockets. Those of systemd and D-Bus are too plain to tell anything.
pub fn names() -> impl Iterator<Item = &'static str> {
    let engines = USUAL_PLACES.into_iter().filter(|it| it.ends_with(".sock"));
    engines.filter_map(|place| place.rsplit('/').next())
}

pub fn has_an_engines_name(path: &Path) -> bool {
    names().any(|name| path.ends_with(name))
}

/// The socket of this mount that the container's own clients would take for an engine's.
fn meant_for_clients(
    entry: &Entry,
    source: &Source,
    process: &Process,
    host: &dyn Host,
) -> Option<PathBuf> {
    let destination = &entry.mount.destination;
    if source.kind == Kind::Socket && has_an_engines_name(destination) {
        return Some(source.path.clone());
    }
    CLIENT_VARIABLES.iter().find_map(|name| {
        let address = variable(process, name)?;
        let path = files::clean(address.strip_prefix("unix://").unwrap_or(address));
        let socket = host.beneath(source, path.strip_prefix(destination).ok()?)?;
        (socket.kind == Kind::Socket).then_some(socket.path)
    })
}

pub(super) fn refuse(entry: &Entry, process: &Process, host: &dyn Host) -> Result<()> {
    let Some(source) = &entry.source else {
        return Ok(());
    };
    let found = meant_for_clients(entry, source, process, host);
    let Some(socket) = found.or_else(|| host.engine_socket(source)) else {
        return Ok(());
    };
    let subject = match source.kind {
        Kind::Socket => format!("{} is", entry.mount.source.display()),
        _ => format!(
            "{} holds {}, which is",
            source.path.display(),
            socket.display()
        ),
    };
    let is_systemds = |place: &&str| !place.ends_with(".sock") && socket.ends_with(place);
    let what = if USUAL_PLACES.iter().any(is_systemds) {
        "a socket that reaches systemd"
    } else {
        "a container engine's socket"
    };
    bail!(
        "{subject} {what} and gives control of the host; remove the mount, or set writable={}",
        entry.mount.destination.display()
    )
}
