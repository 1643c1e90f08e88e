//! What keeps a browser from its own sandbox.

use serde::{Deserialize, Serialize};

use super::seccomp::Kept;
use crate::support::apparmor::program;
use crate::support::kernel::NamespaceLimit;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Obstacle {
    OurSeccomp {
        profile: String,
        calls: Vec<String>,
    },
    EngineSeccomp {
        calls: Vec<String>,
        kept: Option<Kept>,
        is_kubernetes: bool,
    },
    AppArmor {
        profile: String,
    },
    /// The host gives user namespaces to no process without a profile.
    NoAppArmorProfile {
        is_asked_for: bool,
    },
    Sysctl(NamespaceLimit),
    Root,
}

impl Obstacle {
    pub fn cause(&self) -> String {
        match self {
            Self::OurSeccomp { profile, calls } => {
                format!("seccomp = {profile} denies {}", calls.join(", "))
            }
            Self::EngineSeccomp { calls, kept, .. } => {
                let why = kept
                    .as_ref()
                    .map(|why| format!(", and does not yield as {why}"));
                format!(
                    "the engine's seccomp profile denies {}{}",
                    calls.join(", "),
                    why.unwrap_or_default()
                )
            }
            Self::AppArmor { profile } => format!(
                "the AppArmor profile {profile} denies user namespaces, and stays as it is not known to be stock"
            ),
            Self::NoAppArmorProfile { .. } => format!(
                "{} is 1, and the container has no AppArmor profile",
                program::RESTRICTION
            ),
            Self::Sysctl(limit) => format!("{} is 0", limit.sysctl),
            Self::Root => "Chromium refuses its sandbox as root".into(),
        }
    }

    pub fn remedy(&self) -> String {
        match self {
            Self::OurSeccomp { .. } => "set seccomp=chrome".into(),
            Self::EngineSeccomp { is_kubernetes, .. } => format!(
                "allow those calls in it, or {}, which leaves ours in force",
                if *is_kubernetes {
                    "set seccompProfile.type: Unconfined"
                } else {
                    "give the engine --security-opt seccomp=unconfined"
                }
            ),
            Self::AppArmor { .. } => {
                "add the rules `userns,` and `capability sys_admin sys_chroot,` to it".into()
            }
            Self::NoAppArmorProfile { is_asked_for: true } => {
                "leave the container the engine's own AppArmor profile".into()
            }
            Self::NoAppArmorProfile { .. } => "run `sudo construct-runc install apparmor`".into(),
            Self::Sysctl(limit) => limit.remedy(),
            Self::Root => "run as another user, such as with --user 1000".into(),
        }
    }
}
