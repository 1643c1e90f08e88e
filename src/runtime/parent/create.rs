//! `create`: from a hardened spec to a confined process that waits for `start`.

use std::path::Path;

use anyhow::{Result, anyhow};
use oci_spec::runtime::LinuxNamespaceType as Kind;

use super::first::Launch;
use super::{Attachment, Foreground, destroy, notify, seal};
use crate::plan::{Hardening, ProcessPlan};
use crate::policy::host::Machine;
use crate::runtime::cgroup;
use crate::runtime::child::Streams;
use crate::runtime::state::{Container, SeccompAgent, State};
use crate::spec::{Config, Namespace, items};
use crate::support::process::Running;
use crate::support::{apparmor, caller, error};

pub struct Request<'a> {
    pub id: &'a str,
    pub root: &'a Path,
    pub attachment: &'a Attachment,
    pub detach: bool,
    pub systemd_cgroup: bool,
    pub rootless_cgroup: bool,
    pub no_pivot: bool,
    pub no_new_keyring: bool,
    /// No engine stands behind the container: nothing else would end it or connect its network.
    pub is_sandbox: bool,
}

impl Request<'_> {
    pub fn for_cgroup<'a>(&'a self, config: &'a Config) -> cgroup::Request<'a> {
        let linux = &config.linux;
        cgroup::Request {
            id: self.id,
            cgroups_path: linux.cgroups_path().as_deref(),
            systemd: self.systemd_cgroup,
            rootless: self.rootless_cgroup,
            resources: linux.resources().as_ref(),
            devices: items(linux.devices()),
            annotations: Some(&config.annotations),
        }
    }
}

pub struct Created {
    /// Still locked.
    pub container: Container,
    pub init: Running,
    pub foreground: Option<Foreground>,
}

/// On failure, nothing of the container is left.
pub fn create(
    request: &Request,
    mut config: Config,
    hardening: Option<(Hardening, Machine)>,
) -> Result<Created> {
    seal::ensure()?;
    let mut process = config.process.clone();
    let activated = if request.is_sandbox {
        0
    } else {
        notify::pass_activation(&mut process)
    };
    let passed_descriptors = request.attachment.passed_descriptors(activated)?;
    let (mut plan, hardening) = ProcessPlan::first(process, &config, hardening)?;
    hardening.iter().try_for_each(Hardening::load_apparmor)?;
    let (streams, mut foreground) = request.attachment.streams(&plan.process, request.detach)?;

    let mut container = Container::create(
        request.root,
        initial_state(request.id, &config, hardening.as_ref(), &plan, &streams),
    )?;
    let launch = || -> Result<Running> {
        if !request.is_sandbox {
            notify::prepare(&container, &mut config, &mut plan.process)?;
        }
        let launch = Launch {
            request,
            config: &config,
            hardening: hardening.as_ref(),
            plan: &plan,
            passed_descriptors,
        };
        launch.run(&mut container, streams, foreground.as_mut())
    };
    match { launch }() {
        Ok(init) => Ok(Created {
            container,
            init,
            foreground,
        }),
        Err(mut failure) => {
            if container
                .state
                .cgroup
                .as_ref()
                .is_some_and(|cgroup| cgroup.oom_kills() > 0)
            {
                failure = failure.context("container init was OOM-killed (memory limit too low?)");
            }
            if let Err(more) = destroy::abandon(container) {
                log::warn!("clean up: {}", error::describe(&more));
            }
            // AppArmor lets the namespace be made, so the failure is of some later step.
            if !caller::is_root() && apparmor::program::is_denied_namespaces() {
                failure = anyhow!(
                    "AppArmor keeps this program from using user namespaces ({}); {}",
                    error::describe(&failure),
                    apparmor::program::remedy()
                );
            }
            Err(failure)
        }
    }
}

pub fn initial_state(
    id: &str,
    config: &Config,
    hardening: Option<&Hardening>,
    plan: &ProcessPlan,
    streams: &Streams,
) -> State {
    let notifies = plan.filter.as_ref().is_some_and(|filter| filter.notifies());
    let seccomp_agent = config
        .linux
        .seccomp()
        .as_ref()
        .filter(|_| notifies)
        .and_then(|seccomp| {
            Some(SeccompAgent {
                socket: seccomp.listener_path().clone()?,
                metadata: seccomp.listener_metadata().clone(),
            })
        });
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
        seccomp_agent,
        git: hardening.and_then(|hardening| hardening.policy.git.clone()),
        data_directory: hardening.map(|_| crate::support::dirs::data()),
        ..State::default()
    }
}
