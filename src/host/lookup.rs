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

fn note<T>(result: Result<T>, also_absent: Option<Errno>) -> Option<T> {
    let failure = match result {
        Ok(found) => return Some(found),
        Err(failure) => failure,
    };
    let errno = failure.downcast_ref::<Errno>().copied();
    let errno = errno.or_else(|| Errno::from_io_error(failure.downcast_ref::<io::Error>()?));
    if errno.is_some_and(|errno| !ABSENT.contains(&errno)) && errno != also_absent {
        FAILURE.set(errno);
    }
    None
}

impl<T, E: Into<anyhow::Error>> Lookup<T> for Result<T, E> {
    fn found(self) -> Option<T> {
        note(self.map_err(Into::into), Some(Errno::ACCESS))
    }

    fn surely_found(self) -> Option<T> {
        note(self.map_err(Into::into), None)
    }
}

pub fn id_of(path: impl AsRef<std::path::Path>) -> Option<crate::files::FileId> {
    Some((&rustix::fs::stat(path.as_ref()).found()?).into())
}
