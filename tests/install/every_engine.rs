use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::process::Command;

use crate::{BINARY, CONTAINERD, CRI, CRIO, DOCKER, Machine, PODMAN};

#[test]
fn a_dry_run_writes_nothing_and_a_real_one_places_the_program() {
    let machine = Machine::empty();
    let diff = machine.run(&["install", "Docker", "--dry-run"]).unwrap();
    assert_eq!(fs::read_dir(machine.path("")).unwrap().count(), 0);

    assert!(
        machine
            .run(&["install", "docker"])
            .unwrap()
            .contains("systemctl reload docker")
    );
    let added: String = machine
        .read(DOCKER)
        .lines()
        .map(|line| format!("+{line}\n"))
        .collect();
    assert!(diff.ends_with(&added), "{diff}");
    let link = Command::new(machine.path("usr/local/bin/construct-runc-strict"))
        .arg("--version")
        .output();
    assert!(link.unwrap().status.success());
    assert!(
        machine
            .run(&["install", "docker"])
            .unwrap()
            .contains("nothing to change")
    );
}

#[test]
fn a_config_that_cannot_be_edited_safely_is_left_alone() {
    let large = vec![b' '; 2 << 20];
    let cases: [(&str, &str, &[u8], &str); 12] = [
        (
            "docker",
            DOCKER,
            b"{\n\"debug\": true,\n}",
            "trailing comma at line 3",
        ),
        ("docker", DOCKER, b"[]", "expected an object"),
        (
            "docker",
            DOCKER,
            br#"{"runtimes": []}"#,
            "`runtimes`: expected an object",
        ),
        (
            "docker",
            DOCKER,
            br#"{"runtimes": {}, "runtimes": {}}"#,
            "set twice",
        ),
        ("docker", DOCKER, b"\xff\xfe{\0}\0", "not UTF-8"),
        ("docker", DOCKER, &large, "limit"),
        (
            "containerd",
            CONTAINERD,
            b"version = 2\n[plugins\n",
            "line 2",
        ),
        ("containerd", CONTAINERD, b"version = 9\n", "version 9"),
        (
            "containerd",
            CONTAINERD,
            b"version = 2\nplugins = 1\n",
            "not a table",
        ),
        (
            "containerd",
            CONTAINERD,
            b"[plugins.'io.containerd.grpc.v1.cri']\n",
            "version = 2",
        ),
        (
            "podman",
            "etc/containers/containers.conf",
            b"[engine]\nx =\n",
            "line 2",
        ),
        (
            "crio",
            "etc/crio/crio.conf.d/00-default",
            b"crio\n",
            "line 1",
        ),
    ];
    for (engine, name, content, cause) in cases {
        let machine = Machine::with(name, content);
        let error = machine.install(engine).unwrap_err();
        assert!(error.contains(cause) && error.contains(name), "{error}");
        assert_eq!(fs::read(machine.path(name)).unwrap(), content);
        assert_eq!(
            fs::read_dir(machine.path(name).parent().unwrap())
                .unwrap()
                .count(),
            1
        );
        assert!(!machine.path("usr/local").exists());
    }
}

#[test]
fn a_linked_config_stays_a_link_and_stays_private() {
    let machine = Machine::with("srv/docker.json", "{}");
    fs::set_permissions(
        machine.path("srv/docker.json"),
        Permissions::from_mode(0o600),
    )
    .unwrap();
    fs::create_dir_all(machine.path("etc/docker")).unwrap();
    // Absolute, so it means the prefix's /srv.
    symlink("/srv/docker.json", machine.path(DOCKER)).unwrap();
    machine.install_twice("docker");
    assert!(machine.path(DOCKER).is_symlink());
    assert!(machine.read("srv/docker.json").contains(BINARY));
    for name in ["srv/docker.json", "etc/docker/daemon.json.bak1"] {
        assert_eq!(
            fs::metadata(machine.path(name)).unwrap().mode() & 0o777,
            0o600
        );
    }
    fs::remove_file(machine.path("srv/docker.json")).unwrap();
    assert!(
        machine
            .install("docker")
            .unwrap_err()
            .contains("link to a file that does not exist")
    );
}

#[test]
fn the_default_runtime_is_not_removed() {
    let containerd = format!(
        "version = 2\n[plugins.'{CRI}'.containerd]\ndefault_runtime_name = 'construct-runc'\n"
    );
    for (engine, name, content) in [
        (
            "docker",
            DOCKER,
            r#"{"default-runtime": "construct-runc-strict"}"#,
        ),
        (
            "podman",
            "etc/containers/containers.conf",
            "[engine]\nruntime = 'construct-runc'",
        ),
        (
            "crio",
            "etc/crio/crio.conf",
            "[crio.runtime]\ndefault_runtime = 'construct-runc'",
        ),
        ("containerd", CONTAINERD, &containerd),
    ] {
        let machine = Machine::with(name, content);
        machine.install_twice(engine);
        assert!(
            machine
                .run(&["uninstall", engine])
                .unwrap_err()
                .contains("default runtime")
        );
        assert!(
            machine
                .install(engine)
                .unwrap()
                .contains("nothing to change")
        );
    }
}

#[test]
fn a_path_with_spaces_and_quotes_stays_text() {
    let binary = "/opt/it's \"my\" $(tools)\\\n[x]/construct-runc";
    let machine = Machine::with(&binary[1..], "");
    let install = |engine| machine.run(&["install", engine, "--binary", binary]);
    assert!(install("docker").unwrap_err().contains("without quotes"));
    for engine in ["podman", "crio", "containerd"] {
        install(engine).unwrap();
    }
    for path in [
        &machine.toml(PODMAN)["engine"]["runtimes"]["construct-runc"][0],
        &machine.toml(CRIO)["crio"]["runtime"]["runtimes"]["construct-runc"]["runtime_path"],
        &machine.handlers(CONTAINERD, CRI)["construct-runc"]["options"]["BinaryName"],
    ] {
        assert_eq!(path.as_str(), Some(binary));
    }
}
