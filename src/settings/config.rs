//! The config file, and the profiles that it and the binary define.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::{Settings, Value};
use crate::support::{caller, dirs, files};

const SIZE_LIMIT: u64 = 1024 * 1024;

pub const BUILTIN_PROFILES: &[(&str, &str)] = &[
    ("agent", include_str!("../../profiles/agent.toml")),
    ("strict", include_str!("../../profiles/strict.toml")),
    ("service", include_str!("../../profiles/service.toml")),
    ("nested", include_str!("../../profiles/nested.toml")),
    ("off", include_str!("../../profiles/off.toml")),
];

/// Settings that apply on top of others.
#[derive(Clone, Default)]
struct Layer(Vec<(String, Value)>);

#[derive(Default)]
pub struct ConfigFile {
    /// The profile of containers that ask for none.
    pub profile: Option<String>,
    settings: Layer,
    profiles: BTreeMap<String, Layer>,
    /// The file that `--config` named.
    pub(super) explicit: Option<PathBuf>,
}

impl Layer {
    fn new(table: toml::Table) -> Result<Self> {
        let entry = |(key, value): (String, toml::Value)| {
            let value = Value::from_toml(value).with_context(|| key.clone())?;
            Ok((key.trim().to_ascii_lowercase(), value))
        };
        let entries: Vec<_> = table.into_iter().map(entry).collect::<Result<_>>()?;
        let mut seen = std::collections::BTreeSet::new();
        for (key, _) in &entries {
            ensure!(seen.insert(key), "{key} is set twice");
        }
        Ok(Self(entries))
    }

    fn take(&mut self, key: &str) -> Option<Value> {
        let index = self.0.iter().position(|(name, _)| name == key)?;
        Some(self.0.remove(index).1)
    }

    fn take_name(&mut self, key: &str) -> Result<Option<String>> {
        let name = |value: Value| Ok(value.text().context(key.to_owned())?.to_ascii_lowercase());
        self.take(key).map(name).transpose()
    }

    fn apply(&self, settings: &mut Settings) -> Result<()> {
        let mut entries = self.0.iter();
        entries.try_for_each(|(key, value)| settings.set(key, value).with_context(|| key.clone()))
    }
}

impl ConfigFile {
    /// Reads `explicit`, or else the first default file that exists.
    pub fn load(explicit: Option<&Path>) -> Result<Self> {
        let candidates = match explicit {
            Some(path) => vec![path.to_owned()],
            None => dirs::config_files().collect(),
        };
        for path in candidates {
            let context = || format!("config file {}", path.display());
            let opened = files::open_without_waiting(&path);
            let file = match explicit {
                Some(_) => opened.map(Some),
                None => files::if_present(opened),
            };
            if let Some(file) = file.with_context(context)? {
                let bytes = read_trusted(file).with_context(context)?;
                let parsed = Self::parse(&bytes).with_context(context)?;
                let explicit = explicit.map(Path::to_owned);
                return Ok(Self { explicit, ..parsed });
            }
        }
        Ok(Self::default())
    }

