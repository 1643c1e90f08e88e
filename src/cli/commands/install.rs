use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use nix::sys::stat::Mode;

use super::print;
use crate::cli::options::Global;
use crate::setup::install::{Change, Edits, Engine, NAMES, Site, Target};
use crate::support::escape::printable;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// Register the program at PATH, and do not copy this one
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
}

pub fn run(Args { target, binary }: Args, global: &Global) -> Result<ExitCode> {
    ensure!(
        global.profile.is_none() && global.config.is_none() && global.assignments.is_empty(),
        "install does not record --profile, --config or --set; put the settings in {}",
        crate::support::dirs::SYSTEM_CONFIG
    );
    let site = target.site()?;
    let plan = target.plan_install(&site, binary.as_deref())?;
    let unchanged = format!(
        "{} has construct-runc already; nothing to change",
        target.name()
    );
    if !carry_out(&plan, &target, &site, &unchanged)? {
        return Ok(ExitCode::SUCCESS);
    }
    let [default, others @ ..] = NAMES;
    let usage = match target.engine() {
        Some(Engine::Docker) => format!("docker run --runtime={default} IMAGE"),
        Some(Engine::Podman) => format!("podman --runtime={default} run IMAGE"),
        Some(Engine::Containerd | Engine::Crio) => {
            format!("a RuntimeClass with `handler: {default}`")
        }
        None => format!("{default} sandbox"),
    };
    print(format_args!(
        "Use it with: {usage}\nOther profiles: {}",
        others.join(", ")
    ))
}

/// Shows or makes the changes. Returns whether it made any.
pub fn carry_out(plan: &Edits, target: &Target, site: &Site, unchanged: &str) -> Result<bool> {
    let writes = !target.dry_run && !plan.changes.is_empty();
    if writes {
        plan.changes.iter().try_for_each(Change::check_access)?;
        // Rootless engines must be able to enter the directories that root makes.
        nix::sys::stat::umask(Mode::from_bits_truncate(0o022));
    }
    for change in &plan.changes {
        print(if writes {
            change.apply()?
        } else {
            change.preview()
        })?;
    }
    if plan.changes.is_empty() {
        print(unchanged)?;
    }
    for note in &plan.notes {
        print(format_args!("Note: {}", printable(note)))?;
    }
    let edits_config = plan
        .changes
        .iter()
        .any(|change| matches!(change, Change::Edit { .. }));
    if writes
        && edits_config
        && let Some(engine) = target.engine()
        && let Some(command) = engine.reload_command(site, plan.needs_restart)
    {
        print(format_args!("Now run: {command}"))?;
    }
    Ok(writes)
}
