//! Every setting, declared once. A declaration has these parts:
//!
//! - its help, which a test compares with the reference in `docs/policy.md`;
//! - its key, then the field and type under which a container's state stores it;
//! - `read`: how a value from the config file, `--set` or an annotation is parsed;
//! - `merge`: whether a later layer replaces the value or adds to it;
//! - `looser`: whether a change allows more, which an untrusted annotation may not do;
//! - `off`: its value under the profile `off`, or `None` if every value restricts.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result};
use oci_spec::runtime::Capability;

use super::choices::{Landlock, MapOwner, NetworkMode, OtherMounts, Provided};
use super::declare::{Change, Merge, Setting, Stored, settings};
use super::value::Value;
use crate::plan::network::Port;
use crate::plan::seccomp::ProfileName;

settings! {
    derived {
        profile: String,
        /// A `project` from an untrusted source, which must lie within the one found without it.
        narrowed_project: Option<PathBuf>,
        /// The host's system directories, which `sandbox` mounts in place of an image.
        system_mounts: Vec<PathBuf>,
        /// The config file, a flag or an annotation sets `seccomp` or `landlock`, so no preset may.
        #[serde(skip)]
        has_chosen_confinement: bool,
        /// The other mounts that `sandbox` makes, by destination.
        #[serde(skip)]
        provided: BTreeMap<PathBuf, Provided>,
    }

    /// The directory in the container that holds the project
    "project" => project: Option<PathBuf> {
        read: |value| value.path().map(Some),
        merge: Replace,
        // That depends on the mounts, so the policy judges it; see `narrowed_project`.
        looser: |_| false,
        off: None,
    }

    /// The capabilities to keep, with or without `CAP_`. The engine must grant them too
    "capabilities" => capabilities: Vec<Capability> {
        read: Value::capabilities,
        merge: Replace,
        looser: |it| it.gains_entries(),
        off: None,
    }

    /// `chrome`, `strict`, `nested` or a file's absolute path on the host
    "seccomp" => seccomp: ProfileName {
        read: Value::seccomp_profile,
        merge: Replace,
        looser: |it| is_looser_seccomp(it.new, it.old),
        off: None,
    }

    /// System calls to allow beyond that profile
    "allow_syscalls" => allow_syscalls: Vec<String> {
        read: Value::system_calls,
        merge: Add,
        looser: |it| it.gains_entries(),
        off: Some(Vec::new()),
    }

    /// Whether 32-bit programs run
    "allow_32bit" => allow_32bit: bool {
        read: Value::boolean,
        merge: Replace,
        looser: |it| it.rises(),
        off: Some(true),
    }

    /// `required`; `best-effort`, which goes without where the kernel lacks it; `off`
    "landlock" => landlock: Landlock {
        read: |value| value.choice(&[
            ("required", Landlock::Required),
            ("best-effort", Landlock::BestEffort),
            ("off", Landlock::Off),
        ]),
        merge: Replace,
        looser: |it| it.rises(),
        off: Some(Landlock::Off),
    }

    /// `read-only`, `writable`
    "image" => writable_image: bool {
        read: |value| value.choice(&[("read-only", false), ("writable", true)]),
        merge: Replace,
        looser: |it| it.rises(),
        off: Some(true),
    }

    /// Directories that stay writable, if the image has them
    "tool_dirs" => tool_dirs: Vec<PathBuf> {
        read: Value::paths,
        merge: Replace,
        looser: |it| it.gains_entries(),
        off: Some(Vec::new()),
    }

    /// `hidden`, `read-only`, `as-is`: for host mounts outside the project
    "other_mounts" => other_mounts: OtherMounts {
        read: |value| value.choice(&[
            ("read-only", OtherMounts::ReadOnly),
            ("hidden", OtherMounts::Hidden),
            ("as-is", OtherMounts::AsIs),
        ]),
        merge: Replace,
        looser: |it| it.rises(),
        off: Some(OtherMounts::AsIs),
    }

    /// Paths to open
    "writable" => writable: Vec<PathBuf> {
        read: Value::paths,
        merge: Add,
        looser: |it| it.gains_entries(),
        off: Some(Vec::new()),
    }

    /// Paths to cover
    "hidden" => hidden: Vec<PathBuf> {
        read: Value::paths,
        merge: Add,
        looser: |it| it.loses_entries(),
        off: Some(Vec::new()),
    }

    /// Programs to cover, by name or path
    "deny_exec" => deny_exec: Vec<String> {
        read: Value::list,
        merge: Add,
        looser: |it| it.loses_entries(),
        off: Some(Vec::new()),
    }

    /// Whether the set-uid bit may be put on a file
    "setuid_files" => setuid_files: bool {
        read: Value::boolean,
        merge: Replace,
        looser: |it| it.rises(),
        off: Some(true),
    }

    /// Whether the project's owner is mapped: `false`, `auto`, `true`
    "map_owner" => map_owner: MapOwner {
        read: map_owner,
        merge: Replace,
        looser: |it| it.rises(),
        off: Some(MapOwner::Never),
    }

    /// Whether git's control files are read-only
    "protect_git" => protect_git: bool {
        read: Value::boolean,
        merge: Replace,
        looser: |it| it.falls(),
        off: Some(false),
    }

    /// Whether annotations may loosen
    "trust_annotations" => trust_annotations: bool {
        read: Value::boolean,
        merge: Replace,
        looser: |it| it.rises(),
        off: Some(false),
    }

    /// Whether the project's secrets are replaced by placeholders. It implies `ephemeral`
    "hide_secrets" => hide_secrets: bool {
        read: Value::boolean,
        merge: Replace,
        looser: |it| it.falls(),
        off: Some(false),
    }

    /// Whether changes to the project are kept aside for review
    "ephemeral" => ephemeral: bool {
        read: Value::boolean,
        merge: Replace,
        looser: |it| it.old_settings.is_ephemeral() && !it.new_settings.is_ephemeral(),
        off: Some(false),
    }

    /// Whether the project's `.git` is hidden
    "hide_git_dir" => hide_git_dir: Option<bool> {
        read: |value| value.boolean().map(Some),
        merge: Replace,
        looser: |it| it.old_settings.hides_git_dir() && !it.new_settings.hides_git_dir(),
        off: Some(None),
    }

    /// How placeholders look: `hash`, `fixed`
    "hide_secrets_mask_style" => hide_secrets_fixed_mask: bool {
        read: |value| value.choice(&[("hash", false), ("fixed", true)]),
        merge: Replace,
        looser: |it| it.falls() && it.old_settings.hide_secrets,
        off: Some(false),
    }

    /// Files that are always scanned
    "hide_secrets_deny_paths" => hide_secrets_deny_paths: Vec<String> {
        read: Value::list,
        merge: Add,
        looser: |it| it.loses_entries() && it.old_settings.hide_secrets,
        off: Some(Vec::new()),
    }

    /// Files that are passed as they are
    "hide_secrets_allow_paths" => hide_secrets_allow_paths: Vec<String> {
        read: Value::list,
        merge: Replace,
        looser: |it| it.gains_entries() && it.old_settings.hide_secrets,
        off: Some(Vec::new()),
    }

    /// Variables whose values stay visible
    "hide_secrets_passthrough_vars" => hide_secrets_passthrough_vars: Vec<String> {
        read: Value::list,
        merge: Replace,
        looser: |it| it.gains_entries() && it.old_settings.hide_secrets,
        off: Some(Vec::new()),
    }

    /// Whether a notice names the files that hold secrets
    "hide_secrets_report" => hide_secrets_report: bool {
        read: Value::boolean,
        merge: Replace,
        looser: |it| it.falls() && it.old_settings.hide_secrets,
        off: Some(false),
    }

    /// `permissive`, `public`, `strict`, `offline`
    "network" => network: NetworkMode {
        read: |value| value.choice(&[
            ("permissive", NetworkMode::Permissive),
            ("public", NetworkMode::Public),
            ("strict", NetworkMode::Strict),
            ("offline", NetworkMode::Offline),
        ]),
        merge: Replace,
        looser: |it| it.rises(),
        off: Some(NetworkMode::Permissive),
    }

    /// Hosts that can be reached under `strict`
    "allowed_domains" => allowed_domains: Vec<String> {
        read: Value::domains,
        merge: Replace,
        looser: |it| it.gains_entries() && both_strict(it.new_settings, it.old_settings),
        off: None,
    }

    /// Addresses and ranges that can be reached under `strict` and `public`
    "allowed_ips" => allowed_ips: Vec<String> {
        read: Value::lower_case_list,
        merge: Replace,
        looser: |it| it.gains_entries() && both_filter(it.new_settings, it.old_settings),
        off: None,
    }

    /// Hosts that cannot be reached
    "blocked_domains" => blocked_domains: Vec<String> {
        read: Value::domains,
        merge: Add,
        looser: |it| it.loses_entries(),
        off: Some(Vec::new()),
    }

    /// Addresses and ranges that cannot be reached
    "blocked_ips" => blocked_ips: Vec<String> {
        read: Value::lower_case_list,
        merge: Add,
        looser: |it| it.loses_entries(),
        off: Some(Vec::new()),
    }

    /// Ports of the host's loopback that appear on the container's
    "host_ports" => host_ports: Vec<Port> {
        read: Value::ports,
        merge: Add,
        looser: |it| it.gains_entries(),
        off: None,
    }

    /// The agents whose hosts, keys and settings are given
    "presets" => presets: Vec<String> {
        read: Value::lower_case_list,
        merge: Add,
        looser: |it| it.gains_entries(),
        off: None,
    }

    /// For `sandbox`: further directories and files, each as `PATH` or `PATH:rw`
    "mounts" => mounts: Vec<String> {
        read: Value::list,
        merge: Add,
        looser: |it| it.gains_entries(),
        off: None,
    }

    /// For `sandbox`: variables, each as `NAME` or `NAME=VALUE`
    "env" => env: Vec<String> {
        read: Value::list,
        merge: Add,
        looser: |it| it.gains_entries(),
        off: None,
    }

    /// For `sandbox`: whether the project has a home that lasts
    "keep_home" => keep_home: Option<bool> {
        read: |value| value.boolean().map(Some),
        merge: Replace,
        looser: |it| *it.new == Some(true) && *it.old != Some(true),
        off: None,
    }

    /// For `sandbox`: ports of its loopback that appear on the host's
    "publish" => publish: Vec<Port> {
        read: Value::ports,
        merge: Add,
        looser: |it| it.gains_entries(),
        off: None,
    }

    /// For `sandbox`: whether your SSH agent lists keys and signs for it
    "ssh_agent" => ssh_agent: bool {
        read: Value::boolean,
        merge: Replace,
        looser: |it| it.rises(),
        off: None,
    }
}

