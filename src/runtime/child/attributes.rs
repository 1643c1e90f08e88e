//! What a process inherits across `execve`: labels, scheduling and limits.

use anyhow::{Context, Result, ensure};
use libcontainer::config::PersonalityDomain;
use libcontainer::process::cpu_affinity::to_cpuset;
use libcontainer::process::memory_policy::setup_memory_policy;
use libcontainer::syscall::syscall::create_syscall;
use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::stat::Mode;
use nix::unistd::Pid;
use oci_spec::runtime::{
    IOPriorityClass, LinuxPersonalityDomain, LinuxSchedulerFlag, LinuxSchedulerPolicy,
    PosixRlimitType, Process, Scheduler,
};

use super::procfs::Procfs;
use super::rootfs::Root;
use super::{Init, Role};
use crate::spec::{items, non_empty};
use crate::support::apparmor;
use crate::sys;

pub(super) fn apply(init: &Init, root: &Root) -> Result<()> {
    let (process, linux) = (&init.process(), &init.plan.spec.linux);
    let procfs = Procfs::new(root);
    if let Some(profile) = non_empty(process.apparmor_profile()) {
        let command = format!("exec {profile}");
        let applied = procfs.set_attribute("apparmor/exec", &command);
        // Without AppArmor, every process is unconfined already.
        if profile != "unconfined" || apparmor::is_enabled() {
            applied.with_context(|| format!("apply the AppArmor profile {profile}"))?;
        }
    }
    if let Some(label) = non_empty(process.selinux_label()) {
        procfs
            .set_attribute("exec", label)
            .with_context(|| format!("apply the SELinux label {label}"))?;
    }

    set_affinity(init).context("set the CPU affinity")?;
    if let Some(scheduler) = process.scheduler() {
        let has_cpuset = linux
            .resources()
            .iter()
            .flat_map(|all| all.cpu())
            .any(|cpu| non_empty(cpu.cpus()).is_some());
        let set = set_scheduler(scheduler);
        ensure!(
            set != Err(nix::Error::EPERM) || !has_cpuset,
            "the kernel refuses process.scheduler for a container that linux.resources.cpu.cpus limits; remove one of the two"
        );
        set.context("set process.scheduler")?;
    }
    if let Some(priority) = process.io_priority() {
        let class = match priority.class() {
            IOPriorityClass::IoprioClassRt => 1,
            IOPriorityClass::IoprioClassBe => 2,
            IOPriorityClass::IoprioClassIdle => 3,
        };
        create_syscall()
            .set_io_priority(class, priority.priority())
            .context("set process.ioPriority")?;
    }
    if let Some(wanted) = linux.personality() {
        let domain = match wanted.domain() {
            LinuxPersonalityDomain::PerLinux => PersonalityDomain::Linux,
            LinuxPersonalityDomain::PerLinux32 => PersonalityDomain::Linux32,
        };
        create_syscall()
            .personality(domain)
            .context("set linux.personality")?;
    }
    if linux.memory_policy().is_some() {
        setup_memory_policy(linux.memory_policy(), create_syscall().as_ref())
            .context("invalid memory policy")?;
    }
    nix::sys::stat::umask(Mode::from_bits_truncate(
        process.user().umask().unwrap_or(0o022),
    ));
    Ok(())
}

/// Unless asked otherwise, a process gets all of its cpuset, not the CPUs of whoever called us.
fn set_affinity(init: &Init) -> Result<()> {
    let wanted = match init.role {
        Role::Exec(_) => init.process().exec_cpu_affinity().as_ref(),
        _ => None,
    };
    let own = Pid::from_raw(0);
    if let Some(cpus) = wanted.and_then(|wanted| non_empty(wanted.cpu_affinity_final())) {
        return Ok(sched_setaffinity(own, &to_cpuset(cpus)?)?);
    }
    if wanted.is_none_or(|wanted| non_empty(wanted.initial()).is_none()) {
        let mut all = CpuSet::new();
        (0..CpuSet::count()).try_for_each(|cpu| all.set(cpu))?;
        // A deadline task may not change it, and it is no reason to refuse the container.
        let _ = sched_setaffinity(own, &all);
    }
    Ok(())
}

