//! `restore`: makes a container as `create` does, and has CRIU fill it with processes.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::process::Stdio;

use anyhow::{Context, Result, bail, ensure};
use nix::sched::CloneFlags;
use oci_spec::runtime::{LinuxNamespace, LinuxNamespaceType as Kind};
use rust_criu::rust_criu_protobuf::rpc::{
    Cgroup_root, Criu_opts, Criu_req_type, Inherit_fd, Join_namespace,
};
use serde_json::value::RawValue;

use super::protections::{self, ensure_keepable};
use super::rpc::Criu;
use super::{DESCRIPTORS, Directories, EXTERNAL_NAMESPACES, Options, mounts, text};
use crate::plan::{Plan, ProcessPlan};
use crate::runtime::child::Streams;
use crate::runtime::parent::{self, CreateOptions, Created, Launch};
use crate::runtime::state::SOCKET_WHILE_CREATING;
use crate::runtime::state::audit::Mark;
use crate::spec::{Namespace, non_empty};
use crate::support::files::{self, FileId};
use crate::support::process::{Running, Saved};
use crate::support::{channel, thread};

/// The namespaces that CRIU joins by path, with its names for them.
const JOINED_BY_PATH: [(Kind, &str); 5] = [
    (Kind::Ipc, "ipc"),
    (Kind::Uts, "uts"),
    (Kind::Time, "time"),
    (Kind::User, "user"),
    (Kind::Mount, "mnt"),
];

#[derive(clap::Args)]
pub struct Restore {
    #[command(flatten)]
    options: Options,
    /// Restore TCP connections as closed
    #[arg(long)]
    tcp_close: bool,
    /// The LSM profile to restore under
    #[arg(long, value_name = "TYPE:NAME")]
    lsm_profile: Option<String>,
    /// The SELinux context to restore mounts with
    #[arg(long, value_name = "CONTEXT")]
    lsm_mount_context: Option<String>,
}

/// The container is running when this returns. `compare_settings` gets those of the checkpoint and
/// those of the plan, and refuses unless they confine alike.
pub fn restore(
    options: &CreateOptions,
    restore: &Restore,
    plan: &Plan,
    first: ProcessPlan,
    compare_settings: fn(Option<&RawValue>, Option<&RawValue>) -> Result<()>,
) -> Result<Created> {
    ensure_keepable(plan)?;
    let checkpoint = protections::load(restore.options.images())?;
    parent::launch(options, plan, first, |launch, streams| {
        let mut restorer = Restorer {
            launch,
            restore,
            streams,
        };
        let mut task = restore.options.for_criu(plan)?;
        restorer.replace_pipes(&mut task)?;
        compare_settings(
            checkpoint.as_ref().map(|it| &*it.settings),
            plan.confinement.settings.as_deref(),
        )?;
        if let Some(checkpoint) = &checkpoint {
            restorer.launch.container.state.carried_out = checkpoint.ensure_same_as(plan)?;
        }
        restorer.run(task, checkpoint.map(|it| it.restrictions))
    })
}

struct Restorer<'a> {
    launch: Launch<'a>,
    restore: &'a Restore,
    streams: Streams,
}

