//! Reads an upper layer as overlayfs does, and lists the paths where the container's view may differ.
//!
//! The cost follows the number of changes, not the size of the project.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use anyhow::Result;
use rustix::io::Errno;

use super::set::{DRAFT, SNAPSHOT, Set, UPPER};
use crate::support::files::tree::{Kind, Node, Place, Tree, cause, is_directory};

pub struct Layers {
    pub upper: Tree,
    /// The real project.
    pub host: Tree,
    snapshot: Option<Tree>,
    xattr_prefix: &'static str,
    hide_git_dir: bool,
}

#[derive(Default)]
pub struct Change {
    /// Relative to the project.
    pub path: PathBuf,
    /// In the lower layer.
    pub old: Option<Node>,
    /// As the container saw it last.
    pub new: Option<Node>,
    /// Where `new` is in the lower layer, if it only moved along with its directory.
    pub lower_source: Option<PathBuf>,
    /// A directory that shows a lower one from another path.
    pub redirected: bool,
    /// Why nothing more is known of this path, or of what lies beneath it.
    pub unreadable: Option<String>,
}

/// A directory to read, and the layers that the container saw through it.
struct Visit {
    in_upper: bool,
    lower: Option<PathBuf>,
}

impl Layers {
    pub fn open(set: &Set) -> Result<Layers> {
        Ok(Layers {
            upper: Tree::at(&set.place.join(UPPER))?,
            host: set.open_project()?,
            snapshot: set
                .hidden()
                .map(|_| Tree::at(&set.place.join(SNAPSHOT)))
                .transpose()?,
            xattr_prefix: if set.holder()?.user_xattrs {
                "user"
            } else {
                "trusted"
            },
            hide_git_dir: set.record.hide_git_dir,
        })
    }

    pub fn has_snapshot(&self) -> bool {
        self.snapshot.is_some()
    }

    pub fn lower(&self) -> &Tree {
        self.snapshot.as_ref().unwrap_or(&self.host)
    }

    pub fn before<'a>(&'a self, change: &'a Change) -> Option<Place<'a>> {
        change.old.map(|node| Place {
            tree: self.lower(),
            path: &change.path,
            node,
        })
    }

    pub fn after<'a>(&'a self, change: &'a Change) -> Option<Place<'a>> {
        change.new.map(|node| match &change.lower_source {
            Some(path) => Place {
                tree: self.lower(),
                path,
                node,
            },
            None => Place {
                tree: &self.upper,
                path: &change.path,
                node,
            },
        })
    }

    /// Overlayfs also copies up what is merely opened for writing, and the directories above a change.
    pub fn differs(&self, change: &Change) -> io::Result<bool> {
        Ok(change.unreadable.is_some()
            || match (self.before(change), self.after(change)) {
                (Some(before), Some(after)) => !before.equals(after)?,
                _ => true,
            })
    }

    /// In order of path, so a directory comes before what it holds.
    pub fn walk(&self) -> Vec<Change> {
        let mut changes = Vec::new();
        let mut pending = vec![(
            Change::default(),
            Visit {
                in_upper: true,
                lower: Some(PathBuf::new()),
            },
        )];
        while let Some((mut directory, visit)) = pending.pop() {
            let is_root = directory.path.as_os_str().is_empty();
            let names = self.names(&directory, &visit, is_root);
            for name in names.as_ref().into_iter().flatten() {
                let path = directory.path.join(name);
                if name == DRAFT || (self.hide_git_dir && path == Path::new(".git")) {
                    continue;
                }
                match self.look_up(&path, &visit, name) {
                    Ok((
                        Change {
                            old: None,
                            new: None,
                            ..
                        },
                        _,
                    )) => {}
                    Ok((change, Some(visit))) => pending.push((change, visit)),
                    Ok((change, None)) => changes.push(change),
                    Err(error) => changes.push(Change {
                        path,
                        unreadable: Some(cause(&error)),
                        ..Change::default()
                    }),
                }
            }
            directory.unreadable = names.err().as_ref().map(cause);
            if !is_root || directory.unreadable.is_some() {
                changes.push(directory);
            }
        }
        changes.sort_unstable_by(|a, b| a.path.cmp(&b.path));
        changes
    }

