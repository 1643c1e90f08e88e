//! Tells whether the host changed a path that the container changed too.
//!
//! Nothing is recorded at the start but the time: a file's change time cannot be set back, so it
//! tells afterwards whether the file was touched. When the container ends, the changed paths are
//! judged that way once and their state is saved, before `apply` itself starts to stamp things.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::io;
use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::set::{self, Set};
use super::walk::{Change, Layers};
use crate::support::files::tree::{Kind, Node, Place, Time, is_directory};

const FILE: &str = "baseline.json";

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Seen {
    /// What the container started from.
    Untouched(Node),
    Touched,
}

/// A path that is not listed did not exist on the host.
pub struct Baseline(HashMap<OsString, Seen>);

impl Baseline {
    /// As of the container's end; or as of now, if it is running or was never deleted.
    pub fn of(set: &Set, layers: &Layers, changes: &[Change]) -> Result<Baseline> {
        let (mut baseline, settled) = Baseline::load(set)?;
        if !settled {
            baseline.observe(set.record.started, layers, changes);
        }
        Ok(baseline)
    }

    /// Fixes the baseline, unless that is done.
    pub fn settle(set: &Set, layers: &Layers, changes: &[Change]) -> Result<Baseline> {
        let (mut baseline, settled) = Baseline::load(set)?;
        if !settled {
            baseline.observe(set.record.started, layers, changes);
            baseline.save(set, true)?;
        }
        Ok(baseline)
    }

    /// The container runs again, and will change more paths.
    pub fn reopen(set: &Set) -> Result<()> {
        Baseline::load(set)?.0.save(set, false)
    }

    fn load(set: &Set) -> Result<(Baseline, bool)> {
        let path = set.place.join(FILE);
        let (seen, settled): (Vec<_>, _) = if path.exists() {
            set::load(&path)?
        } else {
            Default::default()
        };
        Ok((Baseline(seen.into_iter().collect()), settled))
    }

    fn save(&self, set: &Set, settled: bool) -> Result<()> {
        set::save(
            &set.place.join(FILE),
            &(self.0.iter().collect::<Vec<_>>(), settled),
        )
    }

    /// Whether `host`, which is at `path` now, is what the container started from.
    pub fn holds(&self, path: &Path, host: Option<Node>) -> bool {
        match (self.0.get(path.as_os_str()), host) {
            (None, None) => true,
            (Some(Seen::Untouched(then)), Some(now)) => is_same(*then, now),
            _ => false,
        }
    }

    fn observe(&mut self, started: Time, layers: &Layers, changes: &[Change]) {
        let deleted = changes.iter().filter(|change| change.new.is_none());
        let mut observer = Observer {
            started,
            layers,
            deleted: deleted
                .filter_map(|change| change.old)
                .map(|old| (old.size, old.modified))
                .collect(),
            moved_directory: None,
        };
        for change in changes {
            let seen = observer.judge(change).unwrap_or(Some(Seen::Touched));
            if let Some(seen) = seen {
                self.0.entry(change.path.clone().into()).or_insert(seen);
            }
        }
    }
}

pub fn is_same(then: Node, now: Node) -> bool {
    (then.kind, then.inode, then.mode) == (now.kind, now.inode, now.mode)
        && (then.kind == Kind::Directory
            || (then.size, then.modified) == (now.size, now.modified)
                // Replacing one name of a file stamps its other names.
                && (then.hard_linked || then.changed == now.changed))
}

struct Observer<'a> {
    started: Time,
    layers: &'a Layers,
    /// The size and modification time of each deleted file, which a rename keeps.
    deleted: HashSet<(u64, Time)>,
    /// A directory that the host renamed into place, which leaves old stamps on other files.
    moved_directory: Option<&'a Path>,
}

impl<'a> Observer<'a> {
    fn judge(&mut self, change: &'a Change) -> io::Result<Option<Seen>> {
        let Some(host) = self.layers.host.node(&change.path)? else {
            return Ok((change.old.is_some() || self.was_deleted_on_host(change)?)
                .then_some(Seen::Touched));
        };
        let mut stamped = self.is_recent(host.changed);
        if self
            .moved_directory
            .is_some_and(|moved| change.path.starts_with(moved))
        {
            stamped = true;
        } else if host.kind == Kind::Directory && stamped && host.changed != host.modified {
            self.moved_directory = Some(&change.path);
        }
        let touched = match self.layers.before(change) {
            None => true,
            // A directory is only ever removed once it is empty.
            Some(_)
                if host.kind == Kind::Directory
                    && is_directory(change.old)
                    && !is_directory(change.new) =>
            {
                false
            }
            Some(before) if self.layers.has_snapshot() => {
                stamped
                    && !before.equals(Place {
                        tree: &self.layers.host,
                        path: &change.path,
                        node: host,
                    })?
            }
            Some(_) => stamped,
        };
        Ok(Some(if touched {
            Seen::Touched
        } else {
            Seen::Untouched(host)
        }))
    }

    /// A copy of a lower file, where the host has none, was renamed or linked here by the container,
    /// or else the host has deleted the original. Only the last would have stamped its directory.
    fn was_deleted_on_host(&self, change: &Change) -> io::Result<bool> {
        let renamed = |new: Node| {
            new.kind == Kind::File
                && (new.hard_linked || self.deleted.contains(&(new.size, new.modified)))
        };
        if self.layers.has_snapshot()
            || change.redirected
            || change.new.is_some_and(renamed)
            || change.lower_source.is_some()
        {
            return Ok(false);
        }
        let parent = self
            .layers
            .host
            .node(change.path.parent().unwrap_or(&change.path))?;
        Ok(parent.is_some_and(|parent| self.is_recent(parent.modified))
            && self.layers.was_copied_up(change))
    }

    fn is_recent(&self, time: Time) -> bool {
        // Some filesystems keep whole seconds.
        time >= self.started || time == (self.started.0, 0)
    }
}
