use std::collections::HashMap;
use std::process::ExitCode;

use anyhow::Result;

use super::print;
use crate::cli::options::Global;
use crate::setup::doctor::{self, Invocation, probe};

#[derive(clap::Args)]
pub struct Args {
    /// Print the checks as JSON
    #[arg(long)]
    json: bool,
    /// The part that runs in the trial container
    #[arg(long, hide = true)]
    probe: bool,
}

pub fn run(args: Args, global: &Global) -> Result<ExitCode> {
    if args.probe {
        return print(serde_json::to_string(&probe::run()?)?);
    }
    let diagnosis = doctor::examine(
        &Invocation {
            root: global.root(),
            config: global.config.as_deref(),
            assignments: &global.assignments,
        },
        global.settings(&HashMap::new()),
    );
    if args.json {
        print(serde_json::to_string_pretty(&diagnosis)?)?;
    } else {
        print(&diagnosis)?;
    }
    Ok(ExitCode::from(u8::from(!diagnosis.can_run)))
}
