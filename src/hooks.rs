//! Runs a spec's hooks.

use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::os::fd::BorrowedFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail};
use oci_spec::runtime::{Hook, State};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{MemfdFlags, memfd_create};

use crate::spec::items;
use crate::state::Running;
use crate::{files, sys};

/// How much of a failed hook's output goes into the error, which is all that Docker shows.
const SHOWN_OUTPUT: i64 = 4096;

#[derive(Clone, Copy, Default)]
pub struct Setting<'a> {
    pub directory: Option<&'a Path>,
    /// For a hook that has no environment of its own, instead of ours.
    pub default_env: Option<&'a [&'a str]>,
    /// The hook is given up when this process ends, so that `delete --force` never waits for it.
    pub container: Option<BorrowedFd<'a>>,
}

pub fn run(stage: &str, hooks: &[Hook], state: &State, setting: Setting) -> Result<()> {
    hooks.iter().enumerate().try_for_each(|(index, hook)| {
        run_one(hook, state, setting).with_context(|| {
            format!(
                "error running {stage} hook #{index}: {}",
                hook.path().display()
            )
        })
    })
}

fn run_one(hook: &Hook, state: &State, setting: Setting) -> Result<()> {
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
        .or(setting.default_env)
    {
        command
            .env_clear()
            .envs(env.iter().filter_map(|entry| entry.split_once('=')));
    }
    if let Some(directory) = setting.directory {
        command.current_dir(directory);
    }
    let mut child = sys::process::with_signals_unblocked(&mut command).spawn()?;
    if let Err(error) = wait(child.id() as i32, hook.timeout(), setting.container) {
        let _ = child.kill();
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

fn wait(pid: i32, seconds: Option<i64>, container: Option<BorrowedFd>) -> Result<()> {
    if seconds.is_none() && container.is_none() {
        return Ok(());
    }
    let hook = Running::open(pid)?;
    let mut watched = vec![PollFd::new(&hook.pidfd, PollFlags::IN)];
    watched.extend(
        container
            .iter()
            .map(|process| PollFd::new(process, PollFlags::IN)),
    );
    let timeout = seconds.map(|seconds| Timespec {
        tv_sec: seconds.max(0),
        tv_nsec: 0,
    });
    rustix::io::retry_on_intr(|| poll(&mut watched, timeout.as_ref()))?;
    match watched
        .iter()
        .position(|process| !process.revents().is_empty())
    {
        Some(0) => Ok(()),
        Some(_) => bail!("the container was killed meanwhile"),
        None => bail!(
            "hook ran past specified timeout of {}s",
            seconds.unwrap_or_default()
        ),
    }
}
