//! The `process` object, from a spec or from `exec --process`.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use oci_spec::runtime::Process;

use super::{SIZE_LIMIT, items, lenient, non_empty};
use crate::support::files;

pub const STANDARD_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub fn load(path: &Path) -> Result<Process> {
    files::read(path, SIZE_LIMIT)
        .and_then(|json| lenient::parse(&json))
        .with_context(|| format!("load {}", path.display()))
}

pub fn validate(process: &Process) -> Result<()> {
    ensure!(
        !items(process.args()).is_empty(),
        "process.args must not be empty"
    );
    ensure!(
        process.cwd().is_absolute(),
        "process.cwd must be an absolute path, not {:?}",
        process.cwd()
    );
    // To setresuid, -1 means "stay who you are", which is root.
    ensure!(
        process.user().uid() != u32::MAX && process.user().gid() != u32::MAX,
        "process.user: {} is not a valid id",
        u32::MAX
    );
    for (index, variable) in items(process.env()).iter().enumerate() {
        // The text is left out of these messages, as it may be a secret.
        match variable.split_once('=') {
            None => bail!("invalid environment variable #{index}: missing '='"),
            Some(("", _)) => bail!("invalid environment variable #{index}: name cannot be empty"),
            _ if variable.contains('\0') => {
                bail!("invalid environment variable #{index}: contains a nul byte")
            }
            _ => {}
        }
    }
    let limits = items(process.rlimits());
    for (index, limit) in limits.iter().enumerate() {
        ensure!(
            limits[..index]
                .iter()
                .all(|earlier| earlier.typ() != limit.typ()),
            "process.rlimits lists {} twice",
            limit.typ()
        );
        ensure!(
            limit.soft() <= limit.hard(),
            "process.rlimits: the soft {} is above the hard one",
            limit.typ()
        );
    }
    Ok(())
}

/// The value of a variable. The last of several wins.
pub fn variable<'a>(process: &'a Process, name: &str) -> Option<&'a str> {
    let mut last_first = items(process.env()).iter().rev();
    last_first.find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='))
}

pub fn set_variable(process: &mut Process, name: &str, value: &str) {
    let mut env = items(process.env()).to_vec();
    env.push(format!("{name}={value}"));
    process.set_env(Some(env));
}

/// The environment with each name once.
pub fn environment(process: &Process) -> Vec<&str> {
    let mut seen = HashSet::new();
    let mut entries: Vec<&str> = items(process.env())
        .iter()
        .rev()
        .map(String::as_str)
        .collect();
    entries.retain(|entry| seen.insert(entry.split('=').next()));
    entries.reverse();
    entries
}

/// What a process file leaves out is the container's.
pub fn inherit(process: &mut Process, first: &Process) {
    if process.capabilities().is_none() {
        process.set_capabilities(first.capabilities().clone());
    }
    if non_empty(process.apparmor_profile()).is_none() {
        process.set_apparmor_profile(first.apparmor_profile().clone());
    }
    if non_empty(process.selinux_label()).is_none() {
        process.set_selinux_label(first.selinux_label().clone());
    }
    if items(process.rlimits()).is_empty() {
        process.set_rlimits(first.rlimits().clone());
    }
    if process.exec_cpu_affinity().is_none() {
        process.set_exec_cpu_affinity(first.exec_cpu_affinity().clone());
    }
    if process.user().umask().is_none() {
        let mut user = process.user().clone();
        user.set_umask(first.user().umask());
        process.set_user(user);
    }
    process.set_oom_score_adj(process.oom_score_adj().or(first.oom_score_adj()));
    process.set_io_priority(process.io_priority().or(*first.io_priority()));
    process.set_scheduler(
        process
            .scheduler()
            .clone()
            .or_else(|| first.scheduler().clone()),
    );
}
