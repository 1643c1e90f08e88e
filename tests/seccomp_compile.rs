//! The compiler against a plain model and seccompiler, and its refusals.

mod seccomp_support;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use construct_runc::tested::seccomp::{Abi, Filter, Hardening, Profile, Verdict, features, run};
use proptest::prelude::*;
use seccomp_support::*;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};
use serde_json::{Value, json};

fn verdict_of(action: &Value, errno: &Value) -> Verdict {
    let errno = errno.as_u64().unwrap_or(1) as u16;
    match &action.as_str().unwrap()["SCMP_ACT_".len()..] {
        "ALLOW" => Verdict::Allow,
        "LOG" => Verdict::Log,
        "TRACE" => Verdict::Trace(errno),
        "ERRNO" => Verdict::Errno(errno),
        "TRAP" => Verdict::Trap,
        "KILL" | "KILL_THREAD" => Verdict::KillThread,
        "KILL_PROCESS" => Verdict::KillProcess,
        other => panic!("{other}"),
    }
}

fn holds(condition: &Value, args: [u64; 6]) -> bool {
    let number = |key: &str| condition[key].as_u64().unwrap_or(0);
    let (arg, value) = (args[number("index") as usize], number("value"));
    match &condition["op"].as_str().unwrap()["SCMP_CMP_".len()..] {
        "EQ" => arg == value,
        "NE" => arg != value,
        "LT" => arg < value,
        "LE" => arg <= value,
        "GE" => arg >= value,
        "GT" => arg > value,
        _ => arg & value == number("valueTwo") & value,
    }
}

/// The verdicts of the rules that match a call, or else the default.
fn model(profile: &Value, call: &str, args: [u64; 6]) -> Vec<Verdict> {
    let default = verdict_of(&profile["defaultAction"], &profile["defaultErrnoRet"]);
    let mut matching = Vec::new();
    for rule in rules(profile)
        .iter()
        .filter(|rule| names(rule).any(|name| name == call))
    {
        let all = conditions(rule);
        let repeats = (0..6).any(|at| all.iter().filter(|it| it["index"] == at).count() > 1);
        let held = all
            .iter()
            .filter(|condition| holds(condition, args))
            .count();
        if held == all.len() || (repeats && held > 0) {
            matching.push(verdict_of(&rule["action"], &rule["errnoRet"]));
        }
    }
    matching.retain(|&verdict| verdict != default);
    if matching.is_empty() {
        vec![default]
    } else {
        matching
    }
}

fn native_calls(profile: &Value) -> Vec<&str> {
    let named = rules(profile).iter().flat_map(names);
    named
        .filter(|name| Abi::NATIVE.number(name).is_some())
        .collect()
}

fn seccompiler_condition(condition: &Value) -> SeccompCondition {
    let number = |key: &str| condition[key].as_u64().unwrap();
    let (operator, value) = match &condition["op"].as_str().unwrap()["SCMP_CMP_".len()..] {
        "EQ" => (SeccompCmpOp::Eq, "value"),
        "NE" => (SeccompCmpOp::Ne, "value"),
        "LT" => (SeccompCmpOp::Lt, "value"),
        "LE" => (SeccompCmpOp::Le, "value"),
        "GE" => (SeccompCmpOp::Ge, "value"),
        "GT" => (SeccompCmpOp::Gt, "value"),
        _ => (SeccompCmpOp::MaskedEq(number("value")), "valueTwo"),
    };
    let index = number("index") as u8;
    SeccompCondition::new(index, SeccompCmpArgLen::Qword, operator, number(value)).unwrap()
}

