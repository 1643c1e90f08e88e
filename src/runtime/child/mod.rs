//! The child's side: from a fresh clone to the user's command, as one ordered list.

mod attributes;
mod command;
mod console;
mod exec;
mod first;
mod identity;
mod init;
mod landlock;
pub mod namespaces;
pub mod network;
mod procfs;
pub mod rootfs;

use std::convert::Infallible;
use std::ffi::CString;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixListener;

use anyhow::{Context, Result};
use nix::sys::signal::{SigSet, Signal};
use oci_spec::runtime::{ContainerState, LinuxNamespaceType, Process};

use self::command::Command;
use crate::plan::{Plan, ProcessPlan};
use crate::protect::ephemeral::Overlay;
use crate::runtime::cgroup::View;
use crate::runtime::child::rootfs::unmap::Unmapped;
use crate::runtime::hooks;
use crate::runtime::message::Message;
use crate::runtime::state::State;
use crate::spec::items;
use crate::support::channel::Channel;
use crate::support::{error, logging};
use crate::sys;

pub use attributes::raise_hard_limits;
pub use console::{JobStreams, Streams};

/// The exit status when the command could not be executed, as in runc.
const NOT_EXECUTED: i32 = 255;

/// All that the child needs. Nothing is decided from here on.
pub struct Init<'a> {
    pub state: &'a State,
    pub plan: &'a Plan,
    pub own: &'a ProcessPlan,
    pub streams: &'a Streams,
    /// How many descriptors after the standard three go to the command.
    pub passed_descriptors: u32,
    pub role: Role<'a>,
}

pub enum Role<'a> {
    First(First<'a>),
    Exec(Exec),
}

/// The container's first process, which builds the container around itself.
pub struct First<'a> {
    pub cgroup: &'a View,
    pub overlay: Option<&'a Overlay>,
    pub no_pivot: bool,
    pub network: Option<&'a network::Awaited>,
    /// Where `start` will call.
    pub gate: &'a UnixListener,
    /// The runtime has work to do between the mounts and the change of root.
    pub pauses_when_mounted: bool,
    pub new_keyring: bool,
    pub notices: &'a [String],
}

/// A process that `exec` adds.
pub struct Exec {
    /// The first process's root.
    pub root: OwnedFd,
    pub unmapped: Unmapped,
}

impl Init<'_> {
    /// The runtime's descriptors that the child needs. All others are closed at once.
    pub fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        let mut needed = self.streams.descriptors();
        match &self.role {
            Role::First(first) => {
                needed.push(first.gate.as_fd());
                needed.extend(first.network.map(AsFd::as_fd));
            }
            Role::Exec(exec) => {
                needed.push(exec.root.as_fd());
                needed.extend(exec.unmapped.values().map(AsFd::as_fd));
            }
        }
        needed
    }

    pub fn process(&self) -> &Process {
        &self.own.process
    }

    fn has_user_namespace(&self) -> bool {
        self.plan.spec.has_namespace(LinuxNamespaceType::User)
    }
}

/// Runs in the child. It returns an exit status after a failure, and as a sandbox's init.
pub fn run(init: &Init, mut channel: Channel) -> i32 {
    become_command(init, &mut channel).map_or_else(|failure| report(&failure, &channel), |()| 0)
}

fn report(failure: &anyhow::Error, channel: &Channel) -> i32 {
    let message = error::describe(failure);
    if failure.is::<command::NotExecuted>() {
        // By now nobody need be listening, so the container's own stderr has to tell.
        let _ = rustix::io::write(rustix::stdio::stderr(), format!("{message}\n").as_bytes());
        return NOT_EXECUTED;
    }
    if channel
        .send(&Message::Failed(message.clone()), None)
        .is_err()
    {
        logging::tell(&message);
    }
    1
}

