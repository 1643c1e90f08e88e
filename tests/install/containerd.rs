use crate::{BINARY, CONTAINERD, CRI, CRI_3, Machine};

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
fn version_2_is_edited_in_the_import_that_replaces_the_section_and_in_its_source() {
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
    // NVIDIA's tool writes its import anew, as a copy of the main file's section.
    for file in [import, CONTAINERD] {
        assert!(machine.handlers(file, CRI).get("construct-runc").is_some());
    }
    machine.uninstall("containerd");
    assert_eq!(machine.read(CONTAINERD), main);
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
fn k3s_and_rke2_get_a_drop_in_and_their_generated_config_is_left_alone() {
    for name in ["k3s", "rke2"] {
        let directory = format!("var/lib/rancher/{name}/agent/etc/containerd");
        let (config, drop_ins) = (
            format!("{directory}/config.toml"),
            format!("{directory}/config-v3.toml.d"),
        );
        let generated = format!("version = 3\nimports = ['/{drop_ins}/*.toml']\n");
        let machine = Machine::with(&config, &generated);
        assert!(
            machine
                .install_twice("containerd")
                .contains(&format!("systemctl restart {name}"))
        );
        let handlers = machine.handlers(&format!("{drop_ins}/99-construct-runc.toml"), CRI_3);
        assert!(handlers.get("construct-runc").is_some());
        assert_eq!(machine.read(&config), generated);
        assert!(!machine.path(CONTAINERD).exists());

        let older = Machine::with(&config, "version = 2\n");
        assert!(
            older
                .install("containerd")
                .unwrap_err()
                .contains("anew at every start")
        );
        assert_eq!(older.read(&config), "version = 2\n");
    }
}
