//! What a filter answers.

use std::fmt;

use anyhow::{Result, ensure};
use nix::errno::Errno;
use oci_spec::runtime::LinuxSeccompAction as Action;

const MAX_ERRNO: u32 = 4095;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Verdict {
    KillProcess,
    KillThread,
    Trap,
    Errno(u16),
    Notify,
    Trace(u16),
    Log,
    Allow,
}

impl Verdict {
    pub const EPERM: Verdict = Verdict::Errno(libc::EPERM as u16);
    pub const ENOSYS: Verdict = Verdict::Errno(libc::ENOSYS as u16);

    pub(super) fn of(action: Action, errno: Option<u32>) -> Result<Verdict> {
        let data = |limit: u32| {
            let errno = errno.unwrap_or(libc::EPERM as u32);
            ensure!(
                errno <= limit,
                "errno {errno} is above the highest, {limit}"
            );
            Ok(errno as u16)
        };
        Ok(match action {
            Action::ScmpActKillProcess => Verdict::KillProcess,
            Action::ScmpActKill | Action::ScmpActKillThread => Verdict::KillThread,
            Action::ScmpActTrap => Verdict::Trap,
            Action::ScmpActErrno => Verdict::Errno(data(MAX_ERRNO)?),
            Action::ScmpActNotify => Verdict::Notify,
            Action::ScmpActTrace => Verdict::Trace(data(u16::MAX.into())?),
            Action::ScmpActLog => Verdict::Log,
            Action::ScmpActAllow => Verdict::Allow,
        })
    }

    /// Whether the call goes ahead without anyone being asked.
    pub fn allows(self) -> bool {
        matches!(self, Verdict::Allow | Verdict::Log)
    }

    /// Whether the call fails without anyone being asked.
    pub fn denies(self) -> bool {
        self < Verdict::Notify
    }

    /// The kernel's choice between two filters, where `self` was installed last and so wins a tie.
    pub fn stricter(self, other: Verdict) -> Verdict {
        let rank = |verdict: Verdict| (verdict.to_bits() & libc::SECCOMP_RET_ACTION_FULL) as i32;
        if rank(other) < rank(self) {
            other
        } else {
            self
        }
    }

    pub(super) fn to_bits(self) -> u32 {
        match self {
            Verdict::KillProcess => libc::SECCOMP_RET_KILL_PROCESS,
            Verdict::KillThread => libc::SECCOMP_RET_KILL_THREAD,
            Verdict::Trap => libc::SECCOMP_RET_TRAP,
            Verdict::Errno(errno) => libc::SECCOMP_RET_ERRNO | u32::from(errno),
            Verdict::Notify => libc::SECCOMP_RET_USER_NOTIF,
            Verdict::Trace(data) => libc::SECCOMP_RET_TRACE | u32::from(data),
            Verdict::Log => libc::SECCOMP_RET_LOG,
            Verdict::Allow => libc::SECCOMP_RET_ALLOW,
        }
    }

    pub(super) fn from_bits(bits: u32) -> Verdict {
        match bits & libc::SECCOMP_RET_ACTION_FULL {
            libc::SECCOMP_RET_KILL_THREAD => Verdict::KillThread,
            libc::SECCOMP_RET_TRAP => Verdict::Trap,
            libc::SECCOMP_RET_ERRNO => Verdict::Errno(bits as u16),
            libc::SECCOMP_RET_USER_NOTIF => Verdict::Notify,
            libc::SECCOMP_RET_TRACE => Verdict::Trace(bits as u16),
            libc::SECCOMP_RET_LOG => Verdict::Log,
            libc::SECCOMP_RET_ALLOW => Verdict::Allow,
            _ => Verdict::KillProcess,
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Verdict::KillProcess => f.write_str("denied by killing the process"),
            Verdict::KillThread => f.write_str("denied by killing the thread"),
            Verdict::Trap => f.write_str("denied with SIGSYS"),
            Verdict::Errno(0) => f.write_str("skipped, reporting success"),
            Verdict::Errno(errno) => match Errno::from_raw(errno.into()) {
                Errno::UnknownErrno => write!(f, "denied with errno {errno}"),
                name => write!(f, "denied with {name:?}"),
            },
            Verdict::Notify => f.write_str("left to the seccomp agent"),
            Verdict::Trace(_) => f.write_str("left to a tracer"),
            Verdict::Log => f.write_str("allowed and logged"),
            Verdict::Allow => f.write_str("allowed"),
        }
    }
}
