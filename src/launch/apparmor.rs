//! Lets a browser's sandbox through AppArmor.
//!
//! Where the kernel mediates user namespaces, as on Debian 13, the engines' stock profiles deny
//! them. Like the stock seccomp profile, such a one yields; a profile of any other name never does.

use std::fs;
use std::io::Write;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use oci_spec::runtime::Process;

use crate::policy::{Decision, Policy};
use crate::spec::non_empty;
use crate::{error, sys};

const TEMPLATE: &str = include_str!("../../profiles/apparmor");
const KERNEL: &str = "/sys/kernel/security/apparmor";

fn is_stock(name: &str) -> bool {
    matches!(
        name,
        "docker-default" | "cri-containerd.apparmor.d" | "nerdctl-default" | "crio-default"
    ) || name.starts_with("containers-default-")
}

/// If ours cannot be loaded, the engine's stays: it only denies more.
pub fn replace_stock_profile(process: &mut Process, policy: &mut Policy) {
    let Some(stock) = non_empty(process.apparmor_profile()).filter(|name| is_stock(name)) else {
        return;
    };
    let (name, mounting) = match policy.settings.seccomp.as_str() {
        "strict" => return,
        "nested" => ("construct-runc-nested", "mount, pivot_root,"),
        // Such a kernel's stock profile is in nobody's way.
        _ if !mediates_user_namespaces() => return,
        _ => ("construct-runc", "deny mount,"),
    };
    if let Err(failure) = load(name, mounting) {
        let cause = error::describe(&failure);
        policy.notices.push(format!("the AppArmor profile {stock} may deny a sandbox its namespaces, and ours did not load: {cause}"));
        return;
    }
    policy.decisions.push(Decision {
        subject: "AppArmor".into(),
        asked: stock.into(),
        enforced: name.into(),
        reason: "the stock profile's denials, but for what an inner sandbox needs".into(),
    });
    process.set_apparmor_profile(Some(name.into()));
}

fn mediates_user_namespaces() -> bool {
    fs::read_to_string(format!("{KERNEL}/features/namespaces/mask"))
        .is_ok_and(|mask| mask.contains("userns_create"))
}

/// Once for each boot, as the engines load theirs.
fn load(name: &str, mounting: &str) -> Result<()> {
    let loaded =
        fs::read_to_string(format!("{KERNEL}/profiles")).context("list the loaded profiles")?;
    if loaded
        .lines()
        .any(|line| line.strip_prefix(name) == Some(" (enforce)"))
    {
        return Ok(());
    }
    let mut command = Command::new("/sbin/apparmor_parser");
    command
        .args(["--replace", "--skip-cache"])
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped());
    let mut parser = sys::process::with_signals_unblocked(&mut command)
        .spawn()
        .context("run apparmor_parser")?;
    let text = TEMPLATE
        .replace("@NAME@", name)
        .replace("@MOUNTING@", mounting);
    parser
        .stdin
        .take()
        .context("no pipe")?
        .write_all(text.as_bytes())?;
    let output = parser.wait_with_output()?;
    ensure!(
        output.status.success(),
        "apparmor_parser: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(())
}