impl Restorer<'_> {
    fn run(
        &mut self,
        mut task: Criu_opts,
        restrictions: Option<BTreeSet<String>>,
    ) -> Result<Running> {
        let (options, plan) = (&self.restore.options, self.launch.plan);
        // The first process becomes our child, so that an engine's reaper inherits it.
        task.rst_sibling = Some(true);
        task.evasive_devices = Some(true);
        task.tcp_close = self.restore.tcp_close.then_some(true);
        task.lsm_profile = non_empty(&self.restore.lsm_profile).map(Into::into);
        task.lsm_mount_context = non_empty(&self.restore.lsm_mount_context).map(Into::into);
        let namespaces = self.join_namespaces(&mut task)?;

        let mark = Mark::begin(&plan.confinement);
        let (criu, directories) = self.start_criu(namespaces)?;
        let criu_pid = criu.pid();
        directories.name_in(&mut task);
        let unfinished = self.launch.container.short_path(SOCKET_WHILE_CREATING);
        File::create(&unfinished)?;
        self.admit(criu_pid)?;
        task.cg_root = cgroups_of(criu_pid)?;
        task.ext_mnt = mounts::for_restore(
            &self.launch.plan.spec,
            &self.launch.container.cgroup()?.view(),
        )?;

        let mut init = None;
        criu.call(
            Criu_req_type::RESTORE,
            task,
            options.work(),
            |stage, attached| {
                match (stage.script(), attached) {
                    ("setup-namespaces", _) => self.set_up_namespaces(stage.pid()),
                    ("orphan-pts-master", Some(master)) => self.hand_over_terminal(master),
                    // The processes are whole, and have not run yet.
                    ("post-restore", _) => {
                        init = Some(self.record(stage.pid(), restrictions.as_ref())?);
                        mark.map_or(Ok(()), |mark| self.mark_processes(mark, criu_pid))
                    }
                    _ => Ok(()),
                }
            },
        )?;
        let init = init.context("criu did not say which process it restored")?;
        fs::remove_file(unfinished)?;
        Ok(init)
    }

    /// Our streams take the place of the pipes that led out of the container.
    fn replace_pipes(&self, task: &mut Criu_opts) -> Result<()> {
        let path = self.restore.options.images().join(DESCRIPTORS);
        let names: Vec<String> = files::read(&path, 64 * 1024)
            .and_then(|json| Ok(serde_json::from_slice(&json)?))
            .with_context(|| format!("read the checkpoint's {}", path.display()))?;
        let pipes = (0..3)
            .zip(names)
            .filter(|(_, name)| name.starts_with("pipe:"));
        task.inherit_fd
            .extend(pipes.map(|(number, name)| inherited(name, number)));
        Ok(())
    }

    /// Returns the namespaces that CRIU needs open.
    fn join_namespaces(&self, task: &mut Criu_opts) -> Result<Vec<OwnedFd>> {
        ensure!(
            !matches!(
                self.launch.plan.spec.namespace(Kind::Cgroup),
                Namespace::Joined(_)
            ),
            "CRIU cannot restore into an existing cgroup namespace"
        );
        for (kind, name) in JOINED_BY_PATH {
            if let Namespace::Joined(path) = self.launch.plan.spec.namespace(kind) {
                task.join_ns.push(Join_namespace {
                    ns: Some(name.into()),
                    ns_file: Some(text(path)?),
                    ..Join_namespace::default()
                });
            }
        }
        let mut opened = Vec::new();
        for (kind, _, key) in EXTERNAL_NAMESPACES {
            if let Namespace::Joined(path) = self.launch.plan.spec.namespace(kind) {
                let namespace = files::open_without_waiting(path)
                    .with_context(|| format!("open the {kind} namespace {}", path.display()))?;
                task.inherit_fd
                    .push(inherited(key.into(), namespace.as_raw_fd()));
                opened.push(namespace.into());
            }
        }
        Ok(opened)
    }

    fn start_criu(&mut self, namespaces: Vec<OwnedFd>) -> Result<(Criu, Directories)> {
        let streams = match &mut self.streams {
            Streams::Inherited | Streams::Job(_) => [(); 3].map(|()| Stdio::inherit()),
            Streams::Terminal(_) => [(); 3].map(|()| Stdio::null()),
            Streams::Pipes(ends) => {
                std::mem::take(ends).map(|end| end.map_or(Stdio::null(), Into::into))
            }
        };
        let (config, options) = (&self.launch.plan.spec, &self.restore.options);
        let start = || {
            mounts::stage(config).context("prepare the rootfs")?;
            // CRIU mounts in its work directory, which must therefore be of its own namespace.
            let directories = options.open_directories()?;
            Ok((Criu::start(streams, namespaces)?, directories))
        };
        thread::apart(start)
    }

    /// CRIU's children inherit its cgroup. It stands in for the first process until there is one,
    /// so that `delete --force` finds everything after a crash.
    fn admit(&mut self, criu: i32) -> Result<()> {
        self.launch.container.state.init = Some(Saved::new(criu)?);
        self.launch.container.state.owns_pid_namespace = false;
        self.launch.create_cgroup()?;
        let limits = self.launch.cgroup_spec();
        let starting = self
            .launch
            .container
            .cgroup_mut()?
            .ask_for_unit(criu, &limits)?;
        self.launch.admit(criu, starting, true)?;
        self.launch.container.save()?;
        self.launch.container.cgroup()?.limit(&limits)
    }

    fn set_up_namespaces(&mut self, pid: i32) -> Result<()> {
        let init = Running::open(pid)?;
        self.launch.container.state.init = Some(Saved::new(pid)?);
        // The network namespace is a new one, without what `create` set there.
        let optional = self.launch.plan.confinement.optional_sysctls.iter();
        let asked = self.launch.plan.spec.linux.sysctl().iter().flatten();
        let set = |name: &str, value: &str| {
            fs::write(format!("/proc/sys/{}", name.replace('.', "/")), value)
                .with_context(|| format!("set the sysctl {name}"))
        };
        if self.launch.plan.spec.has_namespace(Kind::Network) {
            thread::within(init.pidfd.as_fd(), CloneFlags::CLONE_NEWNET, || {
                optional.for_each(|(name, value)| drop(set(name, value)));
                asked
                    .filter(|(name, _)| name.starts_with("net.") && !name.contains('/'))
                    .try_for_each(|(name, value)| set(name, value))
            })?;
        }
        self.launch.run_runtime_hooks(&init)
    }

    fn hand_over_terminal(&mut self, master: OwnedFd) -> Result<()> {
        match (&self.streams, &mut self.launch.foreground) {
            (Streams::Terminal(Some(socket)), _) => {
                channel::send_with(socket, b"/dev/ptmx", master.as_fd())
                    .map(drop)
                    .context("send the terminal")
            }
            (Streams::Terminal(None), Some(foreground)) => foreground.take_terminal(master),
            _ => bail!("the checkpoint has a terminal, but process.terminal is not set"),
        }
    }

    fn record(&mut self, pid: i32, restrictions: Option<&BTreeSet<String>>) -> Result<Running> {
        let (init, mut plan) = (Running::open(pid)?, self.launch.plan.clone());
        mounts::restrict_root(&plan.confinement, &init)?;
        if let Some(restrictions) = restrictions {
            mounts::verify(&plan, restrictions, &init)?;
        }
        // CRIU keeps the clocks steady with a time namespace, which `exec` has to join.
        let clocks = |process: &str| FileId::of(format!("/proc/{process}/ns/time"));
        if !self.launch.plan.spec.has_namespace(Kind::Time)
            && clocks(&pid.to_string()) != clocks("self")
        {
            let mut time = LinuxNamespace::default();
            time.set_typ(Kind::Time);
            plan.spec
                .linux
                .namespaces_mut()
                .get_or_insert_default()
                .push(time);
        }
        self.launch.container.save_plan(&plan)?;
        let state = &mut self.launch.container.state;
        state.init = Some(Saved::new(pid)?);
        state.owns_pid_namespace = self.launch.plan.spec.namespace(Kind::Pid) == Namespace::New;
        self.launch.container.save()?;
        self.launch.options.attachment.announce(&init, "standard")?;
        Ok(init)
    }

    /// For `denials`. CRIU restores each process's login uid, which gives it a new audit session.
    fn mark_processes(&self, mark: Mark, criu: i32) -> Result<()> {
        let restored = self.launch.container.cgroup()?.pids()?;
        for pid in restored.into_iter().filter(|pid| *pid != criu) {
            let own = fs::read_to_string(format!("/proc/{pid}/sessionid")).ok();
            let own = own.and_then(|text| text.trim().parse().ok());
            // Without a login uid there is no session, and the mark goes by the pid.
            let session = mark.session.and(own).filter(|id| *id != u32::MAX);
            Mark { session, ..mark }.save(&self.launch.container.directory, pid);
        }
        Ok(())
    }
}

fn inherited(key: String, number: i32) -> Inherit_fd {
    Inherit_fd {
        key: Some(key),
        fd: Some(number),
        ..Inherit_fd::default()
    }
}

/// The roots beneath which CRIU is to rebuild the checkpoint's cgroups.
fn cgroups_of(pid: i32) -> Result<Vec<Cgroup_root>> {
    let table = fs::read_to_string(format!("/proc/{pid}/cgroup")).context("find criu's cgroup")?;
    let rows = table
        .lines()
        .filter_map(|line| line.split_once(':')?.1.split_once(':'));
    let roots = rows.flat_map(|(controllers, path)| {
        controllers.split(',').map(move |controller| Cgroup_root {
            ctrl: Some(controller.into()),
            path: Some(path.into()),
            ..Cgroup_root::default()
        })
    });
    Ok(roots.collect())
}
