//! Limits and device rules as unit properties.
//!
//! On every reload systemd rewrites the files that it knows from these. It leaves the other files
//! alone, so they need no property.

use anyhow::{Context, Result};

use super::bus::Manager;
use super::{Property, property};
use crate::runtime::cgroup::devices::{DeviceRules, Kind};
use crate::runtime::cgroup::limits::{DEFAULT_PERIOD, quota_per_second};
use crate::runtime::cgroup::setting::Setting;
use crate::spec::notation::{parse_cpu_list, parse_size};

const INFINITY: u64 = u64::MAX;

/// Files that hold one amount, and their properties.
const AMOUNTS: [(&str, &str); 11] = [
    ("memory.min", "MemoryMin"),
    ("memory.low", "MemoryLow"),
    ("memory.high", "MemoryHigh"),
    ("memory.max", "MemoryMax"),
    ("memory.swap.max", "MemorySwapMax"),
    ("memory.zswap.max", "MemoryZSwapMax"),
    ("memory.limit_in_bytes", "MemoryLimit"),
    ("cpu.weight", "CPUWeight"),
    ("cpu.shares", "CPUShares"),
    ("pids.max", "TasksMax"),
    ("blkio.weight", "BlockIOWeight"),
];

pub fn of_limits(settings: &[Setting]) -> Result<Vec<Property>> {
    let mut properties = Vec::new();
    for setting in settings {
        let converted = convert(setting, settings)
            .with_context(|| format!("invalid value {:?} for {}", setting.value, setting.file));
        properties.extend(converted?);
    }
    Ok(properties)
}

/// systemd derives `memory.oom.group` from this, and takes it only when the unit starts.
pub fn of_oom_group(settings: &[Setting]) -> Option<Property> {
    let is_on = |it: &Setting| it.file == "memory.oom.group" && it.value.trim() == "1";
    settings
        .iter()
        .any(is_on)
        .then(|| property("OOMPolicy", "kill"))
}

/// Leaves out what is too new for this systemd.
pub fn known_to(manager: &mut Manager, mut properties: Vec<Property>) -> Result<Vec<Property>> {
    // Most containers have none of the newer properties, and save the round trip.
    if properties.iter().any(|it| first_release(it) > 0) {
        let version = manager.property("Version")?;
        let mut numbers = version.split(|it: char| !it.is_ascii_digit());
        let release = numbers.find_map(|it| it.parse().ok()).unwrap_or(u32::MAX);
        properties.retain(|it| first_release(it) <= release);
    }
    Ok(properties)
}

/// An older systemd refuses the property, and does not touch its file.
fn first_release((name, value): &Property) -> u32 {
    match name.as_str() {
        "CPUQuotaPeriodUSec" => 242,
        "AllowedCPUs" | "AllowedMemoryNodes" => 244,
        "CPUWeight" if *value == 0u64.into() => 252,
        "OOMPolicy" | "MemoryZSwapMax" => 253,
        "MemoryZSwapWriteback" => 256,
        _ => 0,
    }
}

fn convert(Setting { file, value, .. }: &Setting, all: &[Setting]) -> Result<Vec<Property>> {
    let value = value.trim();
    let one = |name, value: u64| Ok(vec![property(name, value)]);
    match file.as_str() {
        "pids.max" if value == "0" => one("TasksMax", 1),
        // systemd's spelling of "idle".
        "cpu.idle" if value == "1" => one("CPUWeight", 0),
        "memory.zswap.writeback" => Ok(vec![property("MemoryZSwapWriteback", value != "0")]),
        "cpu.max" => {
            let mut words = value.split_whitespace();
            bandwidth(words.next().unwrap_or_default(), words.next())
        }
        "cpu.cfs_quota_us" => {
            let period = all.iter().find(|it| it.file == "cpu.cfs_period_us");
            bandwidth(value, period.map(|it| it.value.trim()))
        }
        "cpuset.cpus" => Ok(vec![property("AllowedCPUs", bit_mask(value)?)]),
        "cpuset.mems" => Ok(vec![property("AllowedMemoryNodes", bit_mask(value)?)]),
        "io.weight" | "io.bfq.weight" => match value.trim_start_matches("default ").parse() {
            // The inverse of how systemd derives the BFQ weight.
            Ok(weight @ 101..=1000) if file == "io.bfq.weight" => {
                one("IOWeight", 100 + (weight - 100) * 11)
            }
            Ok(weight) => one("IOWeight", weight),
            // The weight of one device.
            Err(_) => Ok(Vec::new()),
        },
        _ => match AMOUNTS.iter().find(|it| it.0 == file) {
            Some((_, name)) => one(name, amount(value)?),
            None => Ok(Vec::new()),
        },
    }
}

