//! Lists a project, and decides from the names alone how each file is treated.
//!
//! The walk only yields names. Whatever is read is opened beneath the project's descriptor, so a
//! directory that turns into a link meanwhile leads nowhere.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::Result;
use ignore::gitignore::Gitignore;
use ignore::{DirEntry, WalkBuilder, WalkState};
use rustix::fs::{self, OFlags, Stat};
use rustix::io::Errno;

use super::{Scan, threads};
use crate::protect::secrets::format::{Format, Syntax};
use crate::protect::secrets::progress::Progress;
use crate::protect::secrets::report::{HiddenFile, Reason};
use crate::protect::secrets::values::Care;
use crate::support::files::tree::Tree;

#[derive(Default)]
pub struct Listing {
    /// Parents come before their children.
    pub directories: Vec<(PathBuf, Stat)>,
    pub files: Vec<Entry>,
    pub links: Vec<Link>,
    pub hidden: Vec<HiddenFile>,
}

pub struct Entry {
    pub path: PathBuf,
    pub format: Format,
    /// Named by `hide_secrets_allow_paths`.
    pub allowed: bool,
}

pub struct Link {
    pub path: PathBuf,
    pub target: PathBuf,
    pub stat: Stat,
}

struct Lister<'a> {
    scan: &'a Scan<'a>,
    project: &'a Tree,
    denied: Gitignore,
    allowed: Gitignore,
    listing: Mutex<Listing>,
    progress: &'a Progress,
}

impl Listing {
    pub fn read(scan: &Scan, project: &Tree, progress: &Progress) -> Result<Listing> {
        // A project that cannot be listed is an error, not a hidden file.
        project.names(Path::new(""))?;
        let (denied, allowed) = (scan.masker.denied()?, scan.masker.allowed()?);
        let lister = Lister {
            scan,
            project,
            denied,
            allowed,
            listing: Mutex::default(),
            progress,
        };
        WalkBuilder::new(scan.project)
            .standard_filters(false)
            .threads(threads())
            .build_parallel()
            .run(|| Box::new(|entry| lister.visit(entry)));
        let mut listing = std::mem::take(&mut *lister.listing());
        listing
            .directories
            .sort_unstable_by(|a, b| a.0.as_os_str().cmp(b.0.as_os_str()));
        listing
            .files
            .sort_unstable_by(|a, b| a.path.as_os_str().cmp(b.path.as_os_str()));
        lister.lend_names_of_links(&mut listing);
        Ok(listing)
    }
}

impl Lister<'_> {
    fn listing(&self) -> std::sync::MutexGuard<'_, Listing> {
        self.listing
            .lock()
            .unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    fn visit(&self, entry: Result<DirEntry, ignore::Error>) -> WalkState {
        let entry = match entry {
            Ok(entry) => entry,
            Err(error) => {
                let cause = error
                    .io_error()
                    .map_or(io::ErrorKind::Other, io::Error::kind);
                return self.hide(
                    self.relative(path_of(&error)),
                    Reason::Unreadable(cause.to_string()),
                );
            }
        };
        let path = self.relative(entry.path());
        if self.scan.hide_git_dir && entry.depth() > 0 && entry.file_name() == ".git" {
            return self.hide(path, Reason::GitDirectory);
        }
        let listed = match entry.file_type() {
            Some(kind) if kind.is_file() => {
                self.progress.found_one();
                let file = self.classify(path);
                self.listing().files.push(file);
                Ok(())
            }
            Some(kind) if kind.is_dir() => self.directory(path),
            Some(kind) if kind.is_symlink() => self.link(path),
            _ => return self.hide(path, Reason::Special),
        };
        match listed.map_err(reason_for) {
            Ok(()) => WalkState::Continue,
            Err(None) => WalkState::Skip,
            Err(Some(reason)) => self.hide(path, reason),
        }
    }

    fn relative<'p>(&self, path: &'p Path) -> &'p Path {
        path.strip_prefix(self.scan.project).unwrap_or(path)
    }

    fn hide(&self, path: &Path, reason: Reason) -> WalkState {
        self.listing().hidden.push(HiddenFile {
            path: path.into(),
            reason,
        });
        WalkState::Skip
    }

    fn directory(&self, path: &Path) -> io::Result<()> {
        let stat = fs::fstat(
            self.project
                .open(path, OFlags::RDONLY | OFlags::DIRECTORY)?,
        )?;
        self.listing().directories.push((path.to_owned(), stat));
        Ok(())
    }

    fn link(&self, path: &Path) -> io::Result<()> {
        let stat = fs::fstat(self.project.open(path, OFlags::PATH)?)?;
        let target = self.project.read_link(path)?;
        self.listing().links.push(Link {
            path: path.to_owned(),
            target,
            stat,
        });
        Ok(())
    }

    fn classify(&self, path: &Path) -> Entry {
        let names = |patterns: &Gitignore| {
            patterns
                .matched_path_or_any_parents(path, false)
                .is_ignore()
        };
        let denied = names(&self.denied);
        let format = Format::of(path);
        Entry {
            path: path.to_owned(),
            format: if denied { format.suspected() } else { format },
            allowed: !denied && names(&self.allowed),
        }
    }

    /// With `.env -> settings/local`, it is the target that is a dotenv file.
    fn lend_names_of_links(&self, listing: &mut Listing) {
        for link in &listing.links {
            let format = self.classify(&link.path).format;
            if format.syntax == Syntax::Text {
                continue;
            }
            let Ok(target) = self.scan.project.join(&link.path).canonicalize() else {
                continue;
            };
            let target = self.relative(&target).as_os_str();
            if let Ok(index) = listing
                .files
                .binary_search_by(|file| file.path.as_os_str().cmp(target))
            {
                let own = &mut listing.files[index].format;
                if own.syntax == Syntax::Text {
                    *own = format;
                } else if format.care == Care::Eager {
                    *own = own.suspected();
                }
            }
        }
    }
}

fn path_of(error: &ignore::Error) -> &Path {
    match error {
        ignore::Error::WithPath { path, .. } => path,
        ignore::Error::WithDepth { err, .. } => path_of(err),
        _ => Path::new("."),
    }
}

/// Why a path that failed is hidden; `None` if it is simply gone.
pub fn reason_for(error: io::Error) -> Option<Reason> {
    match Errno::from_io_error(&error) {
        Some(Errno::NOENT) => None,
        Some(Errno::XDEV) => Some(Reason::MountPoint),
        _ => Some(Reason::Unreadable(error.kind().to_string())),
    }
}
