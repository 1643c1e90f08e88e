//! Starts a real container, with a copy of this program as its probe.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use rustix::fs::{Access, StatVfsMountFlags};
use tempfile::TempDir;

use super::kernel::Restriction;
use super::probe::Seen;
use super::{Finding, Invocation};
use crate::NAME;
use crate::plan::seccomp::ProfileName;
use crate::settings::Settings;
use crate::setup::install::OWN_BINARY;
use crate::support::error::describe;
use crate::support::{caller, dirs};

/// The findings on the container, and on a browser's sandbox in it.
pub fn run(
    global: &Invocation,
    settings: &Settings,
    restriction: Option<&Restriction>,
) -> [Finding; 2] {
    match start(global, settings) {
        Ok(seen) => [
            protections(&seen, settings),
            browser(&seen, settings, restriction),
        ],
        Err(error) => {
            let remedy = match restriction {
                Some(found) if !caller::is_root() => format!("{}; root's engines do not need that: run this with sudo to check them", found.remedy),
                _ => "correct any failure above; `construct-runc --debug sandbox true` in a project shows each step".into(),
            };
            [
                Finding::failure(describe(&error), remedy),
                Finding::skipped("it needs a container"),
            ]
        }
    }
}

/// A project in a place that programs can run from: /tmp is often mounted noexec.
pub fn scratch_project() -> Result<TempDir> {
    let is_usable = |path: &PathBuf| {
        rustix::fs::access(path, Access::WRITE_OK).is_ok()
            && rustix::fs::statvfs(path)
                .is_ok_and(|mount| !mount.f_flag.contains(StatVfsMountFlags::NOEXEC))
    };
    let mut places = [std::env::temp_dir(), "/var/tmp".into()]
        .into_iter()
        .chain(caller::home());
    let place = places
        .find(is_usable)
        .context("no temporary directory allows programs to run; set TMPDIR to one that does")?;
    let project = tempfile::Builder::new()
        .prefix("construct-runc-doctor-")
        .tempdir_in(place)?;
    // Root's container runs as another user, also where ids cannot be mapped.
    let program = project.path().join(NAME);
    fs::copy(OWN_BINARY, &program)?;
    for path in [project.path(), &program] {
        fs::set_permissions(path, Permissions::from_mode(0o755))?;
    }
    Ok(project)
}

fn start(global: &Invocation, settings: &Settings) -> Result<Seen> {
    let project = scratch_project().context("make a scratch project")?;
    let mut command = Command::new(OWN_BINARY);
    command
        .arg(format!("--profile={}", settings.profile))
        .arg("--root")
        .arg(&global.root);
    // Its report is nobody's concern. An overlay, though, has to be tried in its real place.
    let reports = tempfile::tempdir_in(project.path().parent().unwrap_or(project.path()))?;
    if !settings.is_ephemeral() {
        command.env(dirs::DATA_VARIABLE, std::path::absolute(reports.path())?);
    }
    if let Some(config) = &global.config {
        command.arg("--config").arg(std::path::absolute(config)?);
    }
    command.args(
        global
            .assignments
            .iter()
            .map(|assignment| format!("--set={assignment}")),
    );
    // The config may name a project, as a path in the engine's containers.
    command.arg(format!(
        "--set=project={}",
        fs::canonicalize(project.path())?.display()
    ));
    command.args(["sandbox", "--", &format!("./{NAME}"), "doctor", "--probe"]);
    let output = command
        .current_dir(project.path())
        .output()
        .context("run this program again")?;
    let said = String::from_utf8_lossy(&output.stderr);
    let last = said
        .lines()
        .last()
        .map(|line| line.trim_start_matches("construct-runc: "));
    ensure!(
        output.status.success(),
        "{}",
        last.map_or(output.status.to_string(), str::to_owned)
    );
    serde_json::from_slice(&output.stdout).context("read the container's answer")
}

fn protections(seen: &Seen, settings: &Settings) -> Finding {
    let lacking = [
        (
            seen.capabilities == 0 || !settings.capabilities.is_empty(),
            "dropping its capabilities",
        ),
        (seen.no_new_privileges, "no-new-privileges"),
        (seen.seccomp, "a seccomp filter"),
    ];
    if let Some((_, what)) = lacking.iter().find(|(is_on, _)| !is_on) {
        return Finding::failure(
            format!("it ran without {what}"),
            "this is a fault in construct-runc; please report it",
        );
    }
    let count = seen.capabilities.count_ones();
    Finding::ok(format!(
        "ran with {count} capabilities, no-new-privileges and a seccomp filter"
    ))
}

fn browser(seen: &Seen, settings: &Settings, restriction: Option<&Restriction>) -> Finding {
    let Some(error) = &seen.browser_error else {
        return Finding::ok("user, PID, network and IPC namespaces, id maps and chroot work");
    };
    let remedy = match restriction {
        _ if !matches!(settings.seccomp, ProfileName::Chrome | ProfileName::Nested) => {
            format!("the seccomp profile is {}; run browsers under the profile agent, or set `seccomp = \"chrome\"`", settings.seccomp)
        }
        Some(found) => found.remedy.clone(),
        None => "raise the limits in /proc/sys/user, or look in the kernel's log for a denial by AppArmor or SELinux".into(),
    };
    Finding::warning(
        format!("{error}; Chromium and Firefox cannot keep their own sandbox"),
        remedy,
    )
}
