//! PID 1 of a sandbox. The kernel gives PID 1 no signal that it does not handle, and every orphan,
//! so the command runs as its child.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::AsFd;

use anyhow::{Context, Result, bail};
use caps::CapSet;
use nix::sched::CloneFlags;
use nix::sys::signal::{SigSet, Signal, killpg};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{Pid, setpgid, tcgetpgrp, tcsetpgrp};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::WaitOptions;
use rustix::stdio;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use crate::runtime::job::{Ending, Event, Order};
use crate::support::channel::Channel;
use crate::sys;

const OWN: Pid = Pid::from_raw(1);

/// A terminal sends these to a whole job. Any other signal is for the command alone.
const FOR_THE_GROUP: [Signal; 7] = [
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTSTP,
    Signal::SIGTTIN,
    Signal::SIGTTOU,
    Signal::SIGCONT,
];

const CALLS: &[libc::c_long] = &[
    libc::SYS_brk,
    libc::SYS_close,
    libc::SYS_exit_group,
    libc::SYS_ioctl,
    libc::SYS_kill,
    libc::SYS_ppoll,
    libc::SYS_read,
    libc::SYS_recvfrom,
    libc::SYS_recvmsg,
    libc::SYS_restart_syscall,
    libc::SYS_wait4,
    libc::SYS_write,
];

struct Init<'a> {
    runtime: &'a Channel,
    terminal: Option<File>,
    command: Pid,
    /// The group that gets the terminal back. A shell may have given it to one of its own jobs.
    foreground: Pid,
}

/// Runs `command` in a child, and returns once that has ended. Every signal must be blocked.
pub fn run(runtime: &Channel, has_terminal: bool, command: impl FnOnce() -> i32) -> Result<()> {
    let terminal = has_terminal.then(|| File::open("/dev/tty")).transpose()?;
    let Some((Order::Run { in_foreground }, _)) = runtime.receive()? else {
        bail!("the runtime went away");
    };
    let become_job = || -> Result<()> {
        // This is the one that puts init out of reach; see `identity::assume`.
        caps::clear(None, CapSet::Permitted)?;
        setpgid(Pid::from_raw(0), Pid::from_raw(0))?;
        if let (Some(terminal), true) = (&terminal, in_foreground) {
            tcsetpgrp(terminal, Pid::this())?;
        }
        Ok(SigSet::empty().thread_set_mask()?)
    };
    let start = || become_job().map_or(1, |()| command());
    let command =
        sys::process::fork(CloneFlags::empty(), None, start).context("start the command")?;
    // Whichever of the two comes first, the group exists before anything is sent to it.
    let _ = setpgid(command, command);

    // A reader must see the end of a pipe once the command has closed it.
    let null = File::open("/dev/null")?;
    [stdio::dup2_stdin, stdio::dup2_stdout]
        .iter()
        .try_for_each(|replace| replace(&null))?;
    let mut needed = vec![runtime.as_fd(), null.as_fd()];
    needed.extend(terminal.as_ref().map(AsFd::as_fd));
    sys::descriptors::close_all_from(3, &needed)?;
    let signals = SignalFd::with_flags(&SigSet::all(), SfdFlags::SFD_NONBLOCK)?;
    seccompiler::apply_filter(&filter()?)?;
    let foreground = command;
    Init {
        runtime,
        terminal,
        command,
        foreground,
    }
    .serve(&signals)
}

fn filter() -> Result<BpfProgram> {
    let calls: BTreeMap<_, _> = CALLS.iter().map(|&call| (call, Vec::new())).collect();
    let otherwise = SeccompAction::Errno(libc::ENOSYS as u32);
    let architecture = std::env::consts::ARCH.try_into()?;
    Ok(SeccompFilter::new(calls, otherwise, SeccompAction::Allow, architecture)?.try_into()?)
}

impl Init<'_> {
    fn serve(mut self, signals: &SignalFd) -> Result<()> {
        loop {
            let mut watched = [signals.as_fd(), self.runtime.as_fd()]
                .map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN));
            rustix::io::retry_on_intr(|| poll(&mut watched, None))?;
            if !watched[1].revents().is_empty() {
                match self.runtime.receive()? {
                    Some((Order::Run { in_foreground }, _)) => self.resume(in_foreground),
                    Some((Order::Signal(signal), _)) => self.pass_on(signal),
                    None => return Ok(()),
                }
            }
            match signals.read_signal()?.map(|info| info.ssi_signo as i32) {
                Some(libc::SIGCHLD) if self.reap()? => return Ok(()),
                None | Some(libc::SIGCHLD | libc::SIGWINCH | libc::SIGPIPE) => {}
                Some(signal) => self.pass_on(signal),
            }
        }
    }

    /// Returns whether the command has ended.
    #[expect(
        clippy::disallowed_methods,
        reason = "nix cannot report a death by a real-time signal"
    )]
    fn reap(&self) -> Result<bool> {
        while let Some((pid, status)) =
            rustix::process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED)?
        {
            if pid.as_raw_pid() != self.command.as_raw() {
                continue;
            }
            let event = match (status.stopping_signal(), status.terminating_signal()) {
                (Some(signal), _) => Event::Stopped(signal),
                (_, Some(signal)) => Event::Ended(Ending::Killed(signal)),
                _ => Event::Ended(Ending::Exited(status.exit_status().unwrap_or(1) as u8)),
            };
            self.runtime.send(&event, None)?;
            if let Event::Ended(_) = event {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Sending fails only if nobody is left to receive it.
    fn pass_on(&self, signal: i32) {
        let _ = match FOR_THE_GROUP.into_iter().find(|it| *it as i32 == signal) {
            Some(signal) => killpg(self.command, signal),
            None => sys::process::kill(self.command.as_raw(), signal),
        };
    }

    fn resume(&mut self, in_foreground: bool) {
        if let Some(terminal) = &self.terminal {
            if let Ok(group) = tcgetpgrp(terminal)
                && group != OWN
            {
                self.foreground = group;
            }
            let group = if in_foreground { self.foreground } else { OWN };
            let _ = tcsetpgrp(terminal, group).or_else(|_| tcsetpgrp(terminal, self.command));
        }
        self.pass_on(libc::SIGCONT);
    }
}