impl Setting<Settings> {
    pub fn named(key: &str) -> Result<&'static Self> {
        SETTINGS.iter().find(|it| it.key == key).with_context(|| {
            let keys: Vec<&str> = SETTINGS.iter().map(|it| it.key).collect();
            format!("unknown setting; the valid ones are {}", keys.join(", "))
        })
    }
}

fn map_owner(value: &Value) -> Result<MapOwner> {
    match value.boolean() {
        Ok(true) => Ok(MapOwner::Always),
        Ok(false) => Ok(MapOwner::Never),
        Err(_) => value.choice(&[
            ("auto", MapOwner::Auto),
            ("true", MapOwner::Always),
            ("false", MapOwner::Never),
        ]),
    }
}

/// A file's rules are unknown, so only the built-in profiles can be ranked.
fn is_looser_seccomp(new: &ProfileName, old: &ProfileName) -> bool {
    match new.file().or(old.file()) {
        Some(_) => new != old,
        None => new > old,
    }
}

/// Under `permissive` every address is open already, and under `offline` none is.
fn both_strict(new: &Settings, old: &Settings) -> bool {
    new.network == NetworkMode::Strict && old.network == NetworkMode::Strict
}

fn both_filter(new: &Settings, old: &Settings) -> bool {
    [new, old]
        .iter()
        .all(|it| matches!(it.network, NetworkMode::Strict | NetworkMode::Public))
}
