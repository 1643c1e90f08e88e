//! AppArmor: what an engine's profile does to an inner sandbox, and the profiles that we bring.

mod compiled;
mod dfa;
mod examine;
pub mod program;
mod stand_in;

pub use examine::{Examined, examine};
pub use stand_in::StandIn;

use std::io::Write;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::sys;

const SECURITYFS: &str = "/sys/kernel/security/apparmor";
/// The calling thread's profile. Writing `changeprofile NAME` moves it to another.
const OWN_LABEL: &str = "/proc/thread-self/attr/apparmor/current";

pub fn is_enabled() -> bool {
    libcontainer::apparmor::is_enabled().unwrap_or(false)
}

/// Whether the kernel lists a profile under `label`, which is its name and its mode in brackets.
fn is_listed(label: &str) -> std::io::Result<bool> {
    let loaded = std::fs::read_to_string(format!("{SECURITYFS}/profiles"))?;
    Ok(loaded.lines().any(|line| line == label))
}

/// Gives `profile` to `apparmor_parser`, and returns what that prints.
fn run_parser(options: &[&str], profile: &str) -> Result<Vec<u8>> {
    let mut command = Command::new("/sbin/apparmor_parser");
    command
        .arg("--skip-cache")
        .args(options)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut parser = sys::process::with_signals_unblocked(&mut command)
        .spawn()
        .context("run apparmor_parser")?;
    let mut input = parser.stdin.take().context("no pipe")?;
    input.write_all(profile.as_bytes())?;
    drop(input);
    let output = parser.wait_with_output()?;
    ensure!(
        output.status.success(),
        "apparmor_parser: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(output.stdout)
}
