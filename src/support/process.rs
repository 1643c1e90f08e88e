//! A process that outlives the command that made it, told from a later one with the same pid by its start time.

use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use anyhow::{Context, Result};
use procfs_core::FromRead;
use procfs_core::process::Stat;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use serde::{Deserialize, Serialize};

use super::files;
use crate::support::apparmor;
use crate::sys;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Saved {
    pub pid: i32,
    /// In clock ticks since boot.
    pub start_time: u64,
}

/// A handle that names this process and never its successor.
pub struct Running {
    pub pid: i32,
    pub pidfd: OwnedFd,
}

/// Whether the process is a zombie, and when it started.
fn stat(pid: i32) -> Option<(bool, u64)> {
    let stat = Stat::from_file(format!("/proc/{pid}/stat")).ok()?;
    // A leader that left through pthread_exit is a zombie while its threads live on.
    let has_exited = matches!(stat.state, 'Z' | 'X') && stat.num_threads <= 1;
    Some((has_exited, stat.starttime))
}

impl Saved {
    pub fn new(pid: i32) -> Result<Self> {
        let (_, start_time) = stat(pid).with_context(|| format!("read /proc/{pid}/stat"))?;
        Ok(Self { pid, start_time })
    }

    pub fn is_alive(self) -> bool {
        stat(self.pid) == Some((false, self.start_time))
    }

    pub fn open(self) -> Result<Option<Running>> {
        // Checked after it is opened, so the handle is to the process that was checked.
        match Running::open(self.pid) {
            Ok(running) => Ok(self.is_alive().then_some(running)),
            Err(_) if !self.is_alive() => Ok(None),
            Err(error) => Err(error).with_context(|| format!("open process {}", self.pid)),
        }
    }
}

impl Running {
    pub fn open(pid: i32) -> rustix::io::Result<Self> {
        let known = Some(pid)
            .filter(|pid| *pid > 0)
            .and_then(Pid::from_raw)
            .ok_or(Errno::SRCH)?;
        Ok(Self {
            pid,
            pidfd: pidfd_open(known, PidfdFlags::empty())?,
        })
    }

    pub fn root(&self) -> Result<OwnedFd> {
        files::handle(format!("/proc/{}/root", self.pid)).context("open the container's root")
    }

    /// A process that has just ended needs no signal.
    pub fn signal(&self, signal: i32) -> Result<()> {
        apparmor::program::leave_profile_to_signal();
        match sys::process::send_signal(self.pidfd.as_fd(), signal) {
            Err(nix::Error::ESRCH) => Ok(()),
            sent => sent.with_context(|| format!("send signal {signal} to process {}", self.pid)),
        }
    }

    /// Whether it ended within `patience`.
    pub fn ends_within(&self, patience: Duration) -> Result<bool> {
        let timeout = Timespec::try_from(patience)?;
        let mut watched = [PollFd::new(&self.pidfd, PollFlags::IN)];
        Ok(rustix::io::retry_on_intr(|| poll(&mut watched, Some(&timeout)))? > 0)
    }
}
