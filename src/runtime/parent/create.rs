//! Makes a container, which `create` then fills with its first process and `restore` with those of a checkpoint.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use libcontainer::process::intel_rdt::setup_intel_rdt;
use nix::unistd::Pid;
use oci_spec::runtime::{ContainerState, LinuxNamespaceType as Kind, LinuxSeccomp};

use super::Job;
use super::{Attachment, Foreground, destroy, notify};
use crate::plan::{Plan, ProcessPlan};
use crate::runtime::cgroup::{Cgroup, CgroupSpec, Starting};
use crate::runtime::child::Streams;
use crate::runtime::hooks;
use crate::runtime::state::{Container, SeccompAgent, State};
use crate::spec::{Config, Namespace, items};
use crate::support::apparmor::{self, StandIn};
use crate::support::process::Running;
use crate::support::{caller, dirs, error};

pub struct CreateOptions<'a> {
    pub id: &'a str,
    pub root: PathBuf,
    pub attachment: &'a Attachment,
    pub detach: bool,
    pub systemd_cgroup: bool,
    pub rootless_cgroup: bool,
    pub no_pivot: bool,
    pub no_new_keyring: bool,
    /// No engine stands behind the container, and its command is a job of the caller's.
    pub is_sandbox: bool,
}

pub struct Created {
    /// Still locked.
    pub container: Container,
    pub init: Running,
    pub foreground: Option<Foreground>,
    /// A sandbox has this in place of the other.
    pub job: Option<Job>,
}

/// A container that has its id and its directory, and no process yet.
pub struct Launch<'a> {
    pub options: &'a CreateOptions<'a>,
    pub plan: &'a Plan,
    pub first: &'a ProcessPlan,
    pub container: &'a mut Container,
    pub foreground: Option<&'a mut Foreground>,
}

/// Makes the container and has `fill` start its processes. On failure, nothing of it is left.
pub fn launch(
    options: &CreateOptions,
    plan: &Plan,
    mut first: ProcessPlan,
    fill: impl FnOnce(Launch, Streams) -> Result<Running>,
) -> Result<Created> {
    plan.confinement.apparmor.map_or(Ok(()), StandIn::load)?;
    let (streams, mut foreground, job) = if options.is_sandbox {
        let (streams, job) = Job::prepare(plan)?;
        (streams, None, Some(job))
    } else {
        let (streams, foreground) = options.attachment.streams(&first.process, options.detach)?;
        (streams, foreground, None)
    };
    let state = initial_state(options.id, plan, &first, &streams);
    let mut container = Container::create(&options.root, state)?;
    let filled = notify::prepare(&container, plan, &mut first.process).and_then(|()| {
        let (first, container, foreground) = (&first, &mut container, foreground.as_mut());
        fill(
            Launch {
                options,
                plan,
                first,
                container,
                foreground,
            },
            streams,
        )
    });
    match filled {
        Ok(init) => Ok(Created {
            container,
            init,
            foreground,
            job,
        }),
        Err(failure) => Err(abandon(container, failure)),
    }
}

/// Removes the container, and adds what is known of the cause to `failure`.
fn abandon(container: Container, mut failure: anyhow::Error) -> anyhow::Error {
    if container
        .cgroup()
        .is_ok_and(|cgroup| cgroup.oom_kills() > 0)
    {
        failure = failure.context("container init was OOM-killed (memory limit too low?)");
    }
    if let Err(more) = destroy::abandon(container) {
        log::warn!("clean up: {}", error::describe(&more));
    }
    // AppArmor lets the namespace be made, so the failure is of some later step.
    if !caller::is_root() && apparmor::program::is_denied_namespaces() {
        return anyhow!(
            "AppArmor keeps this program from using user namespaces ({}); {}",
            error::describe(&failure),
            apparmor::program::remedy()
        );
    }
    failure
}

