//! Applies the plan to one process: the first, or one that `exec` starts.

use anyhow::{Context, Result, ensure};
use oci_spec::runtime::{Capability, Process};

use super::{Host, Protection, browser, home, privileges};
use crate::plan::seccomp::{BrowserDenials, Filter, Hardening, Verdict};
use crate::plan::{
    Action, Confinement, IfAbsent, LandlockRule, Origin, Place, Plan, ProcessPlan, Step,
};
use crate::settings::Value;
use crate::spec::process::{self, set_variable, variable};

/// Paths to hide from a process and its children. Anyone may set it, as it only tightens.
const HIDDEN_VARIABLE: &str = "CONSTRUCT_HIDDEN";

/// Also adds to `plan` what follows from its first process.
pub(super) fn plan_first(plan: &mut Plan, host: &dyn Host) -> Result<ProcessPlan> {
    let (mut first, denials) = confine(plan, plan.spec.process.clone(), IfAbsent::Tell, host)?;
    let confinement = &mut plan.confinement;
    let (true, Some(filter)) = (confinement.is_hardened(), &first.filter) else {
        return Ok(first);
    };
    confinement.steps.append(&mut first.steps);
    confinement.seccomp.root_without_setfcap = is_root_without(&first.process, Capability::Setfcap);
    browser::judge(&plan.spec, denials, confinement);
    let mut calls = confinement.seccomp.allowed_calls.clone();
    calls.retain(|call| filter.verdict(call, [0; 6]).is_some_and(Verdict::denies));
    if let Some(call) = calls.first() {
        confinement.notices.push(format!(
            "allow_syscalls names {}, which another rule still denies, most likely the \
             engine's; `construct-runc why ID {call}` names it until the container is deleted",
            calls.join(", ")
        ));
    }
    Ok(first)
}

/// `host` has the running container as its image.
pub fn plan_exec(
    plan: &Plan,
    mut process: Process,
    protections: &[Box<dyn Protection + '_>],
    host: &dyn Host,
) -> Result<ProcessPlan> {
    process::validate(&process)?;
    process::inherit(&mut process, &plan.spec.process);
    // `docker exec --privileged` asks to be unconfined.
    if plan.confinement.is_hardened() {
        process.set_apparmor_profile(plan.spec.process.apparmor_profile().clone());
    }
    for protection in protections {
        protection.on_exec(&mut process, plan);
    }
    // A hidden path that was made later would be in plain sight, and nobody would see a notice.
    let confined = confine(plan, process, IfAbsent::Fail, host);
    Ok(host.ensure_certain().and(confined)?.0)
}

fn is_root_without(process: &Process, capability: Capability) -> bool {
    process.user().uid() == 0 && !privileges::granted(process).contains(&capability)
}

/// The one way by which the first process and every `exec` get their confinement.
fn confine(
    plan: &Plan,
    mut process: Process,
    if_absent: IfAbsent,
    host: &dyn Host,
) -> Result<(ProcessPlan, BrowserDenials)> {
    let confinement = &plan.confinement;
    let hidden = hiding_steps(confinement, &process, if_absent)?;
    let mut landlock = confinement.landlock;
    // A hidden path is only hidden while a Landlock domain closes the other processes' `/proc/PID/root`.
    landlock.abstract_sockets |= !hidden.is_empty() && !landlock.files;

    let engine = plan.spec.linux.seccomp().as_ref();
    let (mut steps, mut denials) = (Vec::new(), BrowserDenials::default());
    let filter = if confinement.is_hardened() {
        privileges::limit(&mut process, &confinement.capabilities);
        // As root, tar restores owners, and fails if it cannot.
        if is_root_without(&process, Capability::Chown)
            && variable(&process, "TAR_OPTIONS").is_none()
        {
            set_variable(&mut process, "TAR_OPTIONS", "--no-same-owner");
        }
        let (home, step) = home::choose(&process, confinement, host);
        set_variable(&mut process, "HOME", &home.to_string_lossy());
        steps.extend(step.into_iter().chain(hidden));
        confinement.with_seccomp(plan.seccomp_file.as_ref(), |ours| {
            let ours = Hardening {
                root_without_setfcap: is_root_without(&process, Capability::Setfcap),
                log_denials: host.audits(),
                ..ours
            };
            let filter = Filter::compile(engine, Some(&ours))?;
            if let Some(filter) = &filter {
                denials = BrowserDenials::find(filter, engine, &ours)?;
            }
            Ok(filter)
        })
    } else {
        ensure!(
            hidden.is_empty(),
            "the profile off cannot enforce {HIDDEN_VARIABLE}; unset it, or choose another profile"
        );
        Filter::compile(engine, None)
    };
    let rule = |Step { place, .. }: &Step| {
        Some(LandlockRule {
            grant: place.grant?,
            path: place.path.clone(),
            follows_links: place.origin != Origin::Image,
        })
    };
    let is_another_user = process.user().uid() != plan.spec.process.user().uid();
    let planned = ProcessPlan {
        filter: filter.context("seccomp")?,
        landlock,
        landlock_rules: confinement
            .shared_steps()
            .chain(&steps)
            .filter_map(rule)
            .collect(),
        unmaps_owners: is_another_user && plan.mounts().any(|(_, mount, _)| mount.owner_mapped),
        process,
        steps,
    };
    Ok((planned, denials))
}

fn hiding_steps(
    confinement: &Confinement,
    process: &Process,
    if_absent: IfAbsent,
) -> Result<Vec<Step>> {
    let listed = Value::Text(
        variable(process, HIDDEN_VARIABLE)
            .unwrap_or_default()
            .into(),
    );
    let hide = |path: &std::path::PathBuf| {
        let beneath = confinement.step_for(path).map(|step| &step.place);
        let place = Place::cover(path, beneath, &format!("{HIDDEN_VARIABLE} names it"));
        Action::Hide {
            if_absent,
            pins: true,
        }
        .at(place)
    };
    Ok(listed
        .paths()
        .context(HIDDEN_VARIABLE)?
        .iter()
        .map(hide)
        .collect())
}