fn become_command(init: &Init, runtime: &mut Channel) -> Result<()> {
    let Init { plan, own, .. } = *init;
    let (process, job) = (init.process(), init.streams.job());

    if init.has_user_namespace() {
        identity::become_root()?;
    }
    // A session of its own, so that the caller's terminal is not the container's (CVE-2017-5226).
    nix::unistd::setsid().context("start a session")?;
    nix::sys::stat::umask(nix::sys::stat::Mode::empty());
    let (root, mut record) = match &init.role {
        Role::First(first) => first::build_container(init, first, runtime)?,
        Role::Exec(exec) => exec::enter_container(init, exec, runtime)?,
    };

    // These need privileges, and procfs as it is before Landlock.
    attributes::apply(init, &root)?;
    let command = Command::prepare(process, &root)?;
    if process.no_new_privileges() == Some(true) {
        nix::sys::prctl::set_no_new_privs().context("set no-new-privileges")?;
    }
    // Landlock forbids mounting, so the tree must be final by now.
    landlock::confine(&root, own, job.map_or(&[], |job| &job.passed)).context("apply Landlock")?;
    drop(root);
    identity::assume(process, own.filter.is_some(), job.is_some(), runtime)?;
    // As the user, so that a command which the user cannot run fails `create`.
    let program = command.locate()?;
    // The filter kills such a program at its first call, which tells its user nothing.
    let confinement = &plan.confinement;
    if confinement.is_hardened() && !confinement.seccomp.allow_32bit && command::is_32bit(&program)
    {
        record.notices.push(format!(
            "{} is a 32-bit program; to let it run, set allow_32bit=true",
            program.to_string_lossy()
        ));
    }

    // No descriptor of the host's may wait here or reach the command (CVE-2024-21626).
    let mut needed = vec![runtime.as_fd()];
    if let Role::First(first) = &init.role {
        needed.push(first.gate.as_fd());
    }
    if let Some(job) = job {
        needed.push(job.control.as_fd());
        needed.extend(job.passed.iter().map(AsFd::as_fd));
        // Changing the user clears this. If the runtime is already gone, the next step fails.
        nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
    } else {
        sys::process::exit_on(&[
            Signal::SIGHUP,
            Signal::SIGINT,
            Signal::SIGQUIT,
            Signal::SIGTERM,
        ])?;
        SigSet::empty().thread_set_mask()?;
    }
    sys::descriptors::close_all_from(3 + init.passed_descriptors, &needed)?;
    let mut notices = record.notices.clone();
    runtime.ask(&Message::Ready(record), None)?;

    if let Role::First(first) = &init.role {
        *runtime = first.gate.accept().context("wait for start")?.0.into();
        runtime.wait()?;
        notices.splice(0..0, first.notices.iter().cloned());
    }
    // Only now is the engine sure to be reading the container's output.
    notices.iter().for_each(|notice| logging::tell(notice));
    let execute = || execute(init, &command, &program, runtime);
    match job {
        Some(job) => init::run(&job.control, job.terminal.is_some(), || {
            let Err(failure) = execute();
            report(&failure, runtime)
        }),
        None => match execute()? {},
    }
}

fn execute(
    init: &Init,
    command: &Command,
    program: &CString,
    runtime: &Channel,
) -> Result<Infallible> {
    let Init { plan, own, .. } = *init;
    attributes::apply_limits(init.process())?;
    sys::process::default_action(Signal::SIGPIPE)?;

    // Last, so that a filter can never block our own set-up.
    if let Some(filter) = &own.filter
        && let Some(listener) = filter.install().context("install the seccomp filter")?
    {
        runtime.send(&Message::Listener(listener.as_raw_fd()), None)?;
        runtime.wait_plainly()?;
        // It closes on `execve`, and the agent might be asked about a `close`.
        std::mem::forget(listener);
    }
    // These hooks are programs from the image, so they run confined.
    let start_hooks = items(plan.spec.hooks.start_container());
    if matches!(init.role, Role::First(_)) && !start_hooks.is_empty() {
        let env = command.environment();
        let setting = hooks::Options {
            default_env: Some(&env),
            ..hooks::Options::default()
        };
        hooks::run(
            "startContainer",
            start_hooks,
            &own_state(init, ContainerState::Created),
            setting,
        )?;
    }
    command.execute(program)
}

/// The state for hooks that run in the container, with the pid as they see it.
fn own_state(init: &Init, status: ContainerState) -> oci_spec::runtime::State {
    let mut state = init.state.for_hooks(status);
    state.set_pid(Some(rustix::process::getpid().as_raw_pid()));
    state
}
