use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use super::print;
use crate::cli::options::Global;
use crate::protect::ephemeral::{Obstacle, Selection, Store, short_id};
use crate::support::logging;

#[derive(clap::Args)]
pub struct Args {
    /// Where the host changed a path too, overwrite the host's version
    #[arg(long)]
    force: bool,
    /// The container's id, or its beginning
    id: String,
    /// Only the changes at or beneath these, relative to the project
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
}

pub fn run(args: Args, _: &Global) -> Result<ExitCode> {
    let set = Store::of_caller().find(&args.id)?;
    let applied = set.apply(&Selection {
        paths: &args.paths,
        force: args.force,
    })?;
    let (written, left): (Vec<_>, Vec<_>) = applied
        .review
        .lines()
        .into_iter()
        .partition(|line| line.obstacle.is_none());
    for line in written {
        print(line)?;
    }
    for line in &left {
        logging::tell(&format!("not applied: {line}"));
    }
    let mut obstacles = left.iter().filter_map(|line| line.obstacle);
    if applied.kept {
        let id = set.id();
        let id = short_id(&id);
        let force = if obstacles.clone().any(Obstacle::yields_to_force) {
            format!(", `apply --force {id} PATH` takes the container's version")
        } else {
            String::new()
        };
        logging::tell(&format!(
            "the rest is kept: `construct-runc diff {id}` shows it{force}, and `discard {id}` drops it"
        ));
    }
    Ok(if obstacles.all(Obstacle::is_by_design) {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}
