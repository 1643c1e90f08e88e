//! The clone: one child, straight into its cgroup.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use anyhow::{Context, Result, anyhow, bail};
use libcontainer::process::cpu_affinity::set_cpuset_affinity_from_string;
use nix::sched::CloneFlags;
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::Pid;

use super::Foreground;
use crate::runtime::cgroup::Entry;
use crate::runtime::child::namespaces::Namespaces;
use crate::runtime::child::{self, Init, Role};
use crate::runtime::message::Message;
use crate::spec::non_empty;
use crate::support::channel::Channel;
use crate::support::process::Running;
use crate::support::{caller, error};
use crate::sys;

/// A child that is setting itself up. It is killed unless it is [`Child::release`]d.
pub struct Child {
    /// It is dropped first, or the child would see the channel close and complain of that.
    reaper: Reaper,
    pub process: Running,
    pub channel: Channel,
    /// The kernel refused to start it in its cgroup, so the runtime has to move it there.
    pub is_outside_cgroup: bool,
    /// It does nothing until it is told to proceed.
    pub is_waiting: bool,
}

struct Reaper(Option<Pid>);

impl Drop for Reaper {
    fn drop(&mut self) {
        // It is our child and not yet reaped, so the pid is still its own.
        if let Some(pid) = self.0 {
            let _ = nix::sys::signal::kill(pid, nix::sys::signal::SIGKILL);
            let _ = waitpid(pid, None);
        }
    }
}

/// With `waits`, the child waits for the runtime in any case.
pub fn spawn(init: &Init, namespaces: &Namespaces, cgroup: &Entry, waits: bool) -> Result<Child> {
    inherit_attributes(init)?;
    // Others in its PID namespace must not reach the child through /proc (CVE-2016-9962).
    // An ordinary user's
    // runtime has no other way to it, so one with a PID or user namespace of its own stays reachable.
    if caller::is_root() || namespaces.clone_flags.is_empty() {
        nix::sys::prctl::set_dumpable(false)?;
    }
    let (ours, theirs) = Channel::pair()?;
    let waits = waits || namespaces.clone_flags.contains(CloneFlags::CLONE_NEWUSER);
    let has_helper = namespaces.needs_helper();
    let flags = if has_helper {
        CloneFlags::empty()
    } else {
        namespaces.clone_flags
    };
    let mut theirs = Some(theirs);
    let mut clone = |into: Option<BorrowedFd>, waits: bool| {
        sys::process::fork(flags, into, || {
            theirs
                .take()
                .map_or(1, |channel| enter(init, namespaces, cgroup, channel, waits))
        })
    };
    let (pid, is_outside_cgroup) = match clone(cgroup.unified_dir(), waits) {
        Err(_) if cgroup.unified_dir().is_some() => (clone(None, true), true),
        cloned => (cloned, false),
    };
    drop(theirs);
    let mut reaper = Reaper(Some(pid.map_err(|errno| explain_clone(errno, flags))?));
    if has_helper {
        // Its child holds the channel open, so only its exit says that no message is coming.
        reaper
            .0
            .take()
            .map(|helper| waitpid(helper, None))
            .transpose()?;
        match if ours.has_message() {
            ours.receive()?
        } else {
            None
        } {
            Some((Message::Forked(pid), _)) => reaper = Reaper(Some(Pid::from_raw(pid))),
            Some((Message::Failed(cause), _)) => bail!(cause),
            _ => bail!("the process that joins the namespaces died"),
        }
    }
    let process = Running::open(reaper.0.map_or(0, Pid::as_raw))?;
    Ok(Child {
        process,
        channel: ours,
        is_outside_cgroup,
        is_waiting: waits || is_outside_cgroup || has_helper,
        reaper,
    })
}

fn explain_clone(errno: nix::Error, flags: CloneFlags) -> anyhow::Error {
    anyhow::Error::new(errno).context(if flags.contains(CloneFlags::CLONE_NEWUSER) {
        "create a user namespace (`construct-runc doctor` checks whether the host allows it)"
    } else {
        "create the container's process"
    })
}

