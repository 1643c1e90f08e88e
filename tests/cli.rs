//! What the built binary does without root and without a container.

use std::fs;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

/// A directory that is the bundle, and holds the state and the data.
struct Place(TempDir);

impl Place {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn call(&self, line: &str) -> (i32, String, String) {
        let output = Command::new(env!("CARGO_BIN_EXE_construct-runc"))
            .args(["--root", "state"])
            .args(line.split(' '))
            .current_dir(&self.0)
            .env("CONSTRUCT_RUNC_DATA", self.0.path().join("data"))
            .output()
            .unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        let code = output.status.code().expect("no signal");
        (code, text(output.stdout), text(output.stderr))
    }

    fn says(&self, line: &str) -> String {
        let (code, out, err) = self.call(line);
        assert_eq!((code, err.as_str()), (0, ""), "{line}");
        out
    }

    #[track_caller]
    fn refuses(&self, line: &str, cause: &str) -> i32 {
        let (code, out, err) = self.call(line);
        assert!(code != 0 && out.is_empty(), "{line}: {code} {out}");
        assert!(
            err.starts_with("construct-runc: ") && err.contains(cause),
            "{line}: {err}"
        );
        assert_eq!(err.lines().count(), 1, "{line}: {err}");
        assert!(!self.0.path().join("state/one").exists());
        code
    }

    fn json(&self, name: &str) -> Value {
        serde_json::from_slice(&fs::read(self.0.path().join(name)).unwrap()).unwrap()
    }
}

#[test]
fn the_version_has_the_lines_that_docker_reads() {
    let version = Place::new().says("--version");
    let first = format!(
        "construct-runc version {}\ncommit: ",
        env!("CARGO_PKG_VERSION")
    );
    assert!(version.starts_with(&first), "{version}");
}

#[test]
fn every_command_has_help_and_runcs_are_all_there() {
    let place = Place::new();
    let help = place.says("--help");
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let commands: Vec<&str> = listed
        .map_while(|line| line.split_whitespace().next())
        .collect();
    let runcs = "checkpoint create delete events exec features kill list pause ps restore resume run \
        spec start state update";
    assert!(
        runcs.split(' ').all(|name| commands.contains(&name)),
        "{commands:?}"
    );
    for command in commands.iter().filter(|name| **name != "help") {
        let help = place.says(&format!("{command} --help"));
        assert!(
            help.contains(&format!("construct-runc {command}")),
            "{help}"
        );
    }
}

#[test]
fn features_are_json_that_names_the_spec_versions() {
    let features: Value = serde_json::from_str(&Place::new().says("features")).unwrap();
    assert_eq!(features["ociVersionMin"], "1.0.0");
    assert_eq!(features["linux"]["seccomp"]["enabled"], true);
}

#[test]
fn spec_writes_a_config_and_never_overwrites_one() {
    let place = Place::new();
    place.says("spec --rootless");
    let written = place.json("config.json");
    assert_eq!(written["linux"]["uidMappings"][0]["containerID"], 0);
    place.refuses("spec", "config.json");
    assert_eq!(place.json("config.json"), written);
}

#[test]
fn an_unknown_container_gets_the_words_that_engines_look_for() {
    let place = Place::new();
    for command in "start state kill delete ps pause resume events checkpoint".split(' ') {
        assert_eq!(
            place.refuses(&format!("{command} one"), "container does not exist"),
            1
        );
    }
    assert_eq!(
        place.refuses("exec one true", "container does not exist"),
        255
    );
    assert_eq!(place.says("delete --force one"), "");
}

#[test]
fn an_id_is_never_a_path_or_a_terminal_sequence() {
    let place = Place::new();
    for id in ["..", "../one", "a/b", "a\n\x1b[2J", &"a".repeat(256)] {
        for command in ["create", "state", "delete --force", "restore"] {
            place.refuses(&format!("{command} {id}"), "invalid container ID");
        }
    }
}

#[test]
fn a_bad_bundle_or_setting_is_named() {
    let place = Place::new();
    place.refuses("create one", "config.json: no such file or directory");
    place.says("spec --rootless");
    place.refuses("create one", "rootfs: no such file or directory");
    fs::create_dir(place.0.path().join("rootfs")).unwrap();
    place.refuses("--set imgae=writable create one", "the valid ones are");
    place.refuses("--profile agnet create one", "agnet");
    fs::write(place.0.path().join("config.json"), "{\n\"process\": {,}}").unwrap();
    place.refuses("create one", "line 2 column");
}

#[test]
fn errors_reach_the_json_log_also_those_of_usage() {
    for (line, cause) in [
        ("state one", "does not exist"),
        ("state --nonsense", "--nonsense"),
    ] {
        let place = Place::new();
        let (code, _, err) = place.call(&format!("--log log --log-format json {line}"));
        let entry = place.json("log");
        assert!(code == 1 && err.contains(cause));
        assert_eq!(entry["level"], "error");
        assert!(entry["msg"].as_str().unwrap().contains(cause));
    }
}

#[test]
fn what_a_crash_leaves_of_a_state_can_be_deleted() {
    let place = Place::new();
    let directory = place.0.path().join("state/one");
    fs::create_dir_all(&directory).unwrap();
    fs::write(directory.join(".state.json"), "{\"form").unwrap();
    assert_eq!(place.says("list --quiet").trim(), "");
    place.says("delete --force one");
    assert!(!directory.exists());
}
