//! systemd's socket activation and readiness notification, passed through to the container.

use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};
use oci_spec::runtime::Process;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::plan::{NOTIFY_DIRECTORY, Plan};
use crate::runtime::state::Container;
use crate::spec::process::set_variable;
use crate::support::channel;
use crate::support::process::Running;

const DIRECTORY: &str = "notify";
const SOCKET: &str = "notify/notify.sock";

/// Tells the process of the sockets that systemd passed to us, and returns their number.
pub(super) fn pass_activation(process: &mut Process) -> u16 {
    let number = |name| env::var(name).ok()?.parse::<u32>().ok();
    if number("LISTEN_PID") != Some(std::process::id()) {
        return 0;
    }
    let Some(count) = number("LISTEN_FDS")
        .and_then(|count| u16::try_from(count).ok())
        .filter(|count| *count > 0)
    else {
        return 0;
    };
    set_variable(process, "LISTEN_FDS", &count.to_string());
    set_variable(process, "LISTEN_PID", "1");
    if let Ok(names) = env::var("LISTEN_FDNAMES") {
        set_variable(process, "LISTEN_FDNAMES", &names);
    }
    count
}

fn hosts_socket() -> Option<String> {
    env::var("NOTIFY_SOCKET")
        .ok()
        .filter(|path| !path.is_empty())
}

/// Where the socket of the container `id` will be, if systemd waits to hear from it. The container
/// gets a socket of ours, so that it can say "ready" and nothing else.
pub fn directory(root: &Path, id: &str) -> Option<PathBuf> {
    hosts_socket().map(|_| root.join(id).join(DIRECTORY))
}

pub(super) fn prepare(container: &Container, plan: &Plan, process: &mut Process) -> Result<()> {
    let directory = container.directory.join(DIRECTORY);
    if plan
        .spec
        .mounts
        .last()
        .is_some_and(|mount| mount.source == directory)
    {
        fs::DirBuilder::new().mode(0o755).create(&directory)?;
        set_variable(
            process,
            "NOTIFY_SOCKET",
            &format!("{NOTIFY_DIRECTORY}/notify.sock"),
        );
    }
    Ok(())
}

pub struct Relay {
    ours: UnixDatagram,
    hosts: SocketAddr,
}

impl Relay {
    /// Before the container starts, so that no message is lost.
    pub fn listen(container: &Container) -> Result<Option<Self>> {
        if !container.has(DIRECTORY) {
            return Ok(None);
        }
        let Some(hosts) = hosts_socket() else {
            return Ok(None);
        };
        let path = container.short_path(SOCKET);
        let ours = UnixDatagram::bind(&path).context("create the notify socket")?;
        fs::set_permissions(path, fs::Permissions::from_mode(0o777))?;
        let hosts = match hosts.strip_prefix('@') {
            Some(name) => SocketAddr::from_abstract_name(name),
            None => SocketAddr::from_pathname(hosts),
        };
        Ok(Some(Self {
            ours,
            hosts: hosts.context("NOTIFY_SOCKET")?,
        }))
    }

    /// Waits until the container is ready or gone, and tells systemd to watch `main_pid`.
    pub fn forward_readiness(self, init: &Running, main_pid: i32) -> Result<()> {
        let mut buffer = [0; 4096];
        loop {
            let mut watched = [
                PollFd::new(&self.ours, PollFlags::IN),
                PollFd::new(&init.pidfd, PollFlags::IN),
            ];
            rustix::io::retry_on_intr(|| poll(&mut watched, None))?;
            if watched[0].revents().is_empty() {
                return Ok(());
            }
            let count = self.ours.recv(&mut buffer)?;
            if buffer[..count]
                .split(|byte| *byte == b'\n')
                .any(|line| line == b"READY=1")
            {
                return self.tell_ready(main_pid).context("notify systemd");
            }
        }
    }

    fn tell_ready(&self, main_pid: i32) -> Result<()> {
        let systemd = UnixDatagram::unbound()?;
        systemd.connect_addr(&self.hosts)?;
        systemd.send(format!("READY=1\nMAINPID={main_pid}\n").as_bytes())?;
        // systemd has to read this while we are alive, to know which unit it came from.
        let (closed, barrier) = std::io::pipe()?;
        channel::send_with(&systemd, b"BARRIER=1", barrier.as_fd())?;
        drop(barrier);
        poll(
            &mut [PollFd::new(&closed, PollFlags::HUP)],
            Some(&Timespec {
                tv_sec: 30,
                tv_nsec: 0,
            }),
        )?;
        Ok(())
    }
}
