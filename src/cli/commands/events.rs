use std::io::{self, Write};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::Value;

use crate::cli::options::Global;
use crate::runtime::cgroup::Event;
use crate::runtime::state::{Container, Status};
use crate::spec::notation::parse_duration;

#[derive(clap::Args)]
pub struct Args {
    /// The time between statistics, such as 100ms or 1m
    #[arg(
        long,
        default_value = "5s",
        value_name = "DURATION",
        allow_hyphen_values = true
    )]
    interval: String,
    /// Print the statistics once and exit
    #[arg(long)]
    stats: bool,
    /// The container's id
    id: String,
}

#[derive(Serialize)]
struct Line<'a> {
    r#type: &'a str,
    id: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    data: Option<Value>,
}

pub fn run(args: Args, global: &Global) -> Result<ExitCode> {
    let container = Container::open(&global.root(), &args.id)?;
    let interval = parse_duration(&args.interval)?;
    ensure!(
        interval > Duration::ZERO,
        "duration interval must be greater than 0"
    );
    let id = args.id.as_str();
    ensure!(
        container.status()? != Status::Stopped,
        "container with id {id} is not running"
    );
    let cgroup = container.cgroup()?;
    let line = |r#type, data| serde_json::to_string(&Line { r#type, id, data });
    let stats = || line("stats", Some(cgroup.stats()));
    if args.stats {
        return super::print(stats()?);
    }
    let mut watch = cgroup.watch()?;
    let next_due = || {
        Instant::now()
            .checked_add(interval)
            .context("the interval is too long")
    };
    let mut due = next_due()?;
    loop {
        let text = match watch.next(due)? {
            Event::Ended => break,
            Event::OutOfMemory => line("oom", None)?,
            Event::Deadline => {
                due = next_due()?;
                stats()?
            }
        };
        match writeln!(io::stdout(), "{text}") {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => break,
            written => written?,
        }
    }
    Ok(ExitCode::SUCCESS)
}
