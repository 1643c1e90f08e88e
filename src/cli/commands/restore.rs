use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::cli::options::Global;
use crate::runtime::criu;
use crate::runtime::parent::{self, Attachment, Created};
use crate::runtime::state::validate_id;
use crate::settings::Settings;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    restore: criu::Restore,
    /// Directory that holds config.json
    #[arg(short, long, value_name = "DIR", default_value = ".")]
    bundle: PathBuf,
    /// Socket that receives the master of the container's terminal
    #[arg(long, value_name = "PATH")]
    console_socket: Option<PathBuf>,
    /// File to write the process's id to
    #[arg(long, value_name = "PATH")]
    pid_file: Option<PathBuf>,
    /// Return once the container is running
    #[arg(short, long)]
    detach: bool,
    /// Leave the container's orphaned processes to the host's init
    #[arg(long)]
    no_subreaper: bool,
    // containerd writes `-no-subreaper` with one dash, which reads as `-n` with a value.
    #[arg(short = 'n', hide = true, value_parser = ["o-subreaper"])]
    no_subreaper_with_one_dash: Option<String>,
    /// Ignored: CRIU always uses pivot_root
    #[arg(long)]
    no_pivot: bool,
    /// A name for the container, unique under --root
    id: String,
}

pub fn run(args: Args, global: &Global) -> Result<ExitCode> {
    validate_id(&args.id)?;
    let no_subreaper = args.no_subreaper || args.no_subreaper_with_one_dash.is_some();
    if !args.detach && !no_subreaper {
        nix::sys::prctl::set_child_subreaper(true)?;
    }
    let (plan, first) = global.plan_bundle(&args.bundle, Some(&args.id))?;
    let attachment = Attachment {
        console_socket: args.console_socket,
        pid_file: args.pid_file,
        ..Attachment::default()
    };
    let options = global.create_options(&args.id, &attachment, args.detach);
    let Created {
        container,
        init,
        foreground,
        ..
    } = criu::restore(&options, &args.restore, &plan, first, compare_settings)?;
    let Some(foreground) = foreground else {
        return Ok(ExitCode::SUCCESS);
    };
    container.unlock()?;
    let status = foreground.attend(&init, || drop(parent::kill_all(&container)));
    // Another checkpoint, or `delete`, may have removed it meanwhile.
    parent::lock_and_destroy(container)?;
    status.map(ExitCode::from)
}

fn compare_settings(then: Option<&RawValue>, now: Option<&RawValue>) -> Result<()> {
    let parse = |saved: Option<&RawValue>| saved.map(Settings::deserialize).transpose();
    let (then, now) = match (parse(then)?, parse(now)?) {
        (None, None) => return Ok(()),
        (Some(then), Some(now)) => (then, now),
        (Some(then), None) => bail!(
            "the checkpoint was hardened by the profile {}, and would be restored with less; \
             restore it under the same profile and settings",
            then.profile
        ),
        (None, Some(now)) => bail!(
            "the checkpoint's processes lack the hardening of the profile {}, and a restore \
             cannot add it; restore them under --profile off",
            now.profile
        ),
    };
    if let Some(key) = now.loosens(&then) {
        bail!("the setting {key} is looser than at the checkpoint; restore with the same settings");
    }
    if let Some(key) = then.loosens(&now) {
        bail!("the setting {key} is tighter than at the checkpoint, and a restore cannot apply it");
    }
    Ok(())
}
