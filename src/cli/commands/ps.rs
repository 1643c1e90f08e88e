use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};

use super::list::Format;
use super::print;
use crate::cli::options::Global;
use crate::runtime::state::{Container, Status};

#[derive(clap::Args)]
pub struct Args {
    /// A table from ps(1), or the pids as JSON
    #[arg(short, long, value_enum, default_value = "table")]
    format: Format,
    /// The container's id, then options for ps(1)
    #[arg(
        required = true,
        trailing_var_arg = true,
        value_name = "ID [PS OPTION]"
    )]
    words: Vec<String>,
}

pub fn run(args: Args, global: &Global) -> Result<ExitCode> {
    let (id, options) = args
        .words
        .split_first()
        .context("the container's id is missing")?;
    let container = Container::open(&global.root(), id)?;
    let cgroup = container.cgroup()?;
    let pids = if cgroup.exists() {
        cgroup.pids()?
    } else {
        ensure!(
            container.status()? == Status::Stopped,
            "ps needs a cgroup, and this rootless container has none"
        );
        Vec::new()
    };
    if args.format == Format::Json {
        return print(serde_json::to_string(&pids)?);
    }
    let default = ["-ef".to_owned()];
    let output = Command::new("ps")
        .args(if options.is_empty() {
            &default
        } else {
            options
        })
        .output()
        .context("run ps")?;
    ensure!(
        output.status.success(),
        "ps: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    let text = String::from_utf8_lossy(&output.stdout);
    let mut lines = text.lines();
    let header = lines.next().unwrap_or_default();
    let column = header
        .split_whitespace()
        .position(|name| name == "PID")
        .context("couldn't find PID field in ps output")?;
    let is_ours = |line: &&str| {
        let pid = line
            .split_whitespace()
            .nth(column)
            .and_then(|pid| pid.parse().ok());
        pid.is_some_and(|pid| pids.binary_search(&pid).is_ok())
    };
    print(
        [header]
            .into_iter()
            .chain(lines.filter(is_ours))
            .collect::<Vec<_>>()
            .join("\n"),
    )
}
