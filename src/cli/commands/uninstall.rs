use std::process::ExitCode;

use anyhow::Result;

use super::install::carry_out;
use crate::cli::options::Global;
use crate::setup::install::Target;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,
}

pub fn run(Args { target }: Args, _: &Global) -> Result<ExitCode> {
    let site = target.site()?;
    let plan = target.plan_uninstall(&site)?;
    let unchanged = format!("found nothing of `install {}` to remove", target.name());
    carry_out(&plan, &target, &site, &unchanged)?;
    Ok(ExitCode::SUCCESS)
}
