//! Lists and signals the processes of a cgroup.

use std::path::Path;

use anyhow::{Context, Result};
use rustix::io::Errno;

use super::{Cgroup, files};
use crate::support::apparmor;
use crate::sys;

impl Cgroup {
    /// Every process, those of sub-cgroups included, in ascending order.
    pub fn pids(&self) -> Result<Vec<i32>> {
        let mut pids = match self.primary() {
            Some(dir) if self.exists() => members(dir)?,
            _ => Vec::new(),
        };
        pids.retain(|&pid| pid > 0);
        pids.sort_unstable();
        pids.dedup();
        Ok(pids)
    }

    /// Signals every process. A paused container stays paused, except that SIGKILL ends it.
    pub fn signal_all(&self, signal: i32) -> Result<()> {
        if !self.exists() {
            return Ok(());
        }
        let killing = signal == libc::SIGKILL;
        let kill_file = self.unified().map(|dir| dir.join("cgroup.kill"));
        // It is missing before Linux 5.14, and refused in a threaded cgroup.
        let killed = killing && kill_file.is_some_and(|file| files::write(&file, "1").is_ok());
        if !killed && !self.pids()?.is_empty() {
            apparmor::program::leave_profile_to_signal();
            // Frozen, nobody can fork behind our back or exit and free a pid for a stranger.
            self.while_frozen(|| {
                self.pids()?
                    .into_iter()
                    .try_for_each(|pid| send(pid, signal))
            })?;
        }
        if killing {
            self.release_the_dying()?;
        }
        Ok(())
    }
}

fn send(pid: i32, signal: i32) -> Result<()> {
    match sys::process::kill(pid, signal) {
        Err(nix::Error::ESRCH) => Ok(()),
        sent => sent.with_context(|| format!("send signal {signal} to process {pid}")),
    }
}

/// The pids in and below `top`. On v2, one that is outside our pid namespace reads as 0.
pub fn members(top: &Path) -> Result<Vec<i32>> {
    let mut pids = Vec::new();
    for dir in files::tree(top)? {
        let list = match files::read(&dir.join("cgroup.procs")) {
            // A threaded cgroup's processes are listed by its domain, which may be above `top`.
            Err(error) if files::errno(&error) == Some(Errno::OPNOTSUPP) => {
                if dir != top {
                    continue;
                }
                files::read(&dir.join("cgroup.threads"))
            }
            list => list,
        };
        let list = files::unless_gone(list)?.unwrap_or_default();
        pids.extend(list.lines().filter_map(|line| line.parse::<i32>().ok()));
    }
    Ok(pids)
}
