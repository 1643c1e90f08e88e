//! `exec`: one more process, under the policy that was saved at `create`.

use anyhow::{Context, Result, bail};
use oci_spec::runtime::{ContainerState, Process};

use super::spawn::spawn;
use super::start::await_command;
use super::{Attachment, Foreground, seal};
use crate::plan::{self, ProcessPlan};
use crate::policy::Host;
use crate::policy::host::Machine;
use crate::runtime::child::namespaces::Entrance;
use crate::runtime::child::rootfs::unmap;
use crate::runtime::child::{Later, Role, Steps};
use crate::runtime::state::Container;
use crate::spec::{self, Config};
use crate::support::channel::Message;
use crate::support::files;
use crate::support::process::Running;

pub struct ExecRequest<'a> {
    pub process: Process,
    pub attachment: &'a Attachment,
    pub detach: bool,
    pub sub_cgroups: &'a [String],
}

pub fn exec(
    container: &Container,
    config: &Config,
    request: ExecRequest,
) -> Result<(Running, Option<Foreground>)> {
    seal::ensure()?;
    let mut process = request.process;
    spec::process::validate(&process)?;
    let passed_descriptors = request.attachment.passed_descriptors(0)?;
    let init = container
        .running()?
        .context("cannot exec in a stopped container")?;
    let root =
        files::handle(format!("/proc/{}/root", init.pid)).context("open the container's root")?;

    let hardening = container.hardening()?;
    let policy = hardening.as_ref().map(|hardening| &hardening.policy);
    if let Some(masker) = hardening
        .as_ref()
        .and_then(|hardening| hardening.masker.as_ref())
    {
        plan::mask_environment(&mut process, masker);
    }
    inherit(&mut process, &config.process, policy.is_some());
    let machine = Machine::with_root(root.try_clone()?);
    let plan = ProcessPlan::new(
        process,
        config,
        hardening
            .as_ref()
            .map(|hardening| (hardening, &machine as &dyn Host)),
    )?;
    let is_mapped_for_another = policy
        .and_then(|policy| policy.mapped_uid)
        .is_some_and(|uid| uid != plan.process.user().uid());
    let unmapped = if is_mapped_for_another {
        unmap::open_sources(config)?
    } else {
        Vec::new()
    };

    let (streams, mut foreground) = request.attachment.streams(&plan.process, request.detach)?;
    let steps = Steps {
        state: &container.state,
        config,
        policy,
        plan: &plan,
        streams: &streams,
        passed_descriptors,
        role: Role::Later(Later { root, unmapped }),
    };
    let cgroup = container.cgroup()?;
    let entry = cgroup
        .entry_beside(init.pid, request.sub_cgroups)
        .context("error adding pid to the cgroup")?;
    let mark = crate::inspect::audit::Mark::begin(policy);
    let mut child = spawn(&steps, &Entrance::beside(&init, config)?, &entry, false)?;
    if let Some(mark) = mark {
        mark.save(&container.directory, child.process.pid);
    }
    drop(steps);
    drop(streams);

    if child.is_outside_cgroup {
        cgroup.admit(child.process.pid, request.sub_cgroups, Some(init.pid))?;
    }
    if let Some(rdt) = config.linux.intel_rdt() {
        let pid = nix::unistd::Pid::from_raw(child.process.pid);
        libcontainer::process::intel_rdt::setup_intel_rdt(Some(&container.state.id), &pid, rdt)
            .context("linux.intelRdt")?;
    }
    if child.is_waiting {
        child.proceed()?;
    }
    match child.next(foreground.as_mut())? {
        (Message::Ready, _) => {}
        (other, _) => bail!("unexpected message from the container's process: {other:?}"),
    }
    request.attachment.announce(&child.process, "setns")?;
    child.proceed()?;
    await_command(
        &child.channel,
        &child.process,
        &container.state,
        ContainerState::Running,
    )?;
    Ok((child.release(), foreground))
}

/// What a process file leaves out is the container's.
fn inherit(process: &mut Process, first: &Process, is_hardened: bool) {
    if process.capabilities().is_none() {
        process.set_capabilities(first.capabilities().clone());
    }
    if spec::non_empty(process.apparmor_profile()).is_none() {
        process.set_apparmor_profile(first.apparmor_profile().clone());
    }
    if spec::non_empty(process.selinux_label()).is_none() {
        process.set_selinux_label(first.selinux_label().clone());
    }
    if spec::items(process.rlimits()).is_empty() {
        process.set_rlimits(first.rlimits().clone());
    }
    if process.exec_cpu_affinity().is_none() {
        process.set_exec_cpu_affinity(first.exec_cpu_affinity().clone());
    }
    if process.user().umask().is_none() {
        let mut user = process.user().clone();
        user.set_umask(first.user().umask());
        process.set_user(user);
    }
    process.set_oom_score_adj(process.oom_score_adj().or(first.oom_score_adj()));
    process.set_io_priority(process.io_priority().or(*first.io_priority()));
    process.set_scheduler(
        process
            .scheduler()
            .clone()
            .or_else(|| first.scheduler().clone()),
    );
    // `docker exec --privileged` asks to be unconfined.
    if is_hardened {
        process.set_apparmor_profile(first.apparmor_profile().clone());
    }
}
