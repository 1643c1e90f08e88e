//! Stays with a process: relays its streams and our signals, and returns its exit status.
//!
//! The process gets pipes or a terminal of its own, never the caller's files.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::thread;

use anyhow::{Context, Result};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::buffer::spare_capacity;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{WaitOptions, wait};
use rustix::stdio;
use rustix::termios::{self, OptionalActions, OutputModes, SpecialCodeIndex, Termios};

use crate::runtime::child::Streams;
use crate::runtime::child::rootfs::is_null_stream;
use crate::support::process::Running;

const BUFFER: usize = 64 * 1024;

pub struct Foreground {
    signals: SignalFd,
    input: Option<File>,
    outputs: Vec<(File, BorrowedFd<'static>)>,
    terminal: Option<File>,
}

/// Puts the caller's terminal back as it was.
struct RawMode(Termios);

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(stdio::stdin(), OptionalActions::Drain, &self.0);
    }
}

impl Foreground {
    /// From here on, signals wait to be forwarded.
    pub(super) fn prepare(terminal: bool) -> Result<(Streams, Self)> {
        // Job control of the runtime itself has to keep working.
        let mut forwarded = SigSet::all();
        [Signal::SIGTTIN, Signal::SIGTTOU]
            .into_iter()
            .for_each(|signal| forwarded.remove(signal));
        forwarded.thread_block()?;
        let signals = SignalFd::with_flags(&forwarded, SfdFlags::SFD_CLOEXEC)?;
        let mut ours = Self {
            signals,
            input: None,
            outputs: Vec::new(),
            terminal: None,
        };
        if terminal {
            return Ok((Streams::Terminal(None), ours));
        }
        let mut theirs = [None, None, None];
        for (end, stream) in
            theirs
                .iter_mut()
                .zip([stdio::stdin(), stdio::stdout(), stdio::stderr()])
        {
            if is_null_stream(stream) {
                continue;
            }
            let (reading, writing) = pipe_with(PipeFlags::CLOEXEC).context("create a pipe")?;
            // The child cannot take over a pipe from within a user namespace, and no path leads here.
            rustix::fs::fchmod(&reading, rustix::fs::Mode::from(0o666))?;
            if std::os::fd::AsRawFd::as_raw_fd(&stream) == 0 {
                (*end, ours.input) = (Some(reading), Some(writing.into()));
            } else {
                *end = Some(writing);
                ours.outputs.push((reading.into(), stream));
            }
        }
        Ok((Streams::Pipes(theirs), ours))
    }

    pub fn take_terminal(&mut self, master: OwnedFd) -> Result<()> {
        let master = File::from(master);
        // Our own terminal will be raw, and leave line ends to this one.
        if termios::isatty(stdio::stdin()) && termios::isatty(stdio::stdout()) {
            let mut modes = termios::tcgetattr(&master)?;
            modes.output_modes |= OutputModes::ONLCR;
            termios::tcsetattr(&master, OptionalActions::Now, &modes)?;
        }
        self.input = Some(master.try_clone()?);
        self.outputs.push((master.try_clone()?, stdio::stdout()));
        self.terminal = Some(master);
        self.resize();
        Ok(())
    }

    fn resize(&self) {
        let size = [stdio::stdout(), stdio::stdin(), stdio::stderr()]
            .into_iter()
            .find_map(|ours| termios::tcgetwinsize(ours).ok());
        if let Some((terminal, size)) = self.terminal.as_ref().zip(size) {
            let _ = termios::tcsetwinsize(terminal, size);
        }
    }

    /// Returns once `process` has ended and `ended` has run, and all its output is written.
    pub fn attend(mut self, process: &Running, ended: impl FnOnce()) -> Result<u8> {
        let _raw = self.terminal.as_ref().and_then(|_| raw_mode());
        let is_terminal = self.terminal.is_some();
        if let Some(input) = self.input.take() {
            // Never joined: it may wait for a key for ever.
            thread::Builder::new().spawn(move || feed(input, is_terminal))?;
        }
        let outputs = std::mem::take(&mut self.outputs);
        thread::scope(|scope| {
            for (from, to) in outputs {
                // Whatever else holds a terminal open, it is over with the process.
                let until = is_terminal.then(|| process.pidfd.as_fd());
                thread::Builder::new().spawn_scoped(scope, move || drain(from, to, until))?;
            }
            let status = self.forward_signals(process);
            ended();
            status
        })
    }

