//! What can be told about the engine from its spec.

use std::path::Path;

use anyhow::{Result, bail};
use oci_spec::runtime::Capability;
use oci_spec::runtime::Capability::*;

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

/// Where engines mount the files that they generate.
pub fn is_plumbing(destination: &Path) -> bool {
    const PLUMBING: [&str; 4] = [
        "/etc/hosts",
        "/etc/hostname",
        "/etc/resolv.conf",
        "/run/.containerenv",
    ];
    PLUMBING.iter().any(|path| destination.as_os_str() == *path)
}

pub fn is_kubernetes(config: &Config) -> bool {
    config
        .annotations
        .keys()
        .any(|key| key.starts_with("io.kubernetes."))
}

/// Podman 4 gives some of Kubernetes' annotations too.
pub fn is_podman(config: &Config) -> bool {
    let manager = config.annotations.get("io.container.manager");
    manager.is_some_and(|name| name == "libpod")
}

/// Podman and CRI-O name the file of a profile that the user chose. Docker and containerd do not.
pub fn says_seccomp_is_custom(config: &Config) -> bool {
    const NO_FILE: [&str; 6] = [
        "",
        "default",
        "RuntimeDefault",
        "runtime/default",
        "Unconfined",
        "unconfined",
    ];
    [
        "io.podman.annotations.seccomp",
        "io.kubernetes.cri-o.SeccompProfilePath",
    ]
    .iter()
    .filter_map(|key| config.annotations.get(*key))
    .any(|name| !NO_FILE.contains(&name.as_str()))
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
