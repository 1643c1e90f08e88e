//! The bundle's `config.json`, loaded and checked.

mod example;
pub mod lenient;
pub mod mount;
pub mod notation;
pub mod process;
mod validate;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use libcontainer::validator::Validator;
use oci_spec::runtime::{
    Hooks, Linux, LinuxIdMapping, LinuxNamespaceType, LinuxResources, Process, Spec,
};
use serde::{Deserialize, Serialize};

use crate::support::{caller, files};

pub use example::{MASKED_PATHS, READ_ONLY_PATHS, example};
pub use mount::Mount;

pub const OCI_VERSION: &str = "1.3.0";
pub const FILE_NAME: &str = "config.json";

/// Engines send some 10 KiB, and the kernel takes at most 6 MiB of arguments and environment.
const SIZE_LIMIT: u64 = 8 * 1024 * 1024;

/// For mounts, devices and the items of a setting. `--privileged` lists a few hundred devices.
pub const LONGEST_LIST: usize = 8192;

/// A spec with all that a Linux container needs, and with absolute paths.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Config {
    pub oci_version: String,
    pub bundle: PathBuf,
    pub rootfs: PathBuf,
    pub read_only_root: bool,
    pub process: Process,
    pub mounts: Vec<Mount>,
    pub linux: Linux,
    pub hooks: Hooks,
    pub annotations: HashMap<String, String>,
    pub hostname: Option<String>,
    pub domainname: Option<String>,
}

/// What a spec asks for one kind of namespace.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Namespace<'a> {
    Inherited,
    New,
    Joined(&'a Path),
}

/// The items of a list that a spec may leave out.
pub fn items<T>(list: &Option<Vec<T>>) -> &[T] {
    list.as_deref().unwrap_or_default()
}

/// Go writes an unset string as an empty one.
pub fn non_empty(text: &Option<String>) -> Option<&str> {
    text.as_deref().filter(|text| !text.is_empty())
}

/// What an id in the container is outside its user namespace.
pub fn outside_id(id: u32, mappings: &Option<Vec<LinuxIdMapping>>) -> u32 {
    let mapped = items(mappings).iter().find_map(|range| {
        let offset = id
            .checked_sub(range.container_id())
            .filter(|offset| *offset < range.size())?;
        range.host_id().checked_add(offset)
    });
    mapped.unwrap_or(id)
}

/// Before runtime-spec 1.3, a `pids.limit` of 0 meant none. Podman 4 sends it for "unlimited".
pub fn drop_unset_pids_limit(resources: &mut LinuxResources, oci_version: &str) {
    let is_older = ["1.0.", "1.1.", "1.2."]
        .iter()
        .any(|older| oci_version.starts_with(older));
    if is_older && resources.pids().is_some_and(|pids| pids.limit() == 0) {
        resources.set_pids(None);
    }
}

impl Config {
    pub fn load(bundle: &Path) -> Result<Self> {
        let path = bundle.join(FILE_NAME);
        let read = || -> Result<Self> {
            let spec = lenient::parse(&files::read(&path, SIZE_LIMIT)?)?;
            Self::new(spec, &files::real(&std::path::absolute(bundle)?)?.1)
        };
        let mut config = read().with_context(|| format!("load {}", path.display()))?;
        ensure!(
            caller::is_root() || config.has_namespace(LinuxNamespaceType::User),
            "a rootless container requires a user namespace; `construct-runc spec --rootless` writes one"
        );
        config.rootfs = files::real(&config.rootfs)
            .map(|(_, real)| real)
            .with_context(|| format!("rootfs {}", config.rootfs.display()))?;
        Ok(config)
    }

    pub fn new(mut spec: Spec, bundle: &Path) -> Result<Self> {
        // The validator refuses id-mapped mounts, so we check mounts ourselves.
        let mounts = spec.mounts_mut().take().unwrap_or_default();
        // To the validator, an empty name would need a UTS namespace.
        spec.hostname_mut().take_if(|name| name.is_empty());
        spec.domainname_mut().take_if(|name| name.is_empty());
        Validator::validate_spec(&spec, false)?;
        let root = spec.root_mut().take().context("`root` is missing")?;
        // It would otherwise mean the bundle itself.
        ensure!(
            !root.path().as_os_str().is_empty(),
            "`root.path` is missing"
        );
        let mut config = Self {
            oci_version: spec.version().clone(),
            bundle: bundle.into(),
            rootfs: bundle.join(root.path()),
            read_only_root: root.readonly().unwrap_or(false),
            process: spec.process_mut().take().context("`process` is missing")?,
            mounts: Vec::with_capacity(mounts.len()),
            linux: spec.linux_mut().take().context("`linux` is missing")?,
            hooks: spec.hooks_mut().take().unwrap_or_default(),
            annotations: spec.annotations_mut().take().unwrap_or_default(),
            hostname: spec.hostname_mut().take(),
            domainname: spec.domainname_mut().take(),
        };
        if let Some(resources) = config.linux.resources_mut() {
            drop_unset_pids_limit(resources, &config.oci_version);
        }
        validate::config(&config, mounts.len())?;
        for mount in &mounts {
            let parsed = Mount::new(mount, &config)
                .with_context(|| format!("mount at {}", mount.destination().display()))?;
            config.mounts.push(parsed);
        }
        Ok(config)
    }

    pub fn namespace(&self, kind: LinuxNamespaceType) -> Namespace<'_> {
        let mut listed = items(self.linux.namespaces()).iter();
        match listed.find(|namespace| namespace.typ() == kind) {
            None => Namespace::Inherited,
            Some(namespace) => match namespace.path() {
                Some(path) if !path.as_os_str().is_empty() => Namespace::Joined(path),
                _ => Namespace::New,
            },
        }
    }

    pub fn has_namespace(&self, kind: LinuxNamespaceType) -> bool {
        self.namespace(kind) != Namespace::Inherited
    }

    /// Whether the container is in any but the initial one: its own, or a rootless engine's.
    pub fn is_in_user_namespace(&self) -> bool {
        self.has_namespace(LinuxNamespaceType::User) || caller::in_user_namespace()
    }

    pub fn root_propagation(&self) -> Result<Option<u64>> {
        non_empty(self.linux.rootfs_propagation())
            .map(|name| {
                mount::propagation(name)
                    .with_context(|| format!("linux.rootfsPropagation {name:?} is not supported"))
            })
            .transpose()
    }
}
