//! Pauses and resumes a cgroup.

use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::layout::Version;
use super::{Cgroup, files};

const PATIENCE: Duration = Duration::from_secs(10);

impl Cgroup {
    /// Returns when every process has stopped. After a failure they all run.
    pub fn freeze(&self) -> Result<()> {
        let dir = self.freezer()?;
        let deadline = Instant::now() + PATIENCE;
        let frozen = match self.version {
            Version::V1 => freeze_v1(dir, deadline),
            Version::V2 => files::write(&dir.join("cgroup.freeze"), "1")
                .and_then(|()| files::wait_for_event(dir, "frozen 1", deadline)),
        };
        if !matches!(frozen, Ok(true)) {
            self.thaw()?;
        }
        ensure!(
            frozen?,
            "unable to freeze {}: a process did not stop within {PATIENCE:?}",
            dir.display()
        );
        Ok(())
    }

    pub fn thaw(&self) -> Result<()> {
        let v1 = ("freezer.state", "THAWED");
        let (file, value) = self.version.pick(v1, ("cgroup.freeze", "0"));
        files::write(&self.freezer()?.join(file), value)
    }

    /// Whether this cgroup itself was told to freeze; a frozen ancestor does not count.
    pub fn is_frozen(&self) -> Result<bool> {
        let Some(dir) = self.dir("freezer") else {
            return Ok(false);
        };
        let file = self.version.pick("freezer.self_freezing", "cgroup.freeze");
        let state = files::unless_gone(files::read(&dir.join(file)))?;
        Ok(state.is_some_and(|state| state.trim() == "1"))
    }

    /// Runs `action` with the processes stopped if that is possible, and leaves them as they were.
    pub(super) fn while_frozen(&self, action: impl FnOnce() -> Result<()>) -> Result<()> {
        if self.dir("freezer").is_none() || self.is_frozen()? {
            return action();
        }
        if let Err(error) = self.freeze() {
            log::warn!("{error:#}");
            return action();
        }
        let result = action();
        files::unless_gone(self.thaw())?;
        result
    }

    /// On v1 a frozen process does not act on SIGKILL until it is thawed.
    pub(super) fn release_the_dying(&self) -> Result<()> {
        if let (Version::V1, Some(top)) = (self.version, self.dir("freezer")) {
            for dir in files::tree(top)? {
                files::unless_gone(files::write(&dir.join("freezer.state"), "THAWED"))?;
            }
        }
        Ok(())
    }

    fn freezer(&self) -> Result<&Path> {
        self.dir("freezer")
            .context("cannot toggle freezer: the container has no cgroup with one")
    }
}

/// v1 sends no event, and can miss a process that is forking, so ask again until it holds.
fn freeze_v1(dir: &Path, deadline: Instant) -> Result<bool> {
    const LONGEST_PAUSE: Duration = Duration::from_millis(50);
    let state = dir.join("freezer.state");
    let mut pause = Duration::from_micros(50);
    while Instant::now() < deadline {
        files::write(&state, "FROZEN")?;
        sleep(pause);
        if files::read(&state)?.trim() == "FROZEN" {
            return Ok(true);
        }
        pause *= 2;
        if pause > LONGEST_PAUSE {
            // A running process may be waiting for a frozen one.
            files::write(&state, "THAWED")?;
            sleep(LONGEST_PAUSE / 5);
            pause = LONGEST_PAUSE / 16;
        }
    }
    Ok(false)
}
