//! Translates the spec's resources into values for cgroup files.

use anyhow::{Result, bail, ensure};
use oci_spec::runtime::{LinuxBlockIo, LinuxCpu, LinuxMemory, LinuxResources};
use serde::{Deserialize, Serialize};

use super::layout::Version;
use super::setting::Setting;

/// The kernel's default, in microseconds.
pub const DEFAULT_PERIOD: u64 = 100_000;
const SHARES: std::ops::RangeInclusive<u64> = 2..=262_144;

/// Limits that only mean something together, remembered so that an update may give one of a pair.
/// Zero is "not set".
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Pairs {
    pub memory: i64,
    /// Memory plus swap.
    pub swap: i64,
    quota: i64,
    period: u64,
}

impl Pairs {
    pub fn merged(mut self, resources: &LinuxResources) -> Pairs {
        if let Some(memory) = resources.memory() {
            if let Some(limit) = nonzero(memory.limit()) {
                self.memory = limit;
                if limit == -1 || memory.swap() == Some(0) {
                    self.swap = 0;
                }
            }
            self.swap = nonzero(memory.swap()).unwrap_or(self.swap);
        }
        if let Some(cpu) = resources.cpu() {
            self.quota = nonzero(cpu.quota()).unwrap_or(self.quota);
            self.period = nonzero(cpu.period()).unwrap_or(self.period);
        }
        self
    }
}

/// Engines send 0 for what the user did not set.
fn nonzero<T: Default + PartialEq>(value: Option<T>) -> Option<T> {
    value.filter(|value| *value != T::default())
}

pub fn warn_of_ignored(resources: &LinuxResources) {
    let memory = resources.memory().unwrap_or_default();
    if nonzero(memory.kernel())
        .or(nonzero(memory.kernel_tcp()))
        .is_some()
    {
        log::warn!("kernel memory limits are ignored: Linux no longer enforces them");
    }
}

/// `pairs` already includes `resources`.
pub fn translate(
    resources: &LinuxResources,
    pairs: Pairs,
    version: Version,
    systemd: bool,
) -> Result<Vec<Setting>> {
    let mut out = Translation {
        version,
        settings: Vec::new(),
    };
    if let Some(pids) = resources.pids() {
        match pids.limit() {
            ..0 => out.set("pids.max", "max"),
            // systemd refuses 0, and the first process counts anyway.
            limit => out.set("pids.max", limit.max(1)),
        }
    }
    if let Some(memory) = resources.memory() {
        out.memory(memory, pairs)?;
    }
    if let Some(cpu) = resources.cpu() {
        out.cpu(cpu)?;
        if nonzero(cpu.quota()).is_some() || nonzero(cpu.period()).is_some() {
            out.bandwidth(pairs, systemd);
        }
    }
    if let Some(io) = resources.block_io() {
        out.io_weights(io)?;
        out.io_throttles(io);
    }
    out.huge_pages(resources)?;
    out.network(resources);
    out.unified(resources)?;
    out.prefer_idle();
    Ok(out.settings)
}

/// The kernel gives a cgroup that stops being idle the default weight. systemd knows "idle" only
/// as a weight, so it has to hear of the new one, or its next reload would undo the change.
pub fn weight_after_idle(new: &[Setting], old: &[Setting]) -> Option<Setting> {
    let is_idle = |all: &[Setting], value| {
        all.iter()
            .any(|it| it.file == "cpu.idle" && it.value.trim() == value)
    };
    let has_weight = new.iter().any(|it| it.file == "cpu.weight");
    (is_idle(old, "1") && is_idle(new, "0") && !has_weight).then(|| Setting::new("cpu.weight", 100))
}

struct Translation {
    version: Version,
    settings: Vec<Setting>,
}

impl Translation {
    fn set(&mut self, file: &str, value: impl ToString) {
        self.settings.push(Setting::new(file, value));
    }

    fn set_some(&mut self, file: &str, value: Option<impl ToString>) {
        self.settings.extend(value.map(|it| Setting::new(file, it)));
    }

    fn bytes(&self, value: i64) -> String {
        match (value, self.version) {
            (-1, Version::V2) => "max".into(),
            _ => value.to_string(),
        }
    }

    fn memory(&mut self, memory: &LinuxMemory, pairs: Pairs) -> Result<()> {
        for value in [memory.limit(), memory.swap(), memory.reservation()] {
            let value = value.unwrap_or(0);
            ensure!(value >= -1, "invalid memory value: {value}");
        }
        if nonzero(memory.limit()).or(nonzero(memory.swap())).is_some() {
            self.swap(pairs)?;
        }
        let limit = nonzero(memory.limit()).map(|it| self.bytes(it));
        let reservation = nonzero(memory.reservation()).map(|it| self.bytes(it));
        if self.version == Version::V2 {
            self.set_some("memory.max", limit);
            self.set_some("memory.low", reservation);
            return Ok(());
        }
        self.set_some("memory.limit_in_bytes", limit);
        self.set_some("memory.soft_limit_in_bytes", reservation);
        self.set_some(
            "memory.oom_control",
            nonzero(memory.disable_oom_killer()).map(u8::from),
        );
        // Go programs send "unset" as an unsigned -1.
        if let Some(swappiness) = memory.swappiness().filter(|&it| it != u64::MAX) {
            ensure!(
                swappiness <= 100,
                "invalid memory swappiness value: {swappiness} (valid range is 0-100)"
            );
            self.set("memory.swappiness", swappiness);
        }
        Ok(())
    }

