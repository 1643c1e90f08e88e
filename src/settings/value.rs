//! A setting's value, read the same way whether TOML or a flag gave it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use oci_spec::runtime::Capability;

use crate::plan::network::Port;
use crate::plan::seccomp::{self, ProfileName};
use crate::spec::LONGEST_LIST;
use crate::support::files;

/// Each becomes a mount.
const MOST_PATHS: usize = 1024;
const MOST_PORTS: usize = 128;
const MOST_DOMAINS: usize = 10_000;

#[derive(Clone, Debug)]
pub enum Value {
    /// One value, or a list separated by commas.
    Text(String),
    List(Vec<String>),
}

impl Value {
    pub fn from_toml(value: toml::Value) -> Result<Self> {
        let text = |value| match value {
            toml::Value::String(text) => Ok(text),
            toml::Value::Boolean(flag) => Ok(flag.to_string()),
            toml::Value::Integer(number) => Ok(number.to_string()),
            other => bail!("a {} is not a valid value", other.type_str()),
        };
        Ok(match value {
            toml::Value::Array(items) => {
                Self::List(items.into_iter().map(text).collect::<Result<_>>()?)
            }
            single => Self::Text(text(single)?),
        })
    }

    pub fn text(&self) -> Result<&str> {
        match self {
            Self::Text(text) => Ok(text.trim()),
            Self::List(_) => bail!("it takes one value, not a list"),
        }
    }

    pub fn list(&self) -> Result<Vec<String>> {
        self.at_most(LONGEST_LIST, "items")
    }

    fn at_most(&self, limit: usize, what: &str) -> Result<Vec<String>> {
        let items: Vec<&str> = match self {
            Self::Text(text) => text.split(',').collect(),
            Self::List(items) => items.iter().map(String::as_str).collect(),
        };
        ensure!(
            items.len() <= limit,
            "more than the limit of {limit} {what}"
        );
        let trimmed = items.into_iter().map(str::trim);
        Ok(trimmed
            .filter(|item| !item.is_empty())
            .map(Into::into)
            .collect())
    }

    pub fn lower_case_list(&self) -> Result<Vec<String>> {
        self.list().map(lower_case)
    }

    pub fn domains(&self) -> Result<Vec<String>> {
        self.at_most(MOST_DOMAINS, "items").map(lower_case)
    }

    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T> {
        let text = self.text()?;
        let chosen = choices
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(text));
        chosen.map(|(_, value)| *value).with_context(|| {
            let names: Vec<&str> = choices.iter().map(|(name, _)| *name).collect();
            format!(
                "unknown value {text:?}; the valid ones are {}",
                names.join(", ")
            )
        })
    }

    pub fn boolean(&self) -> Result<bool> {
        self.choice(&[
            ("true", true),
            ("false", false),
            ("yes", true),
            ("no", false),
            ("on", true),
            ("off", false),
            ("1", true),
            ("0", false),
        ])
    }

    pub fn path(&self) -> Result<PathBuf> {
        container_path(self.text()?)
    }

    pub fn paths(&self) -> Result<Vec<PathBuf>> {
        self.at_most(MOST_PATHS, "paths")?
            .iter()
            .map(|item| container_path(item))
            .collect()
    }

    pub fn ports(&self) -> Result<Vec<Port>> {
        self.at_most(MOST_PORTS, "ports")?
            .iter()
            .map(|port| port.parse())
            .collect()
    }

    pub fn capabilities(&self) -> Result<Vec<Capability>> {
        const HINT: &str = "the valid ones are those of capabilities(7), \
                            such as CHOWN, SETUID or NET_BIND_SERVICE";
        let parse = |name: &String| {
            let upper = name.to_ascii_uppercase();
            let known = upper.trim_start_matches("CAP_").parse().ok();
            known.with_context(|| format!("unknown capability {name:?}; {HINT}"))
        };
        self.list()?.iter().map(parse).collect()
    }

    pub fn system_calls(&self) -> Result<Vec<String>> {
        let names = self.lower_case_list()?;
        if let Some(unknown) = names.iter().find(|name| !seccomp::is_call(name)) {
            bail!(
                "unknown system call {unknown:?}; the valid ones are those of syscalls(2), \
                 such as msgget or mq_open"
            );
        }
        Ok(names)
    }

    pub fn seccomp_profile(&self) -> Result<ProfileName> {
        let text = self.text()?;
        if Path::new(text).is_absolute() {
            return Ok(ProfileName::File(text.into()));
        }
        let mut builtin = [
            ProfileName::Chrome,
            ProfileName::Strict,
            ProfileName::Nested,
        ]
        .into_iter();
        builtin.find(|name| name.to_string().eq_ignore_ascii_case(text)).with_context(|| {
            format!("unknown value {text:?}; the valid ones are {}, or the absolute path of a profile", seccomp::BUILTIN_PROFILES.join(", "))
        })
    }
}

fn lower_case(mut items: Vec<String>) -> Vec<String> {
    items.iter_mut().for_each(|it| it.make_ascii_lowercase());
    items
}

fn container_path(text: &str) -> Result<PathBuf> {
    ensure!(
        text.starts_with('/'),
        "{text:?} is not an absolute path in the container"
    );
    Ok(files::clean(text))
}
