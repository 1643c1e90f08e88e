//! Does for the first process what it lacks the privilege or the position to do.

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use nix::errno::Errno;
use nix::sched::{CloneFlags, setns, unshare};

use super::idmap::Namespaces;
use super::spawn::Child;
use crate::runtime::child::rootfs;
use crate::spec::{Config, Mount};
use crate::support::channel::{Answer, Message};
use crate::support::files;
use crate::support::process::Running;
use crate::sys::mount::{Change, change};

pub struct Assistant<'a> {
    config: &'a Config,
    namespaces: Namespaces<'a>,
}

impl<'a> Assistant<'a> {
    pub fn new(config: &'a Config, init: &Running) -> Result<Self> {
        Ok(Self {
            config,
            namespaces: Namespaces::new(config, init.pid)?,
        })
    }

    /// Answers the child until it has all its id maps.
    pub fn serve_id_maps(&self, child: &mut Child) -> Result<()> {
        let binds = self
            .config
            .mounts
            .iter()
            .filter(|it| rootfs::makes_bind(it));
        // An overlay maps each of its two layers.
        let mapped = binds.filter(|mount| mount.id_map.is_some());
        let mut left: usize = mapped
            .map(|mount| 1 + usize::from(mount.terms.overlay))
            .sum();
        while left > 0 {
            let (request, attached) = child.next(None)?;
            if let Message::MapIds(_) = request {
                left -= 1;
            }
            self.answer(request, attached, child)?;
        }
        Ok(())
    }

    pub fn answer(&self, request: Message, attached: Option<OwnedFd>, child: &Child) -> Result<()> {
        let (init, channel) = (&child.process, &child.channel);
        let mount = |index: usize| self.config.mounts.get(index).ok_or(Errno::EINVAL);
        let namespace = |mount: &Mount| {
            mount
                .id_map
                .as_ref()
                .and_then(|map| self.namespaces.get(map))
                .ok_or(Errno::EPERM)
        };
        let result: nix::Result<Option<OwnedFd>> = match (request, attached) {
            (Message::SetTimeOffsets, _) => {
                self.set_time_offsets(init)
                    .context("set linux.timeOffsets")?;
                Ok(None)
            }
            (Message::Open(path), _) => open_in_mount_namespace(init, &path)?.map(Some),
            (Message::MapIds(index), Some(tree)) => {
                let mount = mount(index)?;
                let map = |recursive| {
                    change(
                        &tree,
                        Change {
                            id_map: Some(namespace(mount)?),
                            recursive,
                            ..Change::default()
                        },
                    )
                };
                match map(mount.id_map.as_ref().is_some_and(|map| map.recursive)) {
                    // Some filesystem beneath the project cannot be mapped.
                    Err(_) if mount.terms.owner_mapped => map(false),
                    mapped => mapped,
                }
                .map(|()| None)
            }
            (other, _) => bail!("unexpected message from the container's process: {other:?}"),
        };
        match result {
            Ok(file) => channel.send(&Answer::Ok(()), file.as_ref().map(AsFd::as_fd)),
            Err(errno) => channel.send(&Answer::Err(errno as i32), None),
        }
    }

    fn set_time_offsets(&self, init: &Running) -> Result<()> {
        let offsets = self.config.linux.time_offsets().iter().flatten();
        let lines = offsets.map(|(clock, offset)| match clock.as_str() {
            "monotonic" | "boottime" => Ok(format!(
                "{clock} {} {}\n",
                offset.secs().unwrap_or(0),
                offset.nanosecs().unwrap_or(0)
            )),
            other => bail!("unknown clock {other:?}"),
        });
        Ok(std::fs::write(
            format!("/proc/{}/timens_offsets", init.pid),
            lines.collect::<Result<String>>()?,
        )?)
    }
}

/// Runs `work` on a thread that has joined one of the container's namespaces.
pub fn within<T: Send>(
    init: &Running,
    namespace: CloneFlags,
    work: impl FnOnce() -> T + Send,
) -> Result<T> {
    let join_and_work = || -> nix::Result<T> {
        // Threads share their root and working directory until they say otherwise.
        unshare(CloneFlags::CLONE_FS)?;
        setns(&init.pidfd, namespace)?;
        Ok(work())
    };
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, join_and_work)?;
        Ok(thread.join().map_err(|_| anyhow!("a thread failed"))??)
    })
}

/// A mount can be copied only within its own namespace.
fn open_in_mount_namespace(init: &Running, path: &Path) -> Result<nix::Result<OwnedFd>> {
    match within(init, CloneFlags::CLONE_NEWNS, || files::handle(path)) {
        Ok(opened) => Ok(opened.map_err(|errno| Errno::from_raw(errno.raw_os_error()))),
        // An ordinary user's runtime can reach no more than its container.
        Err(_) if !crate::support::caller::is_root() => Ok(Err(Errno::EACCES)),
        Err(error) => Err(error.context("join the container's mount namespace")),
    }
}
