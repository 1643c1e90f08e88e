use std::process::ExitCode;

use anyhow::Result;
use chrono::{DateTime, SecondsFormat};

use super::print;
use crate::cli::options::Global;
use crate::protect::ephemeral::{Store, short_id};
use crate::support::error;
use crate::support::table::table;

#[derive(clap::Args)]
pub struct Args {
    /// List this container's changes, instead of the containers. The beginning of an id will do
    id: Option<String>,
}

pub fn run(args: Args, _: &Global) -> Result<ExitCode> {
    let store = Store::of_caller();
    if let Some(id) = args.id {
        let review = store.find(&id)?.review()?;
        return review
            .lines()
            .iter()
            .try_fold(ExitCode::SUCCESS, |_, line| print(line));
    }
    let mut rows = vec![["ID", "STARTED", "CONTAINER", "CHANGES", "PROJECT"].map(String::from)];
    for id in store.ids()? {
        let warn =
            |failure: &anyhow::Error| log::warn!("{}: {}", short_id(&id), error::describe(failure));
        let Ok(set) = store.open(&id).inspect_err(warn) else {
            continue;
        };
        let started = DateTime::from_timestamp(set.started(), 0).unwrap_or_default();
        let count = set
            .review()
            .inspect_err(warn)
            .map(|review| review.lines().len());
        rows.push([
            short_id(&id).to_owned(),
            started.to_rfc3339_opts(SecondsFormat::Secs, true),
            if set.is_running() { "running" } else { "ended" }.to_owned(),
            count.map_or("?".to_owned(), |count| count.to_string()),
            set.project().display().to_string(),
        ]);
    }
    print(table(&rows))
}
