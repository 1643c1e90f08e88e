use oci_spec::runtime::LinuxResources;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::program::*;
use super::*;

fn rules(devices: Value) -> Result<DeviceRules> {
    let resources: LinuxResources = serde_json::from_value(json!({"devices": devices}))?;
    DeviceRules::new(&CgroupSpec {
        is_the_callers: false,
        id: "test",
        cgroups_path: None,
        systemd: false,
        rootless: false,
        resources: Some(&resources),
        devices: &[],
        annotations: None,
    })
}

fn lines(rules: &DeviceRules) -> Vec<String> {
    let line = |(pattern, access)| format!("{pattern} {access}");
    rules.exceptions().map(line).collect()
}

/// Runs a program as the kernel would.
fn interpret(code: &[bpf::Instruction], context: [u32; 3]) -> bool {
    let mut registers = [0u32; 11];
    let mut next = 0;
    loop {
        let step = code[next];
        let source = registers[usize::from(step.registers >> 4)];
        let target = &mut registers[usize::from(step.registers & 15)];
        let mut jump = false;
        match step.code {
            LOAD_WORD => *target = context[step.offset as usize / 4],
            MOVE => *target = step.immediate,
            MOVE_REGISTER => *target = source,
            AND => *target &= step.immediate,
            OR_REGISTER => *target |= source,
            SHIFT_LEFT => *target <<= step.immediate,
            JUMP => jump = true,
            JUMP_IF_EQUAL => jump = *target == step.immediate,
            JUMP_UNLESS_EQUAL => jump = *target != step.immediate,
            JUMP_IF_ANY_BIT => jump = *target & step.immediate != 0,
            EXIT => return registers[0] == 1,
            other => panic!("unknown instruction {other:#x}"),
        }
        next += 1 + if jump { step.offset as usize } else { 0 };
    }
}

/// The decision of cgroup v1, over every exception including the redundant ones.
fn v1_allows(rules: &DeviceRules, kind: Kind, major: u32, minor: u32, wanted: u32) -> bool {
    let mut matching = rules.exceptions.iter().filter(|(it, _)| {
        it.kind == kind && it.major.unwrap_or(major) == major && it.minor.unwrap_or(minor) == minor
    });
    if rules.allow_by_default {
        matching.all(|(_, access)| access.0 & wanted == 0)
    } else {
        matching.any(|(_, access)| wanted & !access.0 == 0)
    }
}

#[test]
fn the_default_rules_make_a_short_program() {
    let rules = rules(json!([{"allow": false, "access": "rwm"}])).unwrap();
    assert_eq!(lines(&rules)[..3], ["b *:* m", "c *:* m", "c 1:3 rwm"]);
    assert_eq!(compile(&rules).unwrap().len(), 27);
}

#[test]
fn rules_that_a_wildcard_covers_are_not_written() {
    let rules = rules(json!([{"allow": true, "type": "c", "access": "rw"}])).unwrap();
    assert_eq!(lines(&rules), ["b *:* m", "c *:* rwm"]);
}

#[test]
fn a_denial_that_the_kernel_would_ignore_is_refused() {
    let error = rules(json!([
        {"allow": true, "type": "c", "major": 4, "access": "rw"},
        {"allow": false, "type": "c", "major": 4, "minor": 1, "access": "w"},
    ]));
    let error = format!("{:#}", error.unwrap_err());
    assert!(
        error.contains("devices[1]") && error.contains("c 4:*"),
        "{error}"
    );
}

fn any_rule() -> impl Strategy<Value = Value> {
    let number = || prop::option::of(prop::sample::select(vec![2u32, 3, 4095, 4098, 1 << 20]));
    let kind = prop::sample::select(vec!["b", "c"]);
    (any::<bool>(), kind, number(), number(), "[rwm]{1,3}").prop_map(
        |(allow, kind, major, minor, access)| {
            json!({"allow": allow, "type": kind, "major": major, "minor": minor, "access": access})
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn the_program_decides_as_v1_does(allow: bool, mut list in prop::collection::vec(any_rule(), 0..7)) {
        list.insert(0, json!({"allow": allow, "access": "rwm"}));
        let rules = rules(list.into());
        prop_assume!(rules.is_ok());
        let rules = rules.unwrap();
        let code = compile(&rules).unwrap();
        let numbers = [0, 1, 2, 3, 136, 4095];
        for kind in [Kind::Block, Kind::Char] {
            for (major, minor) in numbers.iter().flat_map(|&a| numbers.map(|b| (a, b))) {
                for wanted in 1..8 {
                    prop_assert_eq!(
                        interpret(&code, [wanted << 16 | kind as u32, major, minor]),
                        v1_allows(&rules, kind, major, minor, wanted)
                    );
                }
            }
        }
    }
}