fn set_scheduler(scheduler: &Scheduler) -> nix::Result<()> {
    let policy = match scheduler.policy() {
        LinuxSchedulerPolicy::SchedOther => 0,
        LinuxSchedulerPolicy::SchedFifo => 1,
        LinuxSchedulerPolicy::SchedRr => 2,
        LinuxSchedulerPolicy::SchedBatch => 3,
        LinuxSchedulerPolicy::SchedIso => 4,
        LinuxSchedulerPolicy::SchedIdle => 5,
        LinuxSchedulerPolicy::SchedDeadline => 6,
    };
    let flag = |flag: &LinuxSchedulerFlag| match flag {
        LinuxSchedulerFlag::SchedResetOnFork => libc::SCHED_FLAG_RESET_ON_FORK,
        LinuxSchedulerFlag::SchedFlagReclaim => libc::SCHED_FLAG_RECLAIM,
        LinuxSchedulerFlag::SchedFlagDLOverrun => libc::SCHED_FLAG_DL_OVERRUN,
        LinuxSchedulerFlag::SchedFlagKeepPolicy => libc::SCHED_FLAG_KEEP_POLICY,
        LinuxSchedulerFlag::SchedFlagKeepParams => libc::SCHED_FLAG_KEEP_PARAMS,
        LinuxSchedulerFlag::SchedFlagUtilClampMin => libc::SCHED_FLAG_UTIL_CLAMP_MIN,
        LinuxSchedulerFlag::SchedFlagUtilClampMax => libc::SCHED_FLAG_UTIL_CLAMP_MAX,
    };
    sys::process::set_scheduler(&libc::sched_attr {
        size: 0,
        sched_policy: policy,
        sched_flags: items(scheduler.flags())
            .iter()
            .fold(0, |all, one| all | flag(one) as u64),
        sched_nice: scheduler.nice().unwrap_or(0),
        sched_priority: scheduler.priority().unwrap_or(0).cast_unsigned(),
        sched_runtime: scheduler.runtime().unwrap_or(0),
        sched_deadline: scheduler.deadline().unwrap_or(0),
        sched_period: scheduler.period().unwrap_or(0),
    })
}

fn resource(kind: PosixRlimitType) -> Resource {
    match kind {
        PosixRlimitType::RlimitAs => Resource::RLIMIT_AS,
        PosixRlimitType::RlimitCore => Resource::RLIMIT_CORE,
        PosixRlimitType::RlimitCpu => Resource::RLIMIT_CPU,
        PosixRlimitType::RlimitData => Resource::RLIMIT_DATA,
        PosixRlimitType::RlimitFsize => Resource::RLIMIT_FSIZE,
        PosixRlimitType::RlimitLocks => Resource::RLIMIT_LOCKS,
        PosixRlimitType::RlimitMemlock => Resource::RLIMIT_MEMLOCK,
        PosixRlimitType::RlimitMsgqueue => Resource::RLIMIT_MSGQUEUE,
        PosixRlimitType::RlimitNice => Resource::RLIMIT_NICE,
        PosixRlimitType::RlimitNofile => Resource::RLIMIT_NOFILE,
        PosixRlimitType::RlimitNproc => Resource::RLIMIT_NPROC,
        PosixRlimitType::RlimitRss => Resource::RLIMIT_RSS,
        PosixRlimitType::RlimitRtprio => Resource::RLIMIT_RTPRIO,
        PosixRlimitType::RlimitRttime => Resource::RLIMIT_RTTIME,
        PosixRlimitType::RlimitSigpending => Resource::RLIMIT_SIGPENDING,
        PosixRlimitType::RlimitStack => Resource::RLIMIT_STACK,
    }
}

/// In the runtime, before the clone: raising takes a capability that the child will not have.
pub fn raise_hard_limits(process: &Process) -> Result<()> {
    for limit in items(process.rlimits()) {
        let (soft, hard) = getrlimit(resource(limit.typ()))?;
        if limit.hard() > hard {
            setrlimit(resource(limit.typ()), soft, limit.hard()).with_context(|| {
                format!(
                    "raise the hard {} from {hard} to {}",
                    limit.typ(),
                    limit.hard()
                )
            })?;
        }
    }
    Ok(())
}

/// At the very end, since a low limit would hinder the set-up.
pub(super) fn apply_limits(process: &Process) -> Result<()> {
    items(process.rlimits()).iter().try_for_each(|limit| {
        setrlimit(resource(limit.typ()), limit.soft(), limit.hard())
            .with_context(|| format!("set {}", limit.typ()))
    })
}
