use serde_json::{Value, json};

use super::Version::{V1, V2};
use super::*;

/// What the last of a series of updates writes.
fn written(version: Version, systemd: bool, updates: &[Value]) -> Result<Vec<String>> {
    let mut pairs = Pairs::default();
    let mut settings = Vec::new();
    for update in updates {
        let resources = serde_json::from_value(update.clone())?;
        pairs = pairs.merged(&resources);
        settings = translate(&resources, pairs, version, systemd)?;
    }
    let show = |it: Setting| format!("{}={}", it.file, it.value);
    Ok(settings.into_iter().map(show).collect())
}

fn on(version: Version, resources: Value) -> Vec<String> {
    written(version, false, &[resources]).unwrap()
}

#[test]
fn zeros_from_docker_write_nothing() {
    let zeros = json!({
        "memory": {"limit": 0, "reservation": 0, "kernel": 0, "disableOOMKiller": false},
        "cpu": {"shares": 0, "quota": 0, "period": 0, "cpus": ""},
        "blockIO": {"weight": 0},
    });
    assert!(on(V1, zeros.clone()).is_empty());
    assert!(on(V2, zeros).is_empty());
}

#[test]
fn swap_excludes_memory_on_v2() {
    let swap = |limit: i64, swap: i64| on(V2, json!({"memory": {"limit": limit, "swap": swap}}));
    assert_eq!(swap(100, 100), ["memory.swap.max=0", "memory.max=100"]);
    assert_eq!(swap(100, 150), ["memory.swap.max=50", "memory.max=100"]);
    assert_eq!(swap(100, -1), ["memory.swap.max=max", "memory.max=100"]);
    assert_eq!(swap(-1, 0), ["memory.swap.max=max", "memory.max=max"]);
    assert_eq!(swap(100, 0), ["memory.max=100"]);
}

#[test]
fn an_update_may_give_half_of_a_pair() {
    let first = json!({"memory": {"limit": 100}, "cpu": {"quota": 5000, "period": 20000}});
    let then = |update| written(V2, false, &[first.clone(), update]).unwrap();
    assert_eq!(
        then(json!({"memory": {"swap": 130}})),
        ["memory.swap.max=30"]
    );
    assert_eq!(
        then(json!({"cpu": {"period": 9000}})),
        ["cpu.max=5000 9000"]
    );
    assert_eq!(then(json!({"cpu": {"quota": -1}})), ["cpu.max=max 20000"]);
}

#[test]
fn pids_zero_is_one_and_negative_is_unlimited() {
    assert_eq!(on(V1, json!({"pids": {"limit": 0}})), ["pids.max=1"]);
    assert_eq!(on(V2, json!({"pids": {"limit": -1}})), ["pids.max=max"]);
}

#[test]
fn shares_keep_their_minimum_default_and_maximum() {
    let weights = [1, 2, 100, 1024, 262_144, u64::MAX].map(shares_to_weight);
    assert_eq!(weights, [1, 1, 17, 100, 10_000, 10_000]);
}

#[test]
fn systemd_gets_whole_percents() {
    let cpu = json!({"cpu": {"quota": 600_000, "period": 900_000}});
    assert_eq!(
        written(V2, true, &[cpu]).unwrap(),
        ["cpu.max=603000 900000"]
    );
}

#[test]
fn unified_overrides_a_value_and_adds_to_a_table() {
    let throttle = json!([{"major": 7, "minor": 0, "rate": 9}]);
    let resources = json!({
        "pids": {"limit": 5},
        "blockIO": {"throttleReadBpsDevice": throttle},
        "unified": {"pids.max": "7", "io.max": "7:1 wbps=3"},
    });
    assert_eq!(
        on(V2, resources),
        ["io.max=7:0 rbps=9", "io.max=7:1 wbps=3", "pids.max=7"]
    );
}

#[test]
fn errors_name_the_limit() {
    for (version, resources, words) in [
        (V2, json!({"memory": {"swap": 5}}), "without memory limit"),
        (
            V1,
            json!({"memory": {"limit": 9, "swap": 5}}),
            "memory+swap",
        ),
        (V2, json!({"memory": {"limit": -2}}), "invalid memory"),
        (V1, json!({"memory": {"swappiness": 101}}), "swappiness"),
        (V1, json!({"cpu": {"shares": 1}}), "cpu-shares"),
        (
            V2,
            json!({"cpu": {"realtimeRuntime": 1}}),
            "realtimeRuntime",
        ),
        (V1, json!({"unified": {"pids.max": "1"}}), "needs cgroup v2"),
        (V2, json!({"unified": {"../pids.max": "1"}}), "no slashes"),
        (V2, json!({"unified": {"..": "1"}}), "CONTROLLER.PARAMETER"),
        (
            V2,
            json!({"hugepageLimits": [{"pageSize": "/../x"}]}),
            "huge page",
        ),
    ] {
        let error = written(version, false, &[resources])
            .unwrap_err()
            .to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn only_leaving_idle_without_a_weight_sets_the_default_one() {
    let [idle, awake] = ["1\n", "0"].map(|value| [Setting::new("cpu.idle", value)]);
    assert_eq!(
        weight_after_idle(&awake, &idle),
        Some(Setting::new("cpu.weight", 100))
    );
    assert_eq!(weight_after_idle(&awake, &awake), None);
    let weighted = [Setting::new("cpu.idle", 0), Setting::new("cpu.weight", 7)];
    assert_eq!(weight_after_idle(&weighted, &idle), None);
}
