use std::process::ExitCode;

use anyhow::{Context, Result};
use nix::sys::signal::Signal;

use crate::cli::options::Global;
use crate::runtime::parent;
use crate::runtime::state::Container;

#[derive(clap::Args)]
pub struct Args {
    /// Signal every process, and accept that the container has stopped
    #[arg(short, long)]
    all: bool,
    /// The container's id
    id: String,
    /// A name or a number
    #[arg(default_value = "SIGTERM")]
    signal: String,
}

pub fn run(args: Args, global: &Global) -> Result<ExitCode> {
    let container = Container::open(&global.root(), &args.id)?;
    let signal =
        parse(&args.signal).with_context(|| format!("unknown signal {:?}", args.signal))?;
    let is_kill = signal == libc::SIGKILL;
    let cgroup = container.state.cgroup.as_ref();
    let has_survivors =
        || !container.state.owns_pid_namespace && cgroup.is_some_and(|cgroup| cgroup.exists());
    match container.running()? {
        Some(_) if is_kill => parent::kill_all(&container)?,
        None if is_kill && has_survivors() => parent::kill_all(&container)?,
        Some(init) => match cgroup.filter(|cgroup| args.all && cgroup.exists()) {
            Some(cgroup) => cgroup.signal_all(signal)?,
            None => init.signal(signal)?,
        },
        None => anyhow::ensure!(args.all, "container not running"),
    }
    Ok(ExitCode::SUCCESS)
}

fn parse(text: &str) -> Option<i32> {
    let upper = text.to_ascii_uppercase();
    let name = upper.strip_prefix("SIG").unwrap_or(&upper);
    let counted_from = |base: i32, offset: &str| {
        if offset.is_empty() {
            Some(base)
        } else {
            base.checked_add(offset.parse().ok()?)
        }
    };
    let number = match name.split_at_checked(5) {
        Some(("RTMIN", offset)) => counted_from(libc::SIGRTMIN(), offset),
        Some(("RTMAX", offset)) => counted_from(libc::SIGRTMAX(), offset),
        _ => text
            .parse()
            .ok()
            .or_else(|| Some(format!("SIG{name}").parse::<Signal>().ok()? as i32)),
    };
    number.filter(|number| (0..=libc::SIGRTMAX()).contains(number))
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn signals_go_by_name_or_number() {
        let known = ["9", "kill", "SIGKILL", "0", "SIGRTMIN+3", "rtmax-1"].map(parse);
        assert_eq!(known, [9, 9, 9, 0, 37, 63].map(Some));
        assert_eq!(["", "65", "-1", "SIGNONE", "RTMINé"].map(parse), [None; 5]);
    }
}