    /// The spec and v1 limit memory plus swap; v2 limits swap alone.
    fn swap(&mut self, Pairs { memory, swap, .. }: Pairs) -> Result<()> {
        let value = match (memory, swap, self.version) {
            (-1, 0, _) | (_, -1, _) => -1,
            (_, 0, _) => return Ok(()),
            _ if swap < memory => {
                bail!("memory+swap limit {swap} should be >= memory limit {memory}")
            }
            (_, _, Version::V1) | (-1, _, _) => swap,
            (0, _, _) => bail!("unable to set swap limit without memory limit"),
            _ => swap - memory,
        };
        let file = self
            .version
            .pick("memory.memsw.limit_in_bytes", "memory.swap.max");
        // A kernel without swap accounting has no such file.
        let setting = Setting::new(file, self.bytes(value)).optional_if(value <= 0);
        self.settings.push(setting);
        Ok(())
    }

    fn cpu(&mut self, cpu: &LinuxCpu) -> Result<()> {
        let realtime_period = nonzero(cpu.realtime_period());
        let realtime_runtime = nonzero(cpu.realtime_runtime());
        if self.version == Version::V2 {
            ensure!(
                realtime_period.is_none() && realtime_runtime.is_none(),
                "cgroup v2 has no cpu.realtimePeriod or cpu.realtimeRuntime; remove them"
            );
            self.set_some("cpu.weight", nonzero(cpu.shares()).map(shares_to_weight));
        } else if let Some(shares) = nonzero(cpu.shares()) {
            // The kernel would silently take the nearest valid value.
            let (least, most) = SHARES.into_inner();
            ensure!(shares >= least, "the minimum allowed cpu-shares is {least}");
            ensure!(shares <= most, "the maximum allowed cpu-shares is {most}");
            self.set("cpu.shares", shares);
        }
        self.set_some("cpu.rt_period_us", realtime_period);
        self.set_some("cpu.rt_runtime_us", realtime_runtime);
        if let Some(burst) = cpu.burst() {
            let file = self.version.pick("cpu.cfs_burst_us", "cpu.max.burst");
            self.settings
                .push(Setting::new(file, burst).optional_if(burst == 0));
        }
        self.set_some("cpu.idle", cpu.idle());
        self.set_some("cpuset.cpus", nonzero(cpu.cpus().as_deref()));
        self.set_some("cpuset.mems", nonzero(cpu.mems().as_deref()));
        Ok(())
    }

    fn bandwidth(&mut self, pairs: Pairs, systemd: bool) {
        let period = nonzero(Some(pairs.period)).unwrap_or(DEFAULT_PERIOD);
        let mut quota = nonzero(u64::try_from(pairs.quota).ok());
        if systemd {
            // What systemd would write on its next reload.
            quota = quota.map(|it| quota_per_second(it, period).saturating_mul(period) / 1_000_000);
        }
        let quota = quota.map_or_else(|| self.bytes(-1), |it| it.to_string());
        if self.version == Version::V2 {
            self.set("cpu.max", format!("{quota} {period}"));
        } else {
            self.set("cpu.cfs_period_us", period);
            self.set("cpu.cfs_quota_us", quota);
        }
    }

    fn io_weights(&mut self, io: &LinuxBlockIo) -> Result<()> {
        let version = self.version;
        let weight = |suffix: &str, device: &str, weight: u16| {
            let setting = |file: String, value: u64| Setting::new(file, format!("{device}{value}"));
            let weight = u64::from(weight);
            match version {
                Version::V1 => setting(format!("blkio.weight{suffix}"), weight)
                    .or(setting(format!("blkio.bfq.weight{suffix}"), weight)),
                // Without BFQ, 10..=1000 is spread over 1..=10000.
                Version::V2 => setting("io.bfq.weight".into(), weight).or(setting(
                    "io.weight".into(),
                    1 + weight.saturating_sub(10) * 9999 / 990,
                )),
            }
        };
        let devices = io.weight_device().iter().flatten().map(|it| {
            let device = format!("{}:{} ", it.major(), it.minor());
            ("_device", device, it.weight(), it.leaf_weight())
        });
        let default = ("", String::new(), io.weight(), io.leaf_weight());
        for (suffix, device, own, leaf) in std::iter::once(default).chain(devices) {
            self.settings
                .extend(nonzero(own).map(|it| weight(suffix, &device, it)));
            if let Some(leaf) = nonzero(leaf) {
                ensure!(
                    version == Version::V1,
                    "cgroup v2 has no blockIO leafWeight; remove it"
                );
                self.set(
                    &format!("blkio.leaf_weight{suffix}"),
                    format!("{device}{leaf}"),
                );
            }
        }
        Ok(())
    }

