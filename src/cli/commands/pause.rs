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
    let container = Container::open_locked(&global.root(), &args.id)?;
    match container.status()? {
        Status::Created | Status::Running => container.cgroup()?.freeze()?,
        status => bail!("container not running: it is {status}"),
    }
    Ok(ExitCode::SUCCESS)
}
