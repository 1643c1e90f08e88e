use std::process::ExitCode;

use anyhow::Result;

use crate::cli::options::Global;
use crate::runtime::state::Container;
use crate::runtime::{criu, parent};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    dump: criu::Dump,
    /// The container's id
    id: String,
}

pub fn run(args: Args, global: &Global) -> Result<ExitCode> {
    // Not locked: with --lazy-pages CRIU waits for a restore, and `delete --force` must not.
    let container = Container::open(&global.root(), &args.id)?;
    criu::checkpoint(&container, &args.dump)?;
    if args.dump.ends_container() {
        // A foreground `run` may have been quicker.
        parent::lock_and_destroy(container)?;
    }
    Ok(ExitCode::SUCCESS)
}
