use std::os::unix::fs::MetadataExt;
use std::process::ExitCode;

use anyhow::Result;
use chrono::SecondsFormat;

use super::print;
use super::state::Summary;
use crate::cli::options::Global;
use crate::runtime::state::{Container, Missing};
use crate::support::table::table;
use crate::support::{error, passwd};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
}

#[derive(clap::Args)]
pub struct Args {
    /// How to print them
    #[arg(short, long, value_enum, default_value = "table")]
    format: Format,
    /// Print only the ids
    #[arg(short, long)]
    quiet: bool,
}

pub fn run(args: Args, global: &Global) -> Result<ExitCode> {
    let root = global.root();
    let ids = if global.root.is_none() && !root.exists() {
        Vec::new()
    } else {
        Container::ids(&root)?
    };
    let users = passwd::of_host();
    let summarise = |id: &String| -> Result<Summary> {
        let container = Container::open(&root, id)?;
        let uid = std::fs::metadata(&container.directory)
            .map_err(|_| Missing)?
            .uid();
        let mut summary = Summary::of(container)?;
        summary.owner =
            passwd::find(&users, uid).map_or_else(|| format!("#{uid}"), |user| user.name.into());
        Ok(summary)
    };
    let mut summaries = Vec::new();
    for id in &ids {
        match summarise(id) {
            Ok(summary) => summaries.push(summary),
            // Being made or removed right now.
            Err(failure) if failure.is::<Missing>() => {}
            Err(failure) => log::warn!("container {id}: {}", error::describe(&failure)),
        }
    }
    if args.quiet {
        return summaries
            .iter()
            .try_fold(ExitCode::SUCCESS, |_, summary| print(&summary.id));
    }
    if args.format == Format::Json {
        // As runc, which prints null for none.
        return print(serde_json::to_string(
            &Some(summaries).filter(|all| !all.is_empty()),
        )?);
    }
    let mut rows = vec![["ID", "PID", "STATUS", "BUNDLE", "CREATED", "OWNER"].map(String::from)];
    rows.extend(summaries.into_iter().map(|summary| {
        let created = summary.created.to_rfc3339_opts(SecondsFormat::AutoSi, true);
        [
            summary.id,
            summary.pid.to_string(),
            summary.status.to_string(),
            summary.bundle.display().to_string(),
            created,
            summary.owner,
        ]
    }));
    print(table(&rows))
}
