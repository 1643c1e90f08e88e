//! The settings that are a choice among words. Each runs from the tightest to the loosest.

use serde::{Deserialize, Serialize};

use super::declare::Stored;
use crate::plan::network::Port;
use crate::plan::seccomp::ProfileName;
use crate::plan::{Access, Origin};

pub use crate::plan::network::Mode as NetworkMode;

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

impl Stored for Landlock {}
impl Stored for OtherMounts {}
impl Stored for MapOwner {}
impl Stored for NetworkMode {}
impl Stored for ProfileName {}

impl Stored for Vec<Port> {
    fn entries(&self) -> Option<Vec<String>> {
        Some(self.iter().map(ToString::to_string).collect())
    }
}

/// The terms of a mount that `sandbox` makes. It has judged the source, so the policy need not guess what that is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Provided {
    pub origin: Origin,
    pub access: Access,
    pub reason: &'static str,
}
