//! Our compiler against libseccomp: both programs run on the same calls.
#![cfg(feature = "libseccomp-oracle")]

mod seccomp_support;

use std::io::{Read, Seek};

use construct_runc::tested::seccomp::{Abi, Filter, Hardening, Verdict, run};
use libseccomp::{
    ScmpAction, ScmpArch, ScmpArgCompare, ScmpCompareOp, ScmpFilterContext, ScmpSyscall,
};
use proptest::prelude::*;
use seccomp_support::*;
use seccompiler::sock_filter;
use serde_json::{Value, json};

fn scmp_arch(abi: Abi) -> ScmpArch {
    abi.arch().to_string().parse().unwrap()
}

fn scmp_action(name: &Value, errno: &Value) -> ScmpAction {
    ScmpAction::from_str(
        name.as_str().unwrap(),
        Some(errno.as_i64().unwrap_or(1) as i32),
    )
    .unwrap()
}

fn scmp_condition(condition: &Value) -> ScmpArgCompare {
    let number = |key: &str| condition[key].as_u64().unwrap_or(0);
    let (operator, value) = match condition["op"].as_str().unwrap() {
        "SCMP_CMP_MASKED_EQ" => (
            ScmpCompareOp::MaskedEqual(number("value")),
            number("valueTwo"),
        ),
        other => (other.parse().unwrap(), number("value")),
    };
    ScmpArgCompare::new(number("index") as u32, operator, value)
}

/// libseccomp's program, with the rules added as runc adds them. `None` if it refuses them.
/// A call that the ABI lacks can make libseccomp 2.5.4 forget to load the call's number, so such
/// calls are left out where possible, and such a program counts as a refusal.
fn libseccomp(profile: &Value, abi: Abi) -> Option<Vec<sock_filter>> {
    let default = scmp_action(&profile["defaultAction"], &profile["defaultErrnoRet"]);
    let mut context = ScmpFilterContext::new(default).unwrap();
    if abi != Abi::NATIVE {
        context.add_arch(scmp_arch(abi)).unwrap();
        context.remove_arch(ScmpArch::Native).unwrap();
    }
    for rule in rules(profile) {
        let action = scmp_action(&rule["action"], &rule["errnoRet"]);
        let args = conditions(rule);
        let repeats = (0..6).any(|at| args.iter().filter(|arg| arg["index"] == at).count() > 1);
        let args: Vec<_> = args.iter().map(scmp_condition).collect();
        let groups = if repeats {
            args.chunks(1).collect()
        } else {
            vec![&args[..]]
        };
        for name in names(rule).filter(|name| knows(abi, name)) {
            let call = ScmpSyscall::from_name(name).unwrap();
            for group in groups.iter().filter(|_| action != default) {
                context.add_rule_conditional(action, call, group).ok()?;
            }
        }
    }
    let (mut file, mut bytes) = (tempfile::tempfile().unwrap(), Vec::new());
    context.export_bpf(&file).unwrap();
    file.rewind().unwrap();
    file.read_to_end(&mut bytes).unwrap();
    let decode = |&[a, b, jt, jf, c, d, e, f]: &[u8; 8]| sock_filter {
        code: u16::from_ne_bytes([a, b]),
        jt,
        jf,
        k: u32::from_ne_bytes([c, d, e, f]),
    };
    let program: Vec<_> = bytes.as_chunks().0.iter().map(decode).collect();
    let loads_number = program.iter().any(|step| (step.code, step.k) == (0x20, 0));
    (loads_number || program.len() <= 4).then_some(program)
}

fn knows(abi: Abi, name: &str) -> bool {
    // Calls that an ABI lacks have stand-ins from -10000 down.
    ScmpSyscall::from_name_by_arch(name, scmp_arch(abi)).is_ok_and(|call| i32::from(call) > -10_000)
}

