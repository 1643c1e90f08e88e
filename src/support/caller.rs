//! Who runs the runtime, and with what standing on the host.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::{env, fs};

use rustix::process::geteuid;

use crate::support::passwd;

/// The kernel gives the initial user namespace this fixed inode number.
pub const INITIAL_USER_NAMESPACE: u64 = 0xEFFF_FFFD;

pub fn is_root() -> bool {
    geteuid().is_root()
}

pub fn in_user_namespace() -> bool {
    static NESTED: LazyLock<bool> = LazyLock::new(|| {
        fs::metadata("/proc/self/ns/user").is_ok_and(|own| own.ino() != INITIAL_USER_NAMESPACE)
    });
    *NESTED
}

/// Whether an ordinary user runs us, directly or through an engine's user namespace.
///
/// Root of a system container is not one: its environment names it `root`. Podman and services
/// name nobody, but only a rootless one has a runtime directory.
pub fn is_rootless() -> bool {
    let is_users_environment = || match env::var_os("USER") {
        Some(user) => user != "root",
        None => path_from_env("XDG_RUNTIME_DIR").is_some(),
    };
    !is_root() || (in_user_namespace() && is_users_environment())
}

/// A path that is not absolute counts as unset, as the XDG specification has it.
pub fn path_from_env(variable: &str) -> Option<PathBuf> {
    env::var_os(variable)
        .map(PathBuf::from)
        .filter(|path| path.is_absolute())
}

/// The caller's uid outside the engine's user namespace.
pub fn host_uid() -> u32 {
    let own = geteuid().as_raw();
    let map = fs::read_to_string("/proc/self/uid_map").unwrap_or_default();
    let numbers: Vec<u32> = map.split_whitespace().flat_map(str::parse).collect();
    numbers
        .as_chunks()
        .0
        .iter()
        .find_map(|&[inside, outside, size]| {
            let offset = own.checked_sub(inside).filter(|offset| *offset < size)?;
            Some(outside + offset)
        })
        .unwrap_or(own)
}

pub fn home() -> Option<PathBuf> {
    passwd::find(&passwd::of_host(), host_uid()).map(|user| user.home.into())
}
