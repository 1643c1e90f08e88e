use std::process::ExitCode;

use anyhow::{Result, bail};

use crate::cli::options::Global;
use crate::runtime::state::{Container, Status};

#[derive(clap::Args)]
pub struct Args {
    /// The container's id
    id: String,
}

pub fn run(args: Args, global: &Global) -> Result<ExitCode> {
    // No lock: its holder may be waiting for a frozen process.
    let container = Container::open(&global.root(), &args.id)?;
    match container.status()? {
        Status::Paused => container.cgroup()?.thaw()?,
        status => bail!("container not paused: it is {status}"),
    }
    Ok(ExitCode::SUCCESS)
}