/// Compares every call of every ABI in `native`'s family, listed in `abis` or not.
/// Returns how many verdicts it compared, which is none if libseccomp refuses the profile.
fn compare(profile: &Value, ours: &Filter, native: Abi, abis: &[Abi]) -> usize {
    let named: Vec<&str> = rules(profile).iter().flat_map(names).collect();
    let permissive = ["SCMP_ACT_ALLOW", "SCMP_ACT_LOG", "SCMP_ACT_TRACE"]
        .contains(&profile["defaultAction"].as_str().unwrap());
    let mut compared = 0;
    for &abi in native.family() {
        let Some(theirs) = libseccomp(profile, if abis.contains(&abi) { abi } else { native })
        else {
            return 0;
        };
        let ordinary = |number: u32| number & !0x4000_0000 < 512;
        let newest = abi
            .calls()
            .filter(|&(name, number)| named.contains(&name) && ordinary(number))
            .map(|(_, number)| number)
            .filter(|number| number & !0x4000_0000 != 0)
            .max();
        // The installed libseccomp may be older than our table.
        for (name, number) in abi.calls().filter(|&(name, _)| knows(abi, name)) {
            let newer = abis.contains(&abi)
                && !permissive
                && ordinary(number)
                && newest.is_some_and(|newest| number > newest);
            let cases = match name {
                "socketcall" | "ipc" => ["socket", "bind", "accept", "shmget", "semop"]
                    .iter()
                    .flat_map(|call| probes(&[profile], call).take(200))
                    .flat_map(|[_, b, c, d, e, f]| (0..26).map(move |a| [a, b, c, d, e, f]))
                    .collect(),
                _ if named.contains(&name) => probes(&[profile], name).collect(),
                _ => vec![[0; 6]],
            };
            for args in cases {
                let expected = match newer {
                    true => Verdict::ENOSYS,
                    false => run(&theirs, abi.audit_arch(), number, args).unwrap(),
                };
                let actual = run(ours.program(), abi.audit_arch(), number, args).unwrap();
                assert_eq!(actual, expected, "{abi:?} {name}{args:x?}");
                compared += 1;
            }
        }
    }
    compared
}

fn compare_plain(profile: &Value, abis: &[Abi]) -> usize {
    let mut profile = profile.clone();
    profile["architectures"] = abis.iter().map(|abi| abi.arch().to_string()).collect();
    match Filter::compile_for(abis[0], Some(&oci(&profile)), None) {
        Ok(ours) => compare(&profile, &ours.unwrap(), abis[0], abis),
        Err(error) => {
            assert!(
                [Abi::X86_64, Abi::X86, Abi::Arm]
                    .iter()
                    .any(|&abi| libseccomp(&profile, abi).is_none()),
                "only we refuse: {error:#}"
            );
            0
        }
    }
}

#[test]
fn numbers_are_libseccomps() {
    for &abi in [Abi::X86_64, Abi::Aarch64]
        .iter()
        .flat_map(|abi| abi.family())
    {
        let mut known = 0;
        for (name, number) in abi.calls() {
            // Multiplexed calls have negative stand-ins; the profile tests cover their numbers.
            let theirs = ScmpSyscall::from_name_by_arch(name, scmp_arch(abi)).map(i32::from);
            if let Ok(theirs @ 0..) = theirs {
                assert_eq!(number, theirs as u32, "{abi:?} {name}");
                known += 1;
            }
        }
        assert!(known > 280, "{abi:?}: only {known} names compared");
    }
}

#[test]
fn engines_profiles_get_libseccomps_verdicts() {
    for name in STOCK.into_iter().chain(["docker20-custom-seccomp"]) {
        for native in [Abi::X86_64, Abi::Aarch64] {
            assert!(
                compare_plain(&fixture(name), native.family()) > 500,
                "{name}"
            );
            assert!(compare_plain(&fixture(name), &[native]) > 500, "{name}");
        }
    }
}

/// Under runc, libseccomp enforces chrome.json, and must read its catch-all rules as we do.
#[test]
fn builtin_profiles_mean_the_same_to_libseccomp() {
    for name in construct_runc::tested::seccomp::BUILTIN_PROFILES {
        for kept in [
            vec![],
            vec!["CAP_NET_ADMIN".to_string(), "CAP_SYS_PTRACE".to_string()],
        ] {
            let profile = builtin(name);
            let mut json = serde_json::to_value(&profile).unwrap();
            let has = |list: &Value| {
                kept.iter()
                    .any(|capability| list["caps"][0] == **capability)
            };
            json["syscalls"].as_array_mut().unwrap().retain(|rule| {
                (rule["includes"].is_null() || has(&rule["includes"])) && !has(&rule["excludes"])
            });
            let ours = Hardening {
                capabilities: &kept,
                ..Hardening::new(&profile)
            };
            for abi in [Abi::X86_64, Abi::Aarch64] {
                let ours = Filter::compile_for(abi, None, Some(&ours))
                    .unwrap()
                    .unwrap();
                let theirs = libseccomp(&json, abi).unwrap();
                for (call, number) in abi
                    .calls()
                    .filter(|it| ScmpSyscall::from_name(it.0).is_ok())
                {
                    for args in probes(&[&json], call) {
                        let [ours, theirs] = [ours.program(), &theirs]
                            .map(|program| run(program, abi.audit_arch(), number, args));
                        assert_eq!(ours, theirs, "{name} {abi:?} {call}{args:x?}");
                    }
                }
            }
        }
    }
}

