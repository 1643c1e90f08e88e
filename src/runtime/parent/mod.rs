//! The runtime's side of a container's life: create, start, exec and destroy.

mod broker;
mod create;
mod destroy;
mod exec;
mod first;
mod foreground;
mod idmap;
mod job;
mod net_devices;
pub mod notify;
pub mod seal;
pub mod seccomp_agent;
mod spawn;
mod start;

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use oci_spec::runtime::Process;

use crate::runtime::child::Streams;
use crate::support::process::Running;
use crate::support::{channel, files};
use crate::sys;

pub use create::{CreateOptions, Created, Launch, launch};
pub use destroy::{destroy, kill_all, lock_and_destroy};
pub use exec::{ExecOptions, exec};
pub use first::create;
pub use foreground::Foreground;
pub use job::Job;
pub use start::{run_poststart_hooks, start};

// How a process is tied to its caller.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Attachment {
    /// Socket that receives the master of the container's terminal
    #[arg(long, value_name = "PATH")]
    pub console_socket: Option<PathBuf>,
    /// Socket that receives a pidfd of the process
    #[arg(long, value_name = "PATH")]
    pub pidfd_socket: Option<PathBuf>,
    /// File to write the process's id to
    #[arg(long, value_name = "PATH")]
    pub pid_file: Option<PathBuf>,
    /// Pass N more descriptors, from 3 up, to the process
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub preserve_fds: u16,
}

impl Attachment {
    /// The child's streams, and the runtime's side of them unless it is to `detach`.
    pub fn streams(
        &self,
        process: &Process,
        detach: bool,
    ) -> Result<(Streams, Option<Foreground>)> {
        let terminal = process.terminal().unwrap_or(false);
        let socket = self
            .console_socket
            .as_deref()
            .filter(|path| !path.as_os_str().is_empty());
        ensure!(
            !(detach && terminal) || socket.is_some(),
            "cannot allocate tty if the runtime will detach without setting console socket"
        );
        ensure!(
            (detach && terminal) || socket.is_none(),
            "cannot use console socket if the runtime will not detach or allocate tty"
        );
        if detach {
            let streams = socket.map(connect).transpose()?;
            return Ok((
                streams.map_or(Streams::Inherited, |socket| Streams::Terminal(Some(socket))),
                None,
            ));
        }
        let (streams, foreground) = Foreground::prepare(terminal)?;
        Ok((streams, Some(foreground)))
    }

    /// One that is not open would be a gap, which a descriptor of ours could fill.
    fn passed_descriptors(&self, activated: u16) -> Result<u32> {
        let count = u32::from(activated) + u32::from(self.preserve_fds);
        for fd in 3..3 + count as i32 {
            ensure!(
                sys::descriptors::is_inherited(fd),
                "unable to preserve fd {fd}: it is not open"
            );
        }
        Ok(count)
    }

    /// Tells the caller which process it is. `role` is runc's word for how it was started.
    pub fn announce(&self, process: &Running, role: &str) -> Result<()> {
        if let Some(path) = &self.pidfd_socket {
            channel::send_with(connect(path)?, role.as_bytes(), process.pidfd.as_fd())
                .context("send the pidfd")?;
        }
        if let Some(path) = &self.pid_file {
            files::replace(path, process.pid.to_string().as_bytes())
                .with_context(|| format!("write the pid file {}", path.display()))?;
        }
        Ok(())
    }
}

fn connect(socket: &Path) -> Result<UnixStream> {
    UnixStream::connect(socket).with_context(|| format!("connect to {}", socket.display()))
}
