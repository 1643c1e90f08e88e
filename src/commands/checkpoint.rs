use std::process::ExitCode;

use anyhow::Result;

use crate::cli::Global;
use crate::state::Container;
use crate::{criu, launch};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    dump: criu::Dump,
    /// The container's id
    id: String,
}

pub fn run(args: Args, global: &Global) -> Result<ExitCode> {
    let container = Container::open_locked(&global.root(), &args.id)?;
    criu::checkpoint(&container, &args.dump)?;
    if args.dump.ends_container() {
        launch::destroy(container)?;
    }
    Ok(ExitCode::SUCCESS)
}
