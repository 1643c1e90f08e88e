//! What a sandbox sees of the host: mounts at their real paths, and the links that lead to them.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, FileType, OFlags, ResolveFlags, Stat};

use super::trust::Trust;
use crate::plan::{Access, Origin};
use crate::policy::entry::is_in_a_credential_store;
use crate::settings::Provided;
use crate::support::files;
use crate::support::links::Walk;

pub const TOOL: Provided = Provided {
    origin: Origin::Image,
    access: Access::ReadOnly,
    reason: "one of your programs or toolchains",
};

pub enum Item {
    /// A part of the system, or a file of ours in its place.
    System(PathBuf),
    /// A tmpfs with these further options.
    Tmpfs(&'static str),
    /// Without `terms`, it is the project.
    Bind {
        source: PathBuf,
        is_writable: bool,
        terms: Option<Provided>,
    },
    /// Something empty, in place of what may hold a credential.
    Cover { is_directory: bool },
    /// A private, writable overlay of this directory.
    Cache(PathBuf),
}

impl Item {
    /// These start with what the rootfs has at their place.
    pub const HOME: Self = Self::Tmpfs("tmpcopyup,mode=700");
    pub const TEMPORARY: Self = Self::Tmpfs("tmpcopyup,mode=1777");
    pub const MOUNT_POINTS: Self = Self::Tmpfs("tmpcopyup,mode=755,ro");
    pub const EMPTY: Self = Self::Tmpfs("mode=755");

    pub fn read_only(source: &Path, terms: Provided) -> Self {
        Self::Bind {
            source: source.into(),
            is_writable: false,
            terms: Some(terms),
        }
    }

    pub fn writable(source: &Path, terms: Provided) -> Self {
        Self::Bind {
            source: source.into(),
            is_writable: true,
            terms: Some(terms),
        }
    }
}

/// A file of the host, and the links that led to it.
pub struct Reached {
    pub path: PathBuf,
    pub stat: Stat,
    links: Vec<(PathBuf, PathBuf)>,
}

impl Reached {
    pub fn kind(&self) -> FileType {
        files::kind(&self.stat)
    }

    pub fn is_directory(&self) -> bool {
        self.kind() == FileType::Directory
    }

    pub fn is_program(&self) -> bool {
        self.kind() == FileType::RegularFile && self.stat.st_mode & 0o111 != 0
    }
}

pub struct View {
    /// By destination, so that each comes after those above it.
    pub items: BTreeMap<PathBuf, Item>,
    links: BTreeMap<PathBuf, PathBuf>,
    pub trust: Trust,
}

fn literally(path: &Path) -> rustix::io::Result<std::os::fd::OwnedFd> {
    files::resolve(
        CWD,
        path,
        OFlags::PATH | OFlags::NOFOLLOW,
        ResolveFlags::NO_SYMLINKS,
    )
}

/// Follows the links in an absolute path, as long as `may_follow` agrees to each.
pub fn trace(path: &Path, mut may_follow: impl FnMut(&Path) -> bool) -> Option<Reached> {
    let mut links = Vec::new();
    let direct = match literally(path) {
        Err(rustix::io::Errno::LOOP) => None,
        found => Some(rustix::fs::fstat(found.ok()?).ok()?),
    };
    if let Some(stat) = direct
        && files::kind(&stat) != FileType::Symlink
    {
        return Some(Reached {
            path: files::clean(path),
            stat,
            links,
        });
    }
    let mut walk = Walk::new(path);
    while walk.advance() {
        if let Ok(target) = std::fs::read_link(&walk.reached) {
            if walk.reached.starts_with("/proc") || !may_follow(&walk.reached) {
                return None;
            }
            links.push((walk.reached.clone(), target.clone()));
            walk.follow_to(&target).ok()?;
        }
    }
    let stat = rustix::fs::fstat(literally(&walk.reached).ok()?).ok()?;
    Some(Reached {
        path: walk.reached,
        stat,
        links,
    })
}

impl View {
    pub fn new(trust: Trust) -> Self {
        Self {
            items: BTreeMap::new(),
            links: BTreeMap::new(),
            trust,
        }
    }

    pub fn add(&mut self, destination: &Path, item: Item) {
        // A plan cannot be saved with any other path.
        if destination.to_str().is_some() {
            self.items.insert(destination.into(), item);
        }
    }

    pub fn distrust(&mut self, directory: &Path) {
        self.trust.distrust(directory);
    }

    fn holder(&self, path: &Path) -> Option<(&PathBuf, &Item)> {
        path.ancestors()
            .find_map(|above| self.items.get_key_value(above))
    }

    /// Whether the host's own file at `path`, which is free of links, is there inside.
    pub fn shows(&self, path: &Path) -> bool {
        match self.holder(path) {
            Some((
                destination,
                Item::System(source) | Item::Bind { source, .. } | Item::Cache(source),
            )) => source == destination,
            _ => false,
        }
    }

    pub fn is_system(&self, path: &Path) -> bool {
        matches!(self.holder(path), Some((_, Item::System(_))))
    }

    /// Whether the container can write the host's file there.
    pub fn is_writable(&self, path: &Path) -> bool {
        self.shows(path)
            && matches!(
                self.holder(path),
                Some((
                    _,
                    Item::Bind {
                        is_writable: true,
                        ..
                    }
                ))
            )
    }

    /// Whether `path` leads to the same file inside as on the host.
    pub fn leads_inside(&self, path: &Path) -> bool {
        let reached = trace(path, |link| {
            self.shows(link) || self.links.contains_key(link)
        });
        reached.is_some_and(|reached| self.shows(&reached.path))
    }

    /// Where `path` leads, unless a container could have written a link on the way.
    pub fn reach(&mut self, path: &Path) -> Option<Reached> {
        let trust = &mut self.trust;
        let reached = trace(path, |link| link.parent().is_some_and(|it| trust.holds(it)))?;
        (!is_in_a_credential_store(&reached.path)).then_some(reached)
    }

    /// Makes the links that led there work inside.
    pub fn keep_links(&mut self, reached: &Reached) {
        self.links.extend(reached.links.iter().cloned());
    }

    /// Returns whether that adds anything.
    pub fn show(&mut self, reached: &Reached, terms: Provided) -> bool {
        self.keep_links(reached);
        let is_new = !self.shows(&reached.path);
        if is_new {
            self.add(&reached.path, Item::read_only(&reached.path, terms));
        }
        is_new
    }

    /// Covers what is at `path`, if that is shown, and is not for the container to change.
    pub fn cover(&mut self, path: &Path) {
        let found = literally(path).and_then(rustix::fs::fstat);
        if let Ok(kind) = found.map(|stat| files::kind(&stat))
            && kind != FileType::Symlink
            && self.shows(path)
            && !self.is_writable(path)
        {
            let is_directory = kind == FileType::Directory;
            self.add(path, Item::Cover { is_directory });
        }
    }

    /// Whether something is mounted beneath `directory`.
    pub fn holds_items(&self, directory: &Path) -> bool {
        let mut later = self
            .items
            .range::<Path, _>((Bound::Excluded(directory), Bound::Unbounded));
        later
            .next()
            .is_some_and(|(path, _)| path.starts_with(directory))
    }

    /// The links that no mount brings along, each with its target.
    pub fn missing_links(&self) -> impl Iterator<Item = (&PathBuf, &PathBuf)> {
        self.links.iter().filter(|(path, _)| !self.shows(path))
    }
}
