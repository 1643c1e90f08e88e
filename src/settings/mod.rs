//! The settings: one name each, in the config file, `--set` and annotations.

mod choices;
mod config;
mod declare;
mod resolve;
mod table;
mod value;

use anyhow::Result;

use crate::protect::network;
use crate::protect::secrets::MaskStyle;

pub use choices::{Landlock, MapOwner, NetworkMode, OtherMounts};
pub use config::{BUILTIN_PROFILES, ConfigFile, read_trusted};
pub use declare::{Merge, Setting};
pub use resolve::{Choice, resolve};
pub use table::{SETTINGS, Settings};
pub use value::Value;

impl Settings {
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

    pub fn is_ephemeral(&self) -> bool {
        self.ephemeral || self.hide_secrets
    }

    /// History holds secrets too.
    pub fn hides_git_dir(&self) -> bool {
        self.hide_git_dir.unwrap_or(self.hide_secrets)
    }

    pub fn secrets_options(&self) -> crate::protect::secrets::Options {
        crate::protect::secrets::Options {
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
