//! Where each setting comes from, and what is said about a bad one.

mod program;

use std::path::Path;

use construct_runc::tested::plan::Key;
use construct_runc::tested::settings::{
    self, Choice, ConfigFile, Merge, NetworkMode, OtherMounts, SETTINGS, Settings,
};
use oci_spec::runtime::Capability;

#[derive(Clone, Copy, Default)]
struct Sources<'a> {
    file: &'a str,
    profile: Option<&'a str>,
    set: &'a [&'a str],
    /// Each is `KEY=VALUE`, without the prefix.
    annotations: &'a [&'a str],
}

const NONE: Sources = Sources {
    file: "",
    profile: None,
    set: &[],
    annotations: &[],
};

impl Sources<'_> {
    fn resolve(self) -> anyhow::Result<Option<Settings>> {
        let assignments: Vec<String> = self.set.iter().map(ToString::to_string).collect();
        let pairs = self
            .annotations
            .iter()
            .map(|text| text.split_once('=').unwrap());
        let annotations = pairs.map(|(key, value)| (format!("construct.{key}"), value.into()));
        let choice = Choice {
            profile: self.profile,
            assignments: &assignments,
        };
        settings::resolve(
            &ConfigFile::parse(self.file.as_bytes())?,
            &choice,
            &annotations.collect(),
        )
    }

    #[track_caller]
    fn settings(self) -> Settings {
        self.resolve().unwrap().unwrap()
    }

    #[track_caller]
    fn is_refused_with(self, words: &str) {
        let message = format!("{:#}", self.resolve().expect_err("it is accepted"));
        assert!(message.contains(words), "{message}");
    }
}

#[test]
fn each_source_overrides_the_one_before() {
    let file = "other_mounts = 'as-is'\ntrust_annotations = true";
    let by_file = Sources { file, ..NONE };
    let by_profile = Sources {
        profile: Some("strict"),
        ..by_file
    };
    let by_flag = Sources {
        set: &["other_mounts=as-is", "other_mounts=read-only"],
        ..by_profile
    };
    let by_annotation = Sources {
        annotations: &["other_mounts=as-is"],
        ..by_flag
    };
    let found = [NONE, by_file, by_profile, by_flag, by_annotation]
        .map(|sources| sources.settings().other_mounts);
    use OtherMounts::*;
    assert_eq!(found, [ReadOnly, AsIs, Hidden, ReadOnly, AsIs]);
}

#[test]
fn a_profile_has_all_that_it_extends_and_the_top_of_the_file() {
    let file = "profile = 'CI'\nnetwork = 'offline'\n[profiles.ci]\nextends = 'base'\nhidden = ['/b']\n\
                [profiles.base]\nextends = 'service'\nhidden = ['/a']";
    let settings = Sources { file, ..NONE }.settings();
    assert_eq!(
        (settings.profile.as_str(), settings.network),
        ("ci", NetworkMode::Offline)
    );
    assert_eq!(settings.hidden, ["/a", "/b"].map(Path::new));
    assert!(settings.writable_image);
    assert!(
        !Sources {
            file,
            profile: Some("agent"),
            ..NONE
        }
        .settings()
        .writable_image
    );
    assert_eq!(
        Sources {
            file,
            profile: Some("off"),
            ..NONE
        }
        .resolve()
        .unwrap(),
        None
    );
}

#[test]
fn denials_and_writable_grow_and_other_lists_are_replaced() {
    for (key, first, second, expected) in [
        ("writable", "/a", "/b", 2),
        ("hidden", "/a", "/b", 2),
        ("deny_exec", "a", "b", 2),
        ("blocked_domains", "a.test", "b.test", 2),
        ("blocked_ips", "192.0.2.1", "192.0.2.2", 2),
        ("hide_secrets_deny_paths", "a", "b", 2),
        ("capabilities", "KILL", "CHOWN", 1),
        ("tool_dirs", "/a", "/b", 1),
        ("allowed_domains", "a.test", "b.test", 1),
        ("allowed_ips", "192.0.2.1", "192.0.2.2", 1),
        ("hide_secrets_allow_paths", "a", "b", 1),
        ("hide_secrets_passthrough_vars", "A", "B", 1),
    ] {
        let sources = Sources {
            file: &format!("network = 'strict'\n{key} = ['{first}']"),
            set: &[&format!("{key}={second}")],
            ..NONE
        };
        let all = serde_json::to_value(sources.settings()).unwrap();
        let list = all[key].as_array().unwrap();
        assert_eq!(list.len(), expected, "{key}");
        assert!(
            list[expected - 1].as_str().unwrap().ends_with(second),
            "{key}"
        );
    }
}

