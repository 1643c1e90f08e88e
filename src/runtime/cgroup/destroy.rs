//! Removes a cgroup.

use std::fs;
use std::os::fd::AsFd;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::event::PollFlags;
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use super::{Cgroup, Hierarchy, files, processes};
use crate::support::files::FileId;

/// How long processes that were killed may take to exit.
const PATIENCE: Duration = Duration::from_secs(5);

impl Cgroup {
    /// Removes the cgroup and those below it, and stops its unit. It waits for processes that are
    /// exiting but kills none: they may be another container's, which was given the same path
    /// after this one had stopped.
    pub fn destroy(&self) -> Result<()> {
        let deadline = Instant::now() + PATIENCE;
        if let (Some(unit), Some(dir)) = (&self.unit, self.primary()) {
            if dir.exists() && !unit.owns(dir) && !processes::members(dir)?.is_empty() {
                return Ok(());
            }
            unit.remove(dir.exists())?;
        }
        // The v2 directory comes last in the list, and is the one that can be waited on.
        let mut hierarchies = self.hierarchies.iter().rev();
        hierarchies.try_for_each(|hierarchy| remove(self, hierarchy, deadline))
    }

    /// An `exec` that raced with `pause` freezes on its way in. It is not in the container's PID
    /// namespace yet, so it did not die with the rest. Another container stays paused.
    fn release_latecomers(&self) -> Result<()> {
        let namespace = |process: &str| FileId::of(format!("/proc/{process}/ns/pid"));
        let ours = namespace("self");
        let is_contained =
            |pid: &i32| namespace(&pid.to_string()).is_some_and(|its| Some(its) != ours);
        if self.is_frozen()? && !self.pids()?.iter().any(is_contained) {
            self.thaw()?;
        }
        Ok(())
    }
}

fn remove(cgroup: &Cgroup, hierarchy: &Hierarchy, deadline: Instant) -> Result<()> {
    let top = &hierarchy.path;
    let mut result = remove_directory(top);
    while result.as_ref().err().and_then(files::errno) == Some(Errno::BUSY) {
        cgroup.release_latecomers()?;
        // Pidfds first: the kernel may hold an event back for 10 ms.
        if Instant::now() > deadline || !wait_for_members(top, deadline)? {
            return result.context("processes still run in the container's cgroup");
        }
        let tree = files::tree(top)?;
        result = tree.iter().rev().try_for_each(|dir| remove_directory(dir));
        if result.is_err() {
            // A process drops off the list a moment before it lets go of the cgroup.
            std::thread::sleep(Duration::from_micros(200));
            if hierarchy.is_unified() {
                files::unless_gone(files::wait_for_event(top, "populated 0", deadline))?;
            }
        }
    }
    result
}

fn remove_directory(dir: &Path) -> Result<()> {
    match fs::remove_dir(dir) {
        // On a read-only mount the error is EROFS even if there is nothing to remove.
        Err(_) if !dir.exists() => Ok(()),
        removed => removed.with_context(|| format!("remove cgroup {}", dir.display())),
    }
}

/// False if the deadline comes first.
fn wait_for_members(top: &Path, deadline: Instant) -> Result<bool> {
    let members = processes::members(top)?;
    for pid in members.into_iter().filter_map(Pid::from_raw) {
        if let Ok(process) = pidfd_open(pid, PidfdFlags::empty())
            && !files::wait_until_ready(process.as_fd(), PollFlags::IN, deadline)?
        {
            return Ok(false);
        }
    }
    Ok(true)
}
