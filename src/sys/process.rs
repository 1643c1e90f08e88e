//! Making, signalling and replacing processes.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use nix::errno::Errno;
use nix::sched::CloneFlags;
use nix::unistd::Pid;

use super::checked;

const CLONE_INTO_CGROUP: u64 = 1 << 33;

static IS_FORKED: AtomicBool = AtomicBool::new(false);

pub(super) fn is_forked() -> bool {
    IS_FORKED.load(Ordering::Relaxed)
}

/// The kernel lets a process unshare its memory only if no other thread has it. One that was just
/// joined takes a moment to go.
fn ensure_one_thread() -> nix::Result<()> {
    for _ in 0..10_000 {
        match nix::sched::unshare(CloneFlags::CLONE_VM) {
            Err(Errno::EINVAL) => std::thread::sleep(Duration::from_micros(200)),
            alone => return alone,
        }
    }
    Err(Errno::EBUSY)
}

/// Forks with `clone3`. The child runs `child` and exits with what it returns.
///
/// It refuses while the process has another thread, which could hold a lock that the child needs.
pub fn fork(
    flags: CloneFlags,
    cgroup: Option<BorrowedFd>,
    child: impl FnOnce() -> i32,
) -> nix::Result<Pid> {
    let shares_memory = CloneFlags::CLONE_VM | CloneFlags::CLONE_FILES | CloneFlags::CLONE_THREAD;
    if flags.intersects(shares_memory) {
        return Err(Errno::EINVAL);
    }
    ensure_one_thread()?;
    let arguments = linux_raw_sys::general::clone_args {
        flags: u64::from(flags.bits().cast_unsigned()) | cgroup.map_or(0, |_| CLONE_INTO_CGROUP),
        // A sibling takes over our own exit signal, and the kernel refuses to be told one.
        exit_signal: if flags.contains(CloneFlags::CLONE_PARENT) {
            0
        } else {
            libc::SIGCHLD as u64
        },
        cgroup: cgroup.map_or(0, |directory| directory.as_raw_fd() as u64),
        pidfd: 0,
        child_tid: 0,
        parent_tid: 0,
        stack: 0,
        stack_size: 0,
        tls: 0,
        set_tid: 0,
        set_tid_size: 0,
    };
    // SAFETY: the arguments hold no pointers, and the child gets its own copy of all memory.
    let pid = checked(unsafe {
        libc::syscall(
            libc::SYS_clone3,
            &raw const arguments,
            size_of_val(&arguments),
        )
    })?;
    if pid == 0 {
        IS_FORKED.store(true, Ordering::Relaxed);
        // Unwinding would run the parent's destructors a second time.
        let run = std::panic::AssertUnwindSafe(child);
        exit(std::panic::catch_unwind(run).unwrap_or(1));
    }
    Ok(Pid::from_raw(pid as i32))
}

/// Makes a process in a new user namespace that has already exited. Until it is reaped,
/// its `/proc` entry still serves to set up and open the namespace.
pub fn zombie_in_user_namespace() -> nix::Result<Pid> {
    let mut stack = [0; 16 * 1024];
    let flags = CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_VM | CloneFlags::CLONE_VFORK;
    // SAFETY: the child only returns, on a stack of its own, and we sleep until it has.
    unsafe { nix::sched::clone(Box::new(|| 0), &mut stack, flags, Some(libc::SIGCHLD)) }
}

/// Exits without running anything that the process registered.
pub fn exit(status: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(status) }
}

/// Sends any signal, also 0 and the real-time ones, which our libraries' types leave out.
pub fn send_signal(pidfd: BorrowedFd, signal: i32) -> nix::Result<()> {
    // SAFETY: a null `info` is allowed, and no other argument is a pointer.
    checked(unsafe {
        libc::syscall(
            libc::SYS_pidfd_send_signal,
            pidfd.as_raw_fd(),
            signal,
            0usize,
            0,
        )
    })
    .map(drop)
}

/// The same by pid. It signals one process, never a group.
pub fn kill(pid: i32, signal: i32) -> nix::Result<()> {
    if pid <= 0 {
        return Err(Errno::EINVAL);
    }
    // SAFETY: the call takes two integers and touches no memory.
    Errno::result(unsafe { libc::kill(pid, signal) }).map(drop)
}

/// Restores a signal's default action. An ignored signal stays ignored across `execve`.
pub fn default_action(signal: nix::sys::signal::Signal) -> nix::Result<()> {
    // SAFETY: no handler is installed.
    unsafe { nix::sys::signal::signal(signal, nix::sys::signal::SigHandler::SigDfl) }.map(drop)
}

/// Joins the session keyring of this name, or makes it, and lets its owner find it again.
pub fn join_session_keyring(name: &std::ffi::CStr, search_permission: u32) -> nix::Result<()> {
    /// All for the possessor; view, read and link for the owner.
    const DEFAULT_PERMISSIONS: u32 = 0x3f13_0000;
    // SAFETY: the name is a valid C string for the length of the call.
    let keyring = checked(unsafe {
        libc::syscall(
            libc::SYS_keyctl,
            libc::KEYCTL_JOIN_SESSION_KEYRING,
            name.as_ptr(),
        )
    })?;
    let permissions = DEFAULT_PERMISSIONS | search_permission;
    // SAFETY: no argument is a pointer.
    checked(unsafe { libc::syscall(libc::SYS_keyctl, libc::KEYCTL_SETPERM, keyring, permissions) })
        .map(drop)
}

pub fn set_scheduler(attributes: &libc::sched_attr) -> nix::Result<()> {
    let sized = libc::sched_attr {
        size: size_of::<libc::sched_attr>() as u32,
        ..*attributes
    };
    // SAFETY: the kernel reads `size` bytes of a structure of that size.
    checked(unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const sized, 0) }).map(drop)
}

/// The kernel's Landlock ABI, or 0 without Landlock.
pub fn landlock_abi() -> i32 {
    const VERSION: u32 = 1;
    // SAFETY: with this flag the kernel expects a null pointer and a size of 0.
    checked(unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, VERSION) })
        .map_or(0, |abi| abi as i32)
}

/// A foreground run blocks every signal to forward it, and a child would inherit that.
pub fn with_signals_unblocked(command: &mut std::process::Command) -> &mut std::process::Command {
    use std::os::unix::process::CommandExt;
    // SAFETY: setting the signal mask is async-signal-safe and allocates nothing.
    unsafe { command.pre_exec(|| Ok(nix::sys::signal::SigSet::empty().thread_set_mask()?)) }
}

/// The first process of a PID namespace gets only the signals that it handles. `execve` undoes this.
pub fn exit_on(signals: &[nix::sys::signal::Signal]) -> nix::Result<()> {
    extern "C" fn leave(signal: i32) {
        exit(128 + signal)
    }
    let handler = nix::sys::signal::SigHandler::Handler(leave);
    // SAFETY: the handler calls only `_exit`, which is async-signal-safe.
    signals
        .iter()
        .try_for_each(|signal| unsafe { nix::sys::signal::signal(*signal, handler) }.map(drop))
}

/// Such as "bad system call".
pub fn describe_signal(signal: i32) -> String {
    // SAFETY: glibc and musl return a C string for any number, valid until this thread's next call.
    unsafe { std::ffi::CStr::from_ptr(libc::strsignal(signal)) }
        .to_string_lossy()
        .to_lowercase()
}
