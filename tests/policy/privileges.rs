//! Capabilities, namespaces, Landlock and each process's own terms.

use construct_runc::tested::plan::Access::{ReadOnly, Writable};
use construct_runc::tested::plan::Action;
use construct_runc::tested::spec::{Namespace, items};
use oci_spec::runtime::LinuxNamespaceType::Ipc;
use serde_json::json;

use crate::support::{Case, DATA, VOLUME, docker, workspace};

#[test]
fn an_ordinary_container_has_no_capability_and_no_notice() {
    let decided = workspace().decide();
    let sets = serde_json::to_value(decided.process.capabilities()).unwrap();
    for set in [
        "bounding",
        "effective",
        "inheritable",
        "permitted",
        "ambient",
    ] {
        assert_eq!(sets[set], json!([]), "{set}");
    }
    assert_eq!(decided.process.no_new_privileges(), Some(true));
    assert_eq!(decided.plan.notices, [""; 0]);
}

#[test]
fn a_capability_needs_both_the_engine_and_the_setting() {
    assert_eq!(
        workspace()
            .set("capabilities=KILL,SYS_TIME")
            .decide()
            .capabilities(),
        ["KILL"]
    );
    let added = workspace().grant("CAP_SYS_TIME");
    added
        .decide()
        .has_one_notice("dropped the added capabilities SYS_TIME");
    assert_eq!(
        added.set("capabilities=SYS_TIME").decide().capabilities(),
        ["SYS_TIME"]
    );
}

#[test]
fn net_admin_is_refused_unless_some_firewall_will_work() {
    let asked = workspace().grant("CAP_NET_ADMIN");
    let working = asked.clone().set("capabilities=NET_ADMIN");
    for case in [
        &asked,
        &working.clone().set("seccomp=/no-sockets.json"),
        &working.clone().user(1000),
        &working.clone().set("blocked_ips=192.0.2.1"),
    ] {
        case.is_refused_with("set network = \"strict\"");
    }
    assert_eq!(working.decide().capabilities(), ["NET_ADMIN"]);
    for mode in ["network=strict", "network=offline"] {
        assert_eq!(working.clone().set(mode).decide().capabilities(), [""; 0]);
    }
}

#[test]
fn privileged_and_the_hosts_pid_namespace_are_refused_under_every_profile() {
    for profile in ["agent", "strict", "service", "nested"] {
        Case::real("docker26-privileged")
            .profile(profile)
            .is_refused_with("remove --privileged");
        let shared = workspace().profile(profile).without_namespace("pid");
        shared.is_refused_with("--pid=host");
        let join = |path| {
            shared
                .clone()
                .push("/linux/namespaces", json!({"type": "pid", "path": path}))
        };
        join("/proc/1/ns/pid").is_refused_with("--pid=host");
        join("/proc/77/ns/pid").decide();
    }
    workspace()
        .without_namespace("mount")
        .is_refused_with("mount namespace");
}

#[test]
fn the_hosts_ipc_namespace_and_shared_memory_become_private() {
    let memory = workspace().mount("/dev/shm", "/dev/shm");
    memory.decide().has_one_notice("/dev/shm is replaced");
    let decided = memory.without_namespace("ipc").decide();
    decided.has_one_notice("IPC namespace");
    assert_eq!(decided.config.namespace(Ipc), Namespace::New);
    assert!(!decided.mount("/dev/shm").is_bind());
}

#[test]
fn only_a_network_namespace_other_than_the_hosts_gets_sysctls() {
    let own = workspace().edit(|spec| spec["linux"]["sysctl"] = json!({}));
    let decided = own.decide();
    assert_eq!(decided.plan.optional_sysctls.len(), 2);
    assert!(!decided.plan.landlock.abstract_sockets);
    for (abi, is_scoped) in [(5, false), (6, true)] {
        let decided = own
            .clone()
            .without_namespace("network")
            .on(|host| host.landlock_abi = abi)
            .decide();
        assert_eq!(decided.plan.optional_sysctls, []);
        assert_eq!(decided.plan.landlock.abstract_sockets, is_scoped);
    }
}

