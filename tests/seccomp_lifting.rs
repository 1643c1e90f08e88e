//! Which of an engine's profiles yield the browser's calls, and that they yield no others.

mod seccomp_support;

use construct_runc::tested::seccomp::{
    Abi, BrowserDenials, Filter, Hardening, Kept, Profile, Verdict,
};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use seccomp_support::*;
use serde_json::{Value, json};

const NEW_USER: [u64; 1] = [libc::CLONE_NEWUSER as u64];
const NAMESPACES: u64 = 0x7e02_0000;
const SANDBOX_CALLS: &str = "unshare chroot mount umount2 pivot_root open_tree move_mount \
                             mount_setattr fsopen fsconfig fsmount fspick sethostname";

/// Calls that one engine or another has added, withdrawn or tied to a capability, and some that it might.
#[rustfmt::skip]
const DISPUTED: [&str; 30] = [
    "adjtimex", "bpf", "cachestat", "chown32", "fanotify_mark", "get_mempolicy", "io_setup",
    "io_uring_setup", "ipc", "kcmp", "keyctl", "landlock_restrict_self", "listmount", "memfd_secret",
    "mincore", "modify_ldt", "mq_open", "msgget", "name_to_handle_at", "personality", "pidfd_getfd",
    "process_vm_readv", "ptrace", "remap_file_pages", "setns", "socketcall", "splice", "swapon",
    "vmsplice", "a_call_of_next_year",
];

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

/// The profiles that real engines sent, and those shaped as later releases' are.
fn stock_profiles() -> Vec<Value> {
    let shapes: Value = serde_json::from_str(include_str!("fixtures/seccomp/shapes.json")).unwrap();
    let shaped = shapes.as_object().unwrap().values().map(|shape| {
        let replaced = shape["replaces"].as_array().unwrap().iter();
        let base = fixture(shape["base"].as_str().unwrap());
        let base = replaced.fold(base, |profile, call| {
            without(profile, call.as_str().unwrap())
        });
        rules(shape).iter().cloned().fold(base, with)
    });
    STOCK.map(fixture).into_iter().chain(shaped).collect()
}

fn denials(engine: &Value, ours: &Hardening) -> BrowserDenials {
    BrowserDenials::find(&hardened(Some(engine), ours), Some(&oci(engine)), ours).unwrap()
}

/// Under a profile of ours that allows all it can, whatever else passes was the engine's to allow.
fn assert_no_other_call_gains(engine: &Value) {
    let names = Vec::from_iter(SANDBOX_CALLS.split(' ').chain(["clone"]));
    let open = json!({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"names": names, "action": "SCMP_ACT_ALLOW"}]});
    let open = Profile::parse(open.to_string().as_bytes()).unwrap();
    let (alone, merged) = (
        plain(engine),
        hardened(Some(engine), &Hardening::new(&open)),
    );
    for (call, _) in Abi::NATIVE.calls() {
        if SANDBOX_CALLS.split(' ').any(|lifted| lifted == call) {
            continue;
        }
        for args in probes(&[engine], call).take(500) {
            let mut judged = args;
            if call == "clone" {
                judged[0] &= !NAMESPACES;
            }
            assert_eq!(
                ask(&merged, call, &args),
                ask(&alone, call, &judged),
                "{call} {args:?}"
            );
        }
    }
}

