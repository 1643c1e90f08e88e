//! The settings: one name each, in the config file, `--set` and annotations.

mod choices;
mod config;
mod declare;
mod preset;
mod resolve;
mod table;
mod value;

use anyhow::{Context, Result};

use crate::plan::secrets::{MaskStyle, Options};
use crate::plan::{Confinement, network};

pub use choices::{Landlock, MapOwner, NetworkMode, OtherMounts, Provided};
pub use config::{BUILTIN_PROFILES, ConfigFile, read_trusted};
pub use declare::{Merge, Setting};
pub use preset::{InnerSandbox, Preset};
pub use resolve::{Choice, resolve};
pub use table::{SETTINGS, Settings};
pub use value::Value;

impl Settings {
    /// Those that a hardened plan was decided from.
    pub fn of(plan: &Confinement) -> Result<Self> {
        let saved = plan.settings.as_ref().context(
            "under the profile off the spec applies as it is, so there is nothing to explain",
        )?;
        Ok(serde_json::from_str(saved.get())?)
    }

    /// Applies one layer's value for `key`.
    pub fn set(&mut self, key: &str, value: &Value) -> Result<()> {
        let setting = Setting::named(key)?;
        (setting.set)(self, value)
    }

    /// The first key by which `self` allows more than `base`.
    pub fn loosens(&self, base: &Self) -> Option<&'static str> {
        let looser = SETTINGS.iter().find(|it| (it.is_looser)(self, base));
        looser.map(|setting| setting.key)
    }

    /// The entries of the list `key`, or `None` if that is no list.
    pub fn entries(&self, key: &str) -> Option<Vec<String>> {
        (Setting::named(key).ok()?.entries)(self)
    }

    pub fn is_sandbox(&self) -> bool {
        !self.system_mounts.is_empty()
    }

    pub fn is_ephemeral(&self) -> bool {
        self.ephemeral || self.hide_secrets
    }

    /// History holds secrets too.
    pub fn hides_git_dir(&self) -> bool {
        self.hide_git_dir.unwrap_or(self.hide_secrets)
    }

    pub fn secrets_options(&self) -> Options {
        Options {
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
        network::Rules::parse(
            self.network,
            &self.allowed_domains,
            &self.allowed_ips,
            &self.blocked_domains,
            &self.blocked_ips,
        )
    }
}