#[test]
fn the_kernels_interfaces_are_closed_even_if_the_engine_leaves_them_open() {
    let mut case = workspace().edit(|spec| {
        spec["linux"]["maskedPaths"] = json!([]);
        spec["linux"]["readonlyPaths"] = json!([]);
    });
    let kinds = ["proc", "sysfs", "debugfs", "binfmt_misc", "devtmpfs"];
    for kind in kinds {
        case = case.push(
            "/mounts",
            json!({"type": kind, "source": kind, "destination": format!("/mnt/{kind}")}),
        );
    }
    let decided = case.decide();
    assert!(items(decided.config.linux.masked_paths()).contains(&"/proc/kcore".into()));
    assert!(items(decided.config.linux.readonly_paths()).contains(&"/proc/sys".into()));
    for kind in kinds {
        assert!(decided.is_locked(&format!("/mnt/{kind}")), "{kind}");
    }
}

#[test]
fn without_landlock_a_container_is_refused_unless_the_setting_allows_it() {
    for abi in [0, 1] {
        let case = workspace().on(|host| host.landlock_abi = abi);
        case.is_refused_with("landlock = \"best-effort\"");
        let decided = case.clone().set("landlock=best-effort").decide();
        decided.has_one_notice("only mounts confine");
        assert!(!decided.plan.landlock.files);
        assert_eq!(case.set("landlock=off").decide().plan.notices, [""; 0]);
    }
    assert!(
        workspace()
            .on(|host| host.landlock_abi = 2)
            .decide()
            .plan
            .landlock
            .files
    );
}

#[test]
fn only_root_without_chown_is_told_to_keep_tar_from_owners() {
    let options = |case: Case| case.decide().variable("TAR_OPTIONS").map(String::from);
    assert_eq!(options(workspace()).unwrap(), "--no-same-owner");
    assert_eq!(options(workspace().env("TAR_OPTIONS=-v")).unwrap(), "-v");
    assert_eq!(options(workspace().user(1000)), None);
    assert_eq!(options(workspace().profile("service")), None);
}

#[test]
fn a_home_that_cannot_be_used_is_replaced_by_a_scratch_one() {
    let case = workspace().mount(DATA, "/data").mount(VOLUME, "/volume");
    for home in [
        "/",
        "/etc",
        "/etc-link",
        "/missing",
        "/data",
        "/workspace",
        "/workspace/src",
        "relative",
    ] {
        let decided = case.clone().env(&format!("HOME={home}")).decide();
        assert_eq!(decided.variable("HOME"), Some("/home/uid-0"), "{home}");
        assert_eq!(
            decided.paths(|it| *it == Action::Home { creates: true }),
            ["/home/uid-0"]
        );
    }
    for home in ["/root", "/opt/home", "/tmp/home", "/volume"] {
        assert_eq!(
            case.clone()
                .env(&format!("HOME={home}"))
                .decide()
                .variable("HOME"),
            Some(home)
        );
    }
    assert_eq!(
        docker()
            .user(1000)
            .decide()
            .paths(|it| *it == Action::Home { creates: false }),
        ["/home/dev"]
    );
    assert_eq!(
        docker().user(5000).decide().variable("HOME"),
        Some("/home/uid-5000")
    );
}

#[test]
fn the_environment_can_hide_and_cannot_loosen() {
    let case = workspace()
        .env("CONSTRUCT_IMAGE=writable")
        .env("CONSTRUCT_PROFILE=off");
    let decided = case.env("CONSTRUCT_HIDDEN=/a, /b/../c").decide();
    assert_eq!(decided.hidden(), ["/a", "/c"]);
    assert_eq!(
        (decided.access("/etc"), decided.access("/workspace")),
        (ReadOnly, Writable)
    );
    workspace()
        .env("CONSTRUCT_HIDDEN=a")
        .is_refused_with("CONSTRUCT_HIDDEN");
}
