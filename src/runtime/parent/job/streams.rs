//! Which of the caller's descriptors a sandbox's command inherits.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Result, ensure};
use rustix::fs::{FileType, Mode};
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::stdio;

use crate::plan::Plan;
use crate::runtime::parent::foreground::feed;
use crate::spec::items;
use crate::support::files;
use crate::sys;

fn kind(file: impl AsFd) -> Option<FileType> {
    Some(files::kind(&rustix::fs::fstat(file).ok()?))
}

/// Paths can start from a directory's descriptor, and would lead to all of the host.
pub fn refuse_directories() -> Result<()> {
    let streams = [stdio::stdin(), stdio::stdout(), stdio::stderr()];
    ensure!(
        streams
            .iter()
            .all(|it| kind(it) != Some(FileType::Directory)),
        "a standard stream is a directory; to give the command a directory, use --mount"
    );
    Ok(())
}

/// Without Landlock, `/proc/self/fd` would let the command write a file that it got for reading.
fn could_be_reopened(file: impl AsFd, plan: &Plan) -> bool {
    let confinement = &plan.confinement;
    confinement.is_hardened()
        && !confinement.landlock.files
        && kind(file) == Some(FileType::RegularFile)
}

/// The pipes and files that the caller's shell redirected: 3 to 9, and those that an argument names,
/// as `<(command)` does. Others are more likely leaks from an editor or a terminal.
pub fn further(plan: &Plan) -> Vec<OwnedFd> {
    let named = items(plan.spec.process.args())
        .iter()
        .filter_map(|argument| {
            let (before, number) = argument.rsplit_once("/fd/")?;
            (before.ends_with("/dev") || before.ends_with("/proc/self"))
                .then(|| number.parse().ok())?
        });
    let numbers: std::collections::BTreeSet<i32> = named.chain(3..=9).collect();
    let inherited = numbers
        .into_iter()
        .filter_map(sys::descriptors::take_inherited);
    let is_safe = |file: &OwnedFd| {
        matches!(kind(file), Some(FileType::Fifo | FileType::RegularFile))
            && !could_be_reopened(file, plan)
    };
    inherited.filter(is_safe).collect()
}

/// A pipe through which the command reads a file that it must not get itself.
pub struct FileInput(File);

impl FileInput {
    /// Also returns the command's end.
    pub fn if_needed(plan: &Plan) -> Result<Option<(Self, OwnedFd)>> {
        if !could_be_reopened(stdio::stdin(), plan) {
            return Ok(None);
        }
        let (reading, writing) = pipe_with(PipeFlags::CLOEXEC)?;
        rustix::fs::fchmod(&reading, Mode::from(0o666))?;
        Ok(Some((Self(writing.into()), reading)))
    }

    pub fn feed(self) -> Result<()> {
        std::thread::Builder::new().spawn(move || feed(self.0, false))?;
        Ok(())
    }
}