fn compile(profile: &Value) -> anyhow::Result<Filter> {
    Filter::compile(Some(&oci(profile)), None).map(Option::unwrap)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_verdict_comes_from_a_matching_rule_or_the_default(profile in profile()) {
        let Ok(filter) = compile(&profile) else { return Err(TestCaseError::reject("conflict")) };
        for call in native_calls(&profile) {
            for args in probes(&[&profile], call).take(400) {
                let verdict = filter.verdict(call, args).unwrap();
                prop_assert!(model(&profile, call, args).contains(&verdict), "{call}{args:x?}");
            }
        }
    }

    #[test]
    fn seccompiler_agrees(cases in prop::collection::vec(prop::collection::vec(condition(), 1..5), 1..8)) {
        let (mut ours, mut theirs) = (Vec::new(), Vec::new());
        for mut args in cases {
            args.sort_by_key(|condition| condition["index"].as_u64());
            args.dedup_by_key(|condition| condition["index"].as_u64());
            theirs.push(SeccompRule::new(args.iter().map(seccompiler_condition).collect()).unwrap());
            ours.push(json!({"names": ["ioctl"], "action": "SCMP_ACT_TRAP", "args": args}));
        }
        let profile = json!({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": ours});
        let theirs = SeccompFilter::new(
            BTreeMap::from([(libc::SYS_ioctl, theirs)]),
            SeccompAction::Allow,
            SeccompAction::Trap,
            std::env::consts::ARCH.try_into().unwrap(),
        );
        let (ours, theirs) = (plain(&profile), BpfProgram::try_from(theirs.unwrap()).unwrap());
        for args in probes(&[&profile], "ioctl").take(2000) {
            let expected = run(&theirs, Abi::NATIVE.audit_arch(), libc::SYS_ioctl as u32, args);
            prop_assert_eq!(ours.verdict("ioctl", args), expected, "{:x?}", args);
        }
    }

    #[test]
    fn merging_gives_what_two_installed_filters_would(engine in profile(), mine in profile()) {
        let (Ok(first), Ok(second)) = (compile(&engine), compile(&mine)) else {
            return Err(TestCaseError::reject("conflict"));
        };
        let profile = Profile::parse(mine.to_string().as_bytes()).unwrap();
        let merged = hardened(Some(&engine), &Hardening::new(&profile));
        for call in CALLS.iter().chain(&["getpid", "mseal"]) {
            for args in probes(&[&engine, &mine], call).take(400) {
                let both = second.verdict(call, args).zip(first.verdict(call, args));
                let expected = both.map(|(ours, engines)| ours.stricter(engines));
                prop_assert_eq!(merged.verdict(call, args), expected, "{}{:x?}", call, args);
            }
        }
    }
}

fn allowing(names: &[&str]) -> Value {
    json!({
        "defaultAction": "SCMP_ACT_ERRNO",
        "syscalls": [{"names": names, "action": "SCMP_ACT_ALLOW"}],
    })
}

fn with_rules(rules: Value) -> Value {
    json!({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": rules})
}

fn equal(index: u64, value: u64) -> Value {
    json!({"index": index, "value": value, "op": "SCMP_CMP_EQ"})
}

fn refusal(profile: &Value) -> String {
    format!("{:#}", compile(profile).unwrap_err())
}

#[test]
fn nothing_to_install_without_a_profile() {
    assert!(Filter::compile(None, None).unwrap().is_none());
}

#[test]
fn errnos_are_kept() {
    let mut profile = allowing(&["read", "mseal"]);
    profile["defaultErrnoRet"] = json!(libc::EACCES);
    let rule = json!({"names": ["clone3"], "action": "SCMP_ACT_ERRNO", "errnoRet": 38});
    profile["syscalls"].as_array_mut().unwrap().push(rule);
    assert_eq!(ask(&plain(&profile), "clone3", &[]), Verdict::ENOSYS);
    assert_eq!(ask(&plain(&profile), "write", &[]), errno(libc::EACCES));
}

#[test]
fn calls_newer_than_the_profile_get_enosys() {
    let filter = plain(&allowing(&["read", "statx", "not_a_call"]));
    assert_eq!(ask(&filter, "statx", &[]), Verdict::Allow);
    assert_eq!(ask(&filter, "mount", &[]), Verdict::EPERM);
    assert_eq!(ask(&filter, "faccessat2", &[]), Verdict::ENOSYS);
    let future = run(filter.program(), Abi::NATIVE.audit_arch(), 9999, [0; 6]);
    assert_eq!(future, Some(Verdict::ENOSYS));

    let denying = with_rules(json!([{"names": ["mount"], "action": "SCMP_ACT_ERRNO"}]));
    assert_eq!(ask(&plain(&denying), "faccessat2", &[]), Verdict::Allow);
}

#[test]
fn architectures_that_are_not_listed_are_killed() {
    let read = |profile: &Value, abi: Abi| {
        let filter = Filter::compile_for(abi.family()[0], Some(&oci(profile)), None);
        run(
            filter.unwrap().unwrap().program(),
            abi.audit_arch(),
            abi.number("read")?,
            [0; 6],
        )
    };
    for abi in [Abi::X86, Abi::X32, Abi::Arm] {
        let mut profile = allowing(&["read"]);
        assert_eq!(read(&profile, abi), Some(Verdict::KillThread));
        profile["architectures"] = json!([abi.arch(), "SCMP_ARCH_S390X"]);
        assert_eq!(read(&profile, abi), Some(Verdict::Allow));
    }
}

#[test]
fn the_first_rule_without_conditions_wins() {
    let filter = plain(&with_rules(json!([
        {"names": ["setns"], "action": "SCMP_ACT_TRAP", "args": [equal(0, 1)]},
        {"names": ["setns"], "action": "SCMP_ACT_ALLOW"},
        {"names": ["setns"], "action": "SCMP_ACT_LOG"},
        {"names": ["setns"], "action": "SCMP_ACT_ERRNO"},
    ])));
    assert_eq!(ask(&filter, "setns", &[1]), Verdict::Log);
}

#[test]
fn bad_profiles_are_refused_with_the_cause() {
    let one = |rule: Value| refusal(&with_rules(json!([rule])));
    let notify = |name| json!({"names": [name], "action": "SCMP_ACT_NOTIFY"});
    assert!(one(notify("write")).contains("cannot be used for the write syscall"));
    assert!(one(notify("mkdirat")).contains("listenerPath is not set"));
    assert!(refusal(&json!({"defaultAction": "SCMP_ACT_NOTIFY"})).contains("as default action"));
    assert!(one(json!({"names": [""], "action": "SCMP_ACT_LOG"})).contains("empty name"));
    let wrong_index = json!({"names": ["read"], "action": "SCMP_ACT_LOG", "args": [equal(6, 0)]});
    assert!(one(wrong_index).contains("rule 1: argument index 6"));
    let wrong_errno = json!({"names": ["read"], "action": "SCMP_ACT_ERRNO", "errnoRet": 65536});
    assert!(one(wrong_errno).contains("errno 65536"));
    let conflict = with_rules(json!([
        {"names": ["read"], "action": "SCMP_ACT_LOG", "args": [equal(0, 1)]},
        {"names": ["read"], "action": "SCMP_ACT_TRAP", "args": [equal(0, 1)]},
    ]));
    assert!(refusal(&conflict).contains("two rules for read"));
}

fn many_rules(count: u64) -> Value {
    let rule = |n| {
        let args = [equal(0, n), equal(1, n * 3)];
        json!({"names": ["ioctl"], "action": "SCMP_ACT_ERRNO", "errnoRet": 1 + n % 90, "args": args})
    };
    with_rules((0..count).map(rule).collect())
}

#[test]
fn jumps_reach_across_a_long_program() {
    let filter = plain(&many_rules(400));
    assert!(filter.program().len() > 2000);
    for n in 0..400 {
        assert_eq!(
            ask(&filter, "ioctl", &[n, n * 3]),
            Verdict::Errno(1 + n as u16 % 90)
        );
        assert_eq!(ask(&filter, "ioctl", &[n, n * 3 + 1]), Verdict::Allow);
    }
}

#[test]
fn profiles_too_large_for_the_kernel_are_refused_quickly() {
    let squared = with_rules(json!([{
        "names": vec!["read"; 20_000],
        "action": "SCMP_ACT_LOG",
        "args": Value::from_iter((0..20_000).map(|n| equal(0, n))),
    }]));
    for profile in [
        many_rules(2_000),
        many_rules(30_000),
        many_rules(40_000),
        squared,
    ] {
        let (profile, start) = (oci(&profile), Instant::now());
        let error = Filter::compile(Some(&profile), None).unwrap_err();
        assert!(format!("{error:#}").contains("too large"), "{error:#}");
        assert!(start.elapsed() < Duration::from_secs(10));
    }
}

#[test]
fn flags_follow_runc() {
    let flags = |listed: Value| {
        let mut profile = allowing(&["read"]);
        profile["flags"] = listed;
        plain(&profile).flags()
    };
    assert_eq!(flags(Value::Null), libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW);
    assert_eq!(flags(json!([])), 0);
    assert_eq!(
        flags(json!(["SECCOMP_FILTER_FLAG_LOG"])),
        libc::SECCOMP_FILTER_FLAG_LOG
    );
    assert_eq!(flags(json!(["SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV"])), 0);

    let chrome = builtin("chrome");
    for log_denials in [false, true] {
        let filter = hardened(
            None,
            &Hardening {
                log_denials,
                ..Hardening::new(&chrome)
            },
        );
        assert_eq!(
            filter.flags() & libc::SECCOMP_FILTER_FLAG_LOG != 0,
            log_denials
        );
    }
}

#[test]
fn every_advertised_feature_compiles() {
    let features = serde_json::to_value(features()).unwrap();
    let list = |key: &str| features[key].as_array().unwrap();
    assert!(list("supportedFlags").contains(&json!("SECCOMP_FILTER_FLAG_LOG")));
    assert_eq!((list("actions").len(), list("operators").len()), (9, 7));
    for (action, op) in list("actions").iter().zip(list("operators").iter().cycle()) {
        let args = json!([{"index": 0, "value": 1, "op": op}]);
        let mut profile = with_rules(json!([{"names": ["read"], "action": action, "args": args}]));
        profile["architectures"] = features["archs"].clone();
        profile["flags"] = features["knownFlags"].clone();
        profile["listenerPath"] = json!("/run/agent.sock");
        assert_eq!(plain(&profile).notifies(), action == "SCMP_ACT_NOTIFY");
    }
}
