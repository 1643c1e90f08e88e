//! Does for the first process what it lacks the privilege or the position to do.

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use anyhow::{Context, Result, bail};
use nix::errno::Errno;
use nix::sched::CloneFlags;

use super::idmap::UserNamespaces;
use super::spawn::Child;
use crate::plan::Plan;
use crate::runtime::child::rootfs;
use crate::runtime::message::Message;
use crate::support::channel::Answer;
use crate::support::process::Running;
use crate::support::{files, thread};
use crate::sys::mount::{Change, change};

pub struct Broker<'a> {
    plan: &'a Plan,
    namespaces: UserNamespaces<'a>,
}

impl<'a> Broker<'a> {
    pub fn new(plan: &'a Plan, init: &Running) -> Result<Self> {
        let namespaces = UserNamespaces::new(plan, init.pid)?;
        Ok(Self { plan, namespaces })
    }

    /// Answers the child until it has all its id maps.
    pub fn serve_id_maps(&self, child: &mut Child) -> Result<()> {
        let mapped = self
            .plan
            .mounts()
            .filter(|(mount, ..)| rootfs::makes_bind(mount) && mount.id_map.is_some());
        // An overlay maps each of its two layers.
        let mut left: usize = mapped
            .map(|(_, planned, _)| 1 + usize::from(planned.overlay))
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
        let result: nix::Result<Option<OwnedFd>> = match (request, attached) {
            (Message::SetTimeOffsets, _) => {
                self.set_time_offsets(init)
                    .context("set linux.timeOffsets")?;
                Ok(None)
            }
            (Message::Open(path), _) => open_in_mount_namespace(init, &path)?.map(Some),
            (Message::MapIds(index), Some(tree)) => self.map_ids(index, &tree).map(|()| None),
            (other, _) => bail!("unexpected message from the container's process: {other:?}"),
        };
        match result {
            Ok(file) => channel.send(&Answer::Ok(()), file.as_ref().map(AsFd::as_fd)),
            Err(errno) => channel.send(&Answer::Err(errno as i32), None),
        }
    }

    fn map_ids(&self, index: usize, tree: &OwnedFd) -> nix::Result<()> {
        let (mount, planned, _) = self.plan.mounts().nth(index).ok_or(Errno::EINVAL)?;
        let map = mount.id_map.as_ref().ok_or(Errno::EINVAL)?;
        let id_map = Some(self.namespaces.get(map).ok_or(Errno::EPERM)?);
        let apply = |recursive| {
            change(
                tree,
                Change {
                    id_map,
                    recursive,
                    ..Change::default()
                },
            )
        };
        match apply(map.recursive) {
            // Some filesystem beneath the project cannot be mapped.
            Err(_) if planned.owner_mapped => apply(false),
            mapped => mapped,
        }
    }

    fn set_time_offsets(&self, init: &Running) -> Result<()> {
        let offsets = self.plan.spec.linux.time_offsets().iter().flatten();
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

/// A mount can be copied only within its own namespace.
fn open_in_mount_namespace(init: &Running, path: &Path) -> Result<nix::Result<OwnedFd>> {
    match thread::within(init.pidfd.as_fd(), CloneFlags::CLONE_NEWNS, || {
        Ok(files::handle(path))
    }) {
        Ok(opened) => Ok(opened.map_err(|errno| Errno::from_raw(errno.raw_os_error()))),
        // An ordinary user's runtime can reach no more than its container.
        Err(_) if !crate::support::caller::is_root() => Ok(Err(Errno::EACCES)),
        Err(error) => Err(error),
    }
}
