//! Scans a whole project, and makes its snapshot in the same pass.

mod file;
mod listing;

use std::path::Path;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use anyhow::{Context, Result, anyhow};

use super::Masker;
use super::known::Known;
use super::progress::Progress;
use super::report::Report;
use super::snapshot::Snapshot;
use super::values::Care;
use crate::support::escape::quoted;
use crate::support::files::tree::Tree;
use file::{Outcome, Shared, Worker};
use listing::{Entry, Listing};

/// A text file is scanned in memory, so a larger one is hidden instead.
pub const MAX_TEXT_BYTES: usize = 32 << 20;

const MAX_THREADS: usize = 12;
/// Neighbours in the listing share a directory, and so a lock in the kernel.
const BATCH: usize = 64;

pub struct Scan<'a> {
    /// The project's canonical path.
    pub project: &'a Path,
    pub masker: &'a Masker,
    pub hide_git_dir: bool,
}

impl Scan<'_> {
    /// What a snapshot would hide. Writes nothing.
    pub fn preview(&self) -> Result<Report> {
        self.run(None)
    }

    /// Fills the empty directory `into` with the project as a container may see it.
    pub fn snapshot(&self, into: &Path) -> Result<Report> {
        let tree = Tree::at(into)?;
        self.run(Some(&Snapshot::new(&tree)))
    }

    fn run(&self, snapshot: Option<&Snapshot>) -> Result<Report> {
        let project = Tree::at(self.project)?;
        let progress = Progress::new();
        let listing = Listing::read(self, &project, &progress)?;
        let copying = |path: &Path| format!("copy {} to the snapshot", quoted(path));
        if let Some(snapshot) = snapshot {
            // The first is the root.
            for (path, _) in listing.directories.iter().skip(1) {
                snapshot.directory(path).with_context(|| copying(path))?;
            }
        }

        // The files that exist to hold secrets go first, so that copies of their secrets are found in the rest.
        let (stores, others): (Vec<_>, Vec<_>) = listing
            .files
            .iter()
            .partition(|entry| entry.format.care == Care::Eager);
        let mut shared = Shared {
            masker: self.masker,
            project: &project,
            snapshot,
            known: None,
            large_buffer: Default::default(),
        };
        let mut outcome = in_parallel(&shared, &stores, &progress)?;
        shared.known = Known::new(&outcome.distinctive)?;
        outcome.absorb(in_parallel(&shared, &others, &progress)?);

        if let Some(snapshot) = snapshot {
            for link in &listing.links {
                snapshot
                    .link(&link.path, &link.target, &link.stat)
                    .with_context(|| copying(&link.path))?;
            }
            for (path, stat) in listing.directories.iter().rev() {
                snapshot
                    .finish_directory(path, stat)
                    .with_context(|| copying(path))?;
            }
        }
        let mut report = outcome.report;
        report.hidden.extend(listing.hidden);
        report.hidden.sort_by(|a, b| a.path.cmp(&b.path));
        report.redacted.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(report)
    }
}

fn threads() -> usize {
    thread::available_parallelism().map_or(1, |cores| cores.get().min(MAX_THREADS))
}

fn in_parallel(shared: &Shared, entries: &[&Entry], progress: &Progress) -> Result<Outcome> {
    let next = AtomicUsize::new(0);
    let work = || -> Result<Outcome> {
        let mut worker = Worker::new(shared);
        while let Some(batch) = entries.chunks(BATCH).nth(next.fetch_add(1, Relaxed)) {
            for entry in batch {
                worker.scan(entry).with_context(|| {
                    next.store(entries.len(), Relaxed);
                    format!("copy {} to the snapshot", quoted(&entry.path))
                })?;
                progress.finished_one();
            }
        }
        Ok(worker.outcome)
    };
    thread::scope(|scope| {
        let helpers: Vec<_> = (1..threads().min(entries.len().div_ceil(BATCH)))
            .filter_map(|_| thread::Builder::new().spawn_scoped(scope, work).ok())
            .collect();
        let mut all = work();
        for helper in helpers {
            let outcome = helper
                .join()
                .unwrap_or_else(|_| Err(anyhow!("a scanning thread failed")));
            all = all.and_then(|mut all| outcome.map(|outcome| all.absorb(outcome)).map(|()| all));
        }
        all
    })
}
