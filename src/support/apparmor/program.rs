//! The profile of the program itself, without which Ubuntu 24.04 gives it no user namespaces.

use std::fs;

use anyhow::Result;

use super::examine::{is_denied, make_namespaces};
use super::{OWN_LABEL, is_enabled, is_listed, run_parser};
use crate::support::{caller, kernel};

pub const PROFILE: &str = include_str!("../../../profiles/apparmor-program");
const LABEL: &str = "construct-runc-program (unconfined)";
pub const RESTRICTION: &str = "kernel.apparmor_restrict_unprivileged_userns";

fn label() -> String {
    let label = fs::read_to_string(OWN_LABEL).unwrap_or_default();
    label.trim_end().into()
}

/// Whether only processes whose profile allows user namespaces get them.
pub fn host_restricts_unconfined() -> bool {
    kernel::sysctl(RESTRICTION).as_deref() == Some("1")
}

/// Whether the caller has no profile for its children to inherit.
pub fn is_unconfined() -> bool {
    label() == "unconfined"
}

/// Whether AppArmor keeps the caller from working in a user namespace. It starts a process to see.
pub fn is_denied_namespaces() -> bool {
    is_enabled()
        && kernel::NamespaceLimit::find().is_none()
        && (host_restricts_unconfined() || !is_unconfined())
        && is_denied(|| true, make_namespaces) == Some(true)
}

/// The engines' profiles take signals from unconfined processes, and from no profile of ours.
/// Root loses nothing by leaving it, and only root's containers have those profiles.
pub fn leave_profile_to_signal() {
    if caller::is_root() && label() == LABEL {
        // If this fails, so does the signal, with an error of its own.
        let _ = fs::write(OWN_LABEL, "changeprofile unconfined");
    }
}

pub fn is_loaded() -> bool {
    is_listed(LABEL).unwrap_or(false)
}

/// `text` is the installed file, to which an administrator may have added.
pub fn load(text: &str) -> Result<()> {
    run_parser(&["--replace"], text).map(drop)
}

pub fn unload() -> Result<()> {
    run_parser(&["--remove"], PROFILE).map(drop)
}

/// How to give the program its profile.
pub fn remedy() -> String {
    let called = std::env::args_os().next().unwrap_or_default();
    let called = crate::support::escape::shell_word(&called.to_string_lossy());
    // The PATH of sudo lacks the user's own directories.
    let program = if called.contains('/') {
        called
    } else {
        format!("\"$(command -v {called})\"")
    };
    format!(
        "run `sudo {program} install apparmor`, which installs this program with a profile that \
         allows them to it alone, and then use the installed copy"
    )
}
