//! This build reads what each earlier one stored. docs/robustness.md says how fixtures are recorded.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use construct_runc::tested::plan::Access;
use construct_runc::tested::runtime::Container;
use serde_json::Value;
use tempfile::TempDir;

const ID: &str = "kept-running";
const SET: &str = "data/changes/ephemeral/set.json";

/// A scratch copy of one build's files.
struct Stored(TempDir);

fn builds() -> Vec<Stored> {
    let copy = |build: fs::DirEntry| {
        let stored = Stored(tempfile::tempdir().unwrap());
        // The runtime refuses a store that others can write, whatever the checkout's umask was.
        let script = r#"cp -r "$0"/. "$1" && chmod -R go-w "$1""#;
        let mut command = Command::new("sh");
        command
            .args(["-c", script])
            .args([build.path(), stored.path("")]);
        assert!(command.status().unwrap().success());
        // No process has this pid, so nothing here can reach a real one.
        stored.edit(&format!("state/{ID}/state.json"), "/init/pid", i32::MAX);
        stored
    };
    let builds = fs::read_dir("tests/fixtures/formats").unwrap();
    let builds: Vec<_> = builds.flatten().map(copy).collect();
    assert!(!builds.is_empty());
    builds
}

impl Stored {
    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn json(&self, name: &str) -> Value {
        serde_json::from_slice(&fs::read(self.path(name)).unwrap()).unwrap()
    }

    fn edit(&self, name: &str, pointer: &str, value: impl Into<Value>) {
        let mut document = self.json(name);
        *document.pointer_mut(pointer).unwrap() = value.into();
        fs::write(self.path(name), document.to_string()).unwrap();
    }

    fn call(&self, line: &str) -> Result<String, String> {
        let output = Command::new(env!("CARGO_BIN_EXE_construct-runc"))
            .arg("--root")
            .arg(self.path("state"))
            .args(line.split(' '))
            .env("CONSTRUCT_RUNC_DATA", self.path("data"))
            .output()
            .unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        match output.status.success() {
            true => Ok(text(output.stdout)),
            false => Err(text(output.stderr)),
        }
    }
}

/// Most fields have a default, so one that was renamed would otherwise be lost in silence.
fn assert_kept(stored: &Value, read: &Value, place: &str) {
    match (stored, read) {
        (Value::Object(stored), Value::Object(read)) => stored.iter().for_each(|(key, value)| {
            let read = read.get(key).unwrap_or(&Value::Null);
            assert_kept(value, read, &format!("{place}/{key}"));
        }),
        // Capabilities are sets, which come back in any order.
        (Value::Array(stored), Value::Array(read)) if place.contains("/capabilities/") => {
            assert!(stored.len() == read.len() && stored.iter().all(|it| read.contains(it)));
        }
        (Value::Array(stored), Value::Array(read)) if stored.len() == read.len() => {
            let pairs = stored.iter().zip(read);
            pairs.for_each(|(stored, read)| assert_kept(stored, read, place));
        }
        _ => assert_eq!(stored, read, "{place}"),
    }
}

#[test]
fn every_field_of_a_containers_files_is_still_read() {
    for stored in builds() {
        let container = Container::open(&stored.path("state"), ID).unwrap();
        let plan = container.plan().unwrap();
        let file = |name: &str| stored.json(&format!("state/{ID}/{name}"));
        let read = serde_json::to_value(&plan).unwrap();
        assert_kept(
            &file("state.json"),
            &serde_json::to_value(&container.state).unwrap(),
            "state",
        );
        if container.state.format == 1 {
            assert_migrated(file("enforced.json"), file("policy.json"), &read);
        } else {
            assert_kept(&file("plan.json"), &read, "plan");
        }
        let confinement = &plan.confinement;
        assert!(confinement.landlock.files && confinement.capabilities.is_empty());
        assert!(confinement.seccomp.deny_setuid_files && confinement.distrusts_annotations);
        for (path, access) in [
            ("/usr", Access::ReadOnly),
            ("/tmp/file", Access::Writable),
            ("/etc/private", Access::Hidden),
            ("/data", Access::ReadOnly),
            ("/workspace/src", Access::Writable),
            ("/workspace/.git/hooks/x", Access::ReadOnly),
            ("/proc/kcore", Access::Hidden),
        ] {
            assert_eq!(
                confinement.step_for(Path::new(path)).unwrap().place.access,
                access,
                "{path}"
            );
        }
        assert!(
            stored
                .call(&format!("state {ID}"))
                .unwrap()
                .contains("\"stopped\"")
        );
    }
}