/// What takes a privilege on the host to set, and passes to the child by itself.
fn inherit_attributes(init: &Init) -> Result<()> {
    let process = init.process();
    child::raise_hard_limits(process)?;
    if let Some(score) = process.oom_score_adj() {
        std::fs::write("/proc/self/oom_score_adj", score.to_string())
            .with_context(|| format!("set oomScoreAdj to {score}"))?;
    }
    if let Role::Exec(_) = init.role
        && let Some(cpus) = process
            .exec_cpu_affinity()
            .as_ref()
            .and_then(|affinity| non_empty(affinity.initial()))
    {
        set_cpuset_affinity_from_string(Pid::from_raw(0), cpus)
            .context("set execCPUAffinity.initial")?;
        // It lasts only while the namespaces are joined, so the log alone can show it.
        let applied = nix::sched::sched_getaffinity(Pid::from_raw(0))?;
        let mask: u64 = (0..64)
            .filter(|cpu| applied.is_set(*cpu) == Ok(true))
            .map(|cpu| 1 << cpu)
            .sum();
        log::debug!("initial CPU affinity: {mask:#x}");
    }
    Ok(())
}

/// The first steps of the child, or of the helper that makes it.
fn enter(
    init: &Init,
    namespaces: &Namespaces,
    cgroup: &Entry,
    channel: Channel,
    waits: bool,
) -> i32 {
    // The log is a path on the host. What the child has to say goes through the channel.
    log::set_max_level(log::LevelFilter::Off);
    let join = || -> Result<()> {
        cgroup.join_self()?;
        namespaces.join()?;
        let mut needed = init.descriptors();
        needed.push(channel.as_fd());
        Ok(sys::descriptors::close_all_from(
            3 + init.passed_descriptors,
            &needed,
        )?)
    };
    let fail = |channel: &Channel, failure: anyhow::Error| {
        let _ = channel.send(&Message::Failed(error::describe(&failure)), None);
        1
    };
    if let Err(failure) = join() {
        return fail(&channel, failure);
    }
    let go_on = |channel: Channel, waits: bool| {
        if waits && channel.wait().is_err() {
            1
        } else {
            child::run(init, channel)
        }
    };
    if !namespaces.needs_helper() {
        return go_on(channel, waits);
    }
    // The runtime's child, not ours. It waits, so that our message is the first.
    let mut channel = Some(channel);
    let flags = namespaces.clone_flags | CloneFlags::CLONE_PARENT;
    let forked = sys::process::fork(flags, None, || {
        channel.take().map_or(1, |channel| go_on(channel, true))
    });
    channel.map_or(1, |channel| match forked {
        Ok(pid) => channel
            .send(&Message::Forked(pid.as_raw()), None)
            .map_or(1, |()| 0),
        Err(errno) => fail(&channel, explain_clone(errno, flags)),
    })
}

impl Child {
    /// The next message that needs an answer. A failure or death of the child is an error.
    pub fn next(
        &mut self,
        mut foreground: Option<&mut Foreground>,
    ) -> Result<(Message, Option<OwnedFd>)> {
        loop {
            match self.channel.receive()? {
                Some((Message::Warning(text), _)) => log::warn!("{text}"),
                Some((Message::Terminal, master)) => {
                    if let Some((ours, master)) = foreground.as_deref_mut().zip(master) {
                        ours.take_terminal(master)?;
                    }
                }
                Some((Message::Failed(cause), _)) => bail!(cause),
                Some(message) => return Ok(message),
                None => return Err(self.death()),
            }
        }
    }

    pub fn proceed(&mut self) -> Result<()> {
        self.channel
            .proceed()
            .map_err(|failure| self.explain(failure))
    }

    /// If the child has already failed, its reason is better than "broken pipe".
    pub fn explain(&mut self, failure: anyhow::Error) -> anyhow::Error {
        if self.channel.has_message()
            && let Err(reason) = self.next(None)
        {
            return reason;
        }
        failure
    }

    fn death(&mut self) -> anyhow::Error {
        match self.reaper.0.take().map(|pid| waitpid(pid, None)) {
            Some(Ok(WaitStatus::Signaled(_, signal, _))) => {
                anyhow!("the container's process was killed by {signal} during set-up")
            }
            _ => anyhow!("the container's process exited during set-up"),
        }
    }

    /// Lets it live on.
    pub fn release(mut self) -> Running {
        self.reaper.0 = None;
        self.process
    }
}
