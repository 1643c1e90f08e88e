//! What the kernel offers.

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::{Context, Result};
use rustix::fs::CWD;
use rustix::mount::{OpenTreeFlags, open_tree};

use super::Finding;
use crate::plan;
use crate::settings::Landlock;
use crate::support::apparmor::program;
use crate::support::caller;
use crate::support::error::describe;
use crate::support::kernel::{KernelVersion, NamespaceLimit};
use crate::sys;
use crate::sys::mount::{Change, change};

/// For `mount_setattr`.
const OLDEST_KERNEL: KernelVersion = KernelVersion(5, 12);

/// The later ABIs that we use, and what each adds.
const LANDLOCK_ADDITIONS: [(i32, &str); 5] = [
    (3, "rules on truncation"),
    (5, "rules on device ioctls"),
    (6, "scoping of abstract sockets"),
    (7, "the audit records that `denials` reads"),
    (9, "rules on connecting to socket files"),
];

/// What keeps ordinary users from user namespaces.
pub struct Restriction {
    cause: String,
    pub remedy: String,
}

fn read(path: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned())
}

pub fn version(release: &str) -> Finding {
    if KernelVersion::parse(release).is_some_and(|found| found < OLDEST_KERNEL) {
        let detail = format!("Linux {release} cannot change a mount's attributes by descriptor");
        return Finding::failure(detail, "upgrade to Linux 5.19 or later");
    }
    Finding::ok(format!("Linux {release}"))
}

pub fn landlock(abi: i32, wanted: Landlock) -> Finding {
    if abi < plan::Landlock::OLDEST_ABI {
        let detail = if abi > 0 {
            "ABI 1 breaks renames between directories"
        } else {
            "missing or switched off"
        };
        let remedy = "boot Linux 5.19 or later with `landlock` in its lsm= list";
        return match wanted {
            Landlock::Required => Finding::failure(
                detail,
                format!("{remedy}, or set `landlock = \"best-effort\"` to confine by mounts alone"),
            ),
            _ => Finding::warning(
                format!("{detail}, so mounts alone confine a container"),
                remedy,
            ),
        };
    }
    if wanted == Landlock::Off {
        return Finding::warning(
            format!("ABI {abi}, but the settings switch it off"),
            "remove `landlock = \"off\"`",
        );
    }
    let lacking = LANDLOCK_ADDITIONS.iter().filter(|(since, _)| abi < *since);
    let lacking: Vec<String> = lacking
        .map(|(since, what)| format!("{what} (ABI {since})"))
        .collect();
    if lacking.is_empty() {
        return Finding::ok(format!("ABI {abi}"));
    }
    Finding::warning(
        format!("ABI {abi}, which lacks {}", lacking.join(", ")),
        "a newer kernel adds these; containers run without them",
    )
}

pub fn seccomp() -> Finding {
    match read("/proc/sys/kernel/seccomp/actions_avail") {
        Some(actions) if actions.split(' ').any(|action| action == "errno") => {
            Finding::ok("filters are supported")
        }
        _ => Finding::failure(
            "the kernel has no seccomp filters",
            "use a kernel built with CONFIG_SECCOMP_FILTER",
        ),
    }
}

pub fn cgroups() -> Finding {
    const ROOT: &str = "/sys/fs/cgroup";
    const LIMITED: [&str; 3] = ["cpu", "memory", "pids"];
    let root = Path::new(ROOT);
    let is_rootless = caller::is_rootless();
    let is_v2 = root.join("cgroup.controllers").exists();
    if is_rootless && !is_v2 {
        let detail = "v1, where a rootless container can have no resource limits";
        return Finding::warning(detail, "boot with systemd.unified_cgroup_hierarchy=1");
    }
    let uid = caller::host_uid();
    let delegated = root.join(format!("user.slice/user-{uid}.slice/user@{uid}.service"));
    let own = if is_rootless { &delegated } else { root };
    let listed = read(own.join("cgroup.controllers")).unwrap_or_default();
    let is_present = |name: &str| {
        listed.split(' ').any(|known| known == name) || root.join(name).join("tasks").exists()
    };
    let missing: Vec<&str> = LIMITED
        .into_iter()
        .filter(|name| !is_present(name))
        .collect();
    let name = if is_v2 { "v2" } else { "v1" };
    if missing.is_empty() {
        return Finding::ok(format!("{name}, with {}", LIMITED.join(", ")));
    }
    let remedy = if is_rootless {
        "set `Delegate=cpu memory pids` with `sudo systemctl edit user@.service`, and log in again"
            .into()
    } else {
        format!(
            "mount these controllers under {ROOT}, and remove any cgroup_disable= from the kernel's command line"
        )
    };
    Finding::warning(
        format!(
            "{name}, without {}: those limits cannot be set",
            missing.join(", ")
        ),
        remedy,
    )
}

