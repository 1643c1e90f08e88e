//! Which paths make git run code on the host, and which are merely a repository's history.

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::walk::{Change, Layers};
use crate::protect::git::scan;
use crate::support::error;
use crate::support::files::tree::Kind;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Role {
    Ordinary,
    /// Objects, refs or the index of the repository in this directory.
    History(PathBuf),
    Control,
    /// Not worth applying or mentioning: git has packed or pruned an object that the host may still need.
    Housekeeping,
}

/// Even `git status` rewrites the index, so by itself that is no change.
pub fn is_index(path: &Path) -> bool {
    path.ends_with("index") && path.iter().any(|part| part == ".git")
}

pub struct Roles<'a> {
    layers: &'a Layers,
    project: &'a Path,
    /// For each directory that is the top of a work tree, what its configuration names.
    /// `None` where that could not be found out.
    configured: HashMap<PathBuf, Option<Vec<PathBuf>>>,
    is_git_directory: HashMap<PathBuf, bool>,
}

impl<'a> Roles<'a> {
    pub fn new(layers: &'a Layers, project: &'a Path) -> Roles<'a> {
        Roles {
            layers,
            project,
            configured: HashMap::new(),
            is_git_directory: HashMap::new(),
        }
    }

    pub fn of(&mut self, change: &Change) -> Role {
        let path = change.path.as_path();
        let repository = path
            .ancestors()
            .skip(1)
            .find(|directory| self.host_has_repository(directory));
        let inner = repository
            .and_then(|root| path.strip_prefix(root).ok())
            .unwrap_or(path);
        // Any letter case, as some filesystems ignore it.
        if inner.iter().any(|part| part.eq_ignore_ascii_case(".git"))
            || self.is_configured(change)
            || self.completes_repository(path)
        {
            return Role::Control;
        }
        let Some(repository) = repository else {
            return Role::Ordinary;
        };
        let is_plain = change
            .new
            .is_none_or(|new| matches!(new.kind, Kind::File | Kind::Directory));
        let is_destroyed = || {
            matches!(self.layers.upper.node(&repository.join("HEAD")), Ok(Some(head)) if head.kind != Kind::File)
                || self.layers.hides_lower(repository)
        };
        if !is_plain || !is_history(inner) || is_destroyed() {
            Role::Control
        } else if inner.starts_with("objects") && change.old.is_some() {
            Role::Housekeeping
        } else {
            Role::History(repository.to_owned())
        }
    }

    /// Also a link or a file put in the place of a directory above one.
    fn is_configured(&mut self, change: &Change) -> bool {
        let redirects = change.new.is_some_and(|new| new.kind != Kind::Directory);
        let (layers, project) = (self.layers, self.project);
        change.path.ancestors().skip(1).any(|top| {
            let configured = self.configured.entry(top.to_owned());
            let Some(paths) = configured.or_insert_with(|| control_paths(layers, project, top))
            else {
                return true;
            };
            paths.iter().any(|path| {
                if top.starts_with(path) {
                    // The hooks lie at the top of the work tree, or above it.
                    return redirects && change.path.parent() == Some(path);
                }
                change.path.starts_with(path) || (redirects && path.starts_with(&change.path))
            })
        })
    }

    fn host_has_repository(&mut self, directory: &Path) -> bool {
        if let Some(&known) = self.is_git_directory.get(directory) {
            return known;
        }
        let has = |name: &str| matches!(self.layers.host.node(&directory.join(name)), Ok(Some(_)));
        let found = has("HEAD") && (has("objects") || has("commondir"));
        self.is_git_directory.insert(directory.to_owned(), found);
        found
    }

    /// Git takes any directory with these entries for a bare repository, and obeys its `config`.
    fn completes_repository(&mut self, path: &Path) -> bool {
        let (Some(directory), Some(name)) = (path.parent(), path.file_name()) else {
            return false;
        };
        let layers = self.layers;
        let has = |name: &str| {
            [&layers.upper, &layers.host]
                .iter()
                .any(|tree| matches!(tree.node(&directory.join(name)), Ok(Some(_))))
        };
        let completes = if name.eq_ignore_ascii_case("HEAD") {
            has("objects") || has("commondir")
        } else {
            (name.eq_ignore_ascii_case("objects") || name.eq_ignore_ascii_case("commondir"))
                && matches!(layers.host.node(&directory.join("HEAD")), Ok(Some(_)))
        };
        completes && !self.host_has_repository(directory)
    }
}

fn control_paths(layers: &Layers, project: &Path, top: &Path) -> Option<Vec<PathBuf>> {
    if !matches!(layers.host.node(&top.join(".git")), Ok(Some(_))) {
        return Some(Vec::new());
    }
    let work_tree = project.join(top);
    scan::control_paths(project, &work_tree)
        .inspect_err(|cause| {
            log::warn!(
                "every change in {} counts as one of git's control files, as those cannot be found: {}",
                work_tree.display(),
                error::describe(cause)
            );
        })
        .ok()
}

/// An allow list, since git keeps gaining files that name commands: a rebase's plan is one.
#[rustfmt::skip]
fn is_history(inner: &Path) -> bool {
    let first = inner.iter().next().unwrap_or_default().as_bytes();
    match first {
        b"objects" => !inner.starts_with("objects/info/alternates") && !inner.starts_with("objects/info/http-alternates"),
        b"refs" | b"logs" | b"reftable" | b"rr-cache" => true,
        b"lfs" => inner == Path::new("lfs") || inner.starts_with("lfs/objects") || inner.starts_with("lfs/tmp"),
        b"info" => inner == Path::new("info/refs"),
        b"HEAD" | b"index" | b"packed-refs" | b"shallow" | b"AUTO_MERGE" | b"MERGE_MODE" | b"MERGE_RR" => true,
        _ => first.ends_with(b"_HEAD") || first.ends_with(b"MSG") || first.starts_with(b"sharedindex."),
    }
}