#[test]
fn spelling_does_not_matter_but_in_paths() {
    let plain = Sources {
        file: "capabilities = ['KILL', 'CHOWN']\nprotect_git = false\nhidden = ['/A']",
        ..NONE
    }
    .settings();
    assert_eq!(plain.capabilities, [Capability::Kill, Capability::Chown]);
    assert_eq!(plain.hidden, [Path::new("/A")]);
    let file = "\u{feff}Capabilities = ' cap_kill, Chown,'\r\nPROTECT_GIT = 0\r\nhidden = ' /x/../A/ '\r\n";
    assert_eq!(
        Sources {
            file,
            profile: Some(" Agent "),
            ..NONE
        }
        .settings(),
        plain
    );
    for no in ["0", "False", " no ", "OFF"] {
        let set = [
            " Capabilities = kill,CAP_CHOWN",
            "hidden=/A",
            &format!("protect_git={no}"),
        ];
        assert_eq!(Sources { set: &set, ..NONE }.settings(), plain);
    }
}

#[test]
fn an_annotation_always_tightens_and_loosens_only_if_trusted() {
    // The host's setting, a tighter value and a looser one.
    for (key, host, tighter, looser) in [
        ("capabilities", "KILL", "", "KILL,CHOWN"),
        ("seccomp", "chrome", "strict", "nested"),
        ("seccomp", "/a.json", "/a.json", "strict"),
        ("landlock", "best-effort", "required", "off"),
        ("image", "read-only", "read-only", "writable"),
        ("tool_dirs", "/a", "", "/b"),
        ("other_mounts", "read-only", "hidden", "as-is"),
        ("writable", "/a", "/a", "/b"),
        ("setuid_files", "no", "no", "yes"),
        ("map_owner", "auto", "false", "true"),
        ("protect_git", "yes", "yes", "no"),
        ("hide_secrets", "yes", "yes", "no"),
        ("hide_git_dir", "yes", "yes", "no"),
        ("hide_secrets_mask_style", "fixed", "fixed", "hash"),
        ("hide_secrets_allow_paths", "a", "", "b"),
        ("hide_secrets_passthrough_vars", "A", "", "B"),
        ("hide_secrets_report", "yes", "yes", "no"),
        ("network", "strict", "offline", "permissive"),
        ("allowed_domains", "a.test,b.test", "a.test", "c.test"),
        ("allowed_ips", "192.0.2.1", "", "192.0.2.2"),
    ] {
        let [host, tighter, looser] = [host, tighter, looser].map(|value| format!("{key}={value}"));
        let file = "network = 'strict'\nhide_secrets = true";
        let untrusted = Sources {
            file,
            set: &[&host],
            ..NONE
        };
        Sources {
            annotations: &[&tighter],
            ..untrusted
        }
        .settings();
        Sources {
            annotations: &[&looser],
            ..untrusted
        }
        .is_refused_with(&format!("construct.{key} loosens"));
        let trusted = Sources {
            set: &[&host, "trust_annotations=on"],
            ..untrusted
        };
        assert_ne!(
            Sources {
                annotations: &[&looser],
                ..trusted
            }
            .settings(),
            trusted.settings()
        );
    }
    Sources {
        set: &["ephemeral=1"],
        annotations: &["ephemeral=0"],
        ..NONE
    }
    .is_refused_with("loosens");
}

