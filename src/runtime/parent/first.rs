//! The runtime's part in setting up the first process, from its cgroup to the gate.

use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::path::Path;

use anyhow::{Context, Result};
use log::Level;
use nix::sched::CloneFlags;
use oci_spec::runtime::LinuxNamespaceType as Kind;

use super::broker::Broker;
use super::create::{CreateOptions, Created, Launch, launch};
use super::spawn::{Child, spawn};
use super::{idmap, net_devices, notify};
use crate::plan::{Access, Plan, ProcessPlan};
use crate::protect::ephemeral::{Overlay, OverlayOptions};
use crate::protect::network;
use crate::runtime::cgroup::{Cgroup, Starting};
use crate::runtime::child::namespaces::Namespaces;
use crate::runtime::child::network::{Awaited, Maker};
use crate::runtime::child::{self, First, Init, Role, Streams};
use crate::runtime::message::Message;
use crate::runtime::state::audit::Mark;
use crate::runtime::state::{self, report};
use crate::spec::{Namespace, items, outside_id};
use crate::support::logging;
use crate::support::process::{Running, Saved};

/// Returns with a confined process that waits for `start`. The runtime's binary must be sealed.
pub fn create(options: &CreateOptions, plan: &Plan, mut first: ProcessPlan) -> Result<Created> {
    let activated = if options.is_sandbox {
        0
    } else {
        notify::pass_activation(&mut first.process)
    };
    let passed_descriptors = options.attachment.passed_descriptors(activated)?;
    launch(options, plan, first, |launch, streams| {
        launch.run(streams, passed_descriptors)
    })
}

