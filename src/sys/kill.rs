//! `kill(2)` by number: the libraries' signal types have no real-time signals.

use nix::errno::Errno;

/// Signals one process, never a group.
pub fn kill(pid: i32, signal: i32) -> nix::Result<()> {
    if pid <= 0 {
        return Err(Errno::EINVAL);
    }
    // SAFETY: the call takes two integers and touches no memory.
    Errno::result(unsafe { libc::kill(pid, signal) }).map(drop)
}