#[test]
fn an_annotation_picks_a_tighter_profile_and_never_off() {
    for host in ["agent", "service", "nested"] {
        let settings = Sources {
            profile: Some(host),
            set: &["hidden=/a"],
            annotations: &["profile=strict"],
            ..NONE
        }
        .settings();
        assert_eq!(
            (settings.seccomp.to_string().as_str(), settings.hidden.len()),
            ("strict", 1)
        );
    }
    Sources {
        annotations: &["profile=service"],
        ..NONE
    }
    .is_refused_with("construct.profile=service loosens");
    for file in ["", "trust_annotations = true"] {
        Sources {
            file,
            annotations: &["profile=OFF"],
            ..NONE
        }
        .is_refused_with("no annotation selects the profile off");
        Sources {
            file,
            annotations: &["trust_annotations=true"],
            ..NONE
        }
        .is_refused_with("only the host");
    }
    let file = "[profiles.open]\ntrust_annotations = true";
    Sources {
        file,
        annotations: &["profile=open", "image=writable"],
        ..NONE
    }
    .is_refused_with("loosens");
}

#[test]
fn the_profile_off_refuses_a_protection_that_it_would_not_give() {
    let off = Sources {
        profile: Some("off"),
        ..NONE
    };
    for pair in [
        "network=offline",
        "blocked_ips=192.0.2.1",
        "allowed_domains=a.test",
        "ephemeral=true",
        "hide_secrets=true",
        "hide_git_dir=true",
        "hidden=/a",
        "deny_exec=curl",
        "capabilities=KILL",
        "project=/a",
        "seccomp=nested",
        "landlock=best-effort",
        "image=read-only",
        "other_mounts=read-only",
        "setuid_files=false",
        "protect_git=true",
    ] {
        let (pairs, words) = (&[pair], "the profile off cannot enforce it");
        Sources { set: pairs, ..off }.is_refused_with(words);
        Sources {
            annotations: pairs,
            ..off
        }
        .is_refused_with(words);
    }
    Sources {
        annotations: &["netwrok=offline"],
        ..off
    }
    .is_refused_with("unknown setting");
    let loose = Sources {
        set: &["trust_annotations=true", "landlock=off"],
        annotations: &["image=writable", "writable=/a", "network=permissive"],
        ..off
    };
    assert_eq!(loose.resolve().unwrap(), None);
    let hardened = Sources {
        set: &["network=offline"],
        annotations: &["profile=agent"],
        ..off
    };
    assert_eq!(hardened.settings().network, NetworkMode::Offline);
}

#[test]
fn an_allow_list_without_a_network_mode_is_refused() {
    let (list, words) = ("allowed_domains = ['a.test']", "limits nothing");
    let elsewhere = "[profiles.closed]\nnetwork = 'strict'";
    Sources { file: list, ..NONE }.is_refused_with(words);
    Sources {
        set: &["allowed_ips=192.0.2.1"],
        ..NONE
    }
    .is_refused_with(words);
    Sources {
        file: elsewhere,
        annotations: &["allowed_domains=a.test"],
        ..NONE
    }
    .is_refused_with(words);
    Sources {
        file: &format!("{list}\n{elsewhere}"),
        ..NONE
    }
    .settings();
    Sources {
        file: list,
        annotations: &["network=strict"],
        ..NONE
    }
    .settings();
    Sources {
        file: &format!("{list}\nnetwork = 'strict'"),
        set: &["network=permissive"],
        ..NONE
    }
    .settings();
}

#[test]
fn a_bad_key_or_value_is_refused_in_every_source_with_the_valid_ones() {
    for (key, value, words) in [
        ("imgae", "writable", "landlock, image, tool_dirs"),
        ("image", "rw", "read-only, writable"),
        ("landlock", "maybe", "required, best-effort, off"),
        ("other_mounts", "", "read-only, hidden, as-is"),
        ("map_owner", "2", "auto, true, false"),
        ("protect_git", "nope", "true, false"),
        ("network", "none", "permissive, public, strict, offline"),
        (
            "seccomp",
            "own.json",
            "chrome, strict, nested, or the absolute path",
        ),
        ("capabilities", "KILL,FLY", "unknown capability \"FLY\""),
        ("hidden", "secrets", "not an absolute path"),
    ] {
        let (line, pair) = (format!("{key} = '{value}'"), format!("{key}={value}"));
        for (sources, place) in [
            (
                Sources {
                    file: &line,
                    ..NONE
                },
                key.to_owned(),
            ),
            (
                Sources {
                    file: &format!("[profiles.unused]\n{line}"),
                    ..NONE
                },
                format!("profile unused: {key}"),
            ),
            (
                Sources {
                    set: &[&pair],
                    ..NONE
                },
                format!("--set {key}"),
            ),
            (
                Sources {
                    set: &[&pair],
                    profile: Some("off"),
                    ..NONE
                },
                format!("--set {key}"),
            ),
            (
                Sources {
                    annotations: &[&pair],
                    ..NONE
                },
                format!("annotation construct.{key}"),
            ),
        ] {
            sources.is_refused_with(&place);
            sources.is_refused_with(words);
        }
    }
    Sources {
        set: &["image"],
        ..NONE
    }
    .is_refused_with("expected KEY=VALUE");
    Sources {
        profile: Some("agnet"),
        ..NONE
    }
    .is_refused_with("agent, strict, service, nested, off");
}

