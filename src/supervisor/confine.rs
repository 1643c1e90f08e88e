//! The helper reads what the container sends, so it keeps nothing that it does not need.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use caps::{Capability, CapsHashSet};
use landlock::{ABI, Access, AccessFs, LandlockStatus, Ruleset, RulesetAttr, RulesetStatus, Scope};
use nix::errno::Errno;
use nix::sys::prctl;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::{Gid, Uid, setgroups, setresgid, setresuid};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

use crate::support::capabilities::{self, Sets};

const NOBODY: u32 = 65_534;

const CALLS: &[libc::c_long] = &[
    libc::SYS_accept4,
    libc::SYS_brk,
    libc::SYS_clock_gettime,
    libc::SYS_close,
    libc::SYS_connect,
    libc::SYS_epoll_ctl,
    libc::SYS_epoll_pwait,
    libc::SYS_exit,
    libc::SYS_exit_group,
    libc::SYS_fcntl,
    libc::SYS_futex,
    libc::SYS_getrandom,
    libc::SYS_getsockopt,
    libc::SYS_gettid,
    libc::SYS_madvise,
    libc::SYS_mremap,
    libc::SYS_munmap,
    libc::SYS_pipe2,
    libc::SYS_ppoll,
    libc::SYS_pread64,
    libc::SYS_pwrite64,
    libc::SYS_recvfrom,
    libc::SYS_restart_syscall,
    libc::SYS_rseq,
    libc::SYS_rt_sigaction,
    libc::SYS_rt_sigprocmask,
    libc::SYS_rt_sigreturn,
    libc::SYS_sched_getaffinity,
    libc::SYS_sendto,
    libc::SYS_set_robust_list,
    libc::SYS_setsockopt,
    libc::SYS_shutdown,
    libc::SYS_sigaltstack,
    libc::SYS_splice,
    libc::SYS_write,
];

pub fn confine(marks_sockets: bool) -> Result<()> {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
    std::env::set_current_dir("/")?;
    prctl::set_name(c"construct-net")?;

    // Marking a socket takes NET_RAW. The filter below withholds the raw sockets that it also gives.
    let (mut kept, none) = (CapsHashSet::new(), CapsHashSet::new());
    if marks_sockets {
        kept.insert(Capability::CAP_NET_RAW);
    }
    capabilities::limit_bounding_set(&kept)?;
    if crate::support::caller::is_root() {
        become_nobody()?;
    }
    capabilities::set(&Sets {
        permitted: &kept,
        effective: &kept,
        inheritable: &none,
        ambient: &none,
    })?;
    prctl::set_dumpable(false)?;

    // A second layer where the kernel has it: the filter already admits no call that takes a path.
    let status = Ruleset::default()
        .handle_access(AccessFs::from_all(ABI::V6))?
        .scope(Scope::from_all(ABI::V6))?
        .create()?
        .restrict_self()?;
    ensure!(
        status.ruleset != RulesetStatus::NotEnforced
            || !matches!(status.landlock, LandlockStatus::Available { .. }),
        "the kernel has Landlock, but did not confine the network helper with it"
    );
    Ok(seccompiler::apply_filter(&filter()?)?)
}

/// In a user namespace that maps no such id we stay its root, an ordinary user outside.
fn become_nobody() -> Result<()> {
    let (uid, gid) = (Uid::from_raw(NOBODY), Gid::from_raw(NOBODY));
    prctl::set_keepcaps(true)?;
    let changed = setgroups(&[])
        .and_then(|()| setresgid(gid, gid, gid))
        .and_then(|()| setresuid(uid, uid, uid));
    match changed {
        Ok(()) | Err(Errno::EINVAL | Errno::EPERM) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

fn filter() -> Result<BpfProgram> {
    let bits = |argument: u8, mask: i32, value: i32| {
        let operator = SeccompCmpOp::MaskedEq(u64::from(mask as u32));
        SeccompCondition::new(
            argument,
            SeccompCmpArgLen::Dword,
            operator,
            u64::from(value as u32),
        )
    };
    let mut calls: BTreeMap<_, _> = CALLS.iter().map(|&call| (call, Vec::new())).collect();
    let mut sockets = Vec::new();
    for family in [libc::AF_INET, libc::AF_INET6] {
        for kind in [libc::SOCK_STREAM, libc::SOCK_DGRAM] {
            sockets.push(SeccompRule::new(vec![
                bits(0, !0, family)?,
                bits(1, 0xf, kind)?,
                bits(2, !0, 0)?,
            ])?);
        }
    }
    calls.insert(libc::SYS_socket, sockets);
    let thread = bits(0, libc::CLONE_THREAD | 0x7e02_0000, libc::CLONE_THREAD)?;
    calls.insert(libc::SYS_clone, vec![SeccompRule::new(vec![thread])?]);
    for call in [libc::SYS_mmap, libc::SYS_mprotect] {
        calls.insert(
            call,
            vec![SeccompRule::new(vec![bits(2, libc::PROT_EXEC, 0)?])?],
        );
    }
    // ENOSYS makes the C library fall back from clone3, whose flags a filter cannot see.
    let otherwise = SeccompAction::Errno(libc::ENOSYS as u32);
    let architecture = std::env::consts::ARCH.try_into()?;
    Ok(SeccompFilter::new(calls, otherwise, SeccompAction::Allow, architecture)?.try_into()?)
}
