//! Runs inside the trial container, and reports what it finds there.

use std::fs;

use anyhow::{Context, Result};
use nix::sched::{CloneFlags, unshare};
use rustix::process::{getegid, geteuid};
use serde::{Deserialize, Serialize};

use crate::support::error::describe;

#[derive(Serialize, Deserialize)]
pub struct Seen {
    /// The union of the five sets.
    pub capabilities: u64,
    pub no_new_privileges: bool,
    pub seccomp: bool,
    /// The step of a browser's set-up that failed.
    pub browser_error: Option<String>,
}

pub fn run() -> Result<Seen> {
    let status = fs::read_to_string("/proc/self/status").context("read /proc/self/status")?;
    let fields = || status.lines().filter_map(|line| line.split_once(":\t"));
    let mut capabilities = 0;
    for (_, set) in fields().filter(|(name, _)| name.starts_with("Cap")) {
        capabilities |= u64::from_str_radix(set, 16)?;
    }
    Ok(Seen {
        capabilities,
        no_new_privileges: fields().any(|field| field == ("NoNewPrivs", "1")),
        seccomp: fields().any(|field| field == ("Seccomp", "2")),
        browser_error: act_as_a_browser().err().map(|error| describe(&error)),
    })
}

/// A host can allow the first step and refuse a later one: AppArmor's restriction does.
fn act_as_a_browser() -> Result<()> {
    let (uid, gid) = (geteuid().as_raw(), getegid().as_raw());
    unshare(CloneFlags::CLONE_NEWUSER).context("create a user namespace")?;
    // Root may not map itself without CAP_SETFCAP, and an older ctr can start no other user.
    if uid != 0 {
        for (file, text) in [
            ("setgroups", "deny".into()),
            ("gid_map", format!("{gid} {gid} 1")),
            ("uid_map", format!("{uid} {uid} 1")),
        ] {
            fs::write(format!("/proc/self/{file}"), text)
                .with_context(|| format!("write {file}"))?;
        }
        unshare(CloneFlags::CLONE_NEWUSER).context("create a nested user namespace")?;
        unshare(CloneFlags::CLONE_NEWPID).context("create a PID namespace")?;
    }
    unshare(CloneFlags::CLONE_NEWNET).context("create a network namespace")?;
    unshare(CloneFlags::CLONE_NEWIPC).context("create an IPC namespace")?;
    nix::unistd::chroot("/proc/self/fdinfo").context("chroot")
}
