//! Statistics from cgroup v1.

use serde_json::{Value, json};

use super::{Controller, io_entry, sparse, throttling};

pub fn cpu(scheduler: Controller, accounts: Controller) -> Value {
    let tick = 1_000_000_000 / rustix::param::clock_ticks_per_second();
    let ticks = accounts.table("cpuacct.stat");
    let nanoseconds = |mode| ticks.get(mode).map(|it| it.saturating_mul(tick));
    let per_cpu = |file| -> Vec<u64> {
        let text = accounts.text(file);
        text.split_whitespace().flat_map(str::parse).collect()
    };
    let usage = json!({
        "total": accounts.number("cpuacct.usage"),
        "percpu": per_cpu("cpuacct.usage_percpu"),
        "percpu_kernel": per_cpu("cpuacct.usage_percpu_sys"),
        "percpu_user": per_cpu("cpuacct.usage_percpu_user"),
        "kernel": nanoseconds("system"),
        "user": nanoseconds("user"),
    });
    let stat = scheduler.table("cpu.stat");
    let cpu = json!({
        "usage": sparse(usage, &["kernel", "user"]),
        "throttling": throttling(&stat, stat.get("throttled_time").copied()),
    });
    sparse(cpu, &[])
}

/// The files that every v1 page counter has.
fn counter(files: Controller, prefix: &str) -> Option<Value> {
    let number = |name| files.number(&format!("{prefix}.{name}"));
    Some(json!({
        "usage": number("usage_in_bytes")?,
        "max": number("max_usage_in_bytes"),
        "failcnt": number("failcnt"),
    }))
}

pub fn memory(files: Controller) -> Value {
    let entry = |prefix| {
        let mut entry = counter(files, prefix)?;
        entry["limit"] = files.number(&format!("{prefix}.limit_in_bytes")).into();
        Some(sparse(entry, &["limit", "failcnt"]))
    };
    let raw = files.table("memory.stat");
    let memory = json!({
        "cache": raw.get("cache"),
        "usage": entry("memory"),
        "swap": entry("memory.memsw"),
        "kernel": entry("memory.kmem"),
        "kernelTCP": entry("memory.kmem.tcp"),
        "raw": raw,
    });
    sparse(memory, &[])
}

pub fn huge_pages(files: Controller, size: &str) -> Option<Value> {
    let reserved = counter(files, &format!("hugetlb.{size}.rsvd"));
    let entry = reserved.or_else(|| counter(files, &format!("hugetlb.{size}")))?;
    Some(sparse(entry, &["failcnt"]))
}

pub fn blkio(files: Controller) -> Value {
    let mut tables = json!({});
    for (name, file) in [
        ("ioServiceBytesRecursive", "io_service_bytes"),
        ("ioServicedRecursive", "io_serviced"),
        ("ioQueueRecursive", "io_queued"),
        ("ioServiceTimeRecursive", "io_service_time"),
        ("ioWaitTimeRecursive", "io_wait_time"),
        ("ioMergedRecursive", "io_merged"),
        ("ioTimeRecursive", "time"),
        ("sectorsRecursive", "sectors"),
    ] {
        let mut sources = ["bfq", "throttle"].into_iter().map(|source| {
            let text = files.text(&format!("blkio.{source}.{file}_recursive"));
            text.lines().filter_map(blkio_line).collect::<Vec<_>>()
        });
        tables[name] = sources.find(|entries| !entries.is_empty()).into();
    }
    sparse(tables, &[])
}

fn blkio_line(line: &str) -> Option<Value> {
    match line.split_whitespace().collect::<Vec<_>>()[..] {
        [device, operation, value] => io_entry(device, Some(operation), value),
        [device, value] => io_entry(device, None, value),
        _ => None,
    }
}
