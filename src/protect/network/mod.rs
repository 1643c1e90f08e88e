//! Network modes, enforced from outside the container.
//!
//! A firewall goes into the container's network namespace over netlink. Where names matter, it
//! also sends DNS and TCP to a confined helper, which decides each query and each connection.

mod bridge;
mod decision;
mod firewall;
mod helper;
pub mod inspect;
mod nft;
mod opening;
pub mod query;
mod ranges;
mod refusals;
mod routes;
pub mod rule;
mod scope;

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::plan::network::{Mode, Rules};
use crate::spec::Namespace;
use crate::supervisor;
use crate::support::process::Saved;
use firewall::Firewall;
use helper::Job;

pub use bridge::bridge;
pub use decision::Answer;
pub use refusals::{Refusal, refusals};

/// A container whose first process has its namespaces and its root, and has run no user code.
pub struct Target<'a> {
    pub pid: i32,
    pub pidfd: BorrowedFd<'a>,
    pub namespace: Namespace<'a>,
    /// The directory of the cgroup v2 that holds the container's processes and no others.
    pub cgroup_v2: Option<&'a Path>,
    pub refusal_log: &'a Path,
    /// No engine will connect the namespace, so allowed traffic leaves through the runtime's own.
    pub upstream_is_ours: bool,
}

/// What `enforce` left in place.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Enforcement {
    helper: Option<Saved>,
    /// Set where the namespace outlives the container, and with it our table.
    table: Option<LastingTable>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct LastingTable {
    namespace: PathBuf,
    identity: (u64, u64),
    firewall: Firewall,
}

/// What a process beside the container is started for.
#[derive(Serialize, Deserialize)]
enum Work {
    Filter(Job),
    Bridge(bridge::Job),
}

/// The whole life of such a process.
pub fn helper_main() -> Result<()> {
    let run = supervisor::accept(|work, init| -> Result<Box<dyn FnOnce() -> Result<()>>> {
        Ok(match work {
            Work::Filter(job) => {
                let server = helper::prepare(job, init)?;
                Box::new(|| server.map_or(Ok(()), |server| server.run()))
            }
            Work::Bridge(job) => {
                let bridge = job.prepare(init)?;
                Box::new(|| bridge.run())
            }
        })
    })?;
    run()
}

/// Puts the rules in force. When this returns, nothing that they forbid can leave.
pub fn enforce(rules: &Rules, target: &Target) -> Result<Enforcement> {
    apply(rules, target).with_context(|| format!("enforce network = {}", rules.mode))
}

fn apply(rules: &Rules, target: &Target) -> Result<Enforcement> {
    if target.upstream_is_ours && rules.mode == Mode::Offline {
        return Ok(Enforcement::default());
    }
    let firewall = Firewall::new(scope::choose(target)?, target.upstream_is_ours)?;
    let table = match target.namespace {
        Namespace::Joined(path) => Some(LastingTable {
            namespace: path.to_owned(),
            identity: scope::identity(path)?,
            firewall,
        }),
        _ => None,
    };
    let job = Job {
        rules: rules.clone(),
        firewall,
        pid: target.pid,
        refusal_log: target.refusal_log.into(),
    };
    let mut helper = None;
    // An ordinary user must first enter the container's user namespace, and there is no way back.
    let serves = job.serves();
    if serves || !scope::privileged()? {
        let pid = supervisor::start(&Work::Filter(job), target.pidfd)?;
        helper = serves.then(|| Saved::new(pid)).transpose()?;
    } else {
        firewall.install_alone(rules, target.pidfd)?;
    }
    Ok(Enforcement { helper, table })
}

impl Enforcement {
    /// Removes what `enforce` left. Call it once the container's processes are gone.
    pub fn release(&self) -> Result<()> {
        if let Some(helper) = self.helper.map(Saved::open).transpose()?.flatten() {
            helper
                .signal(libc::SIGKILL)
                .context("stop the network helper")?;
        }
        let Some(table) = &self.table else {
            return Ok(());
        };
        let context = || format!("remove the firewall from {}", table.namespace.display());
        // The path may have gone, or have come to name something else.
        if scope::identity(&table.namespace).ok() != Some(table.identity) {
            return Ok(());
        }
        if !scope::privileged()? {
            log::warn!("{}: only root can; it goes with the namespace", context());
            return Ok(());
        }
        let namespace = File::open(&table.namespace).with_context(context)?;
        table
            .firewall
            .remove(namespace.as_fd())
            .with_context(context)
    }
}
