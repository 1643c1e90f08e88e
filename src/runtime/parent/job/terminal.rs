//! Relays between the caller's terminal and the container's own, so that nothing inside can type
//! into the caller's, or read it from the background.
//!
//! The command is in the foreground of its terminal only while we have the keyboard, which means that
//! the caller's terminal is raw and we read it. In a pipeline we leave the keyboard to the others until
//! the command wants it. The kernel tells us of that by stopping the command.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::FileType;
use rustix::io::Errno;
use rustix::stdio;
use rustix::termios::{self, LocalModes, OptionalActions, OutputModes, SpecialCodeIndex, Termios};

use crate::runtime::parent::foreground::when_ready;
use crate::support::files;

/// How long a typed line must lie unread before we take it to be meant for the command.
const UNCLAIMED: Duration = Duration::from_millis(150);

pub enum Progress {
    Relayed,
    TookKeyboard,
    HungUp,
}

pub struct Terminal {
    /// Which of the standard streams are a terminal.
    pub streams: [bool; 3],
    keyboard: OwnedFd,
    screen: OwnedFd,
    master: Option<OwnedFd>,
    wants_keyboard: bool,
    /// The modes to put back, while we have the keyboard.
    saved: Option<Termios>,
    /// What was typed, and the container's terminal has no room for yet.
    typed: Vec<u8>,
    last_key: Option<u8>,
    /// Whether the caller's terminal does so even while it is raw.
    translates_line_ends: bool,
    /// When to look at the keyboard again, and whether a line was waiting at the last look.
    next_look: Option<(Instant, bool)>,
}

fn is_ready(file: impl AsFd) -> PollFlags {
    let mut watched = [PollFd::new(&file, PollFlags::IN)];
    let _ = poll(&mut watched, Some(&Timespec::default()));
    watched[0].revents()
}

fn is_read_by_line(terminal: impl AsFd) -> bool {
    let modes = termios::tcgetattr(terminal);
    modes.is_ok_and(|it| {
        it.local_modes
            .contains(LocalModes::ICANON | LocalModes::ECHO)
    })
}

impl Terminal {
    pub fn of_caller() -> Result<Option<Self>> {
        let [input, output, errors] = [stdio::stdin(), stdio::stdout(), stdio::stderr()];
        let controlling = File::options().read(true).write(true).open("/dev/tty").ok();
        let controlling = controlling.as_ref().map(AsFd::as_fd);
        let first = |candidates: [Option<BorrowedFd>; 4]| {
            let found = candidates
                .into_iter()
                .flatten()
                .find(|it| termios::isatty(it));
            found.map(|it| it.try_clone_to_owned()).transpose()
        };
        let keyboard = first([Some(input), controlling, Some(output), Some(errors)])?;
        let screen = first([Some(output), Some(errors), controlling, Some(input)])?;
        let (Some(keyboard), Some(screen)) = (keyboard, screen) else {
            return Ok(None);
        };
        let kind = files::kind(&rustix::fs::fstat(output)?);
        let is_in_a_pipeline = matches!(kind, FileType::Fifo | FileType::Socket);
        // Another program may have the keyboard already, or the next command may have been typed.
        let is_free = is_read_by_line(&keyboard) && is_ready(&keyboard).is_empty();
        Ok(Some(Self {
            streams: [input, output, errors].map(termios::isatty),
            keyboard,
            screen,
            master: None,
            wants_keyboard: termios::isatty(input) && !is_in_a_pipeline && is_free,
            saved: None,
            typed: Vec::new(),
            last_key: None,
            translates_line_ends: true,
            next_look: None,
        }))
    }

    /// Gives the container's terminal the modes and the size of the caller's.
    pub fn connect(&mut self, master: OwnedFd) -> Result<()> {
        let mut modes = termios::tcgetattr(&master)?;
        modes.output_modes |= OutputModes::ONLCR;
        // Otherwise its modes may be those of a shell's line editor, or of a pager.
        if self.is_ours() && is_read_by_line(&self.keyboard) {
            modes = termios::tcgetattr(&self.keyboard)?;
        }
        termios::tcsetattr(&master, OptionalActions::Now, &modes)?;
        rustix::io::ioctl_fionbio(&master, true)?;
        self.master = Some(master);
        Ok(())
    }

    pub fn resize(&self) {
        if let (Some(master), Ok(size)) = (&self.master, termios::tcgetwinsize(&self.screen)) {
            let _ = termios::tcsetwinsize(master, size);
        }
    }

    /// A terminal that does not control us has no background.
    fn is_ours(&self) -> bool {
        termios::tcgetpgrp(&self.keyboard).map_or(true, |group| group == rustix::process::getpgrp())
    }

    /// Returns whether `resume` will get the keyboard.
    pub fn ask_for_keyboard(&mut self) -> bool {
        self.wants_keyboard = true;
        self.is_ours()
    }

    /// Takes the keyboard if the command wants it and our job may have it. Returns whether we have it.
    pub fn resume(&mut self) -> bool {
        self.resize();
        if !self.wants_keyboard || !self.is_ours() {
            self.saved = None;
            return false;
        }
        self.saved = self
            .saved
            .take()
            .or_else(|| termios::tcgetattr(&self.keyboard).ok());
        let Some(saved) = &self.saved else {
            return false;
        };
        let mut raw = saved.clone();
        raw.make_raw();
        if self.translates_line_ends {
            raw.output_modes = saved.output_modes;
        }
        termios::tcsetattr(&self.keyboard, OptionalActions::Now, &raw).is_ok()
    }

