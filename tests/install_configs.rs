//! `install` and `uninstall` on the files that people have, under `--prefix`; and `generate`.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::PathBuf;
use std::process::Command;

use serde_json::json;
use tempfile::TempDir;

const DOCKER: &str = "etc/docker/daemon.json";
const CONTAINERD: &str = "etc/containerd/config.toml";
const PODMAN: &str = "etc/containers/containers.conf.d/99-construct-runc.conf";
const CRIO: &str = "etc/crio/crio.conf.d/99-construct-runc.conf";
const CRI: &str = "io.containerd.grpc.v1.cri";
const CRI_3: &str = "io.containerd.cri.v1.runtime";
const BINARY: &str = "/usr/bin/construct-runc";

fn cli(arguments: &[&str]) -> Result<String, String> {
    let output = Command::new(env!("CARGO_BIN_EXE_construct-runc"))
        .args(arguments)
        .output()
        .unwrap();
    match output.status.code() {
        Some(0) => Ok(String::from_utf8(output.stdout).unwrap()),
        Some(1) => Err(String::from_utf8(output.stderr).unwrap()),
        _ => panic!("{output:?}"),
    }
}

struct Machine(TempDir);

impl Machine {
    fn empty() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// The file at `BINARY` spares each test a copy of the program.
    fn with(name: &str, content: impl AsRef<[u8]>) -> Self {
        let machine = Self::empty();
        machine.write(&BINARY[1..], "");
        machine.write(name, content);
        machine
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn toml(&self, name: &str) -> toml::Table {
        self.read(name)
            .trim_start_matches('\u{feff}')
            .parse()
            .unwrap()
    }

    fn handlers(&self, name: &str, plugin: &str) -> toml::Value {
        self.toml(name)["plugins"][plugin]["containerd"]["runtimes"].clone()
    }

    fn run(&self, arguments: &[&str]) -> Result<String, String> {
        cli(&[arguments, &["--prefix", self.0.path().to_str().unwrap()]].concat())
    }

    fn install(&self, engine: &str) -> Result<String, String> {
        self.run(&["install", engine, "--binary", BINARY])
    }

    /// Installs, and checks that doing it again changes nothing.
    fn install_twice(&self, engine: &str) -> String {
        let said = self.install(engine).unwrap();
        assert!(self.install(engine).unwrap().contains("nothing to change"));
        said
    }

    fn uninstall(&self, engine: &str) {
        self.run(&["uninstall", engine]).unwrap();
    }
}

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
fn crio_gets_the_monitor_of_its_default_runtime_and_no_backup_among_its_drop_ins() {
    let machine = Machine::with(
        "etc/crio/crio.conf.d/10-crio.conf",
        "[crio.runtime.runtimes.crun]\nmonitor_path = '/m'\n",
    );
    machine.install_twice("crio");
    let handler = &machine.toml(CRIO)["crio"]["runtime"]["runtimes"]["construct-runc-nested"];
    assert_eq!(handler["monitor_path"].as_str(), Some("/m"));
    machine.uninstall("crio");
    assert_eq!(
        fs::read_dir(machine.path("etc/crio/crio.conf.d"))
            .unwrap()
            .count(),
        1
    );
}

#[test]
fn containerd_comes_back_byte_for_byte_in_each_version() {
    let runc = |version, plugin| {
        format!(
            "# mine\nversion = {version}\n\n[plugins.'{plugin}'.containerd.runtimes.runc.options]\n  \
             SystemdCgroup = true # why\n\n[debug]\n  level = 'info'\n# the end\n"
        )
    };
    let windows = format!("\u{feff}{}", runc(2, CRI).replace('\n', "\r\n"));
    let dotted = format!(
        "version = 2\n[plugins.'{CRI}']\ncontainerd.runtimes.runc.options.systemdcgroup = true\n"
    );
    for (before, plugin, systemd) in [
        (runc(2, CRI), CRI, true),
        (runc(3, CRI_3), CRI_3, true),
        (windows, CRI, true),
        (dotted, CRI, true),
        ("version = 2\n".into(), CRI, false),
        (
            "# licence\n\ndisabled_plugins = [\"cri\"]\n\n#root = \"/x\"\n".into(),
            "cri",
            false,
        ),
    ] {
        let machine = Machine::with(CONTAINERD, &before);
        assert_eq!(
            machine
                .install_twice("containerd")
                .contains("Kubernetes cannot"),
            plugin == "cri"
        );
        let handlers = machine.handlers(CONTAINERD, plugin);
        assert!(handlers.get("runc").is_some());
        assert_eq!(
            handlers["construct-runc-service"]["options"]["SystemdCgroup"].as_bool(),
            Some(systemd)
        );
        machine.uninstall("containerd");
        assert_eq!(machine.read(CONTAINERD), before);
    }
}

#[test]
fn containerd_may_have_inline_tables() {
    let before = format!(
        "version = 2\n[plugins.'{CRI}']\ncontainerd = {{ runtimes = {{ runc = {{ runtime_type = 'x' }} }} }}\n"
    );
    let machine = Machine::with(CONTAINERD, &before);
    machine.install_twice("containerd");
    assert_eq!(
        machine.handlers(CONTAINERD, CRI)["construct-runc"]["options"]["BinaryName"].as_str(),
        Some(BINARY)
    );
    machine.uninstall("containerd");
    assert_eq!(machine.toml(CONTAINERD), before.parse().unwrap());
}

#[test]
fn handlers_follow_a_later_change_of_cgroup_driver() {
    let machine = Machine::with(CONTAINERD, "");
    machine.install_twice("containerd");
    let option =
        format!("[plugins.'{CRI}'.containerd.runtimes.runc.options]\nSystemdCgroup = true\n");
    machine.write(CONTAINERD, machine.read(CONTAINERD) + &option);
    machine.install_twice("containerd");
    assert!(!machine.read(CONTAINERD).contains("false"));
    machine.uninstall("containerd");
    assert!(
        machine.handlers(CONTAINERD, CRI)["runc"]
            .get("runtime_type")
            .is_some()
    );
}

#[test]
fn version_2_is_edited_in_the_import_that_replaces_the_section() {
    let main = format!(
        "version = 2\nimports = ['/etc/containerd/conf.d/*.toml', 'config.toml']\n[plugins.'{CRI}']\n"
    );
    let import = "etc/containerd/conf.d/cri.toml";
    let machine = Machine::with(CONTAINERD, &main);
    machine.write(
        import,
        format!("version = 2\n[plugins.'{CRI}']\nsandbox_image = 'mine'\n"),
    );
    machine.write("etc/containerd/conf.d/debug.toml", "version = 2\n[debug]\n");
    machine.install_twice("containerd");
    assert_eq!(machine.read(CONTAINERD), main);
    assert!(
        machine
            .handlers(import, CRI)
            .get("construct-runc")
            .is_some()
    );
    machine.uninstall("containerd");
    assert!(!machine.read(import).contains("construct-runc"));
}

#[test]
fn version_3_gets_a_drop_in() {
    let main = format!(
        "version = 3\nimports = ['conf.d/*.toml']\n[plugins.'{CRI_3}'.containerd.runtimes.runc.options]\nSystemdCgroup = true\n"
    );
    let drop_in = "etc/containerd/conf.d/99-construct-runc.toml";
    let machine = Machine::with(CONTAINERD, &main);
    machine.install_twice("containerd");
    assert_eq!(machine.read(CONTAINERD), main);
    assert_eq!(machine.toml(drop_in)["version"].as_integer(), Some(3));
    let options = &machine.handlers(drop_in, CRI_3)["construct-runc"]["options"];
    assert_eq!(options["SystemdCgroup"].as_bool(), Some(true));
    machine.uninstall("containerd");
    assert!(!machine.path(drop_in).exists());
}

#[test]
fn completions_and_man_pages_know_each_commands_flags() {
    for shell in ["bash", "zsh", "fish"] {
        assert!(
            cli(&["generate", "completions", shell])
                .unwrap()
                .contains("dry-run"),
            "{shell}"
        );
    }
    let machine = Machine::empty();
    cli(&["generate", "man", machine.path("man").to_str().unwrap()]).unwrap();
    assert!(
        machine
            .read("man/construct-runc-install.1")
            .contains(r"dry\-run")
    );
    assert!(!machine.path("man/construct-runc-network-helper.1").exists());
}
