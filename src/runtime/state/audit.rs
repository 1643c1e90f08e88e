//! What `create` and `exec` note, so that the kernel's audit records can be traced to a container.
//!
//! No record names a container. Landlock's name the process that made the domain, and seccomp's
//! the audit session, which every child inherits.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::Result;
use chrono::Utc;
use oci_spec::runtime::Capability;
use serde::{Deserialize, Serialize};

use crate::plan::Confinement;
use crate::support::kernel;

const FILE: &str = "audit.jsonl";
/// Health checks add a mark every few seconds. When the file is full it replaces the older one.
const OLDER_FILE: &str = "audit.old.jsonl";
const FULL: u64 = 64 * 1024;
const LOGIN_UID: &str = "/proc/self/loginuid";

/// One process that the runtime started in a container.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    pub pid: i32,
    pub session: Option<u32>,
    /// In seconds since 1970.
    pub since: i64,
}

impl Mark {
    /// To be called before the clone. `None` if the kernel will record nothing.
    pub fn begin(confinement: &Confinement) -> Option<Self> {
        if !confinement.is_hardened() || !kernel::audit_is_on() {
            return None;
        }
        // A login service sets the login uid itself, and could no longer once we had.
        let may_log_users_in = confinement.capabilities.contains(&Capability::Setuid);
        Some(Self {
            pid: 0,
            session: (!may_log_users_in).then(new_session).flatten(),
            since: Utc::now().timestamp(),
        })
    }

    /// Only `denials` needs it, so a failure does not stop the container.
    pub fn save(self, container_directory: &Path, pid: i32) {
        let append = || -> Result<()> {
            let path = container_directory.join(FILE);
            let mut file = File::options().create(true).append(true).open(&path)?;
            let line = serde_json::to_string(&Self { pid, ..self })? + "\n";
            file.write_all(line.as_bytes())?;
            if file.metadata()?.len() > FULL {
                let first = Self::all(container_directory).into_iter().next();
                fs::rename(&path, container_directory.join(OLDER_FILE))?;
                // The container's first process is never forgotten.
                if let Some(first) = first {
                    first.save(container_directory, first.pid);
                }
            }
            Ok(())
        };
        append().unwrap_or_else(|failure| log::warn!("note the audit session: {failure}"));
    }

    /// The oldest first.
    pub fn all(container_directory: &Path) -> Vec<Self> {
        let read = |name| fs::read_to_string(container_directory.join(name)).ok();
        let Some(newer) = read(FILE) else {
            return Vec::new();
        };
        let text = read(OLDER_FILE).unwrap_or_default() + &newer;
        let mut marks: Vec<Self> = text.lines().flat_map(serde_json::from_str).collect();
        marks.sort_by_key(|mark| mark.since);
        marks
    }
}

/// Setting the login uid starts a session, even if it stays the same. A daemon's child gets root's.
fn new_session() -> Option<u32> {
    let number = |path| fs::read_to_string(path).ok()?.trim().parse::<u32>().ok();
    let login = number(LOGIN_UID).filter(|uid| *uid != u32::MAX);
    fs::write(LOGIN_UID, login.unwrap_or(0).to_string()).ok()?;
    number("/proc/self/sessionid")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marks_are_bounded_and_keep_the_first_and_the_latest() {
        let directory = tempfile::tempdir().unwrap();
        for pid in 1..=10_000 {
            let mark = Mark {
                pid,
                session: Some(7),
                since: pid.into(),
            };
            mark.save(directory.path(), pid);
        }
        let pids: Vec<i32> = Mark::all(directory.path())
            .iter()
            .map(|mark| mark.pid)
            .collect();
        assert_eq!((pids[0], pids[pids.len() - 1]), (1, 10_000));
        assert!(pids.len() < 4000);
    }
}
