//! Hands a filter's listener to the seccomp agent.

use std::io::Write;
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;

use anyhow::{Context, Result};
use oci_spec::runtime::ContainerProcessState;

use crate::support::channel;

/// Sends `state` as JSON to the agent's socket at `path`, with `listener` attached.
pub fn send_listener(
    path: &Path,
    listener: BorrowedFd,
    state: &ContainerProcessState,
) -> Result<()> {
    let send = || -> Result<()> {
        let json = serde_json::to_vec(state)?;
        let mut agent = UnixStream::connect(path)?;
        let sent = channel::send_with(&agent, &json, listener)?;
        Ok(agent.write_all(&json[sent..])?)
    };
    send().with_context(|| {
        format!(
            "send the listener to the seccomp agent at {}",
            path.display()
        )
    })
}
