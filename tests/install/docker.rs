use serde_json::json;

use crate::{BINARY, DOCKER, Machine};

#[test]
fn daemon_json_comes_back_byte_for_byte() {
    let original = "{\n\t\"z\": 1e3,\n\t\"runtimes\": {\n\t\t\"nvidia\": {\"path\": \"a,}\"}\n\t},\n\t\"a\": [\"é\"]\n}\n";
    let windows = format!("\u{feff}{}", original.replace('\n', "\r\n"));
    for before in [
        original,
        &windows,
        "{}",
        r#"{"debug":true}"#,
        " {\r\n \"debug\": true\n}\n\n",
    ] {
        let machine = Machine::with(DOCKER, before);
        machine.install_twice("docker");
        let after = machine.read(DOCKER);
        let settings: serde_json::Value =
            serde_json::from_str(after.trim_start_matches('\u{feff}')).unwrap();
        assert_eq!(
            settings["runtimes"]["construct-runc"],
            json!({"path": BINARY, "runtimeArgs": ["--set", "trust_annotations=true"]})
        );
        assert!(before != windows || after.matches('\n').count() == after.matches("\r\n").count());
        assert_eq!(machine.read("etc/docker/daemon.json.bak1"), before);
        machine.uninstall("docker");
        assert_eq!(machine.read(DOCKER), before);
    }
}

#[test]
fn an_empty_daemon_json_has_no_settings() {
    for before in [
        "",
        "\u{feff}",
        " \r\n",
        r#"{"runtimes": null}"#,
        r#"{"runtimes": { }}"#,
    ] {
        let machine = Machine::with(DOCKER, before);
        machine.install_twice("docker");
        machine.uninstall("docker");
        assert_eq!(
            machine.read(DOCKER).trim_start_matches('\u{feff}').trim(),
            "{}"
        );
    }
}

#[test]
fn an_entry_keeps_the_arguments_that_its_owner_gave_it() {
    let entry = json!({"path": "/old", "runtimeArgs": ["--set", "network=offline"]});
    let machine = Machine::with(
        DOCKER,
        json!({"runtimes": {"construct-runc": entry, "x": {}}}).to_string(),
    );
    let runtimes = || {
        serde_json::from_str::<serde_json::Value>(&machine.read(DOCKER)).unwrap()["runtimes"].take()
    };
    machine.install_twice("docker");
    assert_eq!(
        runtimes()["construct-runc"],
        json!({"path": BINARY, "runtimeArgs": entry["runtimeArgs"]})
    );
    machine.uninstall("docker");
    assert_eq!(runtimes(), json!({"x": {}}));
}

#[test]
fn removing_the_last_runtime_takes_a_restart() {
    for (before, verb) in [("{}", "restart"), (r#"{"runtimes": {"x": {}}}"#, "reload")] {
        let machine = Machine::with(DOCKER, before);
        machine.install_twice("docker");
        let said = machine.run(&["uninstall", "docker"]).unwrap();
        assert!(
            said.ends_with(&format!("systemctl {verb} docker\n")),
            "{said}"
        );
        assert_eq!(said.contains("stops its containers"), verb == "restart");
    }
}