    fn names(
        &self,
        directory: &Change,
        visit: &Visit,
        is_root: bool,
    ) -> io::Result<BTreeSet<std::ffi::OsString>> {
        let mut names = BTreeSet::new();
        if visit.in_upper {
            names.extend(self.upper.names(&directory.path)?);
        }
        // Where the lower directory shows through in its own place, only the upper layer holds changes.
        if !is_root && visit.lower.as_ref() != Some(&directory.path) {
            if let Some(lower) = &visit.lower {
                names.extend(self.lower().names(lower)?);
            }
            if is_directory(directory.old) {
                names.extend(self.lower().names(&directory.path)?);
            }
        }
        Ok(names)
    }

    fn look_up(
        &self,
        path: &Path,
        parent: &Visit,
        name: &OsStr,
    ) -> io::Result<(Change, Option<Visit>)> {
        let mut change = Change {
            path: path.to_owned(),
            old: self.lower().node(path)?,
            ..Change::default()
        };
        let upper = if parent.in_upper {
            self.upper.node(path)?
        } else {
            None
        };
        let mut lower = parent.lower.as_ref().map(|lower| lower.join(name));
        match (upper, &lower) {
            (Some(node), _) => change.new = Some(node).filter(|node| node.kind != Kind::Whiteout),
            (None, Some(source)) => {
                change.new = self.lower().node(source)?;
                change.lower_source = lower.clone();
            }
            (None, None) => {}
        }
        if is_directory(upper) {
            if self
                .mark(path, "opaque")?
                .is_some_and(|value| value == b"y")
            {
                lower = None;
            } else if let Some(target) = self.redirect(path)? {
                lower = match target.strip_prefix("/") {
                    Ok(from_root) => Some(from_root.to_owned()),
                    Err(_) => parent.lower.as_ref().map(|lower| lower.join(target)),
                };
            }
        }
        let lower = match lower {
            Some(lower) if is_directory(change.new) && is_directory(self.lower().node(&lower)?) => {
                Some(lower)
            }
            _ => None,
        };
        change.redirected = lower.as_ref().is_some_and(|lower| lower != path);
        let descend = is_directory(change.old) || is_directory(change.new);
        Ok((
            change,
            descend.then_some(Visit {
                in_upper: is_directory(upper),
                lower,
            }),
        ))
    }

    /// Without root the kernel follows no redirect, so neither do we.
    fn redirect(&self, path: &Path) -> io::Result<Option<PathBuf>> {
        if self.xattr_prefix == "user" {
            return Ok(None);
        }
        let target = self
            .mark(path, "redirect")?
            .map(|target| PathBuf::from(OsStr::from_bytes(&target)));
        if target
            .iter()
            .flat_map(|target| target.components())
            .any(|part| part == Component::ParentDir)
        {
            return Err(io::Error::other("its redirect leads upwards"));
        }
        Ok(target)
    }

    /// Whether the container removed or replaced this directory, or one above it.
    pub fn hides_lower(&self, directory: &Path) -> bool {
        directory
            .ancestors()
            .any(|path| match self.upper.node(path) {
                Ok(None) => false,
                Ok(node) if is_directory(node) => !matches!(
                    (self.mark(path, "opaque"), self.redirect(path)),
                    (Ok(None), Ok(None))
                ),
                _ => true,
            })
    }

    /// Whether this file or directory of the upper layer began as a copy of a lower one.
    pub fn was_copied_up(&self, change: &Change) -> bool {
        matches!(
            change.new,
            Some(Node {
                kind: Kind::File | Kind::Directory,
                ..
            })
        ) && matches!(self.mark(&change.path, "origin"), Ok(Some(_)))
    }

    pub fn mark_name(&self, name: &str) -> String {
        format!("{}.overlay.{name}", self.xattr_prefix)
    }

    fn mark(&self, path: &Path, name: &str) -> io::Result<Option<Vec<u8>>> {
        let flags =
            rustix::fs::OFlags::RDONLY | rustix::fs::OFlags::NONBLOCK | rustix::fs::OFlags::NOCTTY;
        let mut value = [0; libc::PATH_MAX as usize];
        match rustix::fs::fgetxattr(
            self.upper.open(path, flags)?,
            self.mark_name(name),
            &mut value,
        ) {
            Err(Errno::NODATA | Errno::NOTSUP) => Ok(None),
            length => Ok(Some(value[..length?].to_vec())),
        }
    }
}
