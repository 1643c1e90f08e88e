//! Keeps a look-up that failed from passing for "nothing there".

use std::cell::Cell;
use std::io;
use std::path::Path;

use anyhow::{Context, Result};
use rustix::io::Errno;

use super::files::FileId;

/// `XDEV` is how `openat2` says that a link leads out.
const ABSENT: [Errno; 5] = [
    Errno::NOENT,
    Errno::NOTDIR,
    Errno::LOOP,
    Errno::NAMETOOLONG,
    Errno::XDEV,
];

/// Takes the results of many look-ups whose answer may be "no such file". It remembers any other
/// failure, so that whatever was concluded from the answers can be refused.
#[derive(Default)]
pub struct Lookups {
    failure: Cell<Option<Errno>>,
}

impl Lookups {
    /// What the caller may not see counts as absent, since its container cannot see it either.
    pub fn found<T>(&self, result: Result<T, impl Failure>) -> Option<T> {
        match result {
            Err(failure) if failure.errno() == Some(Errno::ACCESS) => None,
            other => self.surely_found(other),
        }
    }

    /// For the project, where an earlier container may have taken a permission away to hide something.
    pub fn surely_found<T>(&self, result: Result<T, impl Failure>) -> Option<T> {
        let errno = result.as_ref().err().and_then(Failure::errno);
        if errno.is_some_and(|errno| !ABSENT.contains(&errno)) {
            self.failure.set(errno);
        }
        result.ok()
    }

    pub fn id_of(&self, path: impl AsRef<Path>) -> Option<FileId> {
        Some((&self.found(rustix::fs::stat(path.as_ref()))?).into())
    }

    pub fn ensure_certain(&self) -> Result<()> {
        let outcome = self.failure.get().map_or(Ok(()), Err);
        outcome.context("look at the files that the policy depends on")
    }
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
