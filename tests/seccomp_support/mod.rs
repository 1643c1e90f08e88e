//! Profiles and probes shared by the seccomp tests.
#![allow(dead_code)]

use construct_runc::tested::seccomp::{Abi, Filter, Hardening, Profile, Verdict};
use oci_spec::runtime::LinuxSeccomp;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

pub const STOCK: [&str; 6] = [
    "docker20-cap-add",
    "docker20-init",
    "docker26-workspace",
    "kubernetes-pause",
    "podman5-rootless-workspace",
    "podman5-workspace",
];

/// The seccomp section of a spec that a real engine sent.
pub fn fixture(name: &str) -> Value {
    let path = format!(
        "{}/tests/fixtures/specs/{name}.json",
        env!("CARGO_MANIFEST_DIR")
    );
    let mut spec: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let mut profile = spec["linux"]["seccomp"].take();
    // The specs come from x86-64; on another machine the engine would list that one's ABIs.
    if let Some(listed) = profile.get_mut("architectures") {
        *listed = Abi::NATIVE
            .family()
            .iter()
            .map(|abi| json!(abi.arch()))
            .collect();
    }
    profile
}

pub fn oci(profile: &Value) -> LinuxSeccomp {
    serde_json::from_value(profile.clone()).unwrap()
}

pub fn plain(profile: &Value) -> Filter {
    Filter::compile(Some(&oci(profile)), None).unwrap().unwrap()
}

pub fn builtin(name: &str) -> Profile {
    Profile::builtin(name).unwrap()
}

pub fn hardened(engine: Option<&Value>, ours: &Hardening) -> Filter {
    Filter::compile(engine.map(oci).as_ref(), Some(ours))
        .unwrap()
        .unwrap()
}

/// The verdict on a native call whose remaining arguments are zero.
pub fn ask(filter: &Filter, call: &str, args: &[u64]) -> Verdict {
    let args = std::array::from_fn(|index| args.get(index).copied().unwrap_or(0));
    filter.verdict(call, args).unwrap()
}

pub fn errno(errno: i32) -> Verdict {
    Verdict::Errno(errno as u16)
}

pub fn rules(profile: &Value) -> &[Value] {
    profile["syscalls"].as_array().unwrap()
}

pub fn names(rule: &Value) -> impl Iterator<Item = &str> {
    rule["names"]
        .as_array()
        .unwrap()
        .iter()
        .map(|name| name.as_str().unwrap())
}

pub fn conditions(rule: &Value) -> &[Value] {
    rule["args"].as_array().map_or(&[], Vec::as_slice)
}

/// Argument lists on and around every value that the profiles compare `call`'s arguments with.
pub fn probes(profiles: &[&Value], call: &str) -> impl Iterator<Item = [u64; 6]> + use<> {
    let mut values: [Vec<u64>; 6] = std::array::from_fn(|_| vec![0]);
    let all = profiles.iter().flat_map(|profile| rules(profile));
    for condition in all
        .filter(|rule| names(rule).any(|name| name == call))
        .flat_map(conditions)
    {
        let values = &mut values[condition["index"].as_u64().unwrap() as usize];
        for value in ["value", "valueTwo"]
            .iter()
            .filter_map(|key| condition[key].as_u64())
        {
            let near = [
                value.wrapping_sub(1),
                value.wrapping_add(1),
                value ^ 1 << 32,
                value ^ 8,
            ];
            values.extend([value, !value].into_iter().chain(near));
        }
        values.sort_unstable();
        values.dedup();
    }
    let combinations: usize = values.iter().map(Vec::len).product();
    // A stride that shares no factor with the count visits distinct, well-spread combinations.
    (0..combinations.min(20_000)).map(move |step| {
        let mut rest = step * 1_000_003 % combinations;
        values.each_ref().map(|values| {
            let value = values[rest % values.len()];
            rest /= values.len();
            value
        })
    })
}

/// The same cases on every run. PROPTEST_CASES raises their number.
pub fn seeded() -> Config {
    Config {
        rng_seed: RngSeed::Fixed(0x5ecc),
        failure_persistence: None,
        ..Config::default()
    }
}

/// Neighbours, calls that only some ABIs have, multiplexed ones, and a name that none has.
#[rustfmt::skip]
pub const CALLS: [&str; 20] = [
    "read", "close", "open", "stat", "ioctl", "readv", "mkdirat", "openat", "clone", "socket",
    "bind", "accept", "shmget", "semop", "chown32", "newfstatat", "set_tls", "statx", "clone3",
    "no_such_call",
];

pub const OPERATORS: [&str; 7] = ["EQ", "NE", "LT", "LE", "GE", "GT", "MASKED_EQ"];

pub fn action() -> impl Strategy<Value = (String, Option<u32>)> + Clone {
    let actions = vec![
        ("ALLOW", None),
        ("ALLOW", None),
        ("LOG", None),
        ("TRACE", None),
        ("TRACE", Some(7)),
        ("ERRNO", None),
        ("ERRNO", Some(13)),
        ("ERRNO", Some(38)),
        ("TRAP", None),
        ("KILL", None),
        ("KILL_THREAD", None),
        ("KILL_PROCESS", None),
    ];
    prop::sample::select(actions).prop_map(|(name, errno)| (format!("SCMP_ACT_{name}"), errno))
}

/// Values whose halves often collide, and sit at the edges.
pub fn value() -> impl Strategy<Value = u64> + Clone {
    let half = prop::sample::select(vec![0, 0, 0, 1, 2, 5, 0x8000_0000, 0xffff_ffff_u64]);
    (half.clone(), half).prop_map(|(high, low)| high << 32 | low)
}

pub fn condition() -> impl Strategy<Value = Value> + Clone {
    let index = prop::sample::select(vec![0, 1, 2, 5]);
    (index, prop::sample::select(&OPERATORS), value(), value()).prop_map(|(index, op, one, two)| {
        json!({"index": index, "op": format!("SCMP_CMP_{op}"), "value": one, "valueTwo": two})
    })
}

/// Any rules at all, overlapping and conflicting.
pub fn profile() -> impl Strategy<Value = Value> {
    let names = prop::sample::subsequence(&CALLS, 1..4);
    let rule = (names, action(), prop::collection::vec(condition(), 0..4)).prop_map(
        |(names, (action, errno), args)| {
            json!({"names": names, "action": action, "errnoRet": errno, "args": args})
        },
    );
    (action(), prop::collection::vec(rule, 0..10)).prop_map(|((action, errno), rules)| {
        json!({"defaultAction": action, "defaultErrnoRet": errno, "syscalls": rules})
    })
}
