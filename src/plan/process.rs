//! What confines one process: the first, or one that `exec` starts.

use std::path::PathBuf;

use anyhow::Result;
use oci_spec::runtime::{Capability, Process};
use serde::{Deserialize, Serialize};

use super::seccomp::{Filter, Hardening, Profile, ProfileName};
use super::{Confinement, Grant, Step};

pub struct ProcessPlan {
    /// Its user, capabilities and labels, as far as the policy allows them.
    pub process: Process,
    pub filter: Option<Filter>,
    pub landlock: Landlock,
    pub landlock_rules: Vec<LandlockRule>,
    /// What it adds to the tree. Those of the first process are among the container's.
    pub steps: Vec<Step>,
    /// The owners of mounts were mapped for another uid, so it gets them unmapped.
    pub unmaps_owners: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Landlock {
    pub abi: i32,
    pub files: bool,
    pub abstract_sockets: bool,
    /// The file rules leave reading and executing to the mounts alone.
    #[serde(default)]
    pub ignores_reading: bool,
}

impl Landlock {
    /// Before this ABI, Landlock refuses every rename from one directory to another.
    pub const OLDEST_ABI: i32 = 2;
    /// From this ABI on, Landlock can keep a process from abstract sockets outside it.
    pub const SOCKET_SCOPE_ABI: i32 = 6;
}

pub struct LandlockRule {
    pub path: PathBuf,
    pub grant: Grant,
    /// A mount lands where a link leads, but a link in the image must not move a rule.
    pub follows_links: bool,
}

/// What our side of each process's filter is compiled from. [`Hardening`] explains the fields.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Seccomp {
    pub profile: ProfileName,
    pub allowed_calls: Vec<String>,
    pub allow_32bit: bool,
    pub deny_setuid_files: bool,
    pub writes_clear_setuid: bool,
    pub owns_roots_files: bool,
    pub engine_profile_is_custom: bool,
    /// This one is about the first process alone.
    pub root_without_setfcap: bool,
}

impl Confinement {
    /// Calls `use_it` with our side of the first process's filter. `file` is the plan's `seccomp_file`.
    pub fn with_seccomp<T>(
        &self,
        file: Option<&Profile>,
        use_it: impl FnOnce(Hardening) -> Result<T>,
    ) -> Result<T> {
        let names = |all: &[Capability]| -> Vec<String> {
            all.iter().map(|one| format!("CAP_{one}")).collect()
        };
        let ours = &self.seccomp;
        let profile = match file {
            Some(file) => file,
            None => &ours.profile.builtin()?,
        };
        use_it(Hardening {
            profile,
            capabilities: &names(&self.capabilities),
            granted_capabilities: &names(&self.granted_capabilities),
            allowed_calls: &ours.allowed_calls,
            allow_32bit: ours.allow_32bit,
            deny_setuid_files: ours.deny_setuid_files,
            writes_clear_setuid: ours.writes_clear_setuid,
            owns_roots_files: ours.owns_roots_files,
            root_without_setfcap: ours.root_without_setfcap,
            engine_profile_is_custom: ours.engine_profile_is_custom,
            log_denials: false,
        })
    }
}