    #[expect(
        clippy::disallowed_methods,
        reason = "nix cannot report a death by a real-time signal"
    )]
    fn forward_signals(&self, process: &Running) -> Result<u8> {
        loop {
            while let Some((pid, status)) = wait(WaitOptions::NOHANG)? {
                if pid.as_raw_pid() == process.pid {
                    let signalled = status.terminating_signal().map(|signal| 128 + signal);
                    return Ok(signalled.or(status.exit_status()).unwrap_or(1) as u8);
                }
            }
            match self
                .signals
                .read_signal()?
                .map(|info| info.ssi_signo as i32)
            {
                None | Some(libc::SIGCHLD | libc::SIGURG | libc::SIGPIPE) => {}
                Some(libc::SIGWINCH) => self.resize(),
                Some(signal) => process.signal(signal)?,
            }
        }
    }
}

fn raw_mode() -> Option<RawMode> {
    let original = termios::tcgetattr(stdio::stdin()).ok()?;
    let mut raw = original.clone();
    raw.make_raw();
    if !termios::isatty(stdio::stdout()) {
        raw.output_modes = original.output_modes;
    }
    termios::tcsetattr(stdio::stdin(), OptionalActions::Now, &raw).ok()?;
    Some(RawMode(original))
}

/// Not `io::copy`: its `splice` would hold the pipe's lock while it waits for input.
pub(super) fn feed(mut to: File, is_terminal: bool) -> io::Result<()> {
    let mut buffer = Vec::with_capacity(BUFFER);
    loop {
        match read_when_ready(stdio::stdin(), &mut buffer)? {
            // A terminal cannot be closed one way, so the end of input is typed.
            [] if is_terminal => {
                return to
                    .write_all(&[termios::tcgetattr(&to)?.special_codes[SpecialCodeIndex::VEOF]]);
            }
            [] => return Ok(()),
            typed => to.write_all(typed)?,
        }
    }
}

fn drain(from: File, to: BorrowedFd, until: Option<BorrowedFd>) -> io::Result<()> {
    let mut buffer = Vec::with_capacity(BUFFER);
    loop {
        if let Some(process) = until {
            let mut watched = [
                PollFd::new(&from, PollFlags::IN),
                PollFd::new(&process, PollFlags::IN),
            ];
            poll(&mut watched, None)?;
            // The last output may have come between the two checks of one poll.
            if watched[0].revents().is_empty()
                && poll(&mut watched[..1], Some(&Default::default()))? == 0
            {
                return Ok(());
            }
        }
        let mut rest = read_when_ready(from.as_fd(), &mut buffer)?;
        if rest.is_empty() {
            return Ok(());
        }
        while !rest.is_empty() {
            rest = &rest[when_ready(to, PollFlags::OUT, || rustix::io::write(to, rest))?..];
        }
    }
}

/// Into spare capacity, so that a silent stream touches none of the buffer's pages.
fn read_when_ready<'a>(from: BorrowedFd, buffer: &'a mut Vec<u8>) -> io::Result<&'a [u8]> {
    buffer.clear();
    when_ready(from, PollFlags::IN, || {
        rustix::io::read(from, spare_capacity(buffer))
    })?;
    Ok(buffer)
}

/// The caller's streams may be non-blocking, as Node.js leaves them.
pub(super) fn when_ready(
    stream: BorrowedFd,
    ready: PollFlags,
    mut transfer: impl FnMut() -> rustix::io::Result<usize>,
) -> io::Result<usize> {
    loop {
        match transfer() {
            Err(rustix::io::Errno::AGAIN | rustix::io::Errno::INTR) => {
                poll(&mut [PollFd::new(&stream, ready)], None)?;
            }
            done => return Ok(done?),
        }
    }
}
