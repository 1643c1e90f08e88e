//! What keeps a browser from its own sandbox, and the AppArmor profile that lets it have one.

use super::{Host, Policy, engine};
use crate::plan::Confinement;
use crate::plan::browser::Obstacle;
use crate::plan::seccomp::{BrowserDenials, ProfileName};
use crate::spec::{Config, non_empty};
use crate::support::apparmor::StandIn;

/// Swaps a stock profile that is in an inner sandbox's way for one of ours.
pub(super) fn decide_apparmor(config: &mut Config, policy: &mut Policy, host: &dyn Host) {
    let obstacles = policy.plan.browser_obstacles.get_or_insert_default();
    // Nothing that AppArmor allows would get past this profile.
    if policy.settings.seccomp == ProfileName::Strict {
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
    let stand_in = if policy.settings.seccomp == ProfileName::Nested && examined.denies_mounting {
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
        policy.plan.apparmor = Some(stand_in);
        let reason = "the stock profile's denials, but for what an inner sandbox needs";
        policy.plan.note("AppArmor", name, stand_in.name(), reason);
        return;
    }
    if examined.denies_namespaces {
        obstacles.push(Obstacle::AppArmor {
            profile: name.clone(),
        });
    }
    if stand_in == StandIn::WithMounting {
        policy.plan.notices.push(format!(
            "bubblewrap will not work: the AppArmor profile {name} keeps it from mounting, and stays \
             as it is not known to be stock; remove any `deny mount,` from it, and add `mount,` and `pivot_root,`"
        ));
    }
    policy.plan.note(
        "AppArmor",
        &name,
        &name,
        "it may hold an administrator's rules",
    );
}

/// Completes the obstacles with those of the first process, and tells the user of them.
pub fn judge(config: &Config, denials: BrowserDenials, plan: &mut Confinement) {
    let names = |calls: &[&str]| calls.iter().map(|&call| call.into()).collect();
    let mut obstacles = Vec::new();
    if !denials.ours.is_empty() {
        obstacles.push(Obstacle::OurSeccomp {
            profile: plan.seccomp.profile.to_string(),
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
    obstacles.extend(plan.browser_obstacles.take().unwrap_or_default());
    // Whoever chose settings without a browser needs no reminder, and Chromium names root itplan.
    if denials.ours.is_empty() {
        plan.notices.extend(obstacles.iter().map(|obstacle| {
            format!(
                "a browser's sandbox will not work: {}; {}",
                obstacle.cause(),
                obstacle.remedy()
            )
        }));
    }
    if config.process.user().uid() == 0 {
        obstacles.push(Obstacle::Root);
    }
    if obstacles.is_empty() {
        plan.note(
            "browser sandbox",
            "",
            "works",
            "nothing denies what it needs",
        );
    }
    for obstacle in &obstacles {
        let reason = format!("{}; {}", obstacle.cause(), obstacle.remedy());
        plan.note("browser sandbox", "", "will not work", reason);
    }
    plan.browser_obstacles = Some(obstacles);
}
