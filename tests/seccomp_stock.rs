//! Telling an engine's stock profile from a user's, and what is lifted from it.

mod seccomp_support;

use construct_runc::seccomp::{Abi, Filter, Hardening, Profile, Verdict, is_stock};
use seccomp_support::*;
use serde_json::{Value, json};

const NEW_USER: [u64; 1] = [libc::CLONE_NEWUSER as u64];

fn under(name: &str, engine: Option<&Value>) -> Filter {
    hardened(engine, &Hardening::new(&builtin(name)))
}

fn without(mut profile: Value, call: &str) -> Value {
    for rule in profile["syscalls"].as_array_mut().unwrap() {
        rule["names"]
            .as_array_mut()
            .unwrap()
            .retain(|name| name != call);
    }
    profile
}

fn with(mut profile: Value, rule: Value) -> Value {
    profile["syscalls"].as_array_mut().unwrap().push(rule);
    profile
}

#[test]
fn an_edited_profile_is_not_stock() {
    assert!(!is_stock(&oci(&fixture("docker20-custom-seccomp"))));
    for name in STOCK {
        assert!(is_stock(&oci(&fixture(name))), "{name}");
        for call in [
            "mkdir",
            "ptrace",
            "clone",
            "socket",
            "chown32",
            "personality",
        ] {
            assert!(
                !is_stock(&oci(&without(fixture(name), call))),
                "{name} without {call}"
            );
        }
        let on_argument = json!([{"index": 0, "value": 2, "op": "SCMP_CMP_EQ"}]);
        for rule in [
            json!({"names": ["unshare"], "action": "SCMP_ACT_ERRNO"}),
            json!({"names": ["io_uring_setup"], "action": "SCMP_ACT_ERRNO"}),
            json!({"names": ["chroot"], "action": "SCMP_ACT_KILL"}),
            json!({"names": ["socket"], "action": "SCMP_ACT_ERRNO", "args": on_argument}),
            json!({"names": ["swapon"], "action": "SCMP_ACT_ALLOW"}),
        ] {
            assert!(
                !is_stock(&oci(&with(fixture(name), rule.clone()))),
                "{name} with {rule}"
            );
        }
    }
    assert!(!is_stock(&oci(&without(
        fixture("podman5-workspace"),
        "unshare"
    ))));
}

#[test]
fn a_users_profile_is_never_loosened() {
    let (chrome, docker) = (builtin("chrome"), fixture("docker26-workspace"));
    let edited = under("chrome", Some(&without(docker.clone(), "mkdirat")));
    assert_eq!(ask(&edited, "mkdirat", &[]), Verdict::EPERM);
    assert_eq!(ask(&edited, "unshare", &NEW_USER), Verdict::EPERM);

    let declared = Hardening {
        engine_profile_is_custom: true,
        ..Hardening::new(&chrome)
    };
    assert_eq!(
        ask(&hardened(Some(&docker), &declared), "unshare", &NEW_USER),
        Verdict::EPERM
    );

    // Without the capability, this is what --cap-drop gives; with it, the user's own edit.
    let no_chroot = without(docker, "chroot");
    assert_eq!(
        ask(&under("chrome", Some(&no_chroot)), "chroot", &[]),
        Verdict::Allow
    );
    let granted = ["CAP_SYS_CHROOT".to_string()];
    let ours = Hardening {
        granted_capabilities: &granted,
        ..Hardening::new(&chrome)
    };
    assert_eq!(
        ask(&hardened(Some(&no_chroot), &ours), "chroot", &[]),
        Verdict::EPERM
    );
}

#[test]
fn only_the_named_calls_are_lifted() {
    let lifted = "clone unshare chroot mount umount2 pivot_root open_tree move_mount \
                  mount_setattr fsopen fsconfig fsmount fspick sethostname";
    for engine in STOCK.map(fixture) {
        let (alone, merged) = (plain(&engine), under("nested", Some(&engine)));
        for (call, _) in Abi::NATIVE
            .calls()
            .filter(|it| !lifted.split(' ').any(|n| n == it.0))
        {
            for args in probes(&[&engine], call) {
                assert!(!ask(&merged, call, &args).allows() || ask(&alone, call, &args).allows());
            }
        }
    }
}

#[test]
fn a_deny_list_of_ours_lifts_nothing() {
    let open = Profile::parse(br#"{"defaultAction": "SCMP_ACT_ALLOW"}"#).unwrap();
    let filter = hardened(Some(&fixture("docker26-workspace")), &Hardening::new(&open));
    assert_eq!(ask(&filter, "unshare", &NEW_USER), Verdict::EPERM);
}

#[test]
fn later_releases_and_added_capabilities_are_still_stock() {
    let allow = |names: &str| json!({"names": Vec::from_iter(names.split(' ')), "action": "SCMP_ACT_ALLOW"});
    let docker = fixture("docker26-workspace");
    let newer = allow("listmount mseal uretprobe getxattrat a_call_of_next_year");
    let admin = allow("bpf clone mount setdomainname sethostname setns umount umount2 unshare");
    let mut without_alg = without(docker.clone(), "socket");
    for (op, value) in [
        ("SCMP_CMP_LT", 38),
        ("SCMP_CMP_EQ", 39),
        ("SCMP_CMP_GT", 40),
    ] {
        let mut rule = allow("socket");
        rule["args"] = json!([{"index": 0, "op": op, "value": value}]);
        without_alg = with(without_alg, rule);
    }
    let admin = with(docker.clone(), admin);
    assert!(!is_stock(&oci(&without(admin.clone(), "unshare"))));
    for profile in [with(docker, newer), admin, without_alg] {
        assert!(is_stock(&oci(&profile)));
    }
}
