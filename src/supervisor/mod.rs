//! The process that stays beside a container: how it starts, and how it gets its job.
//!
//! Its standard input is the pidfd of the container's first process, and its standard output a
//! channel to the runtime. Its jobs are the network's: to filter, or to relay ports.

mod confine;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::support::channel::Channel;
use crate::support::error;
use crate::sys;

pub use confine::confine;

type Readiness = Result<(), String>;

/// Returns its pid once it has prepared for `job`.
pub fn start(job: &impl Serialize, init: BorrowedFd) -> Result<i32> {
    let (ours, theirs) = Channel::pair()?;
    sys::descriptors::close_on_exec_from(3)?;
    let mut child = Command::new("/proc/self/exe")
        .arg0(crate::NAME)
        .arg("network-helper")
        .env_clear()
        .stdin(init.try_clone_to_owned()?)
        .stdout(theirs.as_fd().try_clone_to_owned()?)
        .stderr(Stdio::null())
        .spawn()
        .context("start the network helper")?;
    drop(theirs);
    let instruct = || {
        ours.send(job, None)
            .context("instruct the network helper")?;
        let answer = ours.receive::<Readiness>()?;
        let (readiness, _) = answer.context("the network helper ended before it was ready")?;
        readiness.map_err(anyhow::Error::msg)
    };
    // Neither can fail for a child that has not been waited for.
    instruct().inspect_err(|_| drop(child.kill().and_then(|()| child.wait())))?;
    Ok(child.id() as i32)
}

/// In the new process: calls `prepare` with the job and the pidfd, and tells the runtime how it went.
pub fn accept<J: DeserializeOwned, T>(prepare: impl FnOnce(J, OwnedFd) -> Result<T>) -> Result<T> {
    let runtime = Channel::from(UnixStream::from(
        std::io::stdout().as_fd().try_clone_to_owned()?,
    ));
    let job = runtime.receive().ok().flatten();
    let (job, _) = job.context("network-helper is started by the runtime itself")?;
    // A signal for the terminal's foreground is meant for the container.
    nix::unistd::setsid().context("start a session")?;
    let prepared = prepare(job, std::io::stdin().as_fd().try_clone_to_owned()?);
    let readiness: Readiness = prepared.as_ref().map(drop).map_err(error::describe);
    runtime.send(&readiness, None)?;
    prepared
}
