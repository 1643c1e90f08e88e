//! Work in another namespace. It takes a thread of its own, as a rootless runtime could not return.

use std::os::fd::BorrowedFd;

use anyhow::{Context, Result, anyhow};
use nix::sched::{CloneFlags, setns, unshare};

pub fn apart<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, || {
            // Threads share their root and working directory until they say otherwise.
            unshare(CloneFlags::CLONE_FS)?;
            work()
        });
        thread?.join().map_err(|_| anyhow!("a thread failed"))?
    })
}

/// `namespace` names one of that kind, or is the pidfd of a process in it.
pub fn within<T: Send>(
    namespace: BorrowedFd,
    kind: CloneFlags,
    work: impl FnOnce() -> Result<T> + Send,
) -> Result<T> {
    apart(|| {
        setns(namespace, kind).context("enter the container's namespace")?;
        work()
    })
}
