//! What one agent needs. A preset has the name of the agent's program.

use std::collections::BTreeMap;
use std::path::{Component, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::config::{parse_toml, read_trusted};
use super::{ConfigFile, Landlock, NetworkMode, Settings};
use crate::plan::network::entry::Domain;
use crate::plan::seccomp::ProfileName;
use crate::support::{dirs, files};

const BUILTIN: [(&str, &str); 5] = [
    ("claude", include_str!("../../profiles/presets/claude.toml")),
    ("codex", include_str!("../../profiles/presets/codex.toml")),
    (
        "copilot",
        include_str!("../../profiles/presets/copilot.toml"),
    ),
    ("gemini", include_str!("../../profiles/presets/gemini.toml")),
    (
        "opencode",
        include_str!("../../profiles/presets/opencode.toml"),
    ),
];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Preset {
    pub title: String,
    pub hosts: Vec<String>,
    /// It asks for these and works without them, so their refusal is not mentioned.
    pub needless_hosts: Vec<String>,
    /// The variables that hold its credentials.
    pub keys: Vec<String>,
    /// The variables that hold the URL of another server, which is then allowed too.
    pub endpoints: Vec<String>,
    /// Other variables, as in the setting `env`.
    pub env: Vec<String>,
    /// What is copied from the user's home.
    pub seed: Vec<PathBuf>,
    /// For each file of JSON that also holds what must not be copied, the members that are.
    pub seed_members: BTreeMap<PathBuf, Vec<String>>,
    pub inner_sandbox: Option<InnerSandbox>,
}

/// The agent confines its own commands with bubblewrap.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct InnerSandbox {
    /// A file of JSON in the home. Without one, the agent always does.
    pub file: Option<PathBuf>,
    /// A JSON pointer to the member that is true if it does.
    pub when: String,
    /// A JSON pointer to a member that must then be true as well.
    pub set: Option<String>,
}

impl Preset {
    /// One in `presets/` beside a config file takes the place of a built-in one.
    pub fn find(name: &str, config: &ConfigFile) -> Result<Option<Self>> {
        if name.contains('/') {
            return Ok(None);
        }
        for beside in config.explicit.iter().cloned().chain(dirs::config_files()) {
            let path = beside
                .with_file_name("presets")
                .join(format!("{name}.toml"));
            let load = || {
                let opened = match files::open_without_waiting(&path) {
                    Err(rustix::io::Errno::NAMETOOLONG) => None,
                    opened => files::if_present(opened)?,
                };
                opened
                    .map(|file| Self::parse(name, &read_trusted(file)?))
                    .transpose()
            };
            if let Some(preset) = load().with_context(|| format!("preset {}", path.display()))? {
                return Ok(Some(preset));
            }
        }
        let builtin = BUILTIN.iter().find(|(known, _)| *known == name);
        builtin
            .map(|(_, text)| Self::parse(name, text.as_bytes()))
            .transpose()
    }

    pub fn named(name: &str, config: &ConfigFile) -> Result<Self> {
        Self::find(name, config)?.with_context(|| {
            let builtin = BUILTIN.map(|(name, _)| name).join(", ");
            format!("unknown preset {name:?}; the built-in ones are {builtin}, and yours go in presets/ beside the config file")
        })
    }

    fn parse(name: &str, bytes: &[u8]) -> Result<Self> {
        let text =
            std::str::from_utf8(files::without_bom(bytes)).context("it is not UTF-8 text")?;
        let mut preset: Self = parse_toml(text)?;
        if preset.title.is_empty() {
            preset.title = name.into();
        }
        for list in [
            &mut preset.hosts,
            &mut preset.keys,
            &mut preset.endpoints,
            &mut preset.env,
        ] {
            list.iter_mut()
                .for_each(|entry| *entry = entry.trim().into());
        }
        for host in &mut preset.hosts {
            host.make_ascii_lowercase();
            Domain::parse(host).with_context(|| format!("hosts: {host:?}"))?;
        }
        let file = preset.inner_sandbox.iter().flat_map(|inner| &inner.file);
        for path in preset
            .seed
            .iter()
            .chain(preset.seed_members.keys())
            .chain(file)
        {
            ensure!(
                path.file_name().is_some()
                    && !path.starts_with("~")
                    && path
                        .components()
                        .all(|part| matches!(part, Component::Normal(_))),
                "{path:?} is not a path within the home, such as .agent/settings.json"
            );
        }
        Ok(preset)
    }

    pub fn allow_hosts(&self, settings: &mut Settings) {
        let is_new = |host: &&String| !settings.allowed_domains.contains(host);
        let new: Vec<String> = self.hosts.iter().filter(is_new).cloned().collect();
        if settings.network == NetworkMode::Strict {
            settings.allowed_domains.extend(new);
        }
    }

    /// Gives what the profile `nested` does, unless the user has chosen seccomp's or Landlock's rules.
    /// Returns whether the container has it.
    pub fn allow_inner_sandbox(settings: &mut Settings) -> bool {
        if !settings.has_chosen_confinement && settings.seccomp == ProfileName::Chrome {
            (settings.seccomp, settings.landlock) = (ProfileName::Nested, Landlock::Off);
        }
        settings.seccomp == ProfileName::Nested && settings.landlock == Landlock::Off
    }
}
