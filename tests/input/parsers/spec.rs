//! `config.json`, its mount options, and the plan for its process.

use std::path::Path;

use construct_runc::tested::policy::{self, Machine};
use construct_runc::tested::spec::{self, Config, lenient};
use oci_spec::runtime::Spec;
use serde_json::{Value, json};

pub fn examples() -> Vec<Vec<u8>> {
    let mut rare = spec::example(true);
    rare["process"]["scheduler"] =
        json!({"policy": "SCHED_BATCH", "flags": ["SCHED_FLAG_RESET_ON_FORK"]});
    rare["process"]["execCPUAffinity"] = json!({"initial": "0-1,3"});
    rare["linux"]["memoryPolicy"] = json!({"mode": "MPOL_BIND", "nodes": "0"});
    rare["linux"]["personality"] = json!({"domain": "LINUX"});
    rare["linux"]["sysctl"] = json!({"kernel.shmmax": "1"});
    rare["linux"]["rootfsPropagation"] = json!("rslave");
    rare["linux"]["resources"] = json!({
        "pids": {}, "devices": [{"allow": false, "type": ""}],
        "hugepageLimits": [{"pageSize": "2MB", "limit": u64::MAX}],
    });
    rare["mounts"] = json!([
        {"destination": "a/../b", "source": "c", "options": ["rbind", "ridmap", "rw", "rnoatime", "rshared", "ro"]},
        {"destination": "/t", "type": "tmpfs", "options": ["tmpcopyup", "size=1k", "rro"]},
    ]);
    let mut all = super::texts(&[
        include_str!("../../fixtures/specs/docker26-workspace.json"),
        include_str!("../../fixtures/specs/kubernetes-app.json"),
        include_str!("../../fixtures/specs/podman5-workspace.json"),
    ]);
    all.extend([spec::example(false), rare].map(|spec| spec.to_string().into()));
    all
}

pub fn check(input: &[u8]) -> bool {
    let Ok(spec) = lenient::parse::<Spec>(input) else {
        return false;
    };
    assert_mending_changes_nothing(input);
    let Ok(config) = Config::new(spec.clone(), Path::new("/bundle")) else {
        return false;
    };
    assert!(config.process.cwd().is_absolute());
    for (mount, asked) in config.mounts.iter().zip(spec::items(spec.mounts())) {
        assert!(mount.destination.is_absolute());
        assert!(mount.destination.iter().all(|name| name != ".."));
        let last = |among: [&str; 2]| {
            let mut options = spec::items(asked.options()).iter();
            options
                .rfind(|it| among.contains(&it.as_str()))
                .is_some_and(|it| it == among[0])
        };
        assert_eq!(
            mount.is_read_only(),
            last(["ro", "rw"]) || last(["rro", "rrw"])
        );
    }
    // `exec` reads it back.
    let saved: Config = serde_json::from_slice(&serde_json::to_vec(&config).unwrap()).unwrap();
    assert_eq!(saved.process, config.process);
    assert_eq!(saved.linux, config.linux);
    policy::decide(config, None, None, &[], &Machine::default()).is_ok()
}

/// A key in another letter case sends a spec the slow way, though this one means nothing there.
fn assert_mending_changes_nothing(input: &[u8]) {
    let parse = |spec: &Value| lenient::parse::<Spec>(spec.to_string().as_bytes()).ok();
    if let Ok(mut spec @ Value::Object(_)) = serde_json::from_slice(input)
        && let Some(direct) = parse(&spec)
    {
        spec["WIDTH"] = 0.into();
        assert_eq!(parse(&spec), Some(direct));
    }
}