/// A number as the kernel reads it, with an optional binary suffix.
fn amount(text: &str) -> Result<u64> {
    if text == "max" || text == "-1" {
        return Ok(INFINITY);
    }
    parse_size(text)
}

fn bandwidth(quota: &str, period: Option<&str>) -> Result<Vec<Property>> {
    let period = period.map_or(Ok(DEFAULT_PERIOD), str::parse)?;
    let per_second = match amount(quota)? {
        INFINITY => INFINITY,
        quota => quota_per_second(quota, period),
    };
    Ok(vec![
        property("CPUQuotaPeriodUSec", period),
        property("CPUQuotaPerSecUSec", per_second),
    ])
}

/// Bit `n % 8` of byte `n / 8` stands for CPU `n`.
fn bit_mask(list: &str) -> Result<Vec<u8>> {
    let mut mask = Vec::new();
    for number in parse_cpu_list(list)? {
        let byte = usize::from(number / 8);
        mask.resize(mask.len().max(byte + 1), 0);
        mask[byte] |= 1 << (number % 8);
    }
    Ok(mask)
}

/// Nothing for rules that systemd cannot express: a deny-list, or a minor under any major. Its
/// rules apply on top of ours, so an approximation would deny what the spec allows.
pub fn of_devices(rules: &DeviceRules) -> Vec<Property> {
    let entries = rules.exceptions().map(|(pattern, access)| {
        let kind = if pattern.kind == Kind::Block {
            "block"
        } else {
            "char"
        };
        let devices = match (pattern.major, pattern.minor) {
            (Some(major), Some(minor)) => format!("/dev/{kind}/{major}:{minor}"),
            (Some(major), None) => format!("{kind}-{major}"),
            (None, None) => format!("{kind}-*"),
            (None, Some(_)) => return None,
        };
        Some((devices, access.to_string()))
    });
    match entries.collect::<Option<Vec<_>>>() {
        Some(entries) if !rules.allow_by_default => vec![
            property("DevicePolicy", "strict"),
            // An empty list clears what an annotation may have added.
            property("DeviceAllow", Vec::<(String, String)>::new()),
            property("DeviceAllow", entries),
        ],
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn converted(file: &str, value: &str) -> Vec<Property> {
        convert(&Setting::new(file, value), &[]).unwrap()
    }

    #[test]
    fn files_become_properties() {
        assert_eq!(
            converted("memory.max", "max\n"),
            [property("MemoryMax", INFINITY)]
        );
        assert_eq!(
            converted("memory.high", "2M"),
            [property("MemoryHigh", 2u64 << 20)]
        );
        assert_eq!(
            converted("cpuset.cpus", "0,7-9"),
            [property("AllowedCPUs", vec![0x81u8, 3])]
        );
        assert_eq!(
            converted("cpu.max", "5000 50000")[1],
            property("CPUQuotaPerSecUSec", 100_000u64)
        );
        assert_eq!(
            converted("memory.zswap.max", "0"),
            [property("MemoryZSwapMax", 0u64)]
        );
        assert_eq!(
            converted("memory.zswap.writeback", "0"),
            [property("MemoryZSwapWriteback", false)]
        );
        assert_eq!(converted("io.bfq.weight", "7:0 300"), []);
        assert_eq!(converted("memory.oom.group", "1"), []);
    }

    #[test]
    fn an_oom_group_becomes_a_policy() {
        let policy = |value| of_oom_group(&[Setting::new("memory.oom.group", value)]);
        assert_eq!(policy("1"), Some(property("OOMPolicy", "kill")));
        assert_eq!(policy("0"), None);
    }
}
