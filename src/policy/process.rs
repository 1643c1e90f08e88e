//! Applies the policy to one process: the first, or one that `exec` starts.

use std::path::PathBuf;

use anyhow::{Context, Result};
use oci_spec::runtime::{Capability, Process};
use serde::{Deserialize, Serialize};

use super::home::{self, Home};
use super::{Host, Policy, privileges};
use crate::settings::Value;
use crate::spec::process::{set_variable, variable};

/// Paths to hide from a process and its children. Anyone may set it, as it only tightens.
pub const HIDDEN_VARIABLE: &str = "CONSTRUCT_HIDDEN";

/// What differs from one process of a container to the next.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ProcessTerms {
    /// A directory to make writable beyond the policy's places.
    pub home: Option<PathBuf>,
    /// It has to be made first.
    pub home_is_scratch: bool,
    pub hidden: Vec<PathBuf>,
    /// Firefox as root hangs unless it is refused a PID namespace.
    pub is_root_without_setfcap: bool,
}

impl Policy {
    pub fn confine(&self, process: &mut Process, host: &dyn Host) -> Result<ProcessTerms> {
        privileges::limit(process, &self.capabilities);
        let held = privileges::granted(process);
        let is_root_without = |capability| process.user().uid() == 0 && !held.contains(&capability);
        let hidden = Value::Text(
            variable(process, HIDDEN_VARIABLE)
                .unwrap_or_default()
                .into(),
        );
        let mut terms = ProcessTerms {
            hidden: hidden.paths().context(HIDDEN_VARIABLE)?,
            is_root_without_setfcap: is_root_without(Capability::Setfcap),
            ..ProcessTerms::default()
        };
        // As root, tar restores owners, and fails if it cannot.
        if is_root_without(Capability::Chown) && variable(process, "TAR_OPTIONS").is_none() {
            set_variable(process, "TAR_OPTIONS", "--no-same-owner");
        }
        let home = match home::choose(process, self, host) {
            Home::Kept(home) => home,
            Home::InImage(home, real) => {
                terms.home = Some(real);
                home
            }
            Home::Scratch(home) => {
                terms.home_is_scratch = true;
                terms.home.insert(home).clone()
            }
        };
        set_variable(process, "HOME", &home.to_string_lossy());
        Ok(terms)
    }
}
