use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use libcontainer::process::intel_rdt::find_resctrl_mount_point;
use oci_spec::runtime::LinuxResources;
use serde_json::json;

use crate::cli::options::Global;
use crate::runtime::state::{Container, Status};
use crate::spec::notation::parse_size;
use crate::spec::{self, lenient};
use crate::support::files;

const MAX_RESOURCES_SIZE: u64 = 1 << 20;

#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct Args {
    /// Read a `linux.resources` object from this file, or `-` for standard input, in place of the
    /// other limits given here
    #[arg(short, long, value_name = "FILE")]
    resources: Option<PathBuf>,
    /// The block I/O weight, from 10 to 1000
    #[arg(long, value_name = "WEIGHT")]
    blkio_weight: Option<u16>,
    /// The period of the CPU quota
    #[arg(long, value_name = "MICROSECONDS")]
    cpu_period: Option<u64>,
    /// The CPU time allowed in each period, or -1 for no limit
    #[arg(long, value_name = "MICROSECONDS")]
    cpu_quota: Option<i64>,
    /// How much unused quota may be saved up
    #[arg(long, value_name = "MICROSECONDS")]
    cpu_burst: Option<u64>,
    /// The CPU weight relative to other containers; 1024 is the default
    #[arg(long, value_name = "SHARES")]
    cpu_share: Option<u64>,
    /// The period of the real-time budget
    #[arg(long, value_name = "MICROSECONDS")]
    cpu_rt_period: Option<u64>,
    /// The real-time CPU time allowed in each period
    #[arg(long, value_name = "MICROSECONDS")]
    cpu_rt_runtime: Option<i64>,
    /// 1 to run only when the CPU is otherwise idle, 0 to run normally
    #[arg(long, value_name = "0|1")]
    cpu_idle: Option<i64>,
    /// The CPUs to use, such as 0-3,8
    #[arg(long, value_name = "LIST")]
    cpuset_cpus: Option<String>,
    /// The memory nodes to use
    #[arg(long, value_name = "LIST")]
    cpuset_mems: Option<String>,
    /// The memory limit, such as 512M, or -1 for none
    #[arg(long, value_name = "SIZE", value_parser = size)]
    memory: Option<i64>,
    /// The memory to spare from reclaim
    #[arg(long, value_name = "SIZE", value_parser = size)]
    memory_reservation: Option<i64>,
    /// The limit on memory plus swap, or -1 for none
    #[arg(long, value_name = "SIZE", value_parser = size)]
    memory_swap: Option<i64>,
    #[arg(long, hide = true, value_parser = size)]
    kernel_memory: Option<i64>,
    #[arg(long, hide = true, value_parser = size)]
    kernel_memory_tcp: Option<i64>,
    /// The most processes and threads, or -1 for no limit
    #[arg(long, value_name = "COUNT")]
    pids_limit: Option<i64>,
    /// The Intel RDT schema for the L3 cache
    #[arg(long, value_name = "SCHEMA")]
    l3_cache_schema: Option<String>,
    /// The Intel RDT schema for memory bandwidth
    #[arg(long, value_name = "SCHEMA")]
    mem_bw_schema: Option<String>,
    /// The container's id
    id: String,
}

fn size(text: &str) -> Result<i64> {
    match text {
        "-1" => Ok(-1),
        text => Ok(parse_size(text)?.try_into()?),
    }
}

pub fn run(args: Args, global: &Global) -> Result<ExitCode> {
    let mut container = Container::open(&global.root(), &args.id)?;
    // Before the lock, since the input may be slow to come.
    let resources = match args.resources.as_deref() {
        Some(path) => from_file(path, &container.state.oci_version)?,
        None => from_flags(&args)?,
    };
    container.lock()?;
    ensure!(
        container.status()? != Status::Stopped,
        "container not running"
    );
    update_intel_rdt(&container, &args).context("update Intel RDT")?;
    let mut cgroup = container.cgroup()?.clone();
    cgroup.update(&resources)?;
    container.state.cgroup = Some(cgroup);
    container.save()?;
    Ok(ExitCode::SUCCESS)
}

/// The engine that writes it also wrote the container's spec, in `oci_version`.
fn from_file(path: &Path, oci_version: &str) -> Result<LinuxResources> {
    fn read(source: impl io::Read) -> Result<LinuxResources> {
        lenient::parse(&files::read_all(source, MAX_RESOURCES_SIZE)?)
    }
    let mut resources = if path == Path::new("-") {
        read(io::stdin()).context("read standard input")?
    } else {
        (File::open(path).map_err(Into::into).and_then(read))
            .with_context(|| format!("read {}", path.display()))?
    };
    spec::drop_unset_pids_limit(&mut resources, oci_version);
    Ok(resources)
}

fn from_flags(args: &Args) -> Result<LinuxResources> {
    Ok(serde_json::from_value(json!({
        "memory": {
            "limit": args.memory,
            "reservation": args.memory_reservation,
            "swap": args.memory_swap,
            "kernel": args.kernel_memory,
            "kernelTCP": args.kernel_memory_tcp,
        },
        "cpu": {
            "shares": args.cpu_share,
            "quota": args.cpu_quota,
            "period": args.cpu_period,
            "burst": args.cpu_burst,
            "idle": args.cpu_idle,
            "realtimeRuntime": args.cpu_rt_runtime,
            "realtimePeriod": args.cpu_rt_period,
            "cpus": args.cpuset_cpus,
            "mems": args.cpuset_mems,
        },
        "blockIO": {"weight": args.blkio_weight},
        "pids": args.pids_limit.map(|limit| json!({"limit": limit})),
    }))?)
}

fn update_intel_rdt(container: &Container, args: &Args) -> Result<()> {
    let [cache, bandwidth] = [&args.l3_cache_schema, &args.mem_bw_schema].map(spec::non_empty);
    if cache.or(bandwidth).is_none() {
        return Ok(());
    }
    let mut plan = container.plan()?;
    let rdt = plan.spec.linux.intel_rdt().clone();
    let mut rdt = rdt.context("the container was created without linux.intelRdt")?;
    let class = spec::non_empty(rdt.clos_id()).unwrap_or(&args.id);
    let path = find_resctrl_mount_point()?.join(class).join("schemata");
    let lines: String = cache
        .iter()
        .chain(&bandwidth)
        .map(|it| format!("{it}\n"))
        .collect();
    std::fs::write(&path, lines).with_context(|| format!("write {}", path.display()))?;
    // `exec` applies the saved schemata, which would undo this.
    rdt.set_l3_cache_schema(None)
        .set_mem_bw_schema(None)
        .set_schemata(None);
    plan.spec.linux.set_intel_rdt(Some(rdt));
    container.save_plan(&plan)
}
