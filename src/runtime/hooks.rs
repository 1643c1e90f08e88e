//! Runs a spec's hooks.

use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{Signal, killpg};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;
use oci_spec::runtime::{Hook, State};
use rustix::fs::{MemfdFlags, memfd_create};

use crate::spec::items;
use crate::support::files;
use crate::support::process::Running;
use crate::sys;

/// How much of a failed hook's output goes into the error, which is all that Docker shows.
const SHOWN_OUTPUT: i64 = 4096;

#[derive(Clone, Copy, Default)]
pub struct Options<'a> {
    pub directory: Option<&'a Path>,
    /// For a hook that has no environment of its own, instead of ours.
    pub default_env: Option<&'a [&'a str]>,
    /// Says that the container is gone. The hook is then given up, so that nothing waits for it.
    pub is_pointless: Option<&'a dyn Fn() -> bool>,
}

pub fn run(stage: &str, hooks: &[Hook], state: &State, options: Options) -> Result<()> {
    hooks.iter().enumerate().try_for_each(|(index, hook)| {
        run_one(hook, state, options).with_context(|| {
            format!(
                "error running {stage} hook #{index}: {}",
                hook.path().display()
            )
        })
    })
}

fn run_one(hook: &Hook, state: &State, options: Options) -> Result<()> {
    // Files, not pipes: a hook that reads nothing or leaves a daemon behind cannot block us.
    let mut input = File::from(memfd_create("state", MemfdFlags::CLOEXEC)?);
    let mut output = File::from(memfd_create("output", MemfdFlags::CLOEXEC)?);
    std::io::Write::write_all(&mut input, &serde_json::to_vec(state)?)?;
    input.rewind()?;

    let mut command = Command::new(hook.path());
    command
        .stdin(input)
        .stdout(output.try_clone()?)
        .stderr(output.try_clone()?);
    if let [name, arguments @ ..] = items(hook.args()) {
        command.arg0(name).args(arguments);
    }
    let own: Vec<&str> = items(hook.env()).iter().map(String::as_str).collect();
    if let Some(env) = Some(&own[..])
        .filter(|own| !own.is_empty())
        .or(options.default_env)
    {
        command
            .env_clear()
            .envs(env.iter().filter_map(|entry| entry.split_once('=')));
    }
    if let Some(directory) = options.directory {
        command.current_dir(directory);
    }
    let may_be_given_up = hook.timeout().is_some() || options.is_pointless.is_some();
    if may_be_given_up {
        command.process_group(0);
    }
    let mut child = sys::process::with_signals_unblocked(&mut command).spawn()?;
    let group = Pid::from_raw(child.id() as i32);
    if may_be_given_up && let Err(error) = wait(group, hook.timeout(), options) {
        let _ = killpg(group, Signal::SIGKILL);
        let _ = child.wait();
        return Err(error);
    }
    let status = child.wait()?;
    if status.success() {
        return Ok(());
    }
    output
        .seek(SeekFrom::End(-SHOWN_OUTPUT))
        .or_else(|_| output.seek(SeekFrom::Start(0)))?;
    let said = files::read_all(output, SHOWN_OUTPUT as u64).unwrap_or_default();
    let end = status.signal().map_or_else(
        || status.to_string(),
        |signal| format!("signal: {}", sys::process::describe_signal(signal)),
    );
    bail!("{end}, output: {}", String::from_utf8_lossy(&said).trim())
}

fn wait(hook: Pid, seconds: Option<i64>, options: Options) -> Result<()> {
    const BETWEEN_CHECKS: Duration = Duration::from_millis(100);
    let (hook, began) = (Running::open(hook.as_raw())?, Instant::now());
    // A foreground run holds signals back for the container, and Ctrl-C does not reach the hook's group.
    let interrupts = SignalFd::with_flags(
        &(Signal::SIGINT | Signal::SIGTERM),
        SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC,
    )?;
    while !hook.ends_within(BETWEEN_CHECKS)? {
        ensure!(
            !options.is_pointless.is_some_and(|check| check()),
            "the container is gone"
        );
        ensure!(interrupts.read_signal()?.is_none(), "interrupted");
        if let Some(seconds) = seconds
            .filter(|seconds| began.elapsed().as_secs() >= u64::try_from(*seconds).unwrap_or(0))
        {
            bail!("hook ran past specified timeout of {seconds}s");
        }
    }
    Ok(())
}
