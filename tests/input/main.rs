//! Seeded properties of what reads a stranger's input. hack/fuzz explores `parsers` further.

mod parsers;

use std::cell::Cell;
use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use construct_runc::tested::policy;
use construct_runc::tested::policy::Machine;
use construct_runc::tested::policy::granted_capabilities;
use construct_runc::tested::settings::{self, Choice, ConfigFile, SETTINGS, Settings};
use construct_runc::tested::spec::{self, Config, lenient};
use parsers::PARSERS;
use parsers::mutate::{self, Dice};
use parsers::settings::assert_no_looser;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::{RngSeed, TestError, TestRunner};
use serde::Deserialize;
use serde_json::json;

/// `PROPTEST_CASES` and `PROPTEST_RNG_SEED` make a longer or another run.
fn seeded() -> ProptestConfig {
    let given = ProptestConfig::default();
    ProptestConfig {
        rng_seed: match given.rng_seed {
            RngSeed::Random => RngSeed::Fixed(1),
            chosen => chosen,
        },
        failure_persistence: None,
        ..given
    }
}

/// Replaces a byte, drops one, or copies one from elsewhere.
fn damage(mut bytes: Vec<u8>, dice: u64) -> Vec<u8> {
    let mut dice = Dice(dice);
    if !bytes.is_empty() {
        let choices = [
            Some(dice.roll(256) as u8),
            None,
            Some(bytes[dice.roll(bytes.len())]),
        ];
        let place = dice.roll(bytes.len());
        drop(bytes.splice(place..=place, choices[dice.roll(3)]));
    }
    bytes
}

const VALUES: &str = "true,false,off,best-effort,required,writable,read-only,hidden,as-is,auto,chrome,\
    strict,nested,service,agent,permissive,offline,fixed,hash,/,/etc,/workspace/a,CHOWN,SYS_ADMIN,\
    a.test,192.0.2.1,public,claude,codex,5432, TRUE ,";

fn assignments(most: usize) -> impl Strategy<Value = Vec<(&'static str, &'static str)>> {
    static VALID: LazyLock<Vec<(&str, &str)>> = LazyLock::new(|| {
        let keys = SETTINGS.iter().map(|setting| setting.key);
        let all = keys.flat_map(|key| VALUES.split(',').map(move |value| (key, value)));
        all.filter(|(key, value)| {
            let is_known = *key != "presets" || ["claude", "codex"].contains(value);
            let value = settings::Value::Text((*value).into());
            is_known && Settings::default().set(key, &value).is_ok()
        })
        .collect()
    });
    // By key first, or the lists, which take any value, would crowd the choices out.
    let one = select(
        SETTINGS
            .iter()
            .map(|setting| setting.key)
            .collect::<Vec<_>>(),
    )
    .prop_flat_map(|key| {
        select(Vec::from_iter(
            VALID.iter().copied().filter(|it| it.0 == key),
        ))
    });
    prop::collection::vec(one, 0..=most)
}

fn profile() -> impl Strategy<Value = &'static str> {
    select(vec!["agent", "strict", "service", "nested"])
}

fn resolve(
    profile: &str,
    assignments: &[(&str, &str)],
    annotations: &HashMap<String, String>,
) -> anyhow::Result<Option<Settings>> {
    let assignments = Vec::from_iter(
        assignments
            .iter()
            .map(|(key, text)| format!("{key}={text}")),
    );
    let choice = Choice {
        profile: Some(profile),
        assignments: &assignments,
    };
    settings::resolve(&ConfigFile::default(), &choice, annotations)
}

#[test]
fn every_parser_accepts_its_examples() {
    for parser in PARSERS {
        for example in (parser.examples)() {
            let shown = example.escape_ascii();
            assert!((parser.check)(&example), "{}: {shown}", parser.name);
        }
    }
}

#[test]
fn every_parser_keeps_its_promises_on_damaged_examples() {
    for parser in PARSERS {
        let dice = prop::collection::vec(any::<u64>(), 1..4);
        let damaged = (select((parser.examples)()), dice).prop_map(|(example, dice)| {
            dice.into_iter().fold(example, |input, dice| {
                mutate::json(&input, dice).unwrap_or_else(|| damage(input, dice))
            })
        });
        let accepted = Cell::new(0);
        let outcome = TestRunner::new(seeded()).run(&damaged, |input| {
            accepted.set(accepted.get() + u32::from((parser.check)(&input)));
            Ok(())
        });
        if let Err(TestError::Fail(why, input)) = &outcome {
            panic!("{}: {why}: {}", parser.name, input.escape_ascii());
        }
        outcome.unwrap();
        // A parser's promises are about what it accepts, so refusals alone would test nothing.
        assert!(accepted.get() >= 10, "{}: {accepted:?}", parser.name);
    }
}

