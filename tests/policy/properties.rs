//! What must hold for any mounts and any settings. Each is judged by the result, not by `loosens`.

use std::cell::Cell;
use std::path::{Path, PathBuf};

use construct_runc::tested::plan::{Access, Origin};
use construct_runc::tested::policy::granted_capabilities;
use construct_runc::tested::seccomp::ProfileName::{Chrome, Nested, Strict};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::support::{Case, DATA, Decided, HOME, PROJECT, VOLUME, docker};

const SOURCES: &[&str] = &[
    PROJECT,
    PROJECT,
    DATA,
    DATA,
    VOLUME,
    HOME,
    "/home/me/project/src",
    "/home/me/project/.git",
    "/home/me/.ssh",
    "/home/me/.claude",
    "/home/me/.gitconfig",
    "/etc/ssl",
];
const DESTINATIONS: &[&str] = &[
    "/data",
    "/root",
    "/tmp/data",
    "/workspace",
    "/workspace/src",
];
const WORKING: &[&str] = &[
    "/",
    "/app",
    "/data",
    "/workspace",
    "/workspace",
    "/workspace/project",
];
const BENEATH: &[&str] = &[
    "",
    "src",
    "cache",
    ".git/config",
    ".git/hooks",
    "hooks",
    ".ssh",
    "project",
    "project/src",
];
const SETTINGS: &[(&str, &[&str])] = &[
    (
        "project",
        &[
            "/workspace",
            "/workspace/src",
            "/workspace/.git",
            "/workspace/.ssh",
            "/workspace/src/.ssh",
            "/data",
            "/app",
        ],
    ),
    ("capabilities", &["", "KILL", "CHOWN,SYS_ADMIN", "NET_RAW"]),
    ("seccomp", &["strict", "chrome", "nested", "/own.json"]),
    ("landlock", &["required", "best-effort", "off"]),
    ("image", &["read-only", "writable"]),
    ("tool_dirs", &["", "/go", "/etc"]),
    ("other_mounts", &["hidden", "read-only", "as-is"]),
    (
        "writable",
        &["/data", "/data/cache", "/workspace", "/root", "/etc", "/"],
    ),
    (
        "hidden",
        &["/data", "/workspace/.git", "/workspace/src", "/root"],
    ),
    ("deny_exec", &["curl"]),
    ("setuid_files", &["true", "false"]),
    ("map_owner", &["true", "false", "auto"]),
    ("protect_git", &["true", "false"]),
    ("ephemeral", &["true", "false"]),
    ("hide_secrets", &["true", "false"]),
    ("hide_git_dir", &["true", "false"]),
    ("network", &["permissive", "strict", "offline"]),
    ("allowed_domains", &["", "a.test", "a.test,*.b.test"]),
    ("allowed_ips", &["", "192.0.2.0/24"]),
    ("blocked_domains", &["a.test"]),
    ("blocked_ips", &["192.0.2.1"]),
];
const PROFILES: &[&str] = &["agent", "strict", "service", "nested"];

fn setting() -> impl Strategy<Value = (&'static str, &'static str)> {
    select(SETTINGS).prop_flat_map(|(key, values)| (Just(key), select(values)))
}

fn annotation() -> impl Strategy<Value = (&'static str, &'static str)> {
    let profile = (Just("profile"), select([PROFILES, &["off"]].concat()));
    prop_oneof![8 => setting(), 1 => profile, 1 => Just(("trust_annotations", "true"))]
}

