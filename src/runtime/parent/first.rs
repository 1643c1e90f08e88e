//! The runtime's part in setting up the first process, from its cgroup to the gate.

use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::path::Path;

use anyhow::{Context, Result};
use libcontainer::process::intel_rdt::setup_intel_rdt;
use log::Level;
use nix::sched::CloneFlags;
use oci_spec::runtime::{ContainerState, Hook, LinuxNamespaceType as Kind};

use super::assist::Assistant;
use super::spawn::{Child, spawn};
use super::{Foreground, Request, idmap, net_devices};
use crate::plan::{Hardening, ProcessPlan};
use crate::policy::host::Machine;
use crate::policy::{Policy, kernel};
use crate::protect::ephemeral::{self, Overlay};
use crate::protect::network;
use crate::runtime::cgroup::{self, Cgroup};
use crate::runtime::child::namespaces::Entrance;
use crate::runtime::child::network::{Awaited, Maker};
use crate::runtime::child::rootfs::Blueprint;
use crate::runtime::child::{self, First, Role, Steps, Streams};
use crate::runtime::hooks;
use crate::runtime::state::{self, Container, report};
use crate::spec::{Config, Namespace, items, outside_id};
use crate::support::channel::Message;
use crate::support::logging;
use crate::support::process::{Running, Saved};

pub struct Launch<'a> {
    pub request: &'a Request<'a>,
    pub config: &'a Config,
    pub hardening: Option<&'a Hardening>,
    pub plan: &'a ProcessPlan,
    pub passed_descriptors: u32,
}

