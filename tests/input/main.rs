//! Seeded properties of what reads a stranger's input: specs, settings and seccomp profiles.

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use construct_runc::plan::{Hardening, ProcessPlan};
use construct_runc::policy::granted_capabilities;
use construct_runc::seccomp::{self, Filter, Profile};
use construct_runc::settings::{self, Choice, ConfigFile, KEYS, NetworkMode, Settings};
use construct_runc::spec::{self, Config, lenient};
use proptest::prelude::*;
use proptest::sample::{Index, select, subsequence};
use proptest::test_runner::RngSeed;
use serde::Deserialize;
use serde_json::{Value, json};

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

static SPECS: LazyLock<Vec<Value>> = LazyLock::new(|| {
    let read = |name| fs::read(format!("tests/fixtures/specs/{name}.json")).unwrap();
    let from_engines = ["docker26-workspace", "kubernetes-app", "podman5-workspace"]
        .map(|name| serde_json::from_slice(&read(name)).unwrap());
    let ours = [spec::example(false), spec::example(true)];
    from_engines.into_iter().chain(ours).collect()
});

fn load(json: &[u8]) -> anyhow::Result<Config> {
    Config::new(lenient::parse(json)?, Path::new("/bundle"))
}

fn odd_value() -> impl Strategy<Value = Value> {
    let odd = json!([
        null, true, 0, -1, 1.5, 1e300, u32::MAX, i64::MIN, u64::MAX, "", " ", "/", "..", "a\0b", "=",
        "é\u{202e}", "x".repeat(5000), "idmap", "rbind", "CAP_", "SCMP_ACT_NOTIFY", "user",
        [], [null], [[]], [""], [0], {}, [{}], {"": null}
    ]);
    select(odd.as_array().unwrap().clone())
}

/// A way down into a document, and what to put there. `None` removes.
type Mutation = (Vec<Index>, Option<Value>);

fn mutations() -> impl Strategy<Value = Vec<Mutation>> {
    let way = prop::collection::vec(any::<Index>(), 1..7);
    prop::collection::vec((way, prop::option::of(odd_value())), 1..4)
}

fn mutate(document: &mut Value, way: &[Index], new: &Option<Value>) {
    match (document, way, new) {
        (Value::Array(items), [last], None) if !items.is_empty() => {
            items.remove(last.index(items.len()));
        }
        (Value::Object(fields), [last], None) if !fields.is_empty() => {
            let key = fields.keys().nth(last.index(fields.len())).unwrap().clone();
            fields.remove(&key);
        }
        (Value::Array(items), [next, rest @ ..], _) if !items.is_empty() => {
            mutate(next.get_mut(items), rest, new);
        }
        (Value::Object(fields), [next, rest @ ..], _) if !fields.is_empty() => {
            let index = next.index(fields.len());
            mutate(fields.values_mut().nth(index).unwrap(), rest, new);
        }
        (leaf, ..) => *leaf = new.clone().unwrap_or_default(),
    }
}

fn mutated(document: &Value, mutations: &[Mutation]) -> Vec<u8> {
    let mut document = document.clone();
    for (way, new) in mutations {
        mutate(&mut document, way, new);
    }
    serde_json::to_vec(&document).unwrap()
}

fn damage(mut bytes: Vec<u8>, edits: &[(Index, Option<u8>)]) -> Vec<u8> {
    for (place, byte) in edits {
        let place = place.index(bytes.len());
        drop(bytes.splice(place..=place, *byte));
    }
    bytes
}

fn edits() -> impl Strategy<Value = Vec<(Index, Option<u8>)>> {
    prop::collection::vec(any::<(Index, Option<u8>)>(), 1..4)
}

const CONFIG_FILE: &str = r#"profile = "mine"
hidden = ["/etc/shadow"]
[profiles.mine]
extends = "strict"
network = "strict"
allowed_domains = ["*.example.test", "a.test"]
allowed_ips = ["192.0.2.0/24"]
"#;

const VALUES: &str = "true,false,off,best-effort,required,writable,read-only,hidden,as-is,auto,chrome,\
    strict,nested,service,agent,permissive,offline,fixed,hash,/,/etc,/workspace/a,CHOWN,SYS_ADMIN,\
    a.test,192.0.2.1, TRUE ,";