/// A change to a profile that does not concern the browser.
#[derive(Clone, Debug)]
enum Edit {
    Withdraw(&'static str),
    Add(Value),
    /// Gives a call that every program needs a new set of conditions.
    Respell(&'static str, Vec<Value>),
    Move(Index, Index),
    Split(Index),
    DefaultErrno(u32),
    DropArchitectures,
}

fn edit() -> impl Strategy<Value = Edit> {
    let rule = (
        select(&DISPUTED),
        action(),
        prop::collection::vec(condition(), 0..3),
    );
    let rule = rule.prop_map(|(name, (action, errno), args)| {
        json!({"names": [name], "action": action, "errnoRet": errno, "args": args})
    });
    let needed = select(&[
        "socket",
        "socketpair",
        "ioctl",
        "fcntl",
        "madvise",
        "setsockopt",
    ]);
    prop_oneof![
        select(&DISPUTED).prop_map(Edit::Withdraw),
        rule.prop_map(Edit::Add),
        (needed, prop::collection::vec(condition(), 1..30))
            .prop_map(|(call, all)| Edit::Respell(call, all)),
        any::<(Index, Index)>().prop_map(|(from, to)| Edit::Move(from, to)),
        any::<Index>().prop_map(Edit::Split),
        select(&[1, 13, 38]).prop_map(Edit::DefaultErrno),
        Just(Edit::DropArchitectures),
    ]
}

fn apply(mut profile: Value, edit: &Edit) -> Value {
    let list = profile["syscalls"].as_array_mut().unwrap();
    match edit {
        Edit::Withdraw(call) => return without(profile, call),
        Edit::Add(rule) => list.push(rule.clone()),
        Edit::Respell(call, conditions) => {
            let rule = |one| json!({"names": [call], "action": "SCMP_ACT_ALLOW", "args": [one]});
            return conditions
                .iter()
                .map(rule)
                .fold(without(profile, call), with);
        }
        Edit::Move(from, to) => {
            let rule = list.remove(from.index(list.len()));
            list.insert(to.index(list.len()), rule);
        }
        Edit::Split(which) => {
            let rule = list.remove(which.index(list.len()));
            for name in names(&rule) {
                let mut single = rule.clone();
                single["names"] = json!([name]);
                list.push(single);
            }
        }
        Edit::DefaultErrno(errno) => profile["defaultErrnoRet"] = json!(errno),
        Edit::DropArchitectures => profile["architectures"] = json!([]),
    }
    profile
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn however_a_stock_profile_changes_the_browser_passes_and_nothing_else_gains(
        stock in any::<Index>(),
        edits in prop::collection::vec(edit(), 0..12),
    ) {
        let profile = edits.iter().fold(stock.get(&stock_profiles()).clone(), apply);
        // Two random rules can contradict each other, and runc refuses that too.
        prop_assume!(Filter::compile(Some(&oci(&profile)), None).is_ok());
        let filter = under("chrome", Some(&profile));
        for (call, flags) in [
            ("unshare", libc::CLONE_NEWUSER),
            ("unshare", libc::CLONE_NEWPID),
            ("clone", libc::CLONE_NEWUSER | libc::CLONE_NEWPID | libc::CLONE_NEWNET | libc::SIGCHLD),
            ("clone", libc::CLONE_NEWUSER | libc::CLONE_NEWIPC | libc::SIGCHLD),
            ("chroot", 0),
        ] {
            prop_assert_eq!(ask(&filter, call, &[flags as u64]), Verdict::Allow, "{}", call);
        }
        prop_assert_eq!(ask(&filter, "clone3", &[]), Verdict::ENOSYS);
        prop_assert_eq!(ask(&filter, "unshare", &[libc::CLONE_NEWNS as u64]), Verdict::EPERM);
        prop_assert_eq!(ask(&filter, "mount", &[]), Verdict::EPERM);
        prop_assert_eq!(denials(&profile, &Hardening::new(&builtin("chrome"))), BrowserDenials::default());
        assert_no_other_call_gains(&profile);
    }
}

#[test]
fn every_stock_profile_lets_bubblewrap_mount_under_nested() {
    for profile in stock_profiles() {
        let filter = under("nested", Some(&profile));
        for call in SANDBOX_CALLS.split(' ').chain(["clone"]) {
            assert_eq!(
                ask(&filter, call, &[libc::CLONE_NEWNS as u64]),
                Verdict::Allow,
                "{call}"
            );
        }
    }
}

#[test]
fn a_rule_that_denies_unshare_or_clone_by_name_stays() {
    let chrome = builtin("chrome");
    let new_user = json!([{"index": 0, "op": "SCMP_CMP_MASKED_EQ", "value": NEW_USER[0], "valueTwo": NEW_USER[0]}]);
    let no_namespaces = json!([{"index": 0, "op": "SCMP_CMP_MASKED_EQ", "value": NAMESPACES}]);
    for stock in stock_profiles() {
        for call in ["unshare", "clone"] {
            let ordinary =
                json!({"names": [call], "action": "SCMP_ACT_ALLOW", "args": no_namespaces});
            let stock = with(without(stock.clone(), call), ordinary);
            for (action, errno) in [("ERRNO", 1), ("ERRNO", 38), ("KILL", 0)] {
                for args in [&json!([]), &new_user] {
                    let rule = json!({"names": [call], "action": format!("SCMP_ACT_{action}"), "errnoRet": errno, "args": args});
                    let profile = with(stock.clone(), rule.clone());
                    assert!(
                        ask(&under("chrome", Some(&profile)), call, &NEW_USER).denies(),
                        "{rule}"
                    );
                    let found = denials(&profile, &Hardening::new(&chrome));
                    assert_eq!(found.kept, Some(Kept::DeniesByName(call.into())), "{rule}");
                    assert!(
                        found.engine.contains(&call) && found.ours.is_empty(),
                        "{rule}"
                    );
                }
            }
        }
    }
}

#[test]
fn a_profile_that_is_marked_or_narrow_or_a_deny_list_is_never_loosened() {
    let (chrome, docker) = (builtin("chrome"), fixture("docker26-workspace"));
    let ours = Hardening::new(&chrome);
    let marked = Hardening {
        engine_profile_is_custom: true,
        ..ours
    };
    let deny_list = json!({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"names": ["unshare"], "action": "SCMP_ACT_ERRNO"}]});
    for (profile, ours, why) in [
        (docker.clone(), marked, Kept::MarkedCustom),
        (
            without(docker, "mkdirat"),
            ours,
            Kept::LacksEverydayCall("mkdirat".into()),
        ),
        (deny_list, ours, Kept::DenyList),
    ] {
        assert_eq!(
            ask(&hardened(Some(&profile), &ours), "unshare", &NEW_USER),
            Verdict::EPERM
        );
        assert_eq!(denials(&profile, &ours).kept, Some(why));
    }
}