impl Launch<'_> {
    fn run(mut self, streams: Streams, passed_descriptors: u32) -> Result<Running> {
        let (plan, limits) = (self.plan, self.cgroup_spec());
        let namespaces = Namespaces::for_first(&plan.spec)?;
        self.create_cgroup()?;
        self.prepare_overlay()?;
        let mark = Mark::begin(&plan.confinement);
        let (maker, awaited) = child::network::hand_over(&plan.spec)?.unzip();
        let mut child = self.spawn(&namespaces, streams, awaited, passed_descriptors)?;
        let pid = child.process.pid;
        if let Some(mark) = mark {
            mark.save(&self.container.directory, pid);
        }

        // This much is done while systemd starts the unit, or else while the child begins to mount.
        let starting = self.container.cgroup_mut()?.ask_for_unit(pid, &limits)?;
        let sent = maker.map(Maker::make_and_send).transpose();
        sent.map_err(|failure| child.explain(failure))?;
        let broker = Broker::new(plan, &child.process)?;
        self.release(&mut child, &namespaces, starting)?;
        // The child would stand still if it had to ask during the next steps.
        broker.serve_id_maps(&mut child)?;
        if let Some(overlay) = &self.container.state.overlay {
            overlay.record_holder(pid, plan.spec.is_in_user_namespace())?;
        }
        // Device rules that forbid `mknod` have to wait until the child has made its devices.
        let limits_wait = Cgroup::may_forbid_mknod(&limits);
        if !limits_wait {
            self.container.cgroup()?.limit(&limits)?;
        }
        self.container.save_plan(plan)?;
        self.container.state.carried_out = loop {
            match child.next(self.foreground.as_deref_mut())? {
                (Message::Ready(record), _) => break Some(record),
                (Message::Mounted, _) => {
                    if limits_wait {
                        self.container.cgroup()?.limit(&limits)?;
                    }
                    net_devices::hand_over(&plan.spec, &child.process)?;
                    self.run_runtime_hooks(&child.process)?;
                    child.proceed()?;
                }
                (request, attached) => broker.answer(request, attached, &child)?,
            }
        };

        self.container.state.network = self.enforce_network(&child.process)?;
        let (ports, namespace) = (&plan.confinement.ports, plan.spec.namespace(Kind::Network));
        network::bridge(ports, child.process.pidfd.as_fd(), namespace)?;
        self.container.save()?;
        self.options
            .attachment
            .announce(&child.process, "standard")?;
        self.container.mark_created()?;
        // Until now, the child would have ended with us.
        child.proceed()?;
        Ok(child.release())
    }

    fn prepare_overlay(&mut self) -> Result<()> {
        let Some((project, ..)) = self.plan.mounts().find(|(_, planned, _)| planned.overlay) else {
            return Ok(());
        };
        self.container.state.overlay = Some(Overlay::prepare(&OverlayOptions {
            id: self.options.id,
            project: &project.source,
            masker: self.plan.masker.as_ref(),
            hide_git_dir: self.plan.confinement.hides_git_dir,
        })?);
        self.container.save()
    }

    fn spawn(
        &self,
        namespaces: &Namespaces,
        streams: Streams,
        network: Option<Awaited>,
        passed_descriptors: u32,
    ) -> Result<Child> {
        let (spec, state, cgroup) = (
            &self.plan.spec,
            &self.container.state,
            self.container.cgroup()?,
        );
        let gate = UnixListener::bind(self.container.short_path(state::SOCKET_WHILE_CREATING))
            .context("create the start socket")?;
        let mut notices = self.plan.confinement.notices.clone();
        notices.extend(state.overlay.iter().flat_map(Overlay::notices));
        for notice in &notices {
            logging::record(Level::Warn, notice);
        }
        let hooks = [
            spec.hooks.prestart(),
            spec.hooks.create_runtime(),
            spec.hooks.create_container(),
        ];
        let first = First {
            cgroup: &cgroup.view(),
            overlay: state.overlay.as_ref(),
            no_pivot: self.options.no_pivot,
            network: network.as_ref(),
            gate: &gate,
            pauses_when_mounted: Cgroup::may_forbid_mknod(&self.cgroup_spec())
                || hooks.iter().any(|hooks| !items(hooks).is_empty())
                || spec.linux.net_devices().is_some(),
            new_keyring: !self.options.no_new_keyring,
            notices: &notices,
        };
        let init = Init {
            state,
            plan: self.plan,
            own: self.first,
            streams: &streams,
            passed_descriptors,
            role: Role::First(first),
        };
        spawn(
            &init,
            namespaces,
            &cgroup.entry(&[])?,
            cgroup.needs_adoption(),
        )
    }

    /// Does what the child cannot begin without, lets it begin, and records it.
    fn release(
        &mut self,
        child: &mut Child,
        namespaces: &Namespaces,
        starting: Option<Starting>,
    ) -> Result<()> {
        let (spec, linux, pid) = (&self.plan.spec, &self.plan.spec.linux, child.process.pid);
        if namespaces.clone_flags.contains(CloneFlags::CLONE_NEWUSER) {
            idmap::write(
                pid,
                items(linux.uid_mappings()),
                items(linux.gid_mappings()),
            )?;
        }
        self.admit(pid, starting, child.is_outside_cgroup)?;
        let cgroup = self.container.cgroup()?;
        let mounts_cgroup_writable = self.plan.mounts().any(|(mount, _, place)| {
            mount.filesystem == "cgroup"
                && place.path == Path::new("/sys/fs/cgroup")
                && place.access == Access::Writable
        });
        if mounts_cgroup_writable && spec.namespace(Kind::Cgroup) == Namespace::New {
            let user = self.first.process.user();
            cgroup.delegate(
                outside_id(user.uid(), linux.uid_mappings()),
                outside_id(user.gid(), linux.gid_mappings()),
            )?;
        }
        if !self.container.state.owns_pid_namespace && !cgroup.exists() {
            log::warn!(
                "this container has neither a cgroup nor a PID namespace, so its processes cannot all \
                 be found and killed; give it one of the two"
            );
        }
        if child.is_waiting {
            child.proceed()?;
        }
        self.container.state.init = Some(Saved::new(pid)?);
        self.container.save()
    }

    fn enforce_network(&self, init: &Running) -> Result<Option<network::Enforcement>> {
        let Some(rules) = &self.plan.confinement.network else {
            return Ok(None);
        };
        let target = network::Target {
            pid: init.pid,
            pidfd: init.pidfd.as_fd(),
            namespace: self.plan.spec.namespace(Kind::Network),
            cgroup_v2: self.container.cgroup()?.unified(),
            refusal_log: &report::refusal_log(&self.container.directory),
            upstream_is_ours: self.options.is_sandbox,
        };
        network::enforce(rules, &target).map(Some)
    }
}
