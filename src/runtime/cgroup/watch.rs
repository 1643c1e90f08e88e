//! Waits for a container to run out of memory or to end.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result};
use rustix::event::{EventfdFlags, PollFlags, eventfd};
use rustix::fs::inotify;

use super::layout::Version;
use super::{Cgroup, files};

#[derive(Debug, PartialEq)]
pub enum Event {
    OutOfMemory,
    /// The cgroup is empty (v2) or removed (v1).
    Ended,
    Deadline,
}

pub struct Watch<'a> {
    cgroup: &'a Cgroup,
    /// Readable when something may have happened.
    signal: OwnedFd,
    kills: u64,
}

impl Cgroup {
    pub fn watch(&self) -> Result<Watch<'_>> {
        let dir = self
            .dir("memory")
            .context("the container has no memory cgroup to watch")?;
        let signal = self.version.pick::<fn(_) -> _>(subscribe_v1, subscribe_v2)(dir);
        Ok(Watch {
            cgroup: self,
            signal: signal.with_context(|| format!("watch {}", dir.display()))?,
            kills: self.oom_kills(),
        })
    }
}

impl Watch<'_> {
    pub fn next(&mut self, deadline: Instant) -> Result<Event> {
        loop {
            if self.cgroup.version == Version::V2 {
                // Read in this order, so that a fatal kill is reported before the end.
                let ended = self.has_ended()?;
                let kills = self.cgroup.oom_kills();
                if kills > self.kills {
                    self.kills = kills;
                    return Ok(Event::OutOfMemory);
                } else if ended {
                    return Ok(Event::Ended);
                }
            }
            if !files::wait_until_ready(self.signal.as_fd(), PollFlags::IN, deadline)? {
                return Ok(Event::Deadline);
            }
            rustix::io::read(&self.signal, &mut [0; 4096]).context("read cgroup events")?;
            if self.cgroup.version == Version::V1 {
                // The kernel sends the same signal when the cgroup is removed.
                return Ok(if self.has_ended()? {
                    Event::Ended
                } else {
                    Event::OutOfMemory
                });
            }
        }
    }

    fn has_ended(&self) -> Result<bool> {
        let dir = self
            .cgroup
            .dir("memory")
            .context("the memory cgroup is gone")?;
        let file = self
            .cgroup
            .version
            .pick("memory.oom_control", "cgroup.events");
        let table = files::unless_gone(files::read_table(&dir.join(file)))?;
        Ok(table.is_none_or(|table| table.get("populated") == Some(&0)))
    }
}

fn subscribe_v1(dir: &Path) -> Result<OwnedFd> {
    let signal = eventfd(0, EventfdFlags::CLOEXEC)?;
    let subject = File::open(dir.join("memory.oom_control"))?;
    let line = format!("{} {}", signal.as_raw_fd(), subject.as_raw_fd());
    files::write(&dir.join("cgroup.event_control"), &line)?;
    Ok(signal)
}

fn subscribe_v2(dir: &Path) -> Result<OwnedFd> {
    let signal = inotify::init(inotify::CreateFlags::CLOEXEC)?;
    for file in ["cgroup.events", "memory.events"].map(|name| dir.join(name)) {
        // The second needs the memory controller.
        if file.exists() {
            inotify::add_watch(&signal, file, inotify::WatchFlags::MODIFY)?;
        }
    }
    // Removal cancels an event that the kernel was holding back, and shows only in the parent.
    if let Some(parent) = dir.parent() {
        inotify::add_watch(&signal, parent, inotify::WatchFlags::DELETE)?;
    }
    Ok(signal)
}