pub fn id_mapped_mounts() -> Finding {
    if !caller::is_root() || caller::in_user_namespace() {
        return Finding::skipped("only root's engines use them; run this with sudo to check");
    }
    let here = std::env::current_dir().unwrap_or_else(|_| "/".into());
    match map_ids(&here) {
        Ok(()) => Finding::ok(format!(
            "the file system of {} supports them",
            here.display()
        )),
        Err(error) => Finding::warning(
            format!(
                "{}; a container's root cannot write another user's project there",
                describe(&error)
            ),
            "run containers with --user \"$(id -u):$(id -g)\", or keep projects on ext4, XFS or Btrfs",
        ),
    }
}

/// The mount is never attached, and ends with its descriptor.
fn map_ids(directory: &Path) -> Result<()> {
    let holder = sys::process::zombie_in_user_namespace().context("create a user namespace")?;
    let namespace = ["uid_map", "gid_map"]
        .iter()
        .try_for_each(|map| fs::write(format!("/proc/{holder}/{map}"), "0 0 1"))
        .and_then(|()| File::open(format!("/proc/{holder}/ns/user")));
    nix::sys::wait::waitpid(holder, None)?;
    let namespace = namespace.context("set up a user namespace")?;
    let map = || -> Result<()> {
        let mount = open_tree(
            CWD,
            directory,
            OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC,
        )?;
        let id_map = Some(namespace.as_fd());
        Ok(change(
            mount,
            Change {
                id_map,
                ..Change::default()
            },
        )?)
    };
    map().with_context(|| format!("map ids on {}", directory.display()))
}

pub fn namespace_restriction() -> Option<Restriction> {
    if let Some(limit) = NamespaceLimit::find() {
        return Some(Restriction {
            cause: format!("{} is 0", limit.sysctl),
            remedy: limit.remedy(),
        });
    }
    // Root's own namespaces are exempt, but not those of the users in its containers.
    let is_denied = program::is_denied_namespaces()
        || (program::host_restricts_unconfined() && program::is_unconfined());
    is_denied.then(|| Restriction {
        cause: "AppArmor keeps this program from using them".into(),
        remedy: program::remedy(),
    })
}

pub fn user_namespaces(restriction: Option<&Restriction>) -> Finding {
    const NEEDED_BY: &str = "browsers' sandboxes and rootless containers need them";
    match restriction {
        Some(found) => Finding::warning(format!("{}; {NEEDED_BY}", found.cause), &found.remedy),
        None if Path::new("/proc/self/ns/user").exists() => Finding::ok("nothing restricts them"),
        None => Finding::warning(
            format!("the kernel has none; {NEEDED_BY}"),
            "use a kernel built with CONFIG_USER_NS",
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::setup::doctor::Status;

    #[test]
    fn kernel_versions_compare_as_numbers() {
        for (release, status) in [
            ("5.4.0-216-generic", Status::Failure),
            ("4.19.325", Status::Failure),
            ("5.15.167.4-microsoft-standard-WSL2", Status::Ok),
            ("6.1-rc1", Status::Ok),
            ("10.0.0", Status::Ok),
        ] {
            assert_eq!(version(release).status, status, "{release}");
        }
    }
}