/// Format 1 had a mount's terms in the spec, and its places in a list of their own.
fn assert_migrated(mut spec: Value, saved: Value, plan: &Value) {
    let confinement = &plan["confinement"];
    let steps = confinement["steps"].as_array().unwrap();
    for (index, mount) in spec["mounts"]
        .as_array_mut()
        .unwrap()
        .iter_mut()
        .enumerate()
    {
        let terms = mount.as_object_mut().unwrap().remove("terms").unwrap();
        let step = steps
            .iter()
            .find(|step| step["action"]["mount"]["index"] == index)
            .unwrap();
        assert_eq!(
            step["place"]["access"] != "writable",
            terms["read_only"] == true
        );
        for key in [
            "source",
            "owner_mapped",
            "unmapped_notice",
            "overlay",
            "pinned",
        ] {
            assert_eq!(step["action"]["mount"][key], terms[key], "{key}");
        }
    }
    assert_kept(&spec, &plan["spec"], "spec");
    let policy = &saved["policy"];
    for place in policy["places"].as_array().unwrap() {
        assert!(steps.iter().any(|step| step["place"] == *place), "{place}");
    }
    for key in [
        "settings",
        "project",
        "decisions",
        "notices",
        "capabilities",
        "landlock",
        "scratch_homes",
        "optional_sysctls",
        "git",
    ] {
        assert_kept(&policy[key], &confinement[key], key);
    }
    assert_eq!(saved["granted"], confinement["granted_capabilities"]);
}

#[test]
fn reports_are_still_shown() {
    for stored in builds() {
        let list = stored.call("report").unwrap();
        assert!(list.contains(ID) && list.contains("ephemeral"), "{list}");
        let report = stored.call("report ephemeral").unwrap();
        assert!(
            report.contains("deleted")
                && report.contains("a host mount outside the project")
                && report.contains("agent"),
            "{report}"
        );
    }
}

#[test]
fn kept_changes_are_still_shown_and_applied() {
    for stored in builds() {
        let project = stored.path("project");
        fs::create_dir(&project).unwrap();
        fs::write(project.join("README"), "first\n").unwrap();
        stored.edit(SET, "/project", project.to_str());
        stored.edit(SET, "/project_inode", project.metadata().unwrap().ino());

        let diff = stored.call("diff ephemeral").unwrap();
        assert!(diff.contains("+second") && diff.contains("+new"), "{diff}");
        // The baseline knows another README, so this one counts as changed on the host.
        assert!(
            stored
                .call("apply ephemeral")
                .unwrap_err()
                .contains("README")
        );
        assert_eq!(fs::read(project.join("made/file")).unwrap(), b"new\n");
        stored.call("apply --force ephemeral").unwrap();
        assert_eq!(
            fs::read(project.join("README")).unwrap(),
            b"first\nsecond\n"
        );
    }
}

#[test]
fn a_later_format_is_refused_and_left_alone() {
    let stored = builds().remove(0);
    stored.edit(&format!("state/{ID}/state.json"), "/format", 1000);
    stored.edit(SET, "/version", 1000);
    for line in [
        format!("state {ID}"),
        format!("delete --force {ID}"),
        "apply ephemeral".into(),
    ] {
        let refusal = stored.call(&line).unwrap_err();
        assert!(refusal.contains("format 1000"), "{line}: {refusal}");
    }
    assert!(stored.path(&format!("state/{ID}/state.json")).exists() && stored.path(SET).exists());
}
