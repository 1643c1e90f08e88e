//! The settings: one name each, in the config file, `--set` and annotations.

mod compare;
mod config;
mod resolve;
mod value;

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use oci_spec::runtime::Capability;
use serde::{Deserialize, Serialize};

pub use config::{BUILTIN_PROFILES, ConfigFile, read_trusted};
pub use resolve::{Choice, resolve};
pub use value::Value;

use crate::network;
use crate::secrets::MaskStyle;
use crate::spec::LONGEST_LIST;

#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Landlock {
    #[default]
    Required,
    BestEffort,
    Off,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OtherMounts {
    #[default]
    Hidden,
    ReadOnly,
    AsIs,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum MapOwner {
    #[default]
    Never,
    Auto,
    Always,
}

/// The choices of each enum above run from the tightest to the loosest.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    pub profile: String,
    pub project: Option<PathBuf>,
    /// A `project` from an untrusted source, which must lie within the one found without it.
    pub narrowed_project: Option<PathBuf>,
    pub capabilities: Vec<Capability>,
    pub seccomp: String,
    pub allow_syscalls: Vec<String>,
    pub allow_32bit: bool,
    pub landlock: Landlock,
    pub writable_image: bool,
    pub tool_dirs: Vec<PathBuf>,
    pub other_mounts: OtherMounts,
    pub writable: Vec<PathBuf>,
    pub hidden: Vec<PathBuf>,
    pub deny_exec: Vec<String>,
    pub setuid_files: bool,
    pub map_owner: MapOwner,
    pub protect_git: bool,
    pub trust_annotations: bool,
    pub ephemeral: bool,
    pub hide_secrets: bool,
    pub hide_secrets_fixed_mask: bool,
    pub hide_secrets_deny_paths: Vec<String>,
    pub hide_secrets_allow_paths: Vec<String>,
    pub hide_secrets_passthrough_vars: Vec<String>,
    pub hide_secrets_report: bool,
    pub hide_git_dir: Option<bool>,
    pub network: NetworkMode,
    pub allowed_domains: Vec<String>,
    pub allowed_ips: Vec<String>,
    pub blocked_domains: Vec<String>,
    pub blocked_ips: Vec<String>,
    /// The host's system directories, which `sandbox` mounts in place of an image.
    pub system_mounts: Vec<PathBuf>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum NetworkMode {
    #[default]
    Offline,
    Strict,
    Permissive,
}

pub const KEYS: &str = "project, capabilities, seccomp, allow_syscalls, allow_32bit, landlock, \
    image, tool_dirs, other_mounts, writable, hidden, deny_exec, setuid_files, map_owner, protect_git, trust_annotations, \
    ephemeral, hide_secrets, hide_secrets_mask_style, hide_secrets_deny_paths, \
    hide_secrets_allow_paths, hide_secrets_passthrough_vars, hide_secrets_report, hide_git_dir, \
    network, allowed_domains, allowed_ips, blocked_domains, blocked_ips";

impl Settings {
    /// Lists of denials, `writable` and `allow_syscalls` grow. Any other value replaces the one before.
    pub fn set(&mut self, key: &str, value: &Value) -> Result<()> {
        // The network's lists have limits of their own.
        let longest = if key.ends_with("_domains") {
            10_000
        } else {
            LONGEST_LIST
        };
        ensure!(
            value.count() <= longest,
            "more than the limit of {longest} items"
        );
        match key {
            "project" => self.project = Some(value.path()?),
            "capabilities" => self.capabilities = value.capabilities()?,
            "seccomp" => self.seccomp = value.seccomp_profile()?,
            "allow_syscalls" => self.allow_syscalls.extend(value.system_calls()?),
            "allow_32bit" => self.allow_32bit = value.boolean()?,
            "landlock" => {
                self.landlock = value.choice(&[
                    ("required", Landlock::Required),
                    ("best-effort", Landlock::BestEffort),
                    ("off", Landlock::Off),
                ])?;
            }
            "image" => {
                self.writable_image = value.choice(&[("read-only", false), ("writable", true)])?;
            }
            "tool_dirs" => self.tool_dirs = value.paths()?,
            "other_mounts" => {
                self.other_mounts = value.choice(&[
                    ("read-only", OtherMounts::ReadOnly),
                    ("hidden", OtherMounts::Hidden),
                    ("as-is", OtherMounts::AsIs),
                ])?;
            }
            "writable" => self.writable.extend(value.paths()?),
            "hidden" => self.hidden.extend(value.paths()?),
            "deny_exec" => self.deny_exec.extend(value.list()),
            "setuid_files" => self.setuid_files = value.boolean()?,
            "map_owner" => {
                self.map_owner = match value.boolean() {
                    Ok(true) => MapOwner::Always,
                    Ok(false) => MapOwner::Never,
                    Err(_) => value.choice(&[
                        ("auto", MapOwner::Auto),
                        ("true", MapOwner::Always),
                        ("false", MapOwner::Never),
                    ])?,
                };
            }
            "protect_git" => self.protect_git = value.boolean()?,
            "trust_annotations" => self.trust_annotations = value.boolean()?,
            "ephemeral" => self.ephemeral = value.boolean()?,
            "hide_secrets" => self.hide_secrets = value.boolean()?,
            "hide_secrets_mask_style" => {
                self.hide_secrets_fixed_mask = value.choice(&[("hash", false), ("fixed", true)])?;
            }
            "hide_secrets_deny_paths" => self.hide_secrets_deny_paths.extend(value.list()),
            "hide_secrets_allow_paths" => self.hide_secrets_allow_paths = value.list(),
            "hide_secrets_passthrough_vars" => self.hide_secrets_passthrough_vars = value.list(),
            "hide_secrets_report" => self.hide_secrets_report = value.boolean()?,
            "hide_git_dir" => self.hide_git_dir = Some(value.boolean()?),
            "network" => {
                self.network = value.choice(&[
                    ("permissive", NetworkMode::Permissive),
                    ("strict", NetworkMode::Strict),
                    ("offline", NetworkMode::Offline),
                ])?;
            }
            "allowed_domains" => self.allowed_domains = value.lower_case_list(),
            "allowed_ips" => self.allowed_ips = value.lower_case_list(),
            "blocked_domains" => self.blocked_domains.extend(value.lower_case_list()),
            "blocked_ips" => self.blocked_ips.extend(value.lower_case_list()),
            _ => bail!("unknown setting; the valid ones are {KEYS}"),
        }
        Ok(())
    }

    pub fn is_ephemeral(&self) -> bool {
        self.ephemeral || self.hide_secrets
    }

    /// History holds secrets too.
    pub fn hides_git_dir(&self) -> bool {
        self.hide_git_dir.unwrap_or(self.hide_secrets)
    }

    pub fn secrets_options(&self) -> crate::secrets::Options {
        crate::secrets::Options {
            mask_style: if self.hide_secrets_fixed_mask {
                MaskStyle::Fixed
            } else {
                MaskStyle::Hash
            },
            deny_paths: self.hide_secrets_deny_paths.clone(),
            allow_paths: self.hide_secrets_allow_paths.clone(),
            passthrough_vars: self.hide_secrets_passthrough_vars.clone(),
            report: self.hide_secrets_report,
        }
    }

    pub fn network_rules(&self) -> Result<Option<network::Rules>> {
        let mode = match self.network {
            NetworkMode::Offline => network::Mode::Offline,
            NetworkMode::Strict => network::Mode::Strict,
            NetworkMode::Permissive => network::Mode::Permissive,
        };
        network::Rules::parse(
            mode,
            &self.allowed_domains,
            &self.allowed_ips,
            &self.blocked_domains,
            &self.blocked_ips,
        )
    }
}
