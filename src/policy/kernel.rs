//! Namespaces, and the kernel's interfaces under `/proc` and `/sys`.

use anyhow::{Result, ensure};
use oci_spec::runtime::{LinuxNamespace, LinuxNamespaceType as Kind};

use super::{Host, Policy};
use crate::plan::Attempt;
use crate::spec::{Config, MASKED_PATHS, Namespace, READ_ONLY_PATHS, items};

/// Kubernetes shares the host's namespaces by way of a path.
pub fn is_the_hosts(config: &Config, kind: Kind, host: &dyn Host) -> bool {
    match config.namespace(kind) {
        Namespace::Inherited => true,
        Namespace::New => false,
        Namespace::Joined(path) => host.is_own_namespace(kind, path),
    }
}

pub(super) fn decide(config: &mut Config, policy: &mut Policy, host: &dyn Host) -> Result<()> {
    ensure!(
        !is_the_hosts(config, Kind::Pid, host),
        "the host's PID namespace lets a container signal and inspect the host's processes; \
         remove --pid=host (hostPID)"
    );
    ensure!(
        config.namespace(Kind::Mount) == Namespace::New,
        "a container without a mount namespace of its own cannot be confined; \
         add one to linux.namespaces"
    );
    if is_the_hosts(config, Kind::Ipc, host) {
        let mut private = LinuxNamespace::default();
        private.set_typ(Kind::Ipc);
        let namespaces = config.linux.namespaces_mut().get_or_insert_default();
        namespaces.retain(|namespace| namespace.typ() != Kind::Ipc);
        namespaces.push(private);
        policy.replaces_hosts_ipc = true;
        policy
            .plan
            .notices
            .push("the host's IPC namespace and /dev/shm are replaced by private ones".into());
        policy.plan.note(
            "IPC namespace",
            "the host's",
            "private",
            "it holds other programs' memory",
        );
    }
    decide_network(config, policy, host);

    // Mount events must not travel from the container to the host.
    if config
        .root_propagation()?
        .is_some_and(|flags| flags & libc::MS_SHARED != 0)
    {
        config.linux.set_rootfs_propagation(Some("rslave".into()));
        policy.plan.note(
            "mount propagation",
            "shared",
            "slave",
            "our mounts must stay out of the host",
        );
    }
    // These are side channels: GHSA-6fw5-f8r9-fgfm and GHSA-jq35-85cj-fj4p.
    let counters = ["/proc/interrupts", "/sys/devices/virtual/powercap"];
    let throttles = host.thermal_throttles();
    let mut masked = [&MASKED_PATHS[..], &counters].concat();
    masked.extend(throttles.iter().map(String::as_str));
    add_missing(config.linux.masked_paths_mut(), &masked);
    add_missing(config.linux.readonly_paths_mut(), &READ_ONLY_PATHS);
    Ok(())
}

fn add_missing(list: &mut Option<Vec<String>>, required: &[&str]) {
    let missing = required
        .iter()
        .filter(|path| !items(list).iter().any(|listed| listed == *path));
    let missing: Vec<String> = missing.map(|path| (*path).into()).collect();
    list.get_or_insert_default().extend(missing);
}

fn decide_network(config: &mut Config, policy: &mut Policy, host: &dyn Host) {
    if is_the_hosts(config, Kind::Network, host) {
        let scoped = policy.plan.landlock.abi >= crate::plan::Landlock::SOCKET_SCOPE_ABI;
        policy.plan.landlock.abstract_sockets = scoped;
        let (enforced, reason) = if scoped {
            (
                "only the process's own",
                "the host's include its display and bus",
            )
        } else {
            ("the host's", "scoping them takes Linux 6.12")
        };
        policy
            .plan
            .note("abstract sockets", "the host's", enforced, reason);
        return;
    }
    // The kernel takes only ids that the user namespace maps.
    let groups = if config.has_namespace(Kind::User) || !host.can_map_ids() {
        format!("{0} {0}", config.process.user().gid())
    } else {
        format!("0 {}", i32::MAX)
    };
    let wanted = [
        ("net.ipv4.ip_unprivileged_port_start", "0"),
        ("net.ipv4.ping_group_range", &groups),
    ];
    for (name, value) in wanted {
        // Podman's stock range admits only root. Any other value is the user's choice.
        let asked = config.linux.sysctl_mut().as_mut();
        if let Some(asked) = asked.filter(|asked| asked.contains_key(name)) {
            if asked.get(name).is_some_and(|range| range != "0 0") {
                continue;
            }
            asked.remove(name);
        }
        policy
            .plan
            .optional_sysctls
            .push((name.into(), value.into()));
    }
    let reason = "so that neither needs a capability";
    policy
        .plan
        .note(
            "low ports and ping",
            "by capability",
            "open to every user",
            reason,
        )
        .rests_on = Some(Attempt::OptionalSysctls);
}
