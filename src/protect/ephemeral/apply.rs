//! Writes a set's changes to the real project.
//!
//! There is no journal. Each path changes in one step, and a change that the project already has is
//! no change, so running `apply` again finishes what an interruption left.

use std::collections::HashSet;
use std::io;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rustix::io::Errno;

use super::baseline::Baseline;
use super::flatten::flatten;
use super::review::{Item, Obstacle, Review};
use super::set::DRAFT;
use super::set::{self, Set};
use super::walk::{Change, Layers};
use super::write::Slot;
use crate::support::escape::quoted;
use crate::support::files::tree::{Tree, cause, is_directory};

#[derive(Default)]
pub struct Selection<'a> {
    /// Files or directories, relative to the project or absolute. None means all.
    pub paths: &'a [PathBuf],
    /// Prefer the container's side where the host changed a path too.
    pub force: bool,
}

pub struct Applied {
    /// The selected changes: written, but for those with an obstacle.
    pub review: Review,
    /// Whether the set still holds changes. If not, it is gone.
    pub kept: bool,
}

impl Set {
    pub fn apply(&self, selection: &Selection) -> Result<Applied> {
        let _lock = set::lock(&self.place)?;
        self.ensure_stopped()?;
        ensure!(
            !selection.paths.is_empty() || !self.was_cut_off(),
            "the machine went down while this container ran, so its files may be cut short; \
             read `construct-runc diff {}`, then name the paths to apply, or . for all",
            quoted(self.id())
        );
        let layers = Layers::open(self)?;
        let mut changes = layers.walk();
        let wanted = selection
            .paths
            .iter()
            .map(|path| self.relative(path, &changes))
            .collect::<Result<Vec<_>>>()?;
        let baseline = Baseline::settle(self, &layers, &changes)?;
        if flatten(&layers, &changes)? {
            changes = layers.walk();
        }
        clear_drafts(&layers.host, &changes);

        let mut review = Review::new(self, layers, changes, &baseline);
        let all = review.items.len();
        review.select(&wanted);
        for item in &mut review.items {
            item.obstacle
                .take_if(|obstacle| selection.force && obstacle.yields_to_force());
        }
        review.hold_incomplete_histories();
        review.write();

        let kept =
            review.items.len() < all || review.items.iter().any(|item| item.obstacle.is_some());
        if !kept {
            // The set is the only other copy.
            let project = review.layers.host.open_directory(Path::new(""))?;
            rustix::fs::syncfs(project)
                .with_context(|| format!("sync {}", quoted(self.project())))?;
            set::erase(&self.place)?;
        }
        Ok(Applied { review, kept })
    }

    fn relative(&self, given: &Path, changes: &[Change]) -> Result<PathBuf> {
        let mut path = PathBuf::new();
        for part in given
            .strip_prefix(self.project())
            .unwrap_or(given)
            .components()
        {
            match part {
                Component::Normal(name) => path.push(name),
                Component::CurDir => {}
                _ => bail!(
                    "{} is not a path within the project {}",
                    quoted(given),
                    quoted(self.project())
                ),
            }
        }
        ensure!(
            !given.as_os_str().is_empty()
                && changes.iter().any(|change| change.path.starts_with(&path)),
            "the set has no change at {}; paths are relative to the project, as `construct-runc changes {}` lists them",
            quoted(given),
            quoted(self.id())
        );
        Ok(path)
    }
}

/// An interrupted run may have left one.
fn clear_drafts(host: &Tree, changes: &[Change]) {
    let directories: HashSet<_> = changes
        .iter()
        .filter_map(|change| change.path.parent())
        .collect();
    for draft in directories
        .into_iter()
        .map(|directory| directory.join(DRAFT))
    {
        if matches!(host.node(&draft), Ok(Some(_))) {
            let _ = Slot::open(host, &draft).and_then(|slot| slot.clear_draft());
        }
    }
}

