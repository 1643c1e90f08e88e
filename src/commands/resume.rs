use std::process::ExitCode;

use anyhow::{Result, bail};

use crate::cli::Global;

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args, _: &Global) -> Result<ExitCode> {
    bail!("resume is not built yet")
}