fn abis() -> impl Strategy<Value = Vec<Abi>> {
    use Abi::*;
    prop::sample::select(vec![
        vec![X86_64],
        vec![X86_64, X86],
        vec![X86_64, X32],
        vec![X86_64, X32, X86],
        vec![Aarch64],
        vec![Aarch64, Arm],
    ])
}

/// Each call has any number of unconditional rules, and at most one with conditions.
fn one_conditional_rule_a_call() -> impl Strategy<Value = Value> {
    profile().prop_map(|mut profile| {
        let mut taken = Vec::new();
        for rule in profile["syscalls"].as_array_mut().unwrap() {
            let mut indexes = Vec::new();
            rule["args"].as_array_mut().unwrap().retain(|arg| {
                indexes.push(arg["index"].clone());
                !indexes[..indexes.len() - 1].contains(&arg["index"])
            });
            for arg in rule["args"].as_array_mut().unwrap() {
                // On a 32-bit ABI, libseccomp takes a mask without low bits for no condition.
                if arg["op"] == "SCMP_CMP_MASKED_EQ" && arg["value"] != 0 {
                    arg["value"] = json!(arg["value"].as_u64().unwrap() | 4);
                }
            }
            if !indexes.is_empty() {
                rule["names"]
                    .as_array_mut()
                    .unwrap()
                    .retain(|name| !taken.contains(name));
                taken.extend(rule["names"].as_array().unwrap().clone());
            }
        }
        profile
    })
}

/// Several rules on one argument of one call, with different actions. Between two overlapping
/// SCMP_CMP_NE rules libseccomp's choice changes with the high bits, so that operator is left out.
fn rules_on_one_argument() -> impl Strategy<Value = Value> {
    let operator = prop::sample::select(&["EQ", "LT", "LE", "GE", "GT"]);
    let cases = prop::collection::btree_map(1..40_u64, (operator, action()), 1..5);
    (action(), cases).prop_map(|((default, errno), cases)| {
        let rules = cases.into_iter().map(|(value, (op, (action, errno)))| {
            let args = json!([{"index": 1, "op": format!("SCMP_CMP_{op}"), "value": value}]);
            json!({"names": ["ioctl"], "action": action, "errnoRet": errno, "args": args})
        });
        json!({"defaultAction": default, "defaultErrnoRet": errno, "syscalls": Value::from_iter(rules)})
    })
}

/// Alternatives with the same action, on one argument and with values that fit 32 bits.
/// Beyond that, libseccomp 2.5.4 misses matches and invents others, so tests/seccomp_compile.rs
/// checks such rules against seccompiler and a model instead.
fn rules_with_one_action() -> impl Strategy<Value = Value> {
    (profile(), action()).prop_map(|(mut profile, (action, errno))| {
        for rule in profile["syscalls"].as_array_mut().unwrap() {
            rule["action"] = json!(action);
            rule["errnoRet"] = json!(errno);
            for condition in rule["args"].as_array_mut().unwrap() {
                condition["index"] = json!(1);
                condition["value"] = json!(condition["value"].as_u64().unwrap() as u32 | 4);
            }
        }
        profile
    })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn random_rules_get_libseccomps_verdicts(profile in one_conditional_rule_a_call(), abis in abis()) {
        prop_assume!(compare_plain(&profile, &abis) > 0);
    }

    #[test]
    fn overlapping_rules_get_libseccomps_verdicts(profile in rules_on_one_argument(), abis in abis()) {
        prop_assume!(compare_plain(&profile, &abis) > 0);
    }

    #[test]
    fn alternative_rules_get_libseccomps_verdicts(profile in rules_with_one_action(), abis in abis()) {
        prop_assume!(compare_plain(&profile, &abis) > 0);
    }
}