impl Launch<'_> {
    pub fn run(
        &self,
        container: &mut Container,
        streams: Streams,
        mut foreground: Option<&mut Foreground>,
    ) -> Result<Running> {
        let config = self.config;
        let limits = self.request.for_cgroup(config);
        let entrance = Entrance::for_first(config)?;
        // Saved before anything is made, so that `delete --force` can clean up after a crash.
        container.state.cgroup = Some(Cgroup::locate(&limits)?);
        container.save()?;
        self.prepare_overlay(container)?;
        cgroup_of(container).and_then(|cgroup| cgroup.create(&limits))?;
        let limits_come_late = Cgroup::may_forbid_mknod(&limits);
        let mark = crate::inspect::audit::Mark::begin(self.policy());
        let (maker, awaited) = child::network::hand_over(config)?.unzip();
        let mut child = self.spawn(
            container,
            &entrance,
            streams,
            awaited.as_ref(),
            limits_come_late,
        )?;
        if let Some(mark) = mark {
            mark.save(&container.directory, child.process.pid);
        }

        // This much is done while systemd starts the unit, or else while the child begins to mount.
        let starting = cgroup_of(container)?.ask_for_unit(child.process.pid, &limits)?;
        maker.map(Maker::make_and_send).transpose()?;
        let assistant = Assistant::new(config, &child.process)?;
        let saves_plan_early = starting.is_some();
        if saves_plan_early {
            container.save_plan(config, self.hardening)?;
        }
        self.admit(&mut child, container, &entrance, starting)?;
        // The child would stand still if it had to ask during the next two steps.
        assistant.serve_id_maps(&mut child)?;
        if let Some(overlay) = &container.state.overlay {
            overlay.record_holder(child.process.pid, config.is_in_user_namespace())?;
        }
        if !limits_come_late {
            container.cgroup()?.limit(&limits)?;
        }
        if !saves_plan_early {
            container.save_plan(config, self.hardening)?;
        }
        loop {
            match child.next(foreground.as_deref_mut())? {
                (Message::Ready, _) => break,
                (Message::Mounted, _) => {
                    if limits_come_late {
                        container.cgroup()?.limit(&limits)?;
                    }
                    net_devices::hand_over(config, &child.process)?;
                    run_runtime_hooks(config, container, &child.process)?;
                    child.proceed()?;
                }
                (request, attached) => assistant.answer(request, attached, &child)?,
            }
        }

        self.enforce_network(container, &child.process)?;
        self.request
            .attachment
            .announce(&child.process, "standard")?;
        container.mark_created()?;
        // Until now, the child would have ended with us.
        child.proceed()?;
        Ok(child.release())
    }

    fn policy(&self) -> Option<&Policy> {
        self.hardening.map(|hardening| &hardening.policy)
    }

    fn prepare_overlay(&self, container: &mut Container) -> Result<()> {
        let project = self.config.mounts.iter().find(|mount| mount.terms.overlay);
        let Some((project, hardening)) = project.zip(self.hardening) else {
            return Ok(());
        };
        container.state.overlay = Some(Overlay::prepare(&ephemeral::Request {
            id: self.request.id,
            project: &project.source,
            masker: hardening.masker.as_ref(),
            hide_git_dir: hardening.policy.settings.hides_git_dir(),
        })?);
        container.save()
    }

    fn spawn(
        &self,
        container: &Container,
        entrance: &Entrance,
        streams: Streams,
        network: Option<&Awaited>,
        limits_come_late: bool,
    ) -> Result<Child> {
        let (config, state, cgroup) = (self.config, &container.state, container.cgroup()?);
        let gate = UnixListener::bind(container.short_path(state::SOCKET_WHILE_CREATING))
            .context("create the start socket")?;
        let mut notices = self
            .policy()
            .map_or(Vec::new(), |policy| policy.notices.clone());
        notices.extend(state.overlay.iter().flat_map(Overlay::notices));
        notices
            .iter()
            .for_each(|notice| logging::record(Level::Warn, notice));
        let view = cgroup.view();
        let first = First {
            blueprint: Blueprint {
                config,
                policy: self.policy(),
                cgroup: &view,
                overlay: state.overlay.as_ref(),
                no_pivot: self.request.no_pivot,
            },
            network,
            gate: &gate,
            pauses_when_mounted: limits_come_late
                || runtime_hooks(config)
                    .iter()
                    .any(|(_, hooks)| !hooks.is_empty())
                || !items(config.hooks.create_container()).is_empty()
                || config.linux.net_devices().is_some(),
            new_keyring: !self.request.no_new_keyring,
            ends_with_runtime: self.request.is_sandbox,
            notices: &notices,
        };
        let steps = Steps {
            state,
            config,
            policy: self.policy(),
            plan: self.plan,
            streams: &streams,
            passed_descriptors: self.passed_descriptors,
            role: Role::First(first),
        };
        spawn(
            &steps,
            entrance,
            &cgroup.entry(&[])?,
            cgroup.needs_adoption(),
        )
    }

    /// Does what the child cannot begin without, and records it.
    fn admit(
        &self,
        child: &mut Child,
        container: &mut Container,
        entrance: &Entrance,
        starting: Option<cgroup::Starting>,
    ) -> Result<()> {
        let (config, linux, pid) = (self.config, &self.config.linux, child.process.pid);
        if entrance.clone_flags.contains(CloneFlags::CLONE_NEWUSER) {
            idmap::write(
                pid,
                items(linux.uid_mappings()),
                items(linux.gid_mappings()),
            )?;
        }
        let cgroup = cgroup_of(container)?;
        if let Some(starting) = starting {
            cgroup.adopt(starting, pid, &self.request.for_cgroup(config))?;
        } else if child.is_outside_cgroup {
            cgroup.admit(pid, &[], None)?;
        }
        let mounts_cgroup_writable = config.mounts.iter().any(|mount| {
            mount.filesystem == "cgroup"
                && mount.destination == Path::new("/sys/fs/cgroup")
                && !mount.is_read_only()
                && !mount.terms.read_only
        });
        if mounts_cgroup_writable && config.namespace(Kind::Cgroup) == Namespace::New {
            let user = self.plan.process.user();
            cgroup.delegate(
                outside_id(user.uid(), linux.uid_mappings()),
                outside_id(user.gid(), linux.gid_mappings()),
            )?;
        }
        if !container.state.owns_pid_namespace && !container.cgroup()?.exists() {
            log::warn!(
                "this container has neither a cgroup nor a PID namespace, so its processes cannot all \
                 be found and killed; give it one of the two"
            );
        }
        if let Some(rdt) = linux.intel_rdt() {
            let (group, monitoring) =
                setup_intel_rdt(Some(self.request.id), &nix::unistd::Pid::from_raw(pid), rdt)
                    .context("linux.intelRdt")?;
            container.state.resctrl = monitoring.into_iter().chain(group).collect();
        }
        if child.is_waiting {
            child.proceed()?;
        }
        container.state.init = Some(Saved::new(pid)?);
        container.save()
    }

    fn enforce_network(&self, container: &mut Container, init: &Running) -> Result<()> {
        let Some(rules) = self
            .policy()
            .map(|policy| policy.settings.network_rules())
            .transpose()?
            .flatten()
        else {
            return Ok(());
        };
        let enforcement = network::enforce(
            &rules,
            &network::Target {
                pid: init.pid,
                pidfd: init.pidfd.as_fd(),
                namespace: kernel::network_namespace(self.config, &Machine::default()),
                cgroup_v2: container.cgroup()?.unified(),
                refusal_log: &report::refusal_log(&container.directory),
                upstream_is_ours: self.request.is_sandbox,
            },
        )?;
        container.state.network = Some(enforcement);
        container.save()
    }
}

fn runtime_hooks(config: &Config) -> [(&str, &[Hook]); 2] {
    let hooks = &config.hooks;
    [
        ("prestart", items(hooks.prestart())),
        ("createRuntime", items(hooks.create_runtime())),
    ]
}

pub fn run_runtime_hooks(config: &Config, container: &Container, init: &Running) -> Result<()> {
    let state = container.state.for_hooks(ContainerState::Creating);
    let setting = hooks::Setting {
        directory: Some(&config.bundle),
        default_env: None,
        is_pointless: Some(&|| init.ends_within(Default::default()).unwrap_or(false)),
    };
    runtime_hooks(config)
        .iter()
        .try_for_each(|(stage, hooks)| hooks::run(stage, hooks, &state, setting))
}

fn cgroup_of(container: &mut Container) -> Result<&mut Cgroup> {
    container
        .state
        .cgroup
        .as_mut()
        .context("the container has no cgroup")
}
