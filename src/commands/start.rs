use std::process::ExitCode;

use anyhow::{Result, bail};

use crate::launch::{self, notify::Relay};
use crate::options::Global;
use crate::state::{Container, Status};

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
    launch::start(&container, &init)?;
    if let Err(failure) = launch::run_poststart_hooks(&container) {
        return launch::lock_and_destroy(container).and(Err(failure));
    }
    relay
        .map(|relay| relay.forward_readiness(&init, init.pid))
        .transpose()?;
    Ok(ExitCode::SUCCESS)
}