#[test]
fn chroot_is_the_users_denial_only_beside_its_capability() {
    let chrome = builtin("chrome");
    let granted = Hardening {
        granted_capabilities: &["CAP_SYS_CHROOT".into()],
        ..Hardening::new(&chrome)
    };
    let left_out = without(fixture("podman5-workspace"), "chroot");
    let denied = with(
        left_out.clone(),
        json!({"names": ["chroot"], "action": "SCMP_ACT_ERRNO"}),
    );
    assert_eq!(
        ask(&hardened(Some(&left_out), &granted), "chroot", &[]),
        Verdict::Allow
    );
    assert_eq!(
        ask(&under("chrome", Some(&denied)), "chroot", &[]),
        Verdict::Allow
    );
    assert_eq!(
        ask(&hardened(Some(&denied), &granted), "chroot", &[]),
        Verdict::EPERM
    );
}

#[test]
fn a_mount_call_that_is_denied_by_name_stays_denied_under_nested() {
    let rule = json!({"names": ["mount"], "action": "SCMP_ACT_ERRNO"});
    let filter = under("nested", Some(&with(fixture("docker26-workspace"), rule)));
    assert_eq!(ask(&filter, "mount", &[]), Verdict::EPERM);
    assert_eq!(ask(&filter, "unshare", &NEW_USER), Verdict::Allow);
}

#[test]
fn the_engine_keeps_its_say_on_the_other_flags_of_clone() {
    let traced = libc::CLONE_PTRACE as u64;
    let args = json!([{"index": 0, "op": "SCMP_CMP_MASKED_EQ", "value": NAMESPACES | traced}]);
    let rule = json!({"names": ["clone"], "action": "SCMP_ACT_ALLOW", "args": args});
    let filter = under(
        "chrome",
        Some(&with(without(fixture("docker26-workspace"), "clone"), rule)),
    );
    assert_eq!(ask(&filter, "clone", &NEW_USER), Verdict::Allow);
    assert_eq!(
        ask(&filter, "clone", &[NEW_USER[0] | traced]),
        Verdict::EPERM
    );
}

#[test]
fn a_deny_list_of_ours_lifts_nothing() {
    let open = Profile::parse(br#"{"defaultAction": "SCMP_ACT_ALLOW"}"#).unwrap();
    let filter = hardened(Some(&fixture("docker26-workspace")), &Hardening::new(&open));
    assert_eq!(ask(&filter, "unshare", &NEW_USER), Verdict::EPERM);
}

#[test]
fn under_strict_the_engine_is_not_blamed() {
    let found = denials(
        &fixture("docker26-workspace"),
        &Hardening::new(&builtin("strict")),
    );
    assert_eq!(
        (found.ours, found.engine),
        (vec!["clone", "unshare", "chroot"], vec![])
    );
}
