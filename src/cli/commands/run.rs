use std::process::ExitCode;

use anyhow::Result;

use super::create;
use crate::cli::options::Global;
use crate::runtime::parent::notify::Relay;
use crate::runtime::parent::{self, Created};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    create: create::Args,
    /// Return once the container has started
    #[arg(short, long)]
    detach: bool,
    /// Do not delete the container when it exits
    #[arg(long)]
    keep: bool,
    /// Leave the container's orphaned processes to the host's init
    #[arg(long)]
    no_subreaper: bool,
}

pub fn run(args: Args, global: &Global) -> Result<ExitCode> {
    if !args.detach && !args.no_subreaper {
        nix::sys::prctl::set_child_subreaper(true)?;
    }
    start_and_attend(
        create::create(&args.create, global, args.detach)?,
        args.keep,
    )
}

fn start_and_attend(created: Created, keep: bool) -> Result<ExitCode> {
    let Created {
        container,
        init,
        foreground,
        ..
    } = created;
    let is_detached = foreground.is_none();
    let live = || -> Result<u8> {
        let relay = Relay::listen(&container)?;
        parent::start(&container, &init)?;
        parent::run_poststart_hooks(&container)?;
        let Some(foreground) = foreground else {
            relay
                .map(|relay| relay.forward_readiness(&init, init.pid))
                .transpose()?;
            return Ok(0);
        };
        std::thread::scope(|scope| {
            if let Some(relay) = relay {
                std::thread::Builder::new().spawn_scoped(scope, || {
                    relay.forward_readiness(&init, std::process::id() as i32)
                })?;
            }
            // Without a PID namespace, what the command left behind would hold its streams open.
            foreground.attend(&init, || drop(parent::kill_all(&container)))
        })
    };
    let status = live();
    if keep || (is_detached && status.is_ok()) {
        return status.map(ExitCode::from);
    }
    let destroyed = parent::lock_and_destroy(container);
    let status = status?;
    destroyed.map(|()| ExitCode::from(status))
}
