//! Checks that this machine can run hardened containers, and names the remedy where it cannot.

mod engine_trial;
mod engines;
mod kernel;
pub mod probe;
mod trial;

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Serialize;

use crate::settings::Settings;
use crate::support::dirs;
use crate::support::error::describe;
use crate::support::escape::printable;
use crate::sys;

const FORMAT: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Ok,
    /// Hardened containers run, but something that users expect does not work.
    Warning,
    Failure,
    Skipped,
}

#[derive(Debug, Serialize)]
struct Finding {
    status: Status,
    detail: String,
    remedy: Option<String>,
}

impl Finding {
    fn ok(detail: impl Into<String>) -> Self {
        Self {
            status: Status::Ok,
            detail: detail.into(),
            remedy: None,
        }
    }

    fn skipped(reason: impl Into<String>) -> Self {
        Self {
            status: Status::Skipped,
            ..Self::ok(reason)
        }
    }

    fn warning(detail: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self {
            status: Status::Warning,
            detail: detail.into(),
            remedy: Some(remedy.into()),
        }
    }

    fn failure(detail: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self {
            status: Status::Failure,
            ..Self::warning(detail, remedy)
        }
    }
}

#[derive(Serialize)]
struct Check {
    name: &'static str,
    #[serde(flatten)]
    finding: Finding,
}

#[derive(Serialize)]
pub struct Diagnosis {
    format: u32,
    pub can_run: bool,
    checks: Vec<Check>,
}

/// The global flags, which the trial container gets too.
pub struct Invocation<'a> {
    pub root: PathBuf,
    pub config: Option<&'a Path>,
    pub assignments: &'a [String],
}

pub fn examine(global: &Invocation, settings: Result<Option<Settings>>) -> Diagnosis {
    let (config, settings) = config(global, settings);
    let wanted = settings
        .as_ref()
        .map(|settings| settings.landlock)
        .unwrap_or_default();
    let restriction = kernel::namespace_restriction();
    let restriction = restriction.as_ref();
    let mut findings = vec![
        (
            "kernel",
            kernel::version(&rustix::system::uname().release().to_string_lossy()),
        ),
        (
            "landlock",
            kernel::landlock(sys::process::landlock_abi(), wanted),
        ),
        ("seccomp", kernel::seccomp()),
        ("cgroups", kernel::cgroups()),
        ("id-mapped mounts", kernel::id_mapped_mounts()),
        ("user namespaces", kernel::user_namespaces(restriction)),
        ("config", config),
    ];
    let [container, browser] = match &settings {
        Some(settings) => trial::run(global, settings, restriction),
        None => ["it needs a config that hardens"; 2].map(Finding::skipped),
    };
    let has_run = container.status == Status::Ok;
    findings.extend([("container", container), ("browser sandbox", browser)]);
    let can_run = has_run
        && findings
            .iter()
            .all(|(_, finding)| finding.status != Status::Failure);
    findings.extend(engines::examine());
    let checks = findings
        .into_iter()
        .map(|(name, finding)| Check { name, finding });
    Diagnosis {
        format: FORMAT,
        can_run,
        checks: checks.collect(),
    }
}

fn config(global: &Invocation, settings: Result<Option<Settings>>) -> (Finding, Option<Settings>) {
    let file = global
        .config
        .map(PathBuf::from)
        .or_else(|| dirs::config_files().find(|file| file.exists()));
    let file = file.map_or("no config file".into(), |file| file.display().to_string());
    match settings {
        Ok(Some(settings)) => (
            Finding::ok(format!("{file}; the profile is {}", settings.profile)),
            Some(settings),
        ),
        Ok(None) => {
            let detail = format!("{file}; the profile is off, so nothing is hardened");
            (
                Finding::failure(
                    detail,
                    "remove `profile = \"off\"` from the config file, or `--profile off`",
                ),
                None,
            )
        }
        Err(error) => (
            Finding::failure(
                describe(&error),
                "correct that; until then every container is refused",
            ),
            None,
        ),
    }
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        for Check { name, finding } in &self.checks {
            let status = match finding.status {
                Status::Ok => "ok",
                Status::Warning => "warning",
                Status::Failure => "FAILURE",
                Status::Skipped => "-",
            };
            writeln!(out, "{status:9}{name:20}{}", printable(&finding.detail))?;
            if let Some(remedy) = &finding.remedy {
                writeln!(out, "{:29}remedy: {}", "", printable(remedy))?;
            }
        }
        let verb = if self.can_run { "can" } else { "cannot" };
        write!(out, "\nHardened containers {verb} run here.")
    }
}
