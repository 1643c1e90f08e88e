//! What keeps a browser from its own sandbox, and the AppArmor profile that lets it have one.

use oci_spec::runtime::Process;
use serde::{Deserialize, Serialize};

use super::{Host, Policy, engine};
use crate::plan::seccomp::{BrowserDenials, Kept};
use crate::spec::{Config, non_empty};
use crate::support::apparmor::{StandIn, program};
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

/// Swaps a stock profile that is in an inner sandbox's way for one of ours.
pub(super) fn decide_apparmor(config: &mut Config, policy: &mut Policy, host: &dyn Host) {
    let obstacles = policy.browser_obstacles.get_or_insert_default();
    // Nothing that AppArmor allows would get past this profile.
    if policy.settings.seccomp == "strict" {
        return;
    }
    obstacles.extend(host.namespace_limit().map(Obstacle::Sysctl));
    let name = match non_empty(config.process.apparmor_profile()) {
        asked @ (None | Some("unconfined")) => {
            let is_asked_for = asked.is_some();
            if host.denies_namespaces_without_profile(is_asked_for) {
                obstacles.push(Obstacle::NoAppArmorProfile { is_asked_for });
            }
            return;
        }
        Some(name) => name.to_owned(),
    };
    let Some(examined) = host.examine_apparmor(&name) else {
        return;
    };
    let stand_in = if policy.settings.seccomp == "nested" && examined.denies_mounting {
        StandIn::WithMounting
    } else if examined.denies_namespaces {
        StandIn::WithNamespaces
    } else {
        return;
    };
    if examined.is_stock {
        config
            .process
            .set_apparmor_profile(Some(stand_in.name().into()));
        policy.apparmor = Some(stand_in);
        let reason = "the stock profile's denials, but for what an inner sandbox needs";
        return policy.note("AppArmor", name, stand_in.name(), reason);
    }
    if examined.denies_namespaces {
        obstacles.push(Obstacle::AppArmor {
            profile: name.clone(),
        });
    }
    if stand_in == StandIn::WithMounting {
        policy.notices.push(format!(
            "bubblewrap will not work: the AppArmor profile {name} keeps it from mounting, and stays \
             as it is not known to be stock; remove any `deny mount,` from it, and add `mount,` and `pivot_root,`"
        ));
    }
    policy.note(
        "AppArmor",
        &name,
        &name,
        "it may hold an administrator's rules",
    );
}

impl Policy {
    /// Completes the obstacles with those of the first process, and tells the user of them.
    pub fn judge_browser(&mut self, config: &Config, process: &Process, denials: BrowserDenials) {
        let names = |calls: &[&str]| calls.iter().map(|&call| call.into()).collect();
        let mut obstacles = Vec::new();
        if !denials.ours.is_empty() {
            obstacles.push(Obstacle::OurSeccomp {
                profile: self.settings.seccomp.clone(),
                calls: names(&denials.ours),
            });
        }
        if !denials.engine.is_empty() {
            obstacles.push(Obstacle::EngineSeccomp {
                calls: names(&denials.engine),
                kept: denials.kept,
                is_kubernetes: engine::is_kubernetes(config) && !engine::is_podman(config),
            });
        }
        obstacles.extend(self.browser_obstacles.take().unwrap_or_default());
        // Whoever chose settings without a browser needs no reminder, and Chromium names root itself.
        if denials.ours.is_empty() {
            self.notices.extend(obstacles.iter().map(|obstacle| {
                format!(
                    "a browser's sandbox will not work: {}; {}",
                    obstacle.cause(),
                    obstacle.remedy()
                )
            }));
        }
        if process.user().uid() == 0 {
            obstacles.push(Obstacle::Root);
        }
        if obstacles.is_empty() {
            self.note(
                "browser sandbox",
                "",
                "works",
                "nothing denies what it needs",
            );
        }
        for obstacle in &obstacles {
            let reason = format!("{}; {}", obstacle.cause(), obstacle.remedy());
            self.note("browser sandbox", "", "will not work", reason);
        }
        self.browser_obstacles = Some(obstacles);
    }
}