fn assignments(most: usize) -> impl Strategy<Value = Vec<(&'static str, &'static str)>> {
    static VALID: LazyLock<Vec<(&str, &str)>> = LazyLock::new(|| {
        let keys = KEYS.split(", ");
        let all = keys.flat_map(|key| VALUES.split(',').map(move |value| (key, value)));
        all.filter(|(key, value)| {
            let value = settings::Value::Text((*value).into());
            Settings::default().set(key, &value).is_ok()
        })
        .collect()
    });
    // By key first, or the lists, which take any value, would crowd the choices out.
    let one = select(KEYS.split(", ").collect::<Vec<_>>()).prop_flat_map(|key| {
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

/// All that the settings allow or fail to deny, written without the runtime's own comparison.
fn freedoms(settings: &Settings) -> Vec<String> {
    let mut all = Vec::new();
    let mut steps = |name: &str, count: usize| {
        all.extend((0..count).map(|step| format!("{name} {step}")));
    };
    steps("landlock", settings.landlock as usize);
    steps("other_mounts", settings.other_mounts as usize);
    steps("map_owner", settings.map_owner as usize);
    steps("network", settings.network as usize);
    steps("image", settings.writable_image.into());
    steps("setuid_files", settings.setuid_files.into());
    steps("git", (!settings.protect_git).into());
    steps("trust", settings.trust_annotations.into());
    steps("real project", (!settings.is_ephemeral()).into());
    steps("secrets", (!settings.hide_secrets).into());
    steps("history", (!settings.hides_git_dir()).into());
    match settings.seccomp.as_str() {
        "strict" => {}
        "chrome" => steps("seccomp", 1),
        "nested" => steps("seccomp", 2),
        file => steps(file, 1),
    }
    all.extend(settings.capabilities.iter().map(|it| it.to_string()));
    let paths = settings.writable.iter().chain(&settings.tool_dirs);
    all.extend(paths.map(|path| format!("write {path:?}")));
    for value in VALUES.split(',') {
        let named = |list: &[String]| list.iter().any(|item| item == value);
        let allowed = named(&settings.allowed_domains) || named(&settings.allowed_ips);
        let blocked = named(&settings.blocked_domains) || named(&settings.blocked_ips);
        let reaches = match settings.network {
            NetworkMode::Offline => false,
            NetworkMode::Strict => allowed && !blocked,
            NetworkMode::Permissive => !blocked,
        };
        let sees = !settings.hidden.iter().any(|path| path == Path::new(value));
        let acts = [
            ("reach", reaches),
            ("see", sees),
            ("run", !named(&settings.deny_exec)),
        ];
        all.extend(
            acts.iter()
                .filter(|it| it.1)
                .map(|it| format!("{} {value}", it.0)),
        );
    }
    all
}

#[test]
fn the_unmutated_inputs_load() {
    for spec in SPECS.iter() {
        load(&mutated(spec, &[])).unwrap();
    }
    ConfigFile::parse(CONFIG_FILE.as_bytes()).unwrap();
}

#[test]
fn a_spec_means_the_same_however_it_was_saved() {
    let meaning = |text: &str| serde_json::to_value(load(text.as_bytes()).unwrap()).unwrap();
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
    fn a_mutated_spec_is_planned_or_refused(spec in any::<Index>(), mutations in mutations()) {
        if let Ok(config) = load(&mutated(spec.get(&SPECS), &mutations)) {
            prop_assert!(config.process.cwd().is_absolute());
            prop_assert!(config.mounts.iter().all(|mount| mount.destination.is_absolute()));
            // `exec` reads it back.
            serde_json::from_slice::<Config>(&serde_json::to_vec(&config)?)?;
            let _ = ProcessPlan::new(config.process.clone(), &config, None);
        }
    }

    #[test]
    fn damaged_files_never_panic(spec in any::<Index>(), edits in edits()) {
        let _ = load(&damage(mutated(spec.get(&SPECS), &[]), &edits));
        let _ = ConfigFile::parse(&damage(CONFIG_FILE.into(), &edits));
    }

    #[test]
    fn a_mutated_seccomp_profile_is_compiled_or_refused(mutations in mutations()) {
        let chrome = serde_json::from_str(include_str!("../../profiles/chrome.json"))?;
        if let Ok(profile) = Profile::parse(&mutated(&chrome, &mutations))
            && let Ok(filter) = Filter::compile(None, Some(&seccomp::Hardening::new(&profile)))
        {
            prop_assert!(filter.is_none_or(|filter| filter.program().len() <= 4096));
        }
    }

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
        if let Ok(resolved) = resolve(profile, &hosts, &annotations.collect()) {
            let (resolved, allowed) = (resolved.expect("still hardened"), freedoms(&host));
            let mut gained = freedoms(&resolved);
            gained.retain(|freedom| !allowed.contains(freedom));
            prop_assert!(gained.is_empty(), "gained {gained:?}");
            prop_assert_eq!(resolved.project, host.project);
        }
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
        let asked = Config::new(lenient::parse(&mutated(&spec, &[])).unwrap(), &bundle).unwrap();
        hosts.insert(0, ("network", "permissive"));
        hosts.push(("landlock", "best-effort"));
        let settings = resolve(profile, &hosts, &HashMap::new()).unwrap().unwrap();
        let mut config = asked.clone();
        let Ok((hardening, machine)) = Hardening::decide(&mut config, settings, Vec::new()) else {
            return Err(TestCaseError::reject("refused"));
        };
        let plan = ProcessPlan::new(config.process.clone(), &config, Some((&hardening, &machine)));
        let process = plan.unwrap().process;

        prop_assert_eq!(process.no_new_privileges(), Some(true));
        let may_hold = granted_capabilities(&asked.process);
        for set in serde_json::to_value(process.capabilities())?.as_object().unwrap().values() {
            for capability in Vec::deserialize(set)? {
                prop_assert!(may_hold.contains(&capability));
                prop_assert!(hardening.policy.settings.capabilities.contains(&capability));
            }
        }
        let is_writable = |mount: &&spec::Mount| {
            mount.is_bind() && !mount.is_read_only() && !mount.terms.read_only
        };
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