#[test]
fn a_bad_config_file_is_refused_with_the_cause() {
    let many: String = (0..257)
        .map(|number| format!("[profiles.p{number}]\n"))
        .collect();
    for (file, words) in [
        ("[profiles.a]\nextends = 'a'", "profile a extends itself"),
        (
            "[profiles.a]\nextends = 'b'\n[profiles.b]\nextends = 'a'",
            "extends itself",
        ),
        ("[profiles.a]\nextends = 'b'", "unknown profile \"b\""),
        ("[profiles.a]\nextends = 'off'", "has no settings"),
        ("[profiles.a]\nharden = false", "unknown setting"),
        ("[profiles.Strict]", "exists already"),
        ("profile = 'b'", "unknown profile \"b\""),
        ("image = 'writable'\nIMAGE = 'read-only'", "set twice"),
        ("image = ['writable']", "one value, not a list"),
        ("[network]\nmode = 'strict'", "network: a table"),
        ("blocked_ips = ['300.1.1.1']", "blocked_ips"),
        ("\n\nimage = writable", "line 3"),
        (&many, "limit of 256"),
    ] {
        Sources { file, ..NONE }.is_refused_with(words);
    }
}

/// The cells of each row in the table of `docs/policy.md` that has this heading, without links.
fn reference_table(heading: &str) -> Vec<Vec<String>> {
    let lines = include_str!("../../docs/policy.md").lines();
    let rows = lines.skip_while(|line| *line != heading).skip(2);
    let link = regex_automata::meta::Regex::new(r"\[|\]\([^)]*\)").unwrap();
    let plain = |cell: &str| link.split(cell).map(|span| &cell[span]).collect();
    rows.take_while(|line| line.starts_with('|'))
        .map(|line| line.trim_matches(['|', ' ']).split(" | "))
        .map(|cells| cells.map(plain).collect())
        .collect()
}

#[test]
fn the_reference_gives_each_setting_with_its_help() {
    let documented = reference_table("| Key | Under `agent` | Value |");
    assert_eq!(documented.len(), SETTINGS.len());
    for (row, setting) in documented.iter().zip(SETTINGS) {
        assert_eq!(row[0], format!("`{}`", setting.key));
        assert!(row[2].starts_with(setting.help), "{row:?}");
    }
}

#[test]
fn the_reference_says_how_each_list_is_merged() {
    let documented = reference_table("| Lists | A later layer |");
    for (merge, words) in [(Merge::Add, "Adds"), (Merge::Replace, "Replaces")] {
        let keys: Vec<String> = SETTINGS
            .iter()
            .filter(|it| it.merge == merge && Settings::default().entries(it.key).is_some())
            .map(|it| format!("`{}`", it.key))
            .collect();
        let row = documented.iter().find(|row| row[1].starts_with(words));
        assert_eq!(row.unwrap()[0], keys.join(", "));
    }
}

#[test]
fn a_remedy_can_name_only_a_setting() {
    // serde lists every variant when it meets an unknown one.
    let refusal = serde_json::from_str::<Key>(r#""""#)
        .unwrap_err()
        .to_string();
    let keys: Vec<_> = refusal.split('`').skip(3).step_by(2).collect();
    assert!(keys.contains(&"writable"), "{refusal}");
    for key in keys {
        assert!(SETTINGS.iter().any(|setting| setting.key == key), "{key}");
    }
}
