//! `start`: lets the waiting process become the user's command.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, bail};
use oci_spec::runtime::{ContainerProcessState, ContainerState};
use rustix::process::{PidfdGetfdFlags, pidfd_getfd};

use super::destroy;
use crate::runtime::hooks;
use crate::runtime::message::Message;
use crate::runtime::state::{Container, SOCKET_WHEN_CREATED, State};
use crate::spec;
use crate::support::channel::Channel;
use crate::support::process::Running;

/// The container must be locked, and is unlocked on the way. If a step fails, it is stopped.
/// Follow with [`run_poststart_hooks`].
pub fn start(container: &Container, init: &Running) -> Result<()> {
    let socket = container.short_path(SOCKET_WHEN_CREATED);
    let channel =
        Channel::from(UnixStream::connect(&socket).context("reach the container's process")?);
    let release = || -> Result<()> {
        // Should we die between these two steps, the process sees the channel close and exits.
        container.mark_started()?;
        channel.proceed()?;
        // The command is on its way, and the lock ends with this process in any case.
        let _ = container.unlock();
        let state = &container.state;
        if state.start_is_awaited {
            await_command(&channel, init, state, ContainerState::Creating)?;
        }
        Ok(())
    };
    release().inspect_err(|_| drop(destroy::stop(container)))
}

/// If one fails, the runtime specification has the caller destroy the container.
pub fn run_poststart_hooks(container: &Container) -> Result<()> {
    let state = &container.state;
    let setting = hooks::Options {
        directory: Some(&state.bundle),
        default_env: None,
        is_pointless: Some(&|| container.is_removed()),
    };
    let running = state.for_hooks(ContainerState::Running);
    hooks::run("poststart", &state.poststart, &running, setting)
        .inspect_err(|_| drop(destroy::stop(container)))
}

/// Serves the process until its `execve` closes the channel.
pub(super) fn await_command(
    channel: &Channel,
    process: &Running,
    state: &State,
    status: ContainerState,
) -> Result<()> {
    while let Some((message, _)) = channel.receive()? {
        match message {
            Message::Listener(number) => {
                forward_listener(number, process, state, status)
                    .context("failed to connect with seccomp agent")?;
                channel.proceed()?;
            }
            Message::Failed(cause) => bail!(cause),
            other => bail!("unexpected message from the container's process: {other:?}"),
        }
    }
    Ok(())
}

/// The process is under its filter already, which may deny `sendmsg`, so we take the descriptor.
fn forward_listener(
    number: i32,
    process: &Running,
    state: &State,
    status: ContainerState,
) -> Result<()> {
    let agent = state
        .seccomp_agent
        .as_ref()
        .context("listenerPath is not set")?;
    let listener = pidfd_getfd(&process.pidfd, number, PidfdGetfdFlags::empty())?;
    let mut message = ContainerProcessState::default();
    message
        .set_version(spec::OCI_VERSION.into())
        .set_fds(vec!["seccompFd".into()])
        .set_pid(process.pid)
        .set_metadata(agent.metadata.clone())
        .set_state(state.for_hooks(status));
    super::seccomp_agent::send_listener(&agent.socket, listener.as_fd(), &message)
}
