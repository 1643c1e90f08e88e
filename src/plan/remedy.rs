//! The value of a setting that would lift a restriction.

use std::fmt;
use std::path::Path;

use anyhow::Context;
use serde::de::IntoDeserializer;
use serde::{Deserialize, Serialize};

/// The settings that a remedy can name, under their keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Key {
    #[serde(rename = "allow_32bit")]
    Allow32Bit,
    AllowSyscalls,
    AllowedDomains,
    AllowedIps,
    Capabilities,
    HostPorts,
    Image,
    Landlock,
    MapOwner,
    Mounts,
    Network,
    ProtectGit,
    Seccomp,
    SetuidFiles,
    Writable,
}

/// For a list, `value` is the entry to add. It is stored and shown as `KEY=VALUE`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Remedy {
    pub key: Key,
    pub value: String,
}

impl Key {
    pub fn to(self, value: impl ToString) -> Remedy {
        let value = value.to_string();
        Remedy { key: self, value }
    }
}

impl Remedy {
    pub fn writable(path: &Path) -> Self {
        match path.parent() {
            Some(_) => Key::Writable.to(path.display()),
            None => Key::Image.to("writable"),
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(formatter)
    }
}

impl fmt::Display for Remedy {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}={}", self.key, self.value)
    }
}

impl From<Remedy> for String {
    fn from(remedy: Remedy) -> Self {
        remedy.to_string()
    }
}

impl TryFrom<String> for Remedy {
    type Error = anyhow::Error;

    fn try_from(stored: String) -> anyhow::Result<Self> {
        let (key, value) = stored.split_once('=').context("expected KEY=VALUE")?;
        let key: Result<_, serde::de::value::Error> = Key::deserialize(key.into_deserializer());
        Ok(key?.to(value))
    }
}