impl<'a> Launch<'a> {
    pub fn cgroup_spec(&self) -> CgroupSpec<'a> {
        let (options, spec) = (self.options, &self.plan.spec);
        CgroupSpec {
            id: options.id,
            cgroups_path: spec.linux.cgroups_path().as_deref(),
            systemd: options.systemd_cgroup,
            rootless: options.rootless_cgroup || options.is_sandbox,
            is_the_callers: options.is_sandbox,
            resources: spec.linux.resources().as_ref(),
            devices: items(spec.linux.devices()),
            annotations: Some(&spec.annotations),
        }
    }

    pub fn create_cgroup(&mut self) -> Result<()> {
        let spec = self.cgroup_spec();
        // Saved before anything is made, so that `delete --force` can clean up after a crash.
        self.container.state.cgroup = Some(Cgroup::locate(&spec)?);
        self.container.save()?;
        self.container.cgroup_mut()?.create(&spec)
    }

    /// Puts the process into the unit that is `starting`, or else into the cgroup if it `is_outside`
    /// that. It also joins its Intel RDT group.
    pub fn admit(&mut self, pid: i32, starting: Option<Starting>, is_outside: bool) -> Result<()> {
        let spec = self.cgroup_spec();
        match starting {
            Some(starting) => self.container.cgroup_mut()?.adopt(starting, pid, &spec)?,
            None if is_outside => self.container.cgroup()?.admit(pid, &[], None)?,
            None => {}
        }
        self.container.state.resctrl = join_rdt(&self.plan.spec, self.options.id, pid)?;
        Ok(())
    }

    pub fn run_runtime_hooks(&self, init: &Running) -> Result<()> {
        let (spec, state) = (
            &self.plan.spec,
            self.container.state.for_hooks(ContainerState::Creating),
        );
        let options = hooks::Options {
            directory: Some(&spec.bundle),
            default_env: None,
            is_pointless: Some(&|| init.ends_within(Default::default()).unwrap_or(false)),
        };
        hooks::run("prestart", items(spec.hooks.prestart()), &state, options)?;
        hooks::run(
            "createRuntime",
            items(spec.hooks.create_runtime()),
            &state,
            options,
        )
    }
}

/// Returns the directories that this made, innermost first.
pub(super) fn join_rdt(spec: &Config, id: &str, pid: i32) -> Result<Vec<PathBuf>> {
    let Some(rdt) = spec.linux.intel_rdt() else {
        return Ok(Vec::new());
    };
    let (group, monitoring) =
        setup_intel_rdt(Some(id), &Pid::from_raw(pid), rdt).context("linux.intelRdt")?;
    Ok(monitoring.into_iter().chain(group).collect())
}

fn initial_state(id: &str, plan: &Plan, first: &ProcessPlan, streams: &Streams) -> State {
    let (config, confinement) = (&plan.spec, &plan.confinement);
    let notifies = first
        .filter
        .as_ref()
        .is_some_and(|filter| filter.notifies());
    let agent = |seccomp: &LinuxSeccomp| {
        Some(SeccompAgent {
            socket: seccomp.listener_path().clone()?,
            metadata: seccomp.listener_metadata().clone(),
        })
    };
    let poststart = items(config.hooks.poststart()).to_vec();
    State {
        id: id.into(),
        oci_version: config.oci_version.clone(),
        bundle: config.bundle.clone(),
        rootfs: config.rootfs.clone(),
        created: chrono::Utc::now(),
        annotations: config.annotations.clone(),
        owns_pid_namespace: config.namespace(Kind::Pid) == Namespace::New,
        pipes: streams.pipes(),
        start_is_awaited: notifies
            || !poststart.is_empty()
            || !items(config.hooks.start_container()).is_empty(),
        poststart,
        poststop: items(config.hooks.poststop()).to_vec(),
        seccomp_agent: config.linux.seccomp().as_ref().and_then(agent),
        git: confinement.git.clone(),
        data_directory: confinement.is_hardened().then(dirs::data),
        ..State::default()
    }
}
