//! Judges each change: still to be applied or not, and what stands in its way.

mod obstacle;
mod renames;
mod secrets;
mod summary;

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::baseline::Baseline;
use super::git::{self, Role, Roles};
use super::set::Set;
use super::walk::{Change, Layers};
use crate::support::files::tree::{Kind, Node, Place, cause};

pub use obstacle::Obstacle;
pub(super) use secrets::Restoration;

/// The changes of a set that the project does not have yet.
pub struct Review {
    pub(super) layers: Layers,
    /// In order of path.
    pub(super) items: Vec<Item>,
}

pub struct Item {
    pub(super) change: Change,
    /// What the real project has at this path.
    pub(super) host: Option<Node>,
    pub(super) role: Role,
    /// The other half of a rename.
    pub(super) partner: Option<PathBuf>,
    pub(super) restoration: Option<Restoration>,
    pub obstacle: Option<Obstacle>,
}

impl Item {
    pub fn path(&self) -> &Path {
        &self.change.path
    }

    /// The git directory, if this is part of a repository's history.
    pub fn repository(&self) -> Option<&Path> {
        match &self.role {
            Role::History(repository) => Some(repository),
            _ => None,
        }
    }

    pub(super) fn is_rename_source(&self) -> bool {
        self.partner.is_some() && self.change.new.is_none()
    }
}

impl Set {
    pub fn review(&self) -> Result<Review> {
        let layers = Layers::open(self)?;
        let changes = layers.walk();
        let baseline = Baseline::of(self, &layers, &changes)?;
        Ok(Review::new(self, layers, changes, &baseline))
    }
}

impl Review {
    pub(super) fn new(
        set: &Set,
        layers: Layers,
        changes: Vec<Change>,
        baseline: &Baseline,
    ) -> Review {
        let mut roles = Roles::new(&layers, set.project());
        let mut items = Vec::new();
        for change in changes {
            if !layers.differs(&change).unwrap_or(true) {
                continue;
            }
            let role = roles.of(&change);
            if role != Role::Housekeeping {
                items.push(Item {
                    change,
                    host: None,
                    role,
                    partner: None,
                    restoration: None,
                    obstacle: None,
                });
            }
        }
        drop_lone_indexes(&mut items);
        renames::pair(&layers, &mut items);
        items.retain_mut(|item| {
            judge(set, &layers, baseline, item).unwrap_or_else(|error| {
                item.obstacle = Some(Obstacle::Failed(cause(&error)));
                true
            })
        });
        let mut review = Review { layers, items };
        review.part_half_applied_renames();
        review
    }

    /// What a person wants to read: a rename once, and of a directory that cannot be applied only itself.
    pub fn items(&self) -> impl Iterator<Item = &Item> {
        let mut held: Option<&Path> = None;
        self.items.iter().filter(move |item| {
            if item.role == Role::Control {
                if held.is_some_and(|directory| item.path().starts_with(directory)) {
                    return false;
                }
                held = Some(item.path());
            }
            !item.is_rename_source()
        })
    }

    pub(super) fn position(&self, path: &Path) -> Option<usize> {
        self.items
            .binary_search_by(|item| item.path().cmp(path))
            .ok()
    }

    /// A rename stands or falls as one.
    fn part_half_applied_renames(&mut self) {
        for index in 0..self.items.len() {
            match self.items[index]
                .partner
                .as_ref()
                .and_then(|partner| self.position(partner))
            {
                None => self.items[index].partner = None,
                Some(other) if self.items[index].obstacle.is_none() => {
                    self.items[index].obstacle = self.items[other].obstacle.clone();
                }
                Some(_) => {}
            }
        }
    }
}

fn drop_lone_indexes(items: &mut Vec<Item>) {
    let others = items.iter().filter(|item| !git::is_index(item.path()));
    let active: HashSet<_> = others
        .filter_map(|item| item.repository().map(Path::to_owned))
        .collect();
    items.retain(|item| {
        item.repository()
            .is_none_or(|repository| active.contains(repository))
    });
}

/// Sets the item's obstacle, and tells whether it remains to be applied.
fn judge(set: &Set, layers: &Layers, baseline: &Baseline, item: &mut Item) -> io::Result<bool> {
    if let Some(cause) = &item.change.unreadable {
        item.obstacle = Some(Obstacle::Failed(cause.clone()));
        return Ok(true);
    }
    item.host = layers.host.node(item.path())?;
    let host = item.host.map(|node| Place {
        tree: &layers.host,
        path: &item.change.path,
        node,
    });
    let is_applied = match (host, layers.after(&item.change)) {
        (None, None) => true,
        (Some(host), Some(after)) => layers.has_snapshot() && host.equals(after)?,
        _ => false,
    };
    if is_applied {
        return Ok(false);
    }
    let is_special = |node: Node| matches!(node.kind, Kind::Special | Kind::Whiteout);
    if item.role == Role::Control {
        item.obstacle = Some(Obstacle::GitControl);
    } else if item.change.new.is_some_and(is_special) {
        item.obstacle = Some(Obstacle::Special);
    } else {
        if !baseline.holds(item.path(), item.host) {
            item.obstacle = Some(if item.host.is_some() {
                Obstacle::ChangedOnHost
            } else {
                Obstacle::DeletedOnHost
            });
        }
        if let Some(hiding) = &set.record.secrets {
            return secrets::judge(hiding, layers, item);
        }
    }
    Ok(true)
}
