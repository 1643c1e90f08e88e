use std::collections::HashMap;
use std::process::ExitCode;

use anyhow::Result;

use super::run::start_and_attend;
use crate::cli::options::Global;
use crate::runtime::parent::{self, Attachment, CreateOptions};
use crate::setup::sandbox::Sandbox;
use crate::spec;
use crate::support::logging;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Network {
    /// Loopback only, or what the `network` setting allows
    None,
    /// The host's network
    Host,
}

#[derive(clap::Args)]
pub struct Args {
    /// What the command can reach
    #[arg(long, value_enum, default_value = "none", ignore_case = true)]
    network: Network,
    /// The command [default: your shell]
    #[arg(trailing_var_arg = true)]
    command: Vec<String>,
}

pub fn run(args: Args, global: &Global) -> Result<ExitCode> {
    parent::seal::ensure()?;
    let mut settings = global.settings(&HashMap::new())?;
    let sandbox = Sandbox::prepare(
        args.command,
        args.network == Network::Host,
        settings.as_mut(),
    )?;
    let (plan, first) = global.plan(spec::Config::load(sandbox.bundle())?, settings, None)?;
    let attachment = Attachment::default();
    let options = CreateOptions {
        systemd_cgroup: false,
        is_sandbox: true,
        ..global.create_options(&sandbox.id, &attachment, false)
    };
    let created = parent::create(&options, &plan, first)?;
    let overlay = created.container.state.overlay.clone();
    let status = start_and_attend(created, false);
    if overlay.is_some_and(|overlay| overlay.is_kept()) {
        logging::tell(&format!(
            "the changes are kept; see `construct-runc diff {0}`, then `apply {0}` or `discard {0}`",
            sandbox.id
        ));
    }
    status
}
