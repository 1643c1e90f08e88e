//! `exec`: one more process, under the plan that was saved at `create`.

use anyhow::{Context, Result, bail};
use oci_spec::runtime::ContainerState;

use super::create::join_rdt;
use super::spawn::spawn;
use super::start::await_command;
use super::{Attachment, Foreground};
use crate::plan::{Plan, ProcessPlan};
use crate::runtime::child::namespaces::Namespaces;
use crate::runtime::child::rootfs::unmap;
use crate::runtime::child::{Exec, Init, Role};
use crate::runtime::message::Message;
use crate::runtime::state::Container;
use crate::runtime::state::audit::Mark;
use crate::support::process::Running;

pub struct ExecOptions<'a> {
    pub attachment: &'a Attachment,
    pub detach: bool,
    pub sub_cgroups: &'a [String],
}

/// `init` is the container's first process. The runtime's binary must be sealed.
pub fn exec(
    container: &Container,
    init: &Running,
    plan: &Plan,
    own: &ProcessPlan,
    options: ExecOptions,
) -> Result<(Running, Option<Foreground>)> {
    let passed_descriptors = options.attachment.passed_descriptors(0)?;
    let unmapped = own
        .unmaps_owners
        .then(|| unmap::open_sources(plan))
        .transpose()?
        .unwrap_or_default();
    let (streams, mut foreground) = options.attachment.streams(&own.process, options.detach)?;
    let setup = Init {
        state: &container.state,
        plan,
        own,
        streams: &streams,
        passed_descriptors,
        role: Role::Exec(Exec {
            root: init.root()?,
            unmapped,
        }),
    };
    let cgroup = container.cgroup()?;
    let entry = cgroup
        .entry_beside(init.pid, options.sub_cgroups)
        .context("error adding pid to the cgroup")?;
    let mark = Mark::begin(&plan.confinement);
    let mut child = spawn(
        &setup,
        &Namespaces::beside(init, &plan.spec)?,
        &entry,
        false,
    )?;
    if let Some(mark) = mark {
        mark.save(&container.directory, child.process.pid);
    }
    drop(setup);
    drop(streams);

    if child.is_outside_cgroup {
        cgroup.admit(child.process.pid, options.sub_cgroups, Some(init.pid))?;
    }
    join_rdt(&plan.spec, &container.state.id, child.process.pid)?;
    if child.is_waiting {
        child.proceed()?;
    }
    match child.next(foreground.as_mut())? {
        (Message::Ready(_), _) => {}
        (other, _) => bail!("unexpected message from the container's process: {other:?}"),
    }
    options.attachment.announce(&child.process, "setns")?;
    child.proceed()?;
    await_command(
        &child.channel,
        &child.process,
        &container.state,
        ContainerState::Running,
    )?;
    Ok((child.release(), foreground))
}
