//! The child's side: from a fresh clone to the user's command, as one ordered list.

mod attributes;
mod command;
mod console;
mod first;
mod identity;
mod landlock;
mod later;
pub mod namespaces;
pub mod network;
mod procfs;
pub mod rootfs;

use std::convert::Infallible;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixListener;

use anyhow::{Context, Result};
use nix::sys::signal::{SigSet, Signal};
use oci_spec::runtime::{ContainerState, LinuxNamespaceType};

use self::command::Command;
use crate::plan::ProcessPlan;
use crate::policy::Policy;
use crate::runtime::child::rootfs::Blueprint;
use crate::runtime::child::rootfs::unmap::Unmapped;
use crate::runtime::hooks;
use crate::runtime::state::State;
use crate::spec::{Config, items};
use crate::support::channel::{Channel, Message};
use crate::support::{error, logging};
use crate::sys;

pub use attributes::raise_hard_limits;
pub use console::Streams;

/// The exit status when the command could not be executed, as in runc.
const NOT_EXECUTED: i32 = 255;

/// All that the child needs. Nothing is decided from here on.
pub struct Steps<'a> {
    pub state: &'a State,
    pub config: &'a Config,
    pub policy: Option<&'a Policy>,
    pub plan: &'a ProcessPlan,
    pub streams: &'a Streams,
    /// How many descriptors after the standard three go to the command.
    pub passed_descriptors: u32,
    pub role: Role<'a>,
}

pub enum Role<'a> {
    First(First<'a>),
    Later(Later),
}

/// The container's first process, which builds the container around itself.
pub struct First<'a> {
    pub blueprint: Blueprint<'a>,
    pub network: Option<&'a network::Awaited>,
    /// Where `start` will call.
    pub gate: &'a UnixListener,
    /// The runtime has work to do between the mounts and the change of root.
    pub pauses_when_mounted: bool,
    pub new_keyring: bool,
    pub ends_with_runtime: bool,
    pub notices: &'a [String],
}

/// A process that `exec` adds.
pub struct Later {
    /// The first process's root.
    pub root: OwnedFd,
    pub unmapped: Unmapped,
}

impl Steps<'_> {
    /// The runtime's descriptors that the child needs. All others are closed at once.
    pub fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        let mut needed = self.streams.descriptors();
        match &self.role {
            Role::First(first) => {
                needed.push(first.gate.as_fd());
                needed.extend(first.network.map(AsFd::as_fd));
            }
            Role::Later(later) => {
                needed.push(later.root.as_fd());
                needed.extend(later.unmapped.iter().map(|(_, tree)| tree.as_fd()));
            }
        }
        needed
    }

    fn has_user_namespace(&self) -> bool {
        self.config.has_namespace(LinuxNamespaceType::User)
    }
}

/// Runs in the child, and returns only with the exit status of a failure.
pub fn run(steps: &Steps, mut channel: Channel) -> i32 {
    let Err(failure) = become_command(steps, &mut channel);
    let message = error::describe(&failure);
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

fn become_command(steps: &Steps, runtime: &mut Channel) -> Result<Infallible> {
    let Steps {
        config,
        plan,
        policy,
        ..
    } = *steps;
    let process = &plan.process;

    if steps.has_user_namespace() {
        identity::become_root()?;
    }
    // A session of its own, so that the caller's terminal is not the container's.
    nix::unistd::setsid().context("start a session")?;
    nix::sys::stat::umask(nix::sys::stat::Mode::empty());
    let (root, mut notices) = match &steps.role {
        Role::First(first) => first::build_container(steps, first, runtime)?,
        Role::Later(later) => (later::enter_container(steps, later, runtime)?, Vec::new()),
    };

    // These need privileges, and procfs as it is before Landlock.
    attributes::apply(steps, &root)?;
    let command = Command::prepare(process, &root)?;
    if process.no_new_privileges() == Some(true) {
        nix::sys::prctl::set_no_new_privs().context("set no-new-privileges")?;
    }
    // Landlock forbids mounting, so the tree must be final by now.
    if let Some(policy) = policy {
        landlock::confine(&root, policy, &plan.terms).context("apply Landlock")?;
    }
    drop(root);
    identity::assume(process, plan.filter.is_some(), runtime)?;
    // As the user, so that a command which the user cannot run fails `create`.
    let program = command.locate()?;
    // The filter kills such a program at its first call, which tells its user nothing.
    if policy.is_some_and(|policy| !policy.settings.allow_32bit) && command::is_32bit(&program) {
        notices.push(format!(
            "{} is a 32-bit program; to let it run, set allow_32bit=true",
            program.to_string_lossy()
        ));
    }

    // No descriptor of the host's may wait here or reach the command.
    let mut needed = vec![runtime.as_fd()];
    if let Role::First(first) = &steps.role {
        needed.push(first.gate.as_fd());
        if first.ends_with_runtime {
            // Changing the user clears this. If the runtime is already gone, the next step fails.
            nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
        }
    }
    sys::descriptors::close_all_from(3 + steps.passed_descriptors, &needed)?;
    sys::process::exit_on(&[
        Signal::SIGHUP,
        Signal::SIGINT,
        Signal::SIGQUIT,
        Signal::SIGTERM,
    ])?;
    SigSet::empty().thread_set_mask()?;
    runtime.ask(&Message::Ready, None)?;

    if let Role::First(first) = &steps.role {
        *runtime = first.gate.accept().context("wait for start")?.0.into();
        runtime.wait()?;
        notices.splice(0..0, first.notices.iter().cloned());
    }
    // Only now is the engine sure to be reading the container's output.
    notices.iter().for_each(|notice| logging::tell(notice));
    attributes::apply_limits(process)?;
    sys::process::default_action(Signal::SIGPIPE)?;

    // Last, so that a filter can never block our own set-up.
    if let Some(filter) = &plan.filter
        && let Some(listener) = filter.install().context("install the seccomp filter")?
    {
        runtime.send(&Message::Listener(listener.as_raw_fd()), None)?;
        runtime.wait_plainly()?;
        // It closes on `execve`, and the agent might be asked about a `close`.
        std::mem::forget(listener);
    }
    // These hooks are programs from the image, so they run confined.
    let start_hooks = items(config.hooks.start_container());
    if matches!(steps.role, Role::First(_)) && !start_hooks.is_empty() {
        let env = command.environment();
        let setting = hooks::Setting {
            default_env: Some(&env),
            ..hooks::Setting::default()
        };
        hooks::run(
            "startContainer",
            start_hooks,
            &own_state(steps, ContainerState::Created),
            setting,
        )?;
    }
    command.execute(&program)
}

/// The state for hooks that run in the container, with the pid as they see it.
fn own_state(steps: &Steps, status: ContainerState) -> oci_spec::runtime::State {
    let mut state = steps.state.for_hooks(status);
    state.set_pid(Some(nix::unistd::getpid().as_raw()));
    state
}