#[derive(Clone, Debug)]
struct Request {
    mounts: Vec<(&'static str, &'static str, &'static str)>,
    cwd: &'static str,
    uid: u32,
    profile: &'static str,
    settings: Vec<(&'static str, &'static str)>,
}

fn request() -> impl Strategy<Value = Request> {
    let mount = (
        select(SOURCES),
        select(DESTINATIONS),
        select(&["rw", "rw", "ro", "rro"][..]),
    );
    let parts = (
        vec(mount, 0..4),
        select(WORKING),
        select(&[0, 5000][..]),
        select(PROFILES),
        vec(setting(), 0..3),
    );
    parts.prop_map(|(mut mounts, cwd, uid, profile, settings)| {
        // As engines send them: each destination once, and parents first.
        mounts.sort_by_key(|mount| mount.1);
        mounts.dedup_by_key(|mount| mount.1);
        Request {
            mounts,
            cwd,
            uid,
            profile,
            settings,
        }
    })
}

impl Request {
    fn case(&self, base: &Case) -> Case {
        let mut case = base
            .clone()
            .cwd(self.cwd)
            .user(self.uid)
            .profile(self.profile);
        for (source, destination, option) in &self.mounts {
            case = case.bind(source, destination, option);
        }
        self.settings.iter().fold(case, |case, (key, value)| {
            case.set(&format!("{key}={value}"))
        })
    }
}

/// `property` says whether the case got far enough to test anything.
fn check<S: Strategy>(
    inputs: S,
    property: impl Fn(&Case, S::Value) -> Result<bool, TestCaseError>,
) {
    let number =
        |name, default| std::env::var(name).map_or(default, |text: String| text.parse().unwrap());
    let cases = number("PROPTEST_CASES", 1000);
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(number("PROPTEST_RNG_SEED", 1).into()),
        failure_persistence: None,
        ..Config::default()
    };
    let base = docker().edit(|spec| drop(spec["linux"].as_object_mut().unwrap().remove("seccomp")));
    let tested = Cell::new(0);
    let outcome = TestRunner::new(config).run(&inputs, |input| {
        tested.set(tested.get() + u32::from(property(&base, input)?));
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
    assert!(
        tested.get() > cases / 5,
        "only {} cases were accepted",
        tested.get()
    );
}

fn probes() -> impl Iterator<Item = PathBuf> {
    let tops = DESTINATIONS
        .iter()
        .chain(&["/", "/app", "/etc", "/go", "/usr/bin/curl"]);
    tops.flat_map(|top| BENEATH.iter().map(move |name| Path::new(top).join(name)))
}

/// What reaches the host: a write to an overlay does not.
fn access(decided: &Decided, path: &Path) -> Access {
    let step = decided.plan.step_for(path).unwrap();
    match step.place.access {
        Access::Writable if step.action.mount().is_some_and(|mount| mount.overlay) => {
            Access::ReadOnly
        }
        other => other,
    }
}

fn reaches(decided: &Decided, host: &str) -> bool {
    let rules = decided.plan.network.as_ref();
    rules.is_none_or(|rules| rules.why(host).unwrap().allowed)
}

#[test]
fn no_untrusted_annotation_makes_a_policy_looser() {
    check(
        (request(), vec(annotation(), 1..3)),
        |base, (request, annotations)| {
            let plain = request.case(base);
            let annotate = |case: Case, (key, value): &(&str, &str)| {
                case.annotate(&format!("construct.{key}"), value)
            };
            let annotated = annotations.iter().fold(plain.clone(), annotate);
            let (Ok(old), Ok(new)) = (plain.try_decide(), annotated.try_decide()) else {
                return Ok(false);
            };
            for path in probes() {
                prop_assert!(
                    access(&new, &path) <= access(&old, &path),
                    "{}",
                    path.display()
                );
            }
            for host in ["a.test", "x.b.test", "c.test", "192.0.2.1", "192.0.2.2"] {
                prop_assert!(reaches(&new, host) <= reaches(&old, host), "{host}");
            }
            prop_assert!(
                new.capabilities()
                    .iter()
                    .all(|held| old.capabilities().contains(held))
            );
            prop_assert!(new.plan.landlock.files >= old.plan.landlock.files);
            let (new, old) = (&new.settings, &old.settings);
            prop_assert!(
                new.setuid_files <= old.setuid_files && new.hide_secrets >= old.hide_secrets
            );
            prop_assert!(new.map_owner <= old.map_owner && !new.trust_annotations);
            let seccomp = (&old.seccomp, &new.seccomp);
            prop_assert!(
                seccomp.0 == seccomp.1
                    || matches!(seccomp, (Nested, Chrome | Strict) | (Chrome, Strict))
            );
            Ok(true)
        },
    );
}

#[test]
fn no_setting_gives_a_capability_or_a_writable_host_mount_that_the_engine_withheld() {
    check(
        (request(), vec(setting(), 0..4)),
        |base, (mut request, more)| {
            request.settings.extend(more);
            let Ok(decided) = request.case(base).try_decide() else {
                return Ok(false);
            };
            let granted = granted_capabilities(&decided.asked.process);
            prop_assert!(
                granted_capabilities(&decided.process)
                    .iter()
                    .all(|held| granted.contains(held))
            );
            let binds = decided.config.mounts.iter().filter(|mount| mount.is_bind());
            for mount in binds.filter(|mount| !mount.is_read_only()) {
                let asked = decided
                    .asked
                    .mounts
                    .iter()
                    .rfind(|asked| mount.destination.starts_with(&asked.destination));
                let is_within = asked.is_some_and(|asked| {
                    asked.is_bind()
                        && !asked.is_read_only()
                        && mount.source.starts_with(&asked.source)
                });
                prop_assert!(is_within, "{}", mount.destination.display());
            }
            // `explain` prints the places, so they must say what the mounts do.
            for (mount, _, place) in decided.whole.mounts() {
                if matches!(place.origin, Origin::Host | Origin::Volume) {
                    let is_open = mount.is_bind() && !mount.is_read_only();
                    prop_assert_eq!(is_open, place.access == Access::Writable, "{:?}", place);
                }
            }
            Ok(true)
        },
    );
}