    /// Checks every profile, used or not, so that a mistake shows when it is made.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let text =
            std::str::from_utf8(files::without_bom(bytes)).context("it is not UTF-8 text")?;
        let mut table: toml::Table = parse_toml(text)?;
        let mut config = Self::default();
        let section = table
            .keys()
            .find(|key| key.eq_ignore_ascii_case("profiles"))
            .cloned();
        if let Some(profiles) = section.and_then(|key| table.remove(&key)) {
            config.add_profiles(profiles)?;
        }
        config.settings = Layer::new(table)?;
        config.profile = config.settings.take_name("profile")?;
        let names = config.profiles.keys().chain(&config.profile);
        for name in ["agent"].into_iter().chain(names.map(String::as_str)) {
            if let Some(settings) = config.settings_of(name)? {
                let check = || -> Result<()> {
                    settings.network_rules()?;
                    if let Some(file) = settings.seccomp.file() {
                        std::fs::metadata(file)
                            .with_context(|| format!("seccomp: {}", settings.seccomp))?;
                    }
                    Ok(())
                };
                check().with_context(|| format!("profile {name}"))?;
            }
        }
        Ok(config)
    }

    fn add_profiles(&mut self, profiles: toml::Value) -> Result<()> {
        const MOST_PROFILES: usize = 256;
        let toml::Value::Table(profiles) = profiles else {
            bail!("profiles: write each as a [profiles.NAME] section");
        };
        ensure!(
            profiles.len() <= MOST_PROFILES,
            "more than the limit of {MOST_PROFILES} profiles"
        );
        for (name, body) in profiles {
            let name = name.trim().to_ascii_lowercase();
            let toml::Value::Table(body) = body else {
                bail!("profiles.{name}: write it as a [profiles.{name}] section");
            };
            ensure!(
                self.layer(&name)?.is_none(),
                "profile {name} exists already; choose another name and write extends = \"{name}\""
            );
            let layer = Layer::new(body).with_context(|| format!("profile {name}"))?;
            self.profiles.insert(name, layer);
        }
        Ok(())
    }

    fn layer(&self, name: &str) -> Result<Option<Layer>> {
        match BUILTIN_PROFILES
            .iter()
            .find(|(builtin, _)| *builtin == name)
        {
            Some((_, text)) => Layer::new(parse_toml(text)?).map(Some),
            None => Ok(self.profiles.get(name).cloned()),
        }
    }

    /// `agent`, then the file's own settings, then what the profile changes. `None` is `off`.
    pub fn settings_of(&self, profile: &str) -> Result<Option<Settings>> {
        let mut chain: Vec<(String, Layer)> = Vec::new();
        let mut name = profile.to_owned();
        loop {
            let mut layer = self
                .layer(&name)?
                .with_context(|| self.unknown_profile(&name))?;
            if !self.profiles.contains_key(&name) && layer.take("harden").is_some() {
                ensure!(
                    chain.is_empty(),
                    "profile {profile} extends {name}, which has no settings"
                );
                return Ok(None);
            }
            let parent = layer
                .take_name("extends")?
                .unwrap_or_else(|| "agent".into());
            chain.push((name.clone(), layer));
            if name == "agent" {
                break;
            }
            let is_cycle = chain.iter().any(|(seen, _)| *seen == parent);
            ensure!(!is_cycle, "profile {parent} extends itself");
            name = parent;
        }
        let mut settings = Settings {
            profile: profile.into(),
            ..Settings::default()
        };
        for (name, layer) in chain.iter().rev() {
            layer
                .apply(&mut settings)
                .with_context(|| format!("profile {name}"))?;
            if name == "agent" {
                self.settings.apply(&mut settings)?;
            }
        }
        Ok(Some(settings))
    }

    /// Whether the file gives `key` a value, at its top or in any profile.
    pub(super) fn sets(&self, key: &str) -> bool {
        let layers = self.profiles.values().chain([&self.settings]);
        layers
            .flat_map(|layer| &layer.0)
            .any(|(name, _)| name == key)
    }

    fn unknown_profile(&self, name: &str) -> String {
        let builtin = BUILTIN_PROFILES.iter().map(|(name, _)| *name);
        let names: Vec<&str> = builtin
            .chain(self.profiles.keys().map(String::as_str))
            .collect();
        format!(
            "unknown profile {name:?}; the valid ones are {}",
            names.join(", ")
        )
    }
}

pub(super) fn parse_toml<T: serde::de::DeserializeOwned>(text: &str) -> Result<T> {
    toml::from_str(text).map_err(|error: toml::de::Error| {
        let offset = error.span().map_or(0, |span| span.start);
        let line = text
            .bytes()
            .take(offset)
            .filter(|byte| *byte == b'\n')
            .count()
            + 1;
        anyhow::anyhow!("line {line}: {}", error.message())
    })
}

/// Reads a file that decides the policy, and that nobody else must be able to change.
pub fn read_trusted(file: File) -> Result<Vec<u8>> {
    /// How host root's files appear inside a rootless engine's user namespace.
    const UNMAPPED: u32 = 65534;
    let found = file.metadata()?;
    let owner = found.uid();
    ensure!(
        owner == 0
            || owner == rustix::process::geteuid().as_raw()
            || (owner == UNMAPPED && caller::in_user_namespace()),
        "others can write it, as it belongs to uid {owner}; chown it to root"
    );
    ensure!(
        !found.is_file() || found.mode() & 0o022 == 0,
        "others can write it; run chmod go-w on it"
    );
    files::read_all(file, SIZE_LIMIT)
}
