//! Seccomp profiles, as an engine's and as the user's, through the compiler to their verdicts.

use std::sync::LazyLock;

use construct_runc::tested::seccomp::{Filter, Hardening, Profile};
use construct_runc::tested::spec::items;
use oci_spec::runtime::{
    LinuxSeccomp, LinuxSeccompAction as Action, LinuxSeccompArg, LinuxSeccompOperator::*,
};

static CHROME: LazyLock<Profile> = LazyLock::new(|| Profile::builtin("chrome").unwrap());
static CHROME_ALONE: LazyLock<Filter> = LazyLock::new(|| compile(None, Some(&CHROME)).unwrap());

pub fn examples() -> Vec<Vec<u8>> {
    super::texts(&[
        include_str!("../../../profiles/chrome.json"),
        include_str!("../../../profiles/strict.json"),
        r#"{"defaultAction":"SCMP_ACT_ERRNO","architectures":["SCMP_ARCH_X86"],"syscalls":[
            {"names":["read","clone"],"action":"SCMP_ACT_ALLOW","args":[
                {"index":0,"op":"SCMP_CMP_MASKED_EQ","value":255,"valueTwo":17},
                {"index":1,"op":"SCMP_CMP_LT","value":4294967297}]},
            {"names":["socket"],"action":"SCMP_ACT_LOG","args":[{"index":0,"op":"SCMP_CMP_NE","value":40}]},
            {"names":["read","mount"],"action":"SCMP_ACT_TRAP","args":[{"index":5,"op":"SCMP_CMP_GE","value":3}]}]}"#,
        r#"{"defaultAction":"SCMP_ACT_ALLOW","flags":["SECCOMP_FILTER_FLAG_LOG"],"syscalls":[
            {"names":["ioctl","bpf"],"action":"SCMP_ACT_ERRNO","errnoRet":13,"args":[
                {"index":1,"op":"SCMP_CMP_EQ","value":21522},{"index":1,"op":"SCMP_CMP_GT","value":9}]}]}"#,
    ])
}

fn compile(engine: Option<&LinuxSeccomp>, ours: Option<&Profile>) -> Option<Filter> {
    let ours = ours.map(|profile| Hardening {
        engine_profile_is_custom: true,
        ..Hardening::new(profile)
    });
    let filter = Filter::compile(engine, ours.as_ref()).ok()??;
    assert!(filter.program().len() <= 4096);
    Some(filter)
}

pub fn check(input: &[u8]) -> bool {
    let as_ours = Profile::parse(input).ok().and_then(|profile| {
        // `exec` reads it back.
        let saved = serde_json::to_vec(&profile).unwrap();
        assert_eq!(serde_json::from_slice::<Profile>(&saved).unwrap(), profile);
        compile(None, Some(&profile))
    });
    let as_engines = serde_json::from_slice(input)
        .ok()
        .and_then(|engine| check_engines(&engine));
    as_ours.is_some() || as_engines.is_some()
}

/// Nothing passes that the text does not allow, and merging allows nothing that either side denies.
fn check_engines(engine: &LinuxSeccomp) -> Option<()> {
    let (alone, merged) = (
        compile(Some(engine), None)?,
        compile(Some(engine), Some(&CHROME))?,
    );
    for rule in items(engine.syscalls()) {
        let mut args = [0; 6];
        for condition in items(rule.args()) {
            let value = condition
                .value_two()
                .filter(|_| condition.op() == ScmpCmpMaskedEq);
            args[condition.index() % 6] = value.unwrap_or(condition.value());
        }
        let near = [0, 1, u64::MAX, 1 << 32].map(|step| args.map(|it| it.wrapping_add(step)));
        for (call, args) in rule
            .names()
            .iter()
            .take(4)
            .flat_map(|call| near.map(|args| (call, args)))
        {
            let allows = |filter: &Filter| filter.verdict(call, args).is_some_and(|it| it.allows());
            assert!(
                !allows(&alone) || may_allow(engine, call, args),
                "{call}{args:?}"
            );
            assert!(
                !allows(&merged) || allows(&alone) && allows(&CHROME_ALONE),
                "merged: {call}{args:?}"
            );
        }
    }
    Some(())
}

fn may_allow(engine: &LinuxSeccomp, call: &String, args: [u64; 6]) -> bool {
    let allows = |action| matches!(action, Action::ScmpActAllow | Action::ScmpActLog);
    let holds = |condition: &LinuxSeccompArg| {
        let (given, value) = (args[condition.index() % 6], condition.value());
        match condition.op() {
            ScmpCmpEq => given == value,
            ScmpCmpNe => given != value,
            ScmpCmpLt => given < value,
            ScmpCmpLe => given <= value,
            ScmpCmpGt => given > value,
            ScmpCmpGe => given >= value,
            ScmpCmpMaskedEq => given & value == condition.value_two().unwrap_or(0) & value,
        }
    };
    let applying = items(engine.syscalls()).iter().filter(|rule| {
        let conditions = items(rule.args());
        let mut earlier = 0;
        // As in runc, two conditions on one argument make a rule of each condition.
        let repeats = conditions.iter().any(|it| {
            let bit = 1 << (it.index() % 6);
            earlier ^= bit;
            earlier & bit == 0
        });
        rule.names().contains(call)
            && if repeats {
                conditions.iter().any(holds)
            } else {
                conditions.iter().all(holds)
            }
    });
    let mut actions = applying.map(|rule| rule.action()).peekable();
    (actions.peek().is_none() && allows(engine.default_action())) || actions.any(allows)
}
