//! The profiles that stand in for an engine's stock one.

use std::fs;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::compiled::Compiled;
use super::{SECURITYFS, is_listed, run_parser};

const TEMPLATE: &str = include_str!("../../../profiles/apparmor");
/// This version of the policy language does not mediate user namespaces.
const ABI_3: &str = "abi <abi/3.0>,";
const NO_MOUNTING: &str = "deny mount,";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum StandIn {
    WithNamespaces,
    WithMounting,
}

fn text(abi: &str, name: &str, mounting: &str, senders: &str) -> String {
    TEMPLATE
        .replace("@ABI@", abi)
        .replace("@MOUNTING@", mounting)
        .replace("@SENDERS@", senders)
        .replace("@NAME@", name)
}

impl StandIn {
    pub fn name(self) -> &'static str {
        match self {
            Self::WithNamespaces => "construct-runc",
            Self::WithMounting => "construct-runc-nested",
        }
    }

    /// Once for each boot, as the engines load theirs.
    pub fn load(self) -> Result<()> {
        let load = || {
            if is_listed(&format!("{} (enforce)", self.name()))? {
                return Ok(());
            }
            let mounting = match self {
                Self::WithNamespaces => NO_MOUNTING,
                Self::WithMounting => "mount, pivot_root,",
            };
            run_parser(&["--replace"], &text(ABI_3, self.name(), mounting, "")).map(drop)
        };
        load().with_context(|| format!("load the AppArmor profile {}", self.name()))
    }
}

/// Whether the loaded profile `name` denies and audits nothing that a stand-in does not.
///
/// An administrator can put any rules under an engine's name, and the kernel keeps no text. So our
/// rules are compiled as if they were that profile, and the two results are compared.
pub fn loses_nothing(name: &str) -> Result<bool> {
    let directory = fs::read_dir(format!("{SECURITYFS}/policy/profiles"))?
        .flatten()
        .map(|entry| entry.path())
        .find(|it| fs::read_to_string(it.join("name")).is_ok_and(|it| it.trim_end() == name))
        .context("it is not loaded")?;
    let loaded = fs::read(directory.join("raw_data"))?;
    let theirs = Compiled::parse(&loaded).context("its format is unknown")?;
    // Newer engines pin the language's version, and older ones take the distribution's.
    for abi in ["", ABI_3] {
        let ours = text(abi, name, NO_MOUNTING, "peer=unconfined");
        let ours = run_parser(&["--skip-kernel-load", "--stdout"], &ours)?;
        if Compiled::parse(&ours).is_some_and(|ours| ours.is_as_strict_as(&theirs)) {
            return Ok(true);
        }
    }
    Ok(false)
}
