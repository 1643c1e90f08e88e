//! Tells whether one set of settings allows something that another does not.

use std::collections::HashSet;
use std::hash::Hash;

use super::{Landlock, NetworkMode, OtherMounts, Settings};

fn adds<T: Eq + Hash>(new: &[T], old: &[T]) -> bool {
    let old: HashSet<&T> = old.iter().collect();
    new.iter().any(|item| !old.contains(item))
}

/// A file's rules are unknown, so only the built-in profiles can be ranked.
fn looser_seccomp(new: &str, old: &str) -> bool {
    let rank = |name| {
        ["strict", "chrome", "nested"]
            .iter()
            .position(|known| *known == name)
    };
    match (rank(new), rank(old)) {
        (Some(new), Some(old)) => new > old,
        _ => new != old,
    }
}

impl Settings {
    /// What a container under the profile `off` has, as far as settings can say it.
    pub(super) fn unconfined() -> Self {
        Self {
            allow_32bit: true,
            landlock: Landlock::Off,
            writable_image: true,
            other_mounts: OtherMounts::AsIs,
            setuid_files: true,
            network: NetworkMode::Permissive,
            ..Self::default()
        }
    }

    /// The first key by which `self` allows more than `base`. `project` is judged by the policy.
    pub fn loosens(&self, base: &Self) -> Option<&'static str> {
        let (new, old) = (self, base);
        // Under `permissive` every address is open already, and under `offline` none is.
        let both_strict = new.network == NetworkMode::Strict && old.network == NetworkMode::Strict;
        let keys = [
            ("capabilities", adds(&new.capabilities, &old.capabilities)),
            ("seccomp", looser_seccomp(&new.seccomp, &old.seccomp)),
            (
                "allow_syscalls",
                adds(&new.allow_syscalls, &old.allow_syscalls),
            ),
            ("allow_32bit", new.allow_32bit && !old.allow_32bit),
            ("landlock", new.landlock > old.landlock),
            ("image", new.writable_image && !old.writable_image),
            ("tool_dirs", adds(&new.tool_dirs, &old.tool_dirs)),
            ("other_mounts", new.other_mounts > old.other_mounts),
            ("writable", adds(&new.writable, &old.writable)),
            ("hidden", adds(&old.hidden, &new.hidden)),
            ("deny_exec", adds(&old.deny_exec, &new.deny_exec)),
            ("setuid_files", new.setuid_files && !old.setuid_files),
            ("map_owner", new.map_owner > old.map_owner),
            ("protect_git", old.protect_git && !new.protect_git),
            (
                "trust_annotations",
                new.trust_annotations && !old.trust_annotations,
            ),
            ("hide_secrets", old.hide_secrets && !new.hide_secrets),
            ("ephemeral", old.is_ephemeral() && !new.is_ephemeral()),
            ("hide_git_dir", old.hides_git_dir() && !new.hides_git_dir()),
            ("network", new.network > old.network),
            (
                "allowed_domains",
                both_strict && adds(&new.allowed_domains, &old.allowed_domains),
            ),
            (
                "allowed_ips",
                both_strict && adds(&new.allowed_ips, &old.allowed_ips),
            ),
            (
                "blocked_domains",
                adds(&old.blocked_domains, &new.blocked_domains),
            ),
            ("blocked_ips", adds(&old.blocked_ips, &new.blocked_ips)),
        ];
        let secrets = [
            (
                "hide_secrets_mask_style",
                old.hide_secrets_fixed_mask && !new.hide_secrets_fixed_mask,
            ),
            (
                "hide_secrets_deny_paths",
                adds(&old.hide_secrets_deny_paths, &new.hide_secrets_deny_paths),
            ),
            (
                "hide_secrets_allow_paths",
                adds(&new.hide_secrets_allow_paths, &old.hide_secrets_allow_paths),
            ),
            (
                "hide_secrets_passthrough_vars",
                adds(
                    &new.hide_secrets_passthrough_vars,
                    &old.hide_secrets_passthrough_vars,
                ),
            ),
            (
                "hide_secrets_report",
                old.hide_secrets_report && !new.hide_secrets_report,
            ),
        ];
        let in_force = secrets.into_iter().filter(|_| old.hide_secrets);
        keys.into_iter()
            .chain(in_force)
            .find_map(|(key, looser)| looser.then_some(key))
    }
}
