//! Finds out what a loaded profile does to an inner sandbox, by trying it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;

use nix::errno::Errno;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::sys::wait::{WaitStatus, waitpid};
use serde::{Deserialize, Serialize};

use super::{OWN_LABEL, SECURITYFS, stand_in};
use crate::support::{dirs, error, files};
use crate::sys;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Examined {
    pub denies_namespaces: bool,
    pub denies_mounting: bool,
    /// It has an engine's name and none of an administrator's rules, so replacing it loses nothing.
    pub is_stock: bool,
}

/// An examination starts processes, so its result is kept until any profile is loaded or removed.
#[derive(Default, Serialize, Deserialize)]
struct Cache {
    revision: String,
    profiles: BTreeMap<String, Examined>,
}

/// `None` without AppArmor, or if the caller may not enter the profile.
pub fn examine(name: &str) -> Option<Examined> {
    let revision = revision()?;
    let file = dirs::runtime().join("@apparmor.json");
    let saved = fs::read(&file).unwrap_or_default();
    let mut cache: Cache = serde_json::from_slice(&saved).unwrap_or_default();
    if cache.revision != revision {
        cache = Cache {
            revision,
            ..Cache::default()
        };
    }
    if let Some(known) = cache.profiles.get(name) {
        return Some(*known);
    }
    let enter = || fs::write(OWN_LABEL, format!("changeprofile {name}")).is_ok();
    let mut examined = Examined {
        denies_namespaces: is_denied(enter, make_namespaces)?,
        denies_mounting: is_denied(enter, make_a_mount)?,
        is_stock: false,
    };
    if has_an_engines_name(name) {
        match stand_in::loses_nothing(name) {
            Ok(is_stock) => examined.is_stock = is_stock,
            // It stays as it is, and the next container asks again.
            Err(failure) => {
                log::warn!(
                    "read the AppArmor profile {name}: {}",
                    error::describe(&failure)
                );
                return Some(examined);
            }
        }
    }
    cache.profiles.insert(name.into(), examined);
    if files::private_directory(&dirs::runtime()).is_ok() {
        let _ = files::replace(&file, &serde_json::to_vec(&cache).ok()?);
    }
    Some(examined)
}

/// A second read of this file would wait for the next change.
fn revision() -> Option<String> {
    let mut bytes = [0; 32];
    let mut file = File::open(format!("{SECURITYFS}/revision")).ok()?;
    let length = file.read(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes[..length]).into())
}

/// A profile of any other name was chosen by somebody, whatever its rules are.
fn has_an_engines_name(name: &str) -> bool {
    let is_version = |text: &str| {
        text.bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b".-+".contains(&byte))
    };
    matches!(
        name,
        "docker-default" | "cri-containerd.apparmor.d" | "nerdctl-default" | "crio-default"
    ) || name
        .strip_prefix("containers-default-")
        .is_some_and(is_version)
}

/// Whether a child process, once it has called `prepare`, is refused `act` for lack of permission.
pub(super) fn is_denied(
    prepare: impl FnOnce() -> bool,
    act: fn() -> nix::Result<()>,
) -> Option<bool> {
    const ALLOWED: i32 = 10;
    const DENIED: i32 = 11;
    let child = sys::process::fork(CloneFlags::empty(), None, || match prepare().then(act) {
        Some(Ok(())) => ALLOWED,
        Some(Err(Errno::EACCES | Errno::EPERM)) => DENIED,
        _ => 1,
    });
    match waitpid(child.ok()?, None) {
        Ok(WaitStatus::Exited(_, ALLOWED)) => Some(false),
        Ok(WaitStatus::Exited(_, DENIED)) => Some(true),
        _ => None,
    }
}

/// A profile can allow the first step, and deny the capabilities that the later ones take.
pub(super) fn make_namespaces() -> nix::Result<()> {
    match unshare(CloneFlags::CLONE_NEWUSER) {
        // AppArmor answers EACCES here, so this is the word of seccomp or of a sysctl.
        Err(Errno::EPERM) => return Err(Errno::ENOSYS),
        made => made?,
    }
    unshare(CloneFlags::CLONE_NEWPID)?;
    nix::unistd::chroot("/")
}

fn make_a_mount() -> nix::Result<()> {
    unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS)?;
    let none = None::<&str>;
    mount(none, "/", none, MsFlags::MS_REC | MsFlags::MS_SLAVE, none)
}
