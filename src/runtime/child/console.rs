//! The process's standard streams.

use std::os::fd::{AsFd, BorrowedFd, IntoRawFd, OwnedFd};
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result};
use libcontainer::syscall::syscall::create_syscall;
use libcontainer::tty::{PtyMaster, setup_console};
use rustix::fs::Uid;
use rustix::stdio;

use super::rootfs::Root;
use super::{Init, Role};
use crate::runtime::child::rootfs;
use crate::runtime::job::Event;
use crate::runtime::message::Message;
use crate::support::channel::Channel;

pub enum Streams {
    /// The runtime's own.
    Inherited,
    /// The child's ends. A stream without one is the null device.
    Pipes([Option<OwnedFd>; 3]),
    /// A new terminal. Its master goes to this socket, or else to the runtime.
    Terminal(Option<UnixStream>),
    /// The runtime's own, but for its terminal. The process becomes the command's init.
    Job(JobStreams),
}

pub struct JobStreams {
    pub control: Channel,
    /// If the caller has a terminal, which of the three streams are one. They get a new terminal.
    pub terminal: Option<[bool; 3]>,
    /// Takes the place of the standard input.
    pub input: Option<OwnedFd>,
    /// Further descriptors of the caller's, which keep their numbers.
    pub passed: Vec<OwnedFd>,
}

impl JobStreams {
    fn connect(&self) -> Result<()> {
        self.input.iter().try_for_each(stdio::dup2_stdin)?;
        let Some(is_terminal) = self.terminal else {
            return Ok(());
        };
        let streams = [stdio::stdin(), stdio::stdout(), stdio::stderr()];
        let inherited = streams.map(|stream| stream.try_clone_to_owned());
        let master = setup_console(create_syscall().as_ref(), None, false, None);
        if let PtyMaster::Foreground(master) = master.context("set up the terminal")? {
            self.control.send(&Event::Terminal, Some(master.as_fd()))?;
        }
        let restorers = [stdio::dup2_stdin, stdio::dup2_stdout, stdio::dup2_stderr];
        for ((stream, restore), is_terminal) in
            inherited.into_iter().zip(restorers).zip(is_terminal)
        {
            if !is_terminal {
                restore(stream?)?;
            }
        }
        Ok(())
    }
}

impl Streams {
    pub fn job(&self) -> Option<&JobStreams> {
        match self {
            Self::Job(job) => Some(job),
            _ => None,
        }
    }

    /// The inode of each stream that is a pipe.
    pub fn pipes(&self) -> [Option<u64>; 3] {
        let streams = match self {
            Self::Inherited => [stdio::stdin(), stdio::stdout(), stdio::stderr()].map(Some),
            Self::Pipes(ends) => ends.each_ref().map(|end| end.as_ref().map(AsFd::as_fd)),
            Self::Terminal(_) | Self::Job(_) => [None; 3],
        };
        streams.map(|stream| {
            let stat = rustix::fs::fstat(stream?).ok()?;
            (crate::support::files::kind(&stat) == rustix::fs::FileType::Fifo)
                .then_some(stat.st_ino)
        })
    }

    pub fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        match self {
            Self::Inherited => Vec::new(),
            Self::Pipes(ends) => ends.iter().flatten().map(AsFd::as_fd).collect(),
            Self::Terminal(socket) => socket.iter().map(AsFd::as_fd).collect(),
            Self::Job(job) => {
                let files = job.input.iter().chain(&job.passed).map(AsFd::as_fd);
                files.chain([job.control.as_fd()]).collect()
            }
        }
    }
}

/// After the change of root, so that a terminal comes from the container's own devpts
/// (CVE-2025-52565).
pub fn connect(init: &Init, root: &Root, runtime: &Channel) -> Result<()> {
    let process = &init.process();
    match init.streams {
        Streams::Inherited => {}
        Streams::Job(job) => job.connect()?,
        Streams::Pipes([input, output, errors]) => {
            input.iter().try_for_each(stdio::dup2_stdin)?;
            output.iter().try_for_each(stdio::dup2_stdout)?;
            errors.iter().try_for_each(stdio::dup2_stderr)?;
        }
        Streams::Terminal(socket) => {
            let socket = socket
                .as_ref()
                .map(UnixStream::try_clone)
                .transpose()?
                .map(IntoRawFd::into_raw_fd);
            let is_console = matches!(init.role, Role::First(_));
            let master = setup_console(
                create_syscall().as_ref(),
                socket,
                is_console,
                process.console_size(),
            )
            .context("set up the terminal")?;
            if let PtyMaster::Foreground(master) = master {
                runtime.send(&Message::Terminal, Some(master.as_fd()))?;
            }
        }
    }
    rootfs::reopen_null_streams(root)?;

    // Only their owner can open them again, as `> /dev/stdout` does.
    let user = Uid::from_raw(process.user().uid());
    for stream in [stdio::stdin(), stdio::stdout(), stdio::stderr()] {
        let stat = rustix::fs::fstat(stream)?;
        // A file that the caller redirected to stays the caller's under a hardened profile.
        let is_pipe = crate::support::files::kind(&stat) == rustix::fs::FileType::Fifo;
        let is_callers_own = match init.streams {
            Streams::Inherited => init.plan.confinement.is_hardened() && !is_pipe,
            Streams::Job(_) => !is_pipe && !rustix::termios::isatty(stream),
            _ => false,
        };
        if stat.st_uid != user.as_raw() && !is_callers_own && !rootfs::is_null_stream(stream) {
            // Not ours to give away, in a user namespace or on a read-only mount.
            let _ = rustix::fs::fchown(stream, Some(user), None);
        }
    }
    Ok(())
}
