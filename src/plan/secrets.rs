//! How a container's secrets are masked.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MaskStyle {
    /// `CONSTRUCT_REDACTED_<HASH>`: equal secrets get equal placeholders.
    #[default]
    Hash,
    /// `CONSTRUCT_REDACTED`.
    Fixed,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Options {
    pub mask_style: MaskStyle,
    /// Files that are always scanned, and as suspiciously as a `.env`, in `.gitignore` syntax.
    pub deny_paths: Vec<String>,
    /// Files that are never redacted, unless `deny_paths` names them too.
    pub allow_paths: Vec<String>,
    /// Environment variables that keep their values, as names or globs.
    pub passthrough_vars: Vec<String>,
    pub report: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            mask_style: MaskStyle::default(),
            deny_paths: Vec::new(),
            allow_paths: Vec::new(),
            passthrough_vars: Vec::new(),
            report: true,
        }
    }
}

/// The options with one container's random key, without which a placeholder says nothing about its secret.
#[derive(Clone, Serialize, Deserialize)]
pub struct Masker {
    pub options: Options,
    pub key: [u8; 16],
}