    /// Other programs may write to the caller's screen too, and expect it to translate their line ends.
    /// So it stops only while the command has its own terminal do none.
    fn follow_output_modes(&mut self) {
        let translating = OutputModes::OPOST | OutputModes::ONLCR;
        let inner = self
            .master
            .as_ref()
            .and_then(|it| termios::tcgetattr(it).ok());
        let wanted =
            !self.streams[1] || inner.is_none_or(|it| it.output_modes.contains(translating));
        if self.saved.is_some() && wanted != self.translates_line_ends {
            self.translates_line_ends = wanted;
            self.resume();
        }
    }

    /// Gives the keyboard back. Returns whether we had it.
    pub fn suspend(&mut self) -> bool {
        self.drain();
        let saved = self.saved.take();
        // If it is no longer raw, somebody else has put it back, to older modes than we saw.
        if let Some(modes) = &saved
            && self.is_ours()
            && !is_read_by_line(&self.keyboard)
        {
            let _ = termios::tcsetattr(&self.keyboard, OptionalActions::Drain, modes);
        }
        saved.is_some()
    }

    /// Whether the last key was the one that sends `signal`.
    pub fn has_relayed(&self, signal: i32) -> bool {
        let index = match signal {
            libc::SIGINT => SpecialCodeIndex::VINTR,
            libc::SIGQUIT => SpecialCodeIndex::VQUIT,
            _ => return false,
        };
        self.saved
            .as_ref()
            .is_some_and(|modes| Some(modes.special_codes[index]) == self.last_key)
    }

    pub fn watched(&self) -> Vec<PollFd<'_>> {
        let may_read = self.saved.is_some() || (self.streams[0] && self.next_look.is_none());
        let mut keyboard = PollFlags::empty();
        keyboard.set(PollFlags::IN, may_read && self.typed.is_empty());
        let mut master = PollFlags::IN;
        master.set(PollFlags::OUT, !self.typed.is_empty());
        let mut watched = vec![PollFd::new(&self.keyboard, keyboard)];
        watched.extend(self.master.iter().map(|it| PollFd::new(it, master)));
        watched
    }

    pub fn patience(&self) -> Option<Timespec> {
        self.next_look?
            .0
            .saturating_duration_since(Instant::now())
            .try_into()
            .ok()
    }

    /// Moves what can be moved. Only a write to the caller's screen may wait.
    pub fn advance(&mut self) -> Progress {
        self.show();
        let ready = is_ready(&self.keyboard);
        if ready.intersects(PollFlags::HUP | PollFlags::ERR) {
            return Progress::HungUp;
        }
        if self.saved.is_none() {
            return self.look_for_unclaimed_line(ready.contains(PollFlags::IN));
        }
        self.next_look = None;
        if ready.contains(PollFlags::IN) && self.typed.is_empty() {
            let mut keys = [0; 4096];
            match rustix::io::read(&self.keyboard, &mut keys) {
                Ok(length) => self.typed.extend(&keys[..length]),
                // Our job has been put into the background.
                Err(Errno::IO) => self.saved = None,
                Err(_) => {}
            }
            self.last_key = self.typed.last().copied();
        }
        if let (Some(master), false) = (&self.master, self.typed.is_empty()) {
            let taken = rustix::io::write(master, &self.typed).unwrap_or(0);
            self.typed.drain(..taken);
        }
        Progress::Relayed
    }

    /// A command that polls its input, as Node.js does, is never stopped for reading it. A pager's
    /// keys and a password are not echoed, so they are never taken.
    fn look_for_unclaimed_line(&mut self, has_input: bool) -> Progress {
        let was_waiting = match self.next_look {
            Some((due, _)) if Instant::now() < due => return Progress::Relayed,
            other => other.is_some_and(|(_, was_waiting)| was_waiting),
        };
        let is_waiting =
            has_input && self.streams[0] && self.is_ours() && is_read_by_line(&self.keyboard);
        if was_waiting && is_waiting {
            (self.wants_keyboard, self.next_look) = (true, None);
            return Progress::TookKeyboard;
        }
        self.next_look = has_input.then(|| (Instant::now() + UNCLAIMED, is_waiting));
        Progress::Relayed
    }

    /// Shows one piece of output, and returns whether there was any.
    fn show(&mut self) -> bool {
        let mut buffer = [0; 8192];
        let Some(Ok(length @ 1..)) = self
            .master
            .as_ref()
            .map(|it| rustix::io::read(it, &mut buffer))
        else {
            return false;
        };
        let mut output = buffer[..length].to_vec();
        self.follow_output_modes();
        if self.saved.is_none() || self.translates_line_ends {
            output.dedup_by(|next, kept| {
                let is_line_end = (*kept, *next) == (b'\r', b'\n');
                *kept = if is_line_end { b'\n' } else { *kept };
                is_line_end
            });
        }
        let mut rest = &output[..];
        while !rest.is_empty()
            && let Ok(written) = when_ready(self.screen.as_fd(), PollFlags::OUT, || {
                rustix::io::write(&self.screen, rest)
            })
        {
            rest = &rest[written..];
        }
        true
    }

    /// Shows what the container's terminal holds, which is at most 64 KiB unless something still writes.
    pub fn drain(&mut self) {
        (0..64).all(|_| self.show());
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.suspend();
    }
}
