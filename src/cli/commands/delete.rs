use std::process::ExitCode;

use anyhow::{Result, bail};

use crate::cli::options::Global;
use crate::runtime::parent;
use crate::runtime::state::{Container, Missing, Status};

#[derive(clap::Args)]
pub struct Args {
    /// Kill the container if it is still running, and accept that there is none
    #[arg(short, long)]
    force: bool,
    /// The container's id
    id: String,
}

pub fn run(args: Args, global: &Global) -> Result<ExitCode> {
    match delete(&args, global) {
        Err(error) if args.force && error.is::<Missing>() => Ok(ExitCode::SUCCESS),
        deleted => deleted.map(|()| ExitCode::SUCCESS),
    }
}

fn delete(args: &Args, global: &Global) -> Result<()> {
    let mut container = Container::unread(&global.root(), &args.id)?;
    // Before the lock: a `create` that hangs in a hook holds it until its process is gone.
    if args.force && container.reload().is_ok() {
        parent::kill_all(&container)?;
    }
    match container.lock() {
        // `create` died before it saved anything, and so before it made anything else.
        Err(error) if error.is::<Missing>() && !container.is_removed() => {
            return container.remove();
        }
        locked => locked?,
    }
    match container.status()? {
        status @ (Status::Running | Status::Paused) if !args.force => {
            bail!(
                "cannot delete container {} that is not stopped: {status}",
                args.id
            )
        }
        _ => parent::destroy(container),
    }
}
