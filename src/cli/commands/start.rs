use std::process::ExitCode;

use anyhow::{Result, bail};

use crate::cli::options::Global;
use crate::runtime::parent;
use crate::runtime::parent::notify::Relay;
use crate::runtime::state::{Container, Status};

#[derive(clap::Args)]
pub struct Args {
    /// The container's id
    id: String,
}

pub fn run(args: Args, global: &Global) -> Result<ExitCode> {
    let container = Container::open_locked(&global.root(), &args.id)?;
    let init = match (container.running()?, container.status()?) {
        (Some(init), Status::Created) => init,
        (None, _) | (_, Status::Stopped) => bail!("cannot start a container that has stopped"),
        (_, Status::Running) => bail!("cannot start an already running container"),
        (_, other) => bail!("cannot start a container in the {other} state"),
    };
    let relay = Relay::listen(&container)?;
    parent::start(&container, &init)?;
    if let Err(failure) = parent::run_poststart_hooks(&container) {
        return parent::lock_and_destroy(container).and(Err(failure));
    }
    relay
        .map(|relay| relay.forward_readiness(&init, init.pid))
        .transpose()?;
    Ok(ExitCode::SUCCESS)
}
