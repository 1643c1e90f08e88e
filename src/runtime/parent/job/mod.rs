//! Makes a sandbox's command behave as a job of the caller's shell: the runtime stops when the
//! command stops, passes signals on, and ends as the command ended.

mod streams;
mod terminal;

use std::os::fd::AsFd;
use std::process::ExitCode;

use anyhow::{Context, Result};
use nix::sys::signal::{SigSet, Signal, kill, raise};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;
use rustix::event::{PollFd, PollFlags, poll};

use crate::plan::Plan;
use crate::runtime::child::{JobStreams, Streams};
use crate::runtime::job::{Ending, Event, Order};
use crate::support::channel::Channel;
use crate::support::process::Running;
use crate::sys;
use streams::FileInput;
use terminal::Terminal;

const OWN_GROUP: Pid = Pid::from_raw(0);

pub struct Job {
    init: Channel,
    signals: SignalFd,
    /// Apart from the others, so that it can tell whether a stop took place.
    continues: SignalFd,
    terminal: Option<Terminal>,
    input: Option<FileInput>,
}

/// How the command ended.
pub struct Conclusion {
    ending: Ending,
    /// The user pressed the key for that signal, and our terminal did not see it.
    was_typed: bool,
}

impl Job {
    /// From here on, signals wait to be passed on.
    pub(super) fn prepare(plan: &Plan) -> Result<(Streams, Self)> {
        streams::refuse_directories()?;
        SigSet::all().thread_block()?;
        let mut others = SigSet::all();
        others.remove(Signal::SIGCONT);
        let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
        let (init, control) = Channel::pair()?;
        let terminal = Terminal::of_caller()?;
        let (input, theirs) = FileInput::if_needed(plan)?.unzip();
        let streams = JobStreams {
            control,
            terminal: terminal.as_ref().map(|it| it.streams),
            input: theirs,
            passed: streams::further(plan),
        };
        let job = Self {
            init,
            signals: SignalFd::with_flags(&others, flags)?,
            continues: SignalFd::with_flags(&Signal::SIGCONT.into(), flags)?,
            terminal,
            input,
        };
        Ok((Streams::Job(streams), job))
    }

    /// Calls `start`, and returns once the whole container has ended.
    pub fn attend(
        mut self,
        init: &Running,
        start: impl FnOnce() -> Result<()>,
    ) -> Result<Conclusion> {
        if let Some(terminal) = &mut self.terminal {
            let master = self.init.receive::<Event>()?.and_then(|(_, master)| master);
            terminal.connect(master.context("the container sent no terminal")?)?;
        }
        self.run();
        self.input.take().map(FileInput::feed).transpose()?;
        start()?;
        let ending = self.follow()?;
        // Init's end takes every other process with it, and only then is all output there.
        nix::sys::wait::waitpid(Pid::from_raw(init.pid), None)?;
        self.terminal.iter_mut().for_each(Terminal::drain);
        let was_typed = matches!((ending, &self.terminal), (Ending::Killed(signal), Some(terminal)) if terminal.has_relayed(signal));
        Ok(Conclusion { ending, was_typed })
    }

    fn follow(&mut self) -> Result<Ending> {
        loop {
            let own = [
                self.init.as_fd(),
                self.signals.as_fd(),
                self.continues.as_fd(),
            ];
            let mut watched = Vec::from(own.map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN)));
            watched.extend(self.terminal.iter().flat_map(Terminal::watched));
            let patience = self.terminal.as_ref().and_then(Terminal::patience);
            rustix::io::retry_on_intr(|| poll(&mut watched, patience.as_ref()))?;
            let has_event = !watched[0].revents().is_empty();

            match self.terminal.as_mut().map(Terminal::advance) {
                Some(terminal::Progress::HungUp) => self.terminal = None,
                Some(terminal::Progress::TookKeyboard) => self.run(),
                _ => {}
            }
            if self.continues.read_signal()?.is_some() {
                self.run();
            }
            match self
                .signals
                .read_signal()?
                .map(|info| info.ssi_signo as i32)
            {
                None | Some(libc::SIGCHLD | libc::SIGURG | libc::SIGPIPE) => {}
                Some(libc::SIGWINCH) => self.terminal.iter().for_each(Terminal::resize),
                Some(signal) => self.order(Order::Signal(signal)),
            }
            if has_event {
                match self.init.receive()? {
                    Some((Event::Stopped(signal), _)) => self.mirror_stop(signal)?,
                    Some((Event::Ended(ending), _)) => return Ok(ending),
                    // Nothing else ends init before the command.
                    _ => return Ok(Ending::Killed(libc::SIGKILL)),
                }
            }
        }
    }

    /// If this fails, init has ended, which the next message says.
    fn order(&self, order: Order) {
        let _ = self.init.send(&order, None);
    }

    /// Lets the command run, in the foreground if we can give it the keyboard.
    fn run(&mut self) {
        let in_foreground = self.terminal.as_mut().is_some_and(Terminal::resume);
        self.order(Order::Run { in_foreground });
    }

    fn mirror_stop(&mut self, signal: i32) -> Result<()> {
        // With no terminal there is no job control, and whoever stopped it will continue it.
        let Some(terminal) = &mut self.terminal else {
            return Ok(());
        };
        let needs_terminal = matches!(signal, libc::SIGTTIN | libc::SIGTTOU);
        if needs_terminal && terminal.ask_for_keyboard() {
            self.run();
            return Ok(());
        }
        // A key that the raw terminal passed on would have stopped the caller's whole job.
        let stopped = if terminal.suspend() {
            OWN_GROUP
        } else {
            Pid::this()
        };
        let stop = if needs_terminal {
            Signal::try_from(signal)?
        } else {
            Signal::SIGTSTP
        };
        kill(stopped, stop)?;
        SigSet::from(stop).thread_unblock()?;
        SigSet::from(stop).thread_block()?;
        // An orphaned group does not stop, and will never get the terminal.
        if self.continues.read_signal()?.is_none() && needs_terminal {
            self.order(Order::Signal(libc::SIGHUP));
        }
        self.run();
        Ok(())
    }
}

impl Conclusion {
    pub fn is_success(&self) -> bool {
        self.ending == Ending::Exited(0)
    }

    /// Ends the runtime in the same way, since a shell tells a signal from an exit status.
    pub fn imitate(self) -> ExitCode {
        let number = match self.ending {
            Ending::Exited(status) => return status.into(),
            Ending::Killed(number) => number,
        };
        // A core file would be ours, and of no use.
        let _ = nix::sys::prctl::set_dumpable(false);
        if let Ok(signal) = Signal::try_from(number) {
            let _ = sys::process::default_action(signal);
            // A script that runs us in a loop must be interrupted as well.
            let _ = if self.was_typed {
                kill(OWN_GROUP, signal)
            } else {
                raise(signal)
            };
            let _ = SigSet::from(signal).thread_unblock();
        }
        ((128 + number) as u8).into()
    }
}