impl Review {
    /// Keeps what lies under `paths`, the other halves of renames, and the new directories that those need.
    fn select(&mut self, paths: &[PathBuf]) {
        if paths.is_empty() {
            return;
        }
        let is_wanted = |path: &Path| paths.iter().any(|wanted| path.starts_with(wanted));
        let chosen =
            |item: &Item| is_wanted(item.path()) || item.partner.as_deref().is_some_and(is_wanted);
        let written = self
            .items
            .iter()
            .filter(|item| chosen(item) && item.change.new.is_some());
        let above: HashSet<_> = written
            .flat_map(|item| item.path().ancestors())
            .map(Path::to_owned)
            .collect();
        self.items.retain(|item| {
            chosen(item) || (above.contains(item.path()) && !is_directory(item.host))
        });
    }

    /// A branch without its index, or the reverse, is a state that neither side ever had.
    fn hold_incomplete_histories(&mut self) {
        let blocked = self.items.iter().filter(|item| item.obstacle.is_some());
        let blocked: HashSet<_> = blocked
            .filter_map(|item| item.repository().map(Path::to_owned))
            .collect();
        for item in &mut self.items {
            if item
                .repository()
                .is_some_and(|repository| blocked.contains(repository))
            {
                item.obstacle.get_or_insert(Obstacle::RestOfHistory);
            }
        }
    }

    /// Whatever adds comes before whatever removes, and a repository's objects before what names them.
    fn write(&mut self) {
        let removes = |item: &Item| {
            item.change.new.is_none() || (is_directory(item.host) && !is_directory(item.change.new))
        };
        let names_objects = |item: &Item| {
            item.repository()
                .is_some_and(|root| !item.path().starts_with(root.join("objects")))
        };
        let (removals, mut additions): (Vec<_>, Vec<_>) =
            (0..self.items.len()).partition(|&index| removes(&self.items[index]));
        additions.sort_by_key(|&index| names_objects(&self.items[index]));
        let mut broken = HashSet::new();
        for index in additions.into_iter().chain(removals.into_iter().rev()) {
            let item = &self.items[index];
            if item.obstacle.is_some() {
                continue;
            }
            let partner = item
                .partner
                .as_ref()
                .and_then(|partner| self.position(partner));
            let obstacle = match partner.and_then(|partner| self.items[partner].obstacle.clone()) {
                Some(obstacle) => Some(obstacle),
                None if item.repository().is_some_and(|root| broken.contains(root)) => {
                    Some(Obstacle::RestOfHistory)
                }
                None => self
                    .write_one(item)
                    .unwrap_or_else(|error| Some(self.obstacle_for(item, &error))),
            };
            if obstacle.is_some() {
                broken.extend(item.repository().map(Path::to_owned));
                for index in partner.into_iter().chain([index]) {
                    self.items[index].obstacle.clone_from(&obstacle);
                }
            }
        }
    }

    fn write_one(&self, item: &Item) -> io::Result<Option<Obstacle>> {
        let contents = match &item.restoration {
            None => None,
            Some(restoration) => match restoration.contents(&self.layers)? {
                None => return Ok(Some(Obstacle::SecretsChanged)),
                contents => contents,
            },
        };
        let slot = Slot::open(&self.layers.host, item.path())?;
        match (self.layers.after(&item.change), item.host) {
            (Some(source), host) => slot.put(source, contents.as_deref(), host)?,
            (None, Some(host)) => slot.delete(host)?,
            (None, None) => {}
        }
        Ok(None)
    }

    fn obstacle_for(&self, item: &Item, error: &io::Error) -> Obstacle {
        let parent = || self.layers.host.node(item.path().parent()?).ok()?;
        match Errno::from_io_error(error) {
            Some(Errno::EXIST) => Obstacle::ChangedOnHost,
            Some(Errno::NOTEMPTY) => Obstacle::NotEmpty,
            _ if !is_directory(parent()) => Obstacle::NoDirectory,
            _ => Obstacle::Failed(cause(error)),
        }
    }
}
