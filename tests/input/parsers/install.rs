//! The editors of the engines' config files.

use std::fs;
use std::path::Path;

use construct_runc::tested::install::{Change, Edits, Engine, NAMES, Site};
use serde_json::Value;

const BINARY: &str = "/construct-runc";

pub fn examples() -> Vec<Vec<u8>> {
    super::texts(&[
        "{\n\t\"z\": 1e3,\n\t\"runtimes\": {\"nvidia\": {\"path\": \"a,}\"}},\n\t\"a\": [\"é\"]\n}\n",
        "{\"runtimes\": {\"construct-runc\": {\"path\": \"/old\"}, \"b\": {}}, \"default-runtime\": \"b\"}",
        "version = 2\r\n# a\r\n[plugins.\"io.containerd.grpc.v1.cri\".containerd.runtimes.runc]\r\n\
         runtime_type = 'io.containerd.runc.v2'\r\noptions = { SystemdCgroup = true }\r\n",
        "version = 3\nimports = ['a/*.toml']\nplugins.'io.containerd.cri.v1.runtime'.containerd.snapshotter = 'b'\n",
        "[plugins.cri.containerd]\ndefault_runtime_name = 'runc'\n[engine]\nruntime_supports_json = ['crun']\n\
         [crio.runtime.runtimes.a]\nruntime_path = '/a'\n",
    ])
}

pub fn check(input: &[u8]) -> bool {
    let engines = match input.trim_ascii_start() {
        [b'{', ..] => &[Engine::Docker][..],
        _ => &[Engine::Containerd, Engine::Podman, Engine::Crio],
    };
    engines
        .iter()
        .filter_map(|engine| install_and_uninstall(*engine, input))
        .count()
        > 0
}

/// Installing registers every name and is done once; neither step loses a setting of the user's.
fn install_and_uninstall(engine: Engine, input: &[u8]) -> Option<()> {
    let root = tempfile::tempdir().unwrap();
    let file = root.path().join("config");
    fs::write(root.path().join(&BINARY[1..]), "").unwrap();
    fs::write(&file, input).unwrap();
    let site = Site::new(Some(engine), Some(root.path()), Some(Path::new("/config"))).unwrap();
    let install = || {
        engine
            .plan_install(&site, Some(Path::new(BINARY)))
            .map(edit)
    };
    let read = || settings(engine, &fs::read(&file).unwrap_or_default());
    let before = read();

    install().ok()?;
    assert_eq!(engine.registered(&site).unwrap().len(), NAMES.len());
    assert_eq!(install().unwrap(), 0);
    assert_kept(&before, &read());

    edit(engine.plan_uninstall(&site).ok()?);
    assert!(engine.registered(&site).unwrap().is_empty());
    assert_kept(&before, &read());
    Some(())
}

/// Makes the plan's edits, without the backups and the waits for the disk, and counts them.
fn edit(plan: Edits) -> usize {
    let mut count = 0;
    for change in plan.changes {
        if let Change::Edit { path, after, .. } = change {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            after
                .map_or_else(|| fs::remove_file(&path), |text| fs::write(&path, text))
                .unwrap();
            count += 1;
        }
    }
    count
}

/// `null` for what does not parse.
fn settings(engine: Engine, text: &[u8]) -> Value {
    match engine {
        Engine::Docker => serde_json::from_slice(text).unwrap_or_default(),
        _ => toml::from_slice(text).unwrap_or_default(),
    }
}

fn assert_kept(before: &Value, after: &Value) {
    match before {
        Value::Null => {}
        Value::Object(fields) => {
            for (key, value) in fields.iter().filter(|it| !NAMES.contains(&it.0.as_str())) {
                assert_kept(value, &after[key]);
            }
        }
        _ => assert_eq!(before, after),
    }
}
