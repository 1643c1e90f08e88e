//! Where the configuration, the state and what outlives a container are kept.

use std::path::PathBuf;

use crate::NAME;
use crate::support::caller::{self, path_from_env};

pub const SYSTEM_CONFIG: &str = "/etc/construct-runc/config.toml";
pub const DATA_VARIABLE: &str = "CONSTRUCT_RUNC_DATA";

fn users_own(variable: &str, in_home: &str) -> Option<PathBuf> {
    path_from_env(variable)
        .or_else(|| Some(path_from_env("HOME")?.join(in_home)))
        .or_else(|| Some(caller::home()?.join(in_home)))
        .map(|base| base.join(NAME))
}

/// The default `--root`. It does not survive a reboot.
pub fn runtime() -> PathBuf {
    if caller::is_rootless() {
        return path_from_env("XDG_RUNTIME_DIR")
            .map(|base| base.join(NAME))
            .unwrap_or_else(|| format!("/tmp/{NAME}-{}", caller::host_uid()).into());
    }
    PathBuf::from("/run").join(NAME)
}

/// Reports and kept changes.
pub fn data() -> PathBuf {
    path_from_env(DATA_VARIABLE).unwrap_or_else(|| {
        if caller::is_rootless() {
            users_own("XDG_DATA_HOME", ".local/share").unwrap_or_else(|| runtime().join("@data"))
        } else {
            PathBuf::from("/var/lib").join(NAME)
        }
    })
}

/// The config files to try without `--config`, in order.
pub fn config_files() -> impl Iterator<Item = PathBuf> {
    caller::is_rootless()
        .then(|| users_own("XDG_CONFIG_HOME", ".config"))
        .flatten()
        .map(|directory| directory.join("config.toml"))
        .into_iter()
        .chain([SYSTEM_CONFIG.into()])
}
