//! The file tree as the container's first process sees it.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Result, ensure};
use rustix::fs::Stat;

use crate::policy::{Access, Grant, HIDDEN_VARIABLE, Origin, Place, Policy, ProcessTerms};
use crate::runtime::state::Container;
use crate::spec::{Config, items};
use crate::support::{files, mount_tree};

/// As many as the kernel follows.
const MOST_LINKS: usize = 40;

#[derive(Default)]
pub struct View {
    /// Only while the container has a process.
    pub root: Option<OwnedFd>,
    /// Until it is deleted.
    pub config: Option<Config>,
    pub terms: ProcessTerms,
}

fn place(path: &Path, origin: Origin, access: Access, reason: &str) -> Place {
    Place {
        path: path.into(),
        origin,
        asked: access,
        access,
        grant: (access == Access::Writable).then_some(Grant::Write),
        reason: reason.into(),
        remedy: None,
    }
}

/// The policy's places, and those that belong to one process.
pub fn places(policy: &Policy, terms: &ProcessTerms) -> Vec<Place> {
    let why_home = if terms.home_is_scratch {
        "a scratch home, as the process's own cannot be used"
    } else {
        "the process's home"
    };
    let home = terms.home.iter();
    let home = home.map(|home| place(home, Origin::Image, Access::Writable, why_home));
    // Landlock alone keeps a process from the others' homes.
    let unguarded = policy.unlocked.iter().filter(|path| {
        !policy.landlock.files && policy.places.iter().all(|place| place.path != **path)
    });
    let unguarded = unguarded.map(|path| {
        place(
            path,
            Origin::Image,
            Access::Writable,
            "for homes, with no Landlock to tell whose",
        )
    });
    let hide = |path: &Path, reason: &str| {
        let holder = policy.place_of(path);
        Place {
            asked: holder.map_or(Access::ReadOnly, |holder| holder.asked),
            ..place(
                path,
                holder.map_or(Origin::Image, |holder| holder.origin),
                Access::Hidden,
                reason,
            )
        }
    };
    let git = policy
        .project
        .iter()
        .filter(|_| policy.settings.hides_git_dir());
    let git = git.map(|project| hide(&project.path.join(".git"), "hide_git_dir is on"));
    let by_variable = terms.hidden.iter();
    let by_variable = by_variable.map(|path| hide(path, &format!("{HIDDEN_VARIABLE} names it")));
    // Landlock alone keeps new files out of `/dev`, and a rule for the root reaches there too.
    let is_open = !policy.landlock.files || !policy.read_only_image;
    let own = policy.places.iter().cloned().map(|mut place| {
        if is_open && place.grant == Some(Grant::Use) && place.path == Path::new("/dev") {
            place.grant = Some(Grant::Write);
        }
        place
    });
    own.chain(unguarded)
        .chain(home)
        .chain(git)
        .chain(by_variable)
        .collect()
}

impl View {
    pub fn of(terms: ProcessTerms, container: Option<&Container>) -> Result<Self> {
        let init = container.map(Container::running).transpose()?.flatten();
        Ok(Self {
            root: init.and_then(|init| files::handle(format!("/proc/{}/root", init.pid)).ok()),
            config: container.map(Container::config).transpose()?,
            terms,
        })
    }

    /// Where `path` leads, which need not exist.
    pub fn resolve(&self, path: &Path) -> Result<PathBuf> {
        let (mut reached, mut rest, mut links) = (PathBuf::from("/"), path.to_owned(), 0);
        loop {
            let mut components = rest.components();
            match components.next() {
                None => return Ok(reached),
                Some(Component::ParentDir) => drop(reached.pop()),
                Some(Component::CurDir) => {}
                Some(name) => reached.push(name),
            }
            rest = components.as_path().into();
            if let Some(target) = self.link(&reached) {
                links += 1;
                ensure!(
                    links <= MOST_LINKS,
                    "{}: too many levels of symbolic links",
                    path.display()
                );
                rest = target.join(rest);
                reached.pop();
            }
        }
    }

    fn link(&self, path: &Path) -> Option<PathBuf> {
        // A link there is the kernel's, and its text would be read for us, not for the container.
        let file = self.open(path).filter(|_| !path.starts_with("/proc"))?;
        let target = rustix::fs::readlinkat(file, "", Vec::new()).ok()?;
        Some(OsStr::from_bytes(target.as_bytes()).into())
    }

    fn open(&self, path: &Path) -> Option<OwnedFd> {
        files::in_root_literally(self.root.as_ref()?, path).ok()
    }

    pub fn stat(&self, path: &Path) -> Option<Stat> {
        rustix::fs::fstat(self.open(path)?).ok()
    }

    /// Whether a mask lies on `path`. One that was made after the start exists, but has none.
    pub fn is_masked(&self, path: &Path) -> bool {
        let Some(root) = &self.root else {
            return true;
        };
        files::in_root(root, path).is_ok_and(|found| mount_tree::is_mount_root(found) == Ok(true))
    }

    /// The place that decides about `path`, which is free of links, and the path from there on.
    pub fn place_of(&self, policy: &Policy, path: &Path) -> Option<(Place, PathBuf)> {
        let mut all = places(policy, &self.terms);
        let listed: HashSet<&PathBuf> = all.iter().map(|place| &place.path).collect();
        let stores = policy
            .hidden
            .iter()
            .filter(|hidden| !listed.contains(hidden));
        let why = "it holds credentials, and hide_secrets is on";
        let mut covers: Vec<Place> = stores
            .map(|store| place(store, Origin::Host, Access::Hidden, why))
            .collect();
        if let Some(Config { linux, .. }) = &self.config {
            for (paths, access, why) in [
                (
                    linux.readonly_paths(),
                    Access::ReadOnly,
                    "it is in the spec's readonlyPaths",
                ),
                (
                    linux.masked_paths(),
                    Access::Hidden,
                    "it is in the spec's maskedPaths",
                ),
            ] {
                let cover = |path| place(&files::clean(path), Origin::Kernel, access, why);
                covers.extend(items(paths).iter().map(cover));
            }
        }
        all.extend(covers);
        let masks: HashSet<&PathBuf> = policy.hidden.iter().chain(&self.terms.hidden).collect();
        let holders = all.into_iter().filter_map(|place| {
            // A mount or a mask lands where a link leads, but a link never moves a rule in the image.
            let is_rule = place.origin == Origin::Image && place.access != Access::Hidden;
            let real = if is_rule {
                place.path.clone()
            } else {
                self.resolve(&place.path).ok()?
            };
            let rest = path.strip_prefix(&real).ok()?.to_owned();
            let is_mask = masks.contains(&place.path);
            // Only what exists gets a mask or a rule.
            let is_void = (is_mask && !self.is_masked(&real))
                || (is_rule && self.root.is_some() && self.stat(&real).is_none());
            (!is_void).then(|| ((is_mask, real.as_os_str().len()), (place, rest)))
        });
        holders
            .max_by_key(|(rank, _)| *rank)
            .map(|(_, found)| found)
    }
}
