//! Statistics from cgroup v2, in the terms of v1.

use libcgroups::stats::parse_nested_keyed_data;
use serde_json::{Map, Value, json};

use super::{Controller, io_entry, sparse, throttling};

pub fn cpu(files: Controller) -> Value {
    let stat = files.table("cpu.stat");
    let nanoseconds = |name| stat.get(name).map(|it| it.saturating_mul(1000));
    let usage = json!({
        "total": nanoseconds("usage_usec"),
        "kernel": nanoseconds("system_usec"),
        "user": nanoseconds("user_usec"),
    });
    let cpu = json!({
        "usage": sparse(usage, &["kernel", "user"]),
        "throttling": throttling(&stat, nanoseconds("throttled_usec")),
        "psi": pressure(files, "cpu.pressure"),
    });
    sparse(cpu, &[])
}

pub fn memory(files: Controller) -> Value {
    let entry = |usage: Option<u64>, limit: Option<u64>, peak: Option<u64>| {
        let entry = json!({"usage": usage?, "limit": limit, "max": peak});
        Some(sparse(entry, &["limit", "failcnt"]))
    };
    let (usage, limit) = (files.number("memory.current"), files.number("memory.max"));
    let plus =
        |memory: Option<u64>, swap| Some(memory?.saturating_add(files.number(swap).unwrap_or(0)));
    let raw = files.table("memory.stat");
    let memory = json!({
        "cache": raw.get("file"),
        "usage": entry(usage, limit, files.number("memory.peak")),
        "swap": entry(plus(usage, "memory.swap.current"), plus(limit, "memory.swap.max"), None),
        "raw": raw,
        "psi": pressure(files, "memory.pressure"),
    });
    sparse(memory, &[])
}

pub fn huge_pages(files: Controller, size: &str) -> Option<Value> {
    let number = |name| files.number(&format!("hugetlb.{size}.{name}"));
    let entry = json!({
        "usage": number("rsvd.current").or_else(|| number("current"))?,
        "failcnt": files.table(&format!("hugetlb.{size}.events")).get("max"),
    });
    Some(sparse(entry, &["failcnt"]))
}

pub fn io(files: Controller) -> Value {
    let stat = files.text("io.stat");
    let table = |read: &str, write: &str| {
        let mut entries = Vec::new();
        for (device, counts) in stat.lines().filter_map(|line| line.split_once(' ')) {
            for (name, value) in counts.split(' ').filter_map(|it| it.split_once('=')) {
                if name == read || name == write {
                    let operation = if name == read { "Read" } else { "Write" };
                    entries.extend(io_entry(device, Some(operation), value));
                }
            }
        }
        entries
    };
    let io = json!({
        "ioServiceBytesRecursive": table("rbytes", "wbytes"),
        "ioServicedRecursive": table("rios", "wios"),
        "psi": pressure(files, "io.pressure"),
    });
    sparse(io, &[])
}

/// The rows `some` and `full`, each with `avg10`, `avg60`, `avg300` and `total`.
fn pressure(files: Controller, file: &str) -> Option<Map<String, Value>> {
    let figure = |text: &String| {
        let (name, number) = text.split_once('=')?;
        Some((name.to_owned(), Value::Number(number.parse().ok()?)))
    };
    let rows = parse_nested_keyed_data(&files.0?.join(file))
        .ok()?
        .into_iter();
    let row = |(name, figures): (_, Vec<_>)| (name, figures.iter().filter_map(figure).collect());
    Some(rows.map(row).collect())
}
