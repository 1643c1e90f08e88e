//! Keeps a look-up that failed from passing for "nothing there".
//!
//! The policy asks many questions whose answer may be "no such file". Any other failure is
//! noted here, and [`certain`] then refuses whatever was concluded from the answers.

use std::cell::Cell;
use std::io;

use anyhow::{Context, Result};
use rustix::io::Errno;

thread_local! {
    static FAILURE: Cell<Option<Errno>> = const { Cell::new(None) };
}

/// `XDEV` is how `openat2` says that a link leads out.
const ABSENT: [Errno; 5] = [
    Errno::NOENT,
    Errno::NOTDIR,
    Errno::LOOP,
    Errno::NAMETOOLONG,
    Errno::XDEV,
];

pub fn certain<T>(conclude: impl FnOnce() -> Result<T>) -> Result<T> {
    let earlier = FAILURE.take();
    let conclusion = conclude();
    match FAILURE.replace(earlier) {
        Some(errno) => Err(errno).context("look at the files that the policy depends on"),
        None => conclusion,
    }
}

pub trait Lookup<T> {
    /// What the caller may not see counts as absent, since its container cannot see it either.
    fn found(self) -> Option<T>;
    /// For the project, where an earlier container may have taken a permission away to hide something.
    fn surely_found(self) -> Option<T>;
}

/// Not through `anyhow`, which may capture a backtrace for each of the many files that are absent.
pub trait Failure {
    fn errno(&self) -> Option<Errno>;
}

impl Failure for Errno {
    fn errno(&self) -> Option<Errno> {
        Some(*self)
    }
}

impl Failure for io::Error {
    fn errno(&self) -> Option<Errno> {
        Errno::from_io_error(self)
    }
}

impl Failure for anyhow::Error {
    fn errno(&self) -> Option<Errno> {
        self.downcast_ref()
            .copied()
            .or_else(|| self.downcast_ref::<io::Error>()?.errno())
    }
}

impl<T, E: Failure> Lookup<T> for Result<T, E> {
    fn found(self) -> Option<T> {
        match self {
            Err(failure) if failure.errno() == Some(Errno::ACCESS) => None,
            other => other.surely_found(),
        }
    }

    fn surely_found(self) -> Option<T> {
        let errno = self.as_ref().err().and_then(Failure::errno);
        if errno.is_some_and(|errno| !ABSENT.contains(&errno)) {
            FAILURE.set(errno);
        }
        self.ok()
    }
}

pub fn id_of(path: impl AsRef<std::path::Path>) -> Option<crate::support::files::FileId> {
    Some((&rustix::fs::stat(path.as_ref()).found()?).into())
}
