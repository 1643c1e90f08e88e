//! The settings that are a choice among words. Each runs from the tightest to the loosest.

use serde::{Deserialize, Serialize};

use super::declare::Stored;
use crate::plan::seccomp::ProfileName;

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
