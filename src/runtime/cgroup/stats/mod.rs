//! Statistics, in the JSON of `runc events`. What the kernel does not offer is left out.

mod v1;
mod v2;

use std::collections::BTreeMap;
use std::path::Path;

use libcgroups::stats::{parse_single_value, pid_stats, supported_page_sizes};
use serde_json::{Map, Value, json};

use super::layout::Version;
use super::{Cgroup, files};
use crate::spec::notation::parse_cpu_list;

impl Cgroup {
    /// The `data` of a `stats` event.
    pub fn stats(&self) -> Value {
        let of = |controller| Controller(self.dir(controller));
        let (cpu, memory, blkio) = match self.version {
            Version::V1 => (
                v1::cpu(of("cpu"), of("cpuacct")),
                v1::memory(of("memory")),
                v1::blkio(of("blkio")),
            ),
            Version::V2 => (
                v2::cpu(of("cpu")),
                v2::memory(of("memory")),
                v2::io(of("io")),
            ),
        };
        let huge_pages = self
            .version
            .pick::<fn(_, &str) -> _>(v1::huge_pages, v2::huge_pages);
        let sizes = supported_page_sizes().unwrap_or_default().into_iter();
        let hugetlb: Map<_, _> = sizes
            .filter_map(|size| Some((size.clone(), huge_pages(of("hugetlb"), &size)?)))
            .collect();
        json!({
            "cpu": cpu,
            "cpuset": cpuset(of("cpuset")),
            "memory": memory,
            "pids": self.pid_counts(),
            "blkio": blkio,
            "hugetlb": hugetlb,
            "intel_rdt": {},
            // runc counts only interfaces that it set up, and an OCI spec describes none.
            "network_interfaces": null,
        })
    }

    fn pid_counts(&self) -> Value {
        let counts = match self.dir("pids").map(pid_stats) {
            Some(Ok(stats)) => json!({"current": stats.current, "limit": stats.limit}),
            _ => json!({"current": self.pids().unwrap_or_default().len()}),
        };
        sparse(counts, &[])
    }
}

/// The files of one controller, if the container has it.
#[derive(Clone, Copy)]
struct Controller<'a>(Option<&'a Path>);

impl Controller<'_> {
    fn text(self, file: &str) -> String {
        let text = self.0.and_then(|dir| files::read(&dir.join(file)).ok());
        text.unwrap_or_default()
    }

    /// `max` reads as the largest number.
    fn number(self, file: &str) -> Option<u64> {
        parse_single_value(&self.0?.join(file)).ok()
    }

    fn table(self, file: &str) -> BTreeMap<String, u64> {
        let table = self
            .0
            .and_then(|dir| files::read_table(&dir.join(file)).ok());
        table.unwrap_or_default()
    }
}

/// Drops an object's zero and empty members, as Go's `omitempty` does. The members in `always` stay,
/// as 0 if they are unknown.
fn sparse(mut object: Value, always: &[&str]) -> Value {
    if let Value::Object(members) = &mut object {
        members.retain(|_, value| match value {
            Value::Null => false,
            Value::Number(number) => number.as_u64() != Some(0),
            Value::Array(items) => !items.is_empty(),
            Value::Object(members) => !members.is_empty(),
            _ => true,
        });
        for name in always {
            members.entry(*name).or_insert(0.into());
        }
    }
    object
}

fn throttling(stat: &BTreeMap<String, u64>, nanoseconds: Option<u64>) -> Value {
    let throttling = json!({
        "periods": stat.get("nr_periods"),
        "throttledPeriods": stat.get("nr_throttled"),
        "throttledTime": nanoseconds,
    });
    sparse(throttling, &[])
}

/// An entry of a block I/O table. `device` is `MAJOR:MINOR`.
fn io_entry(device: &str, operation: Option<&str>, value: &str) -> Option<Value> {
    let (major, minor) = device.split_once(':')?;
    let [major, minor, value] = [major, minor, value].map(|it| it.parse::<u64>().ok());
    let entry = json!({"major": major?, "minor": minor?, "op": operation, "value": value?});
    Some(sparse(entry, &[]))
}

fn cpuset(files: Controller) -> Value {
    const FLAGS: [&str; 9] = [
        "cpu_exclusive",
        "mem_hardwall",
        "mem_exclusive",
        "memory_migrate",
        "memory_spread_page",
        "memory_spread_slab",
        "memory_pressure",
        "sched_load_balance",
        "sched_relax_domain_level",
    ];
    let text = |name: &str| files.text(&format!("cpuset.{name}"));
    let list = |name| parse_cpu_list(&text(name)).ok();
    let mut stats = json!({"cpus": list("cpus"), "mems": list("mems")});
    for flag in FLAGS {
        stats[flag] = text(flag).trim().parse::<i64>().ok().into();
    }
    sparse(stats, &FLAGS)
}
