//! Decides what a container may do. The plan is a pure function of the spec, the settings and the
//! answers of a [`Host`], and has a reason for each decision.

mod browser;
mod engine;
pub mod entry;
pub mod facts;
mod home;
pub mod host;
mod image;
mod judge;
mod kernel;
mod landlock;
mod mounts;
mod origin;
mod owner;
mod privileges;
mod process;
pub mod project;
mod protection;
mod sockets;
pub mod system;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;

pub use facts::Host;
pub use kernel::is_the_hosts;
pub use owner::mode_lets;
pub use privileges::granted as granted_capabilities;
pub use process::plan_exec;
pub use protection::{Protection, Survey};

use crate::plan::seccomp::Profile;
use crate::plan::secrets::Masker;
use crate::plan::{Confinement, IfAbsent, Plan, ProcessPlan};
use crate::settings::Settings;
use crate::spec::Config;

/// What the rules read and write while they decide.
#[derive(Default)]
pub struct Policy {
    pub settings: Settings,
    /// What has been decided so far.
    pub plan: Confinement,
    pub masker: Option<Masker>,
    seccomp_file: Option<Profile>,
    /// The paths to cover, each with its reason.
    pub hidden: BTreeMap<PathBuf, (&'static str, IfAbsent)>,
    /// The engine asked for the host's IPC namespace, and the container gets a private one.
    replaces_hosts_ipc: bool,
}

/// The plans of a container and of its first process. The profile `off` has no `settings`.
/// `notify` is the directory of the socket through which the container reaches systemd.
pub fn decide(
    mut spec: Config,
    settings: Option<Settings>,
    notify: Option<&Path>,
    protections: &[Box<dyn Protection + '_>],
    host: &dyn Host,
) -> Result<(Plan, ProcessPlan)> {
    let decide = || {
        let mut plan = match settings {
            Some(settings) => harden(spec, settings, notify, protections, host)?,
            None => {
                spec.mounts.extend(notify.map(mounts::for_notify));
                Plan::unconfined(spec)
            }
        };
        let first = process::plan_first(&mut plan, host)?;
        Ok((plan, first))
    };
    let decided = decide();
    // A refusal may rest on a failed look-up as well.
    host.ensure_certain().and(decided)
}

fn harden(
    mut spec: Config,
    settings: Settings,
    notify: Option<&Path>,
    protections: &[Box<dyn Protection + '_>],
    host: &dyn Host,
) -> Result<Plan> {
    let mut policy = Policy::default();
    policy.plan.settings = Some(serde_json::value::to_raw_value(&settings)?);
    policy.plan.distrusts_annotations = !settings.trust_annotations;
    let hide = |path: &PathBuf| {
        (
            path.clone(),
            ("the `hidden` setting names it", IfAbsent::Tell),
        )
    };
    policy.hidden = settings.hidden.iter().map(hide).collect();
    policy.settings = settings;

    if policy.plan.distrusts_annotations {
        engine::refuse_foreign_unit_properties(&spec)?;
    }
    for protection in protections {
        protection.begin(&mut spec, &mut policy, host)?;
    }
    privileges::decide(&spec, &mut policy, host)?;
    browser::decide_apparmor(&mut spec, &mut policy, host);
    landlock::decide(&spec, &mut policy, host)?;
    kernel::decide(&mut spec, &mut policy, host)?;
    mounts::decide(&mut spec, &mut policy, notify, protections, host)?;
    image::decide(&spec, &mut policy, host)?;
    Ok(Plan {
        spec,
        confinement: policy.plan,
        masker: policy.masker,
        seccomp_file: policy.seccomp_file,
    })
}
