use crate::{Machine, PODMAN};

#[test]
fn podman_keeps_the_other_runtimes_with_json_logs() {
    let machine = Machine::with(
        "etc/containers/containers.conf",
        "[engine]\nruntime_supports_json = ['mine']\n",
    );
    machine.write("etc/containers/containers.conf.d/notes.txt", "not TOML");
    machine.write(
        "etc/containers/containers.conf.d/zz.conf",
        "engine.runtime_supports_json = []",
    );
    assert!(
        machine
            .install_twice("podman")
            .contains("zz.conf replaces runtime_supports_json")
    );
    let listed = &machine.toml(PODMAN)["engine"]["runtime_supports_json"];
    assert_eq!(
        [listed[0].as_str(), listed[1].as_str()],
        [Some("mine"), Some("construct-runc")]
    );
    assert!(!machine.read(PODMAN).contains("trust_annotations"));
    machine.uninstall("podman");
    assert!(!machine.path(PODMAN).exists());
}

#[test]
fn a_list_that_appends_replaces_nothing() {
    let appending = "engine.runtime_supports_json = ['mine', {append = true}]";
    let machine = Machine::with("etc/containers/containers.conf", appending);
    machine.write("etc/containers/containers.conf.d/zz.conf", appending);
    assert!(!machine.install_twice("podman").contains("replaces"));
    let written = machine.read(PODMAN);
    assert!(
        written.contains(r#""crun""#) && written.contains(r#""mine""#),
        "{written}"
    );
}
