//! Decides on which calls an engine's profile yields to ours.
//!
//! The profile that an engine sends by default changes with every release, and most engines do not
//! mark it. So a profile is judged by what it does: an allow list that passes everyday work and
//! only leaves out the calls of a browser's sandbox yields those calls, and no others.

use serde::{Deserialize, Serialize};

use super::Hardening;
use super::calls::{Call, CallSet};
use super::rules::Rules;
use super::verdict::Verdict;

/// What browsers and bubblewrap build their sandboxes from.
const SANDBOX_CALLS: CallSet = CallSet::of(
    "clone unshare chroot mount umount2 pivot_root open_tree move_mount mount_setattr
     fsopen fsconfig fsmount fspick sethostname",
);

/// No engine can withdraw these, since shells, compilers and servers stop working without them.
/// A list that lacks one was written for a particular program. Every architecture has them all.
const EVERYDAY_CALLS: CallSet = CallSet::of(
    "accept4 bind brk chdir clock_gettime clock_nanosleep clone close connect dup dup3
     epoll_create1 epoll_ctl epoll_pwait eventfd2 execve exit exit_group faccessat fchdir fchmod
     fchmodat fchown fchownat fcntl flock fstat fsync ftruncate futex getcwd getdents64 getegid
     geteuid getgid getpid getppid getrandom getsockname getsockopt gettid getuid ioctl kill linkat
     listen lseek madvise mkdirat mmap mprotect mremap munmap nanosleep newfstatat openat pipe2
     ppoll prctl pread64 prlimit64 pselect6 pwrite64 read readlinkat readv recvfrom recvmsg
     renameat rt_sigaction rt_sigprocmask rt_sigreturn sched_getaffinity sched_yield sendmsg sendto
     set_tid_address setpgid setsid setsockopt shutdown sigaltstack socket socketpair statfs
     symlinkat tgkill umask uname unlinkat utimensat wait4 write writev",
);

const NAMESPACE_FLAGS: [i32; 7] = [
    libc::CLONE_NEWCGROUP,
    libc::CLONE_NEWIPC,
    libc::CLONE_NEWNET,
    libc::CLONE_NEWNS,
    libc::CLONE_NEWPID,
    libc::CLONE_NEWUSER,
    libc::CLONE_NEWUTS,
];

const CHROOT: Call = Call::named("chroot");
const CLONE: Call = Call::named("clone");
const SETHOSTNAME: Call = Call::named("sethostname");
const UNSHARE: Call = Call::named("unshare");

/// Why nothing is lifted from an engine's profile.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kept {
    MarkedCustom,
    DeniesByName(String),
    /// It is no allow list, so whatever it denies, it denies by name.
    DenyList,
    LacksEverydayCall(String),
}

impl std::fmt::Display for Kept {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Kept::MarkedCustom => f.write_str("the engine marks it as custom"),
            Kept::DeniesByName(call) => write!(f, "it denies {call} by name"),
            Kept::DenyList => f.write_str("it is a deny list"),
            Kept::LacksEverydayCall(call) => {
                write!(f, "it is a narrow allow list, which lacks even {call}")
            }
        }
    }
}

/// Takes from `engine` its say on the sandbox calls that `profile` allows by name, and returns those.
pub fn lift(engine: &mut Rules, profile: &Rules, ours: &Hardening) -> Result<CallSet, Kept> {
    if ours.engine_profile_is_custom {
        return Err(Kept::MarkedCustom);
    }
    if !engine.default.denies() {
        return Err(Kept::DenyList);
    }
    let is_users_denial =
        |&call: &Call| engine.restricting.contains(call) && !is_engines_denial(call, engine, ours);
    if let Some(call) = [UNSHARE, CLONE, CHROOT].into_iter().find(is_users_denial) {
        return Err(Kept::DeniesByName(call.name().into()));
    }
    if let Some(call) = EVERYDAY_CALLS.iter().find(|&call| !engine.may_allow(call)) {
        return Err(Kept::LacksEverydayCall(call.name().into()));
    }
    let wanted = SANDBOX_CALLS.intersection(profile.allowing).iter();
    let lifted: CallSet = wanted.filter(|call| !is_users_denial(call)).collect();
    for call in lifted.iter() {
        if call == CLONE {
            // Whatever the engine says about the other flags still holds.
            let flags = NAMESPACE_FLAGS.iter().fold(0, |all, flag| all | flag);
            engine.ignore_flags(CLONE, flags as u64);
        } else {
            engine.lift(call);
        }
    }
    Ok(lifted)
}

/// Podman and CRI-O answer ENOSYS by default, so they name what they leave out in order to answer
/// EPERM. They do that for a call whose capability the container lacks, and CRI-O does it for
/// `clone` with every kind of namespace alike.
fn is_engines_denial(call: Call, engine: &Rules, ours: &Hardening) -> bool {
    let answers = |flags: i32| engine.restrictions(call, [flags as u64, 0, 0, 0, 0, 0]);
    let says_eperm =
        |flags| answers(flags).next().is_some() && answers(flags).all(|it| it == Verdict::EPERM);
    let lacks = |capability: &str| ours.granted_capabilities.iter().all(|it| it != capability);
    match call {
        CHROOT => says_eperm(0) && lacks("CAP_SYS_CHROOT"),
        SETHOSTNAME => says_eperm(0) && lacks("CAP_SYS_ADMIN"),
        CLONE => {
            answers(libc::SIGCHLD).next().is_none() && NAMESPACE_FLAGS.into_iter().all(says_eperm)
        }
        _ => false,
    }
}
