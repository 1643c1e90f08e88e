use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use super::print;
use crate::inspect::summary::time;
use crate::policy::host::Machine;
use crate::setup::sandbox::{KeptHome, find_project};
use crate::support::files;
use crate::support::table::table;

#[derive(clap::Args)]
pub struct Args {
    /// Remove the home of this project, with its logins and sessions [default: the current one]
    #[arg(long, value_name = "PROJECT", num_args = 0..=1, default_missing_value = ".")]
    remove: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    if let Some(named) = args.remove {
        // The project itself may be gone.
        let project = match named.canonicalize() {
            Ok(directory) => {
                find_project(&directory, &Machine::default()).map_or(directory, |it| it.path)
            }
            Err(_) => files::clean(std::path::absolute(named)?),
        };
        KeptHome::of(&project).remove()?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut rows = vec![["PROJECT", "LAST USED", "SIZE", "PLACE"].map(String::from)];
    rows.extend(KeptHome::all().iter().map(|home| {
        [
            home.project.display().to_string(),
            home.last_used()
                .map(|it| time(it.into()))
                .unwrap_or_default(),
            format!("{:.1} MB", home.size() as f64 / 1e6),
            home.place.display().to_string(),
        ]
    }));
    print(table(&rows))
}
