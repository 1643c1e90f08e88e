use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use super::print;
use crate::cli::options::Global;
use crate::inspect::summary::Summary;
use crate::inspect::{Subject, json};
use crate::settings::Settings;

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Show what `create` would decide for this bundle, and start nothing
    #[arg(short, long, value_name = "DIR", conflicts_with = "id")]
    bundle: Option<PathBuf>,
    /// The container's id, or its start
    #[arg(required_unless_present = "bundle")]
    id: Option<String>,
}

pub fn run(args: Args, global: &Global) -> Result<ExitCode> {
    let show = |summary: Summary| {
        print(if args.json {
            json(&summary)?
        } else {
            summary.text()
        })
    };
    let Some(bundle) = &args.bundle else {
        let subject = Subject::find(&global.root(), args.id.as_deref().unwrap_or_default())?;
        return show(Summary::of(&subject));
    };
    let plan = global.plan_bundle(bundle, None)?.0.confinement;
    show(Summary::new(&plan, None, &Settings::of(&plan)?))
}
