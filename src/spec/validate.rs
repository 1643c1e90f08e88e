//! What a spec must satisfy, beyond libcontainer's validator.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use oci_spec::runtime::{Hooks, LinuxNamespaceType, MemoryPolicyModeType};

use super::notation::parse_cpu_list;
use super::{Config, LONGEST_LIST, Namespace, items, non_empty, process};
use crate::support::files;

/// `config` has none of its `mount_count` mounts yet.
pub fn config(config: &Config, mount_count: usize) -> Result<()> {
    let version = &config.oci_version;
    ensure!(
        version.is_empty() || version.starts_with("1."),
        "ociVersion {version:?} is not supported; it must be 1.x"
    );
    sizes(config, mount_count)?;
    process::validate(&config.process)?;
    hooks(&config.hooks)?;
    linux(config)
}

fn sizes(config: &Config, mount_count: usize) -> Result<()> {
    let resources = config.linux.resources().as_ref();
    let device_rules = resources.map_or(0, |resources| items(resources.devices()).len());
    for (what, count) in [
        ("mounts", mount_count),
        ("devices", items(config.linux.devices()).len()),
        ("device rules", device_rules),
    ] {
        ensure!(
            count <= LONGEST_LIST,
            "more than the limit of {LONGEST_LIST} {what}"
        );
    }
    Ok(())
}

fn hooks(hooks: &Hooks) -> Result<()> {
    let stages = [
        hooks.prestart(),
        hooks.create_runtime(),
        hooks.create_container(),
        hooks.start_container(),
        hooks.poststart(),
        hooks.poststop(),
    ];
    for hook in stages.into_iter().flat_map(items) {
        let path = hook.path();
        // A `createContainer` hook starts in the image, which would then supply the program.
        ensure!(
            path.is_absolute(),
            "a hook's path must be absolute, not {path:?}"
        );
        ensure!(
            hook.timeout().is_none_or(|seconds| seconds > 0),
            "the timeout of the hook {path:?} must be greater than zero"
        );
    }
    Ok(())
}

fn linux(config: &Config) -> Result<()> {
    config.root_propagation()?;
    for namespace in items(config.linux.namespaces()) {
        if let Namespace::Joined(path) = config.namespace(namespace.typ()) {
            ensure!(
                path.is_absolute(),
                "the path of the {} namespace must be absolute, not {path:?}",
                namespace.typ()
            );
        }
    }
    if config.namespace(LinuxNamespaceType::User) == Namespace::New {
        ensure!(
            !items(config.linux.uid_mappings()).is_empty()
                && !items(config.linux.gid_mappings()).is_empty(),
            "a new user namespace needs linux.uidMappings and linux.gidMappings"
        );
    }
    let has_label = non_empty(config.process.selinux_label()).is_some();
    ensure!(
        !has_label || Path::new("/sys/fs/selinux/enforce").exists(),
        "process.selinuxLabel is set, but SELinux is disabled or not supported"
    );
    if let Some(policy) = config.linux.memory_policy() {
        let nodes = parse_cpu_list(policy.nodes().as_deref().unwrap_or_default())
            .context("invalid memory policy nodes")?;
        let takes_none = matches!(
            policy.mode(),
            MemoryPolicyModeType::MpolDefault | MemoryPolicyModeType::MpolLocal
        );
        ensure!(
            !takes_none || nodes.is_empty(),
            "memory policy mode requires 0 nodes but got {}",
            nodes.len()
        );
    }
    if let Some(personality) = config.linux.personality()
        && let Some(flag) = items(personality.flags()).first()
    {
        bail!("linux.personality flag {flag:?} is not supported");
    }
    for device in items(config.linux.devices()) {
        ensure!(
            files::clean(device.path()).parent().is_some(),
            "a device in linux.devices has no path"
        );
    }
    Ok(())
}
