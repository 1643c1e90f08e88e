use std::process::ExitCode;

use anyhow::Result;

use crate::cli::options::Global;
use crate::protect::ephemeral::Store;

#[derive(clap::Args)]
pub struct Args {
    /// The containers' ids, or their beginnings
    #[arg(value_name = "ID", required = true)]
    ids: Vec<String>,
}

pub fn run(args: Args, _: &Global) -> Result<ExitCode> {
    let store = Store::of_caller();
    args.ids.iter().try_for_each(|id| store.discard(id))?;
    Ok(ExitCode::SUCCESS)
}
