//! Starting the helper.

use std::io::{BufRead, BufReader, Write};
use std::net::Shutdown;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, bail};
use serde::{Deserialize, Serialize};

use super::firewall::Firewall;
use super::{Mode, Rules, Target};
use crate::support::process::Saved;

/// What the helper reads from its standard output, a socket. Its standard input is the pidfd of
/// the container's first process. It answers with one line, a `Readiness`.
#[derive(Serialize, Deserialize)]
pub struct Order {
    pub rules: Rules,
    pub firewall: Firewall,
    pub pid: i32,
    pub refusal_log: PathBuf,
}

pub type Readiness = Result<(), String>;

impl Order {
    pub fn new(rules: &Rules, firewall: Firewall, target: &Target) -> Self {
        Self {
            rules: rules.clone(),
            firewall,
            pid: target.pid,
            refusal_log: target.refusal_log.to_owned(),
        }
    }

    /// Whether the helper has work once the firewall is in place.
    pub fn serves(&self) -> bool {
        self.rules.judges_names()
            || self.firewall.upstream_is_ours && self.rules.mode() != Mode::Offline
    }
}

/// Returns when the rules are in force, with the helper if it stays.
pub fn start(order: &Order, init: BorrowedFd) -> Result<Option<Saved>> {
    let (ours, theirs) = UnixStream::pair()?;
    let mut child = Command::new("/proc/self/exe")
        .arg0("construct-runc")
        .arg("network-helper")
        .env_clear()
        .stdin(init.try_clone_to_owned()?)
        .stdout(OwnedFd::from(theirs))
        .stderr(Stdio::null())
        .spawn()
        .context("start the network helper")?;
    let pid = child.id() as i32;
    let outcome =
        instruct(&ours, order).and_then(|()| order.serves().then(|| Saved::new(pid)).transpose());
    if outcome.is_err() {
        // Neither can fail for a child that has not been waited for.
        let _ = child.kill().and_then(|()| child.wait());
    }
    outcome
}

fn instruct(mut socket: &UnixStream, order: &Order) -> Result<()> {
    socket
        .write_all(&serde_json::to_vec(order)?)
        .context("instruct the network helper")?;
    socket.shutdown(Shutdown::Write)?;
    let mut line = String::new();
    if BufReader::new(socket)
        .read_line(&mut line)
        .context("wait for the network helper")?
        == 0
    {
        bail!("the network helper ended before it was ready");
    }
    serde_json::from_str::<Readiness>(&line)?.map_err(|message| anyhow!(message))
}