    fn io_throttles(&mut self, io: &LinuxBlockIo) {
        for (devices, v1, v2) in [
            (io.throttle_read_bps_device(), "read_bps", "rbps"),
            (io.throttle_write_bps_device(), "write_bps", "wbps"),
            (io.throttle_read_iops_device(), "read_iops", "riops"),
            (io.throttle_write_iops_device(), "write_iops", "wiops"),
        ] {
            for throttle in devices.iter().flatten() {
                let device = format!("{}:{}", throttle.major(), throttle.minor());
                match (self.version, throttle.rate()) {
                    (Version::V1, rate) => {
                        self.set(
                            &format!("blkio.throttle.{v1}_device"),
                            format!("{device} {rate}"),
                        );
                    }
                    (Version::V2, 0) => self.set("io.max", format!("{device} {v2}=max")),
                    (Version::V2, rate) => self.set("io.max", format!("{device} {v2}={rate}")),
                }
            }
        }
    }

    fn huge_pages(&mut self, resources: &LinuxResources) -> Result<()> {
        let suffix = self.version.pick("limit_in_bytes", "max");
        for pages in resources.hugepage_limits().iter().flatten() {
            let (size, limit) = (pages.page_size(), self.bytes(pages.limit()));
            ensure!(
                !size.is_empty() && size.chars().all(|it| it.is_ascii_alphanumeric()),
                "invalid huge page size {size:?}: write it like \"2MB\""
            );
            self.set(&format!("hugetlb.{size}.{suffix}"), &limit);
            let reserved = Setting::new(format!("hugetlb.{size}.rsvd.{suffix}"), limit);
            self.settings.push(reserved.optional_if(true));
        }
        Ok(())
    }

    fn network(&mut self, resources: &LinuxResources) {
        for (device, limits) in resources.rdma().iter().flatten() {
            let handles = limits.hca_handles().map(|it| format!(" hca_handle={it}"));
            let objects = limits.hca_objects().map(|it| format!(" hca_object={it}"));
            let limits: String = handles.into_iter().chain(objects).collect();
            self.set("rdma.max", format!("{device}{limits}"));
        }
        if let Some(network) = resources.network() {
            self.set_some("net_cls.classid", nonzero(network.class_id()));
            for priority in network.priorities().iter().flatten() {
                self.set("net_prio.ifpriomap", priority);
            }
        }
    }

    fn unified(&mut self, resources: &LinuxResources) -> Result<()> {
        let mut entries: Vec<_> = resources.unified().iter().flatten().collect();
        entries.sort();
        for (file, value) in entries {
            ensure!(
                self.version == Version::V2,
                "invalid configuration: unified resource {file:?} needs cgroup v2, and this host has v1"
            );
            ensure!(
                !file.contains('/'),
                "unified resource {file:?} must be a file name (no slashes)"
            );
            ensure!(
                file.find('.').is_some_and(|dot| dot > 0),
                "unified resource {file:?} must be in the form CONTROLLER.PARAMETER"
            );
            self.settings
                .retain(|it| !(it.file == *file && it.is_scalar()));
            self.set(file, value);
        }
        Ok(())
    }

    /// An idle cgroup has no weight, and the kernel refuses to give it one.
    fn prefer_idle(&mut self) {
        let is_idle = |it: &Setting| it.file == "cpu.idle" && it.value.trim() == "1";
        let is_weight = |it: &Setting| it.file == "cpu.weight" || it.file == "cpu.shares";
        if self.settings.iter().any(is_idle) && self.settings.iter().any(is_weight) {
            log::warn!("unable to apply both a CPU weight and cpu.idle; ignoring the weight");
            self.settings.retain(|it| !is_weight(it));
        }
    }
}

/// A curve through the two scales' minimum (2, 1), default (1024, 100) and maximum (262144, 10000).
fn shares_to_weight(shares: u64) -> u64 {
    if shares <= *SHARES.start() {
        return 1;
    }
    let log = (shares as f64).log2();
    let exponent = (log * log + 125.0 * log) / 612.0 - 7.0 / 34.0;
    (10f64.powf(exponent).ceil() as u64).min(10_000)
}

/// Microseconds of CPU a second, rounded up to the whole percent that systemd can store.
pub fn quota_per_second(quota: u64, period: u64) -> u64 {
    let exact = quota.saturating_mul(1_000_000) / period.max(1);
    exact.div_ceil(10_000).saturating_mul(10_000)
}

#[cfg(test)]
mod tests;
