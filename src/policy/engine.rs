//! What can be told about the engine from its spec.
//!
//! No field marks a mount as the engine's own, and its data root can be anywhere,
//! so only the end of the source's path tells.

use std::path::Path;

use anyhow::{Result, bail};
use oci_spec::runtime::Capability::{self, *};

use super::Origin;
use super::facts::{Host, Source};
use crate::spec::Config;

/// What Docker and containerd grant unasked. Podman grants a subset.
pub const DEFAULT_CAPABILITIES: [Capability; 14] = [
    AuditWrite,
    Chown,
    DacOverride,
    Fowner,
    Fsetid,
    Kill,
    Mknod,
    NetBindService,
    NetRaw,
    Setfcap,
    Setgid,
    Setpcap,
    Setuid,
    SysChroot,
];

/// Where engines mount the files that they generate, and the program for `--init`.
pub fn is_plumbing(destination: &Path) -> bool {
    const PLUMBING: [&str; 8] = [
        "/etc/hosts",
        "/etc/hostname",
        "/etc/resolv.conf",
        "/run/.containerenv",
        "/sbin/docker-init",
        "/usr/sbin/docker-init",
        "/run/podman-init",
        "/dev/init",
    ];
    PLUMBING.iter().any(|path| destination.as_os_str() == *path)
}

pub fn is_kubernetes(config: &Config) -> bool {
    config
        .annotations
        .keys()
        .any(|key| key.starts_with("io.kubernetes."))
}

pub fn says_seccomp_is_custom(config: &Config) -> bool {
    let profile = config.annotations.get("io.podman.annotations.seccomp");
    profile.is_some_and(|name| !name.is_empty() && name != "default")
}

pub fn origin(source: &Source, host: &dyn Host) -> Origin {
    let names: Vec<&str> = source
        .path
        .iter()
        .map(|name| name.to_str().unwrap_or(""))
        .collect();
    let is_id = |name: &str, shortest| {
        name.len() >= shortest
            && name
                .bytes()
                .all(|byte| byte.is_ascii_hexdigit() || byte == b'-')
    };
    let by_path = (0..names.len()).find_map(|start| match names[start..] {
        ["pods", uid, "volumes" | "volume-subpaths", _, _, ..] if is_id(uid, 32) => {
            Some(Origin::Volume)
        }
        ["pods", uid, "etc-hosts" | "containers", ..] if is_id(uid, 32) => Some(Origin::Engine),
        ["volumes", _, "_data", ..] => Some(Origin::Volume),
        [store, id, _, ..]
            if is_id(id, 64) && (store.ends_with("containers") || store == "sandboxes") =>
        {
            Some(Origin::Engine)
        }
        _ => None,
    });
    match by_path {
        _ if source.broad.is_some() || source.engine_socket.is_some() => Origin::Host,
        Some(Origin::Volume) if host.is_disguised_host_path(source) => Origin::Host,
        other => other.unwrap_or(Origin::Host),
    }
}

/// With systemd's cgroup driver, an annotation becomes a property of the container's unit,
/// which could lift a limit or start another unit. Those that engines set, and a few like them, cannot.
pub fn refuse_foreign_unit_properties(config: &Config) -> Result<()> {
    const HARMLESS: [&str; 7] = [
        "After",
        "CollectMode",
        "DefaultDependencies",
        "KillSignal",
        "OOMPolicy",
        "TimeoutStopSec",
        "TimeoutStopUSec",
    ];
    let properties = config
        .annotations
        .keys()
        .filter_map(|key| key.strip_prefix("org.systemd.property."));
    match properties.filter(|name| !HARMLESS.contains(name)).min() {
        Some(name) => bail!(
            "annotation org.systemd.property.{name} may come from the image and could loosen the policy; \
             set trust_annotations = true in the host's config file"
        ),
        None => Ok(()),
    }
}