#[test]
fn a_spec_means_the_same_however_it_was_saved() {
    let load = |text: &str| Config::new(lenient::parse(text.as_bytes())?, Path::new("/bundle"));
    let meaning = |text: &str| serde_json::to_value(load(text).unwrap()).unwrap();
    let mut spec = spec::example(false);
    // These are sets, which have no order to compare.
    spec["process"]["capabilities"] = json!({"bounding": ["CAP_KILL"]});
    let text = serde_json::to_string_pretty(&spec).unwrap();
    let variants = [
        format!("\u{feff}{text}\n\n"),
        text.replace('\n', "\r\n"),
        text.replace("\"noNewPrivileges\"", "\"NoNewPrivileges\""),
        text.replace("\"maskedPaths\"", "\"maskedpaths\""),
        text.replacen('{', r#"{"hooks": null, "unknown": [1],"#, 1),
    ];
    for variant in variants {
        assert_ne!(variant, text);
        assert_eq!(meaning(&variant), meaning(&text));
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_annotation_loosens_the_settings(
        profile in profile(),
        mut hosts in assignments(4),
        mut asked in assignments(2),
        asked_profile in prop::option::weighted(0.3, prop_oneof![profile(), Just("off")]),
    ) {
        hosts.insert(0, ("network", "permissive"));
        hosts.push(("trust_annotations", "false"));
        asked.extend(asked_profile.map(|name| ("profile", name)));
        let annotations = asked.iter().map(|(key, text)| (format!("construct.{key}"), (*text).into()));
        let host = resolve(profile, &hosts, &HashMap::new()).unwrap().unwrap();
        let Ok(resolved) = resolve(profile, &hosts, &annotations.collect()) else {
            return Err(TestCaseError::reject("refused"));
        };
        assert_no_looser(&resolved.expect("still hardened"), &host);
    }

    #[test]
    fn hardening_adds_no_capability_and_no_writable_host_mount(
        profile in profile(),
        mut hosts in assignments(2),
        granted in subsequence(vec!["CAP_CHOWN", "CAP_KILL", "CAP_SETUID", "CAP_SYS_ADMIN"], 0..=4),
        mounts in prop::collection::vec((select(PLACES.to_vec()), select(vec!["ro", "rro", "rw"])), 0..4),
        cwd in select(PLACES.to_vec()),
    ) {
        let bundle = tempfile::tempdir()?;
        let bundle = bundle.path().canonicalize()?;
        fs::create_dir(bundle.join("rootfs"))?;
        let mut spec = spec::example(false);
        spec["process"]["cwd"] = cwd.into();
        spec["process"]["capabilities"] =
            json!({"bounding": granted, "effective": granted, "permitted": granted});
        for (number, (place, option)) in mounts.iter().enumerate() {
            fs::create_dir_all(bundle.join(format!("{number}/a/.git/hooks")))?;
            let source = number.to_string();
            let mount = json!({"destination": place, "source": source, "options": ["rbind", option]});
            spec["mounts"].as_array_mut().unwrap().push(mount);
        }
        let asked = Config::new(lenient::parse(spec.to_string().as_bytes()).unwrap(), &bundle).unwrap();
        hosts.insert(0, ("network", "permissive"));
        hosts.push(("landlock", "best-effort"));
        let settings = resolve(profile, &hosts, &HashMap::new()).unwrap().unwrap();
        let machine = Machine::for_create(&asked, &settings, Vec::new()).unwrap();
        let rules = policy::rules(&machine);
        let Ok((plan, first)) = policy::decide(asked.clone(), Some(settings.clone()), None, &rules, &machine) else {
            return Err(TestCaseError::reject("refused"));
        };
        let (config, process) = (plan.spec, first.process);

        prop_assert_eq!(process.no_new_privileges(), Some(true));
        let may_hold = granted_capabilities(&asked.process);
        for set in serde_json::to_value(process.capabilities())?.as_object().unwrap().values() {
            for capability in Vec::deserialize(set)? {
                prop_assert!(may_hold.contains(&capability));
                prop_assert!(settings.capabilities.contains(&capability));
            }
        }
        let is_writable = |mount: &&spec::Mount| mount.is_bind() && !mount.is_read_only();
        for mount in config.mounts.iter().filter(is_writable) {
            let mut theirs = asked.mounts.iter().filter(is_writable);
            prop_assert!(theirs.any(|theirs| mount.source.starts_with(&theirs.source)), "{mount:?}");
        }
    }
}

const PLACES: [&str; 6] = [
    "/workspace",
    "/workspace/a",
    "/etc",
    "/root",
    "/tmp/a",
    "/data",
];
