//! Hands a filter's listener to the seccomp agent.

use std::io::{IoSlice, Write};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;

use anyhow::{Context, Result};
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use oci_spec::runtime::ContainerProcessState;

/// Sends `state` as JSON to the agent's socket at `path`, with `listener` attached.
pub fn send_listener(
    path: &Path,
    listener: BorrowedFd,
    state: &ContainerProcessState,
) -> Result<()> {
    let send = || -> Result<()> {
        let json = serde_json::to_vec(state)?;
        let mut agent = UnixStream::connect(path)?;
        let sent = sendmsg::<()>(
            agent.as_raw_fd(),
            &[IoSlice::new(&json)],
            &[ControlMessage::ScmRights(&[listener.as_raw_fd()])],
            MsgFlags::MSG_NOSIGNAL,
            None,
        )?;
        Ok(agent.write_all(&json[sent..])?)
    };
    send().with_context(|| {
        format!(
            "send the listener to the seccomp agent at {}",
            path.display()
        )
    })
}
