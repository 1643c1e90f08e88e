//! Finds git's control files. An earlier container may have written all that is read here,
//! so nothing outside the given boundary is ever opened, and the work is bounded.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use rustix::fs::{Dir, FileType, OFlags, ResolveFlags, Stat};
use rustix::io::Errno;

use super::config::{self, configured_places};
use crate::plan::git::GitScan;
use crate::support::files;
use crate::support::links::Walk;
use crate::support::lookups::Lookups;

const CONFIG_LIMIT: u64 = 4 * 1024 * 1024;
const MOST_LOOKUPS: usize = 100_000;

pub fn first_line(file: OwnedFd, lookups: &Lookups) -> Option<String> {
    if !has_text(&lookups.surely_found(rustix::fs::fstat(&file))?) {
        return None;
    }
    let bytes = lookups.surely_found(files::read_handle(file, CONFIG_LIMIT))?;
    // To git, a path also ends at a NUL.
    Some(
        String::from_utf8_lossy(&bytes)
            .lines()
            .next()?
            .split('\0')
            .next()?
            .into(),
    )
}

/// The files of /proc have no size, and reading one can block.
fn has_text(stat: &Stat) -> bool {
    files::kind(stat) == FileType::RegularFile && stat.st_size > 0
}

/// `starts` are paths at which a git directory or a `.git` file may be, and `hooks` further
/// directories of hooks.
pub fn scan(boundary: &Path, starts: &[PathBuf], hooks: &[PathBuf]) -> Result<GitScan> {
    Ok(finished_scanner(boundary, starts, hooks)?.scan)
}

/// What the config of a git directory names as hooks, for itself or for its linked work trees.
pub fn hook_paths(directory: &Path) -> Result<Vec<String>> {
    let found = finished_scanner(directory, &[directory.into()], &[])?.hook_paths;
    let (modules, all) = (directory.join("modules"), found.into_iter());
    let own = all.filter(|(holder, _)| !holder.starts_with(&modules));
    Ok(own.flat_map(|(_, paths)| paths).collect())
}

/// Every path in `project` by which the repository of `work_tree` reaches a control file, whether
/// or not that file exists yet. A linked work tree's config lies outside the project, so this
/// scan has no boundary. What it reads there can only lengthen the list.
pub fn control_paths(project: &Path, work_tree: &Path) -> Result<Vec<PathBuf>> {
    let mut scanner = Scanner::new(Path::new("/"))?;
    scanner.exposed = project.into();
    scanner.pending.push(work_tree.join(".git"));
    scanner.run()?;
    let all = scanner.control_paths.iter();
    Ok(all
        .filter_map(|path| Some(path.strip_prefix(project).ok()?.into()))
        .collect())
}

fn finished_scanner(boundary: &Path, starts: &[PathBuf], hooks: &[PathBuf]) -> Result<Scanner> {
    let mut scanner = Scanner::new(boundary)?;
    scanner.scan.starts = starts.to_vec();
    scanner.scan.hooks = hooks.to_vec();
    scanner.pending.extend(starts.iter().cloned());
    scanner.run().with_context(|| {
        format!(
            "find git's control files in {} (protect_git=false skips them)",
            boundary.display()
        )
    })?;
    Ok(scanner)
}

/// The control files that appeared or changed since `before`, looking for new
/// repositories among at most `most_entries` of the tree, nearest the top first.
pub fn changed_control_files(
    before: &GitScan,
    since: i64,
    most_entries: usize,
) -> Result<Vec<String>> {
    let mut starts = before.starts.clone();
    let tree = Scanner::new(&before.boundary)?;
    let mut directories: VecDeque<PathBuf> = before.project.iter().cloned().collect();
    let mut budget = most_entries;
    while budget > 0
        && let Some(directory) = directories.pop_front()
    {
        for (path, kind) in tree.list(&directory).take(budget) {
            budget -= 1;
            if path.ends_with(".git") {
                starts.push(path);
            } else if kind == FileType::Directory {
                directories.push_back(path);
            }
        }
    }
    let after = scan(&before.boundary, &starts, &before.hooks)?;
    let is_new = |path: &str| {
        // An agent's own bubblewrap leaves this file behind as an empty mount point.
        let is_harmless = |stat: &Stat| {
            path.ends_with("/config.worktree")
                && files::kind(stat) == FileType::RegularFile
                && stat.st_size == 0
        };
        tree.open(Path::new(path))
            .is_some_and(|(_, stat)| changed_at(&stat) >= since && !is_harmless(&stat))
    };
    let changed =
        after
            .fingerprints
            .into_iter()
            .filter(|(path, mark)| match before.fingerprints.get(path) {
                Some(old) => old != mark,
                None => is_new(path),
            });
    Ok(changed.map(|(path, _)| path).collect())
}

/// In nanoseconds. Unlike the time of modification, it cannot be set.
fn changed_at(stat: &Stat) -> i64 {
    stat.st_ctime
        .saturating_mul(1_000_000_000)
        .saturating_add(stat.st_ctime_nsec as i64)
}

struct Scanner {
    top: OwnedFd,
    scan: GitScan,
    /// Where a container could have taken a permission away in order to hide something.
    exposed: PathBuf,
    /// The path of the latest walk, as it read at the start, at each link and where it broke off.
    spellings: Vec<PathBuf>,
    control_paths: BTreeSet<PathBuf>,
    pending: Vec<PathBuf>,
    seen: BTreeSet<PathBuf>,
    /// Those that have been walked through, and need not be opened for that again.
    directories: BTreeSet<PathBuf>,
    /// For each git directory, its `core.hooksPath` and the like, and its `commondir`.
    hook_paths: BTreeMap<PathBuf, Vec<String>>,
    shared: BTreeMap<PathBuf, PathBuf>,
    lookups: Rc<Lookups>,
    spent: usize,
}

struct Reached {
    path: PathBuf,
    file: OwnedFd,
    stat: Stat,
    approaches: Vec<PathBuf>,
}

impl Scanner {
    fn new(boundary: &Path) -> Result<Self> {
        Ok(Self {
            top: files::handle(boundary)?,
            scan: GitScan {
                boundary: boundary.into(),
                ..GitScan::default()
            },
            exposed: boundary.into(),
            spellings: Vec::new(),
            control_paths: BTreeSet::new(),
            pending: Vec::new(),
            seen: BTreeSet::new(),
            directories: BTreeSet::new(),
            hook_paths: BTreeMap::new(),
            shared: BTreeMap::new(),
            lookups: Rc::default(),
            spent: 0,
        })
    }

    fn run(&mut self) -> Result<()> {
        let walked = self.walk();
        self.lookups.ensure_certain().and(walked)
    }

    fn walk(&mut self) -> Result<()> {
        let mut linked = Vec::new();
        while let Some(start) = self.pending.pop() {
            let Some(reached) = self
                .reach(&start)?
                .filter(|found| self.seen.insert(found.path.clone()))
            else {
                continue;
            };
            self.scan
                .approaches
                .extend(reached.approaches.iter().cloned());
            if files::kind(&reached.stat) == FileType::Directory {
                let work_tree = start.ends_with(".git").then(|| start.parent()).flatten();
                self.git_directory(&reached.path, work_tree)?;
            } else if let Some(line) = self
                .control(&start)?
                .and_then(|found| first_line(found.file, &self.lookups))
                && let Some(target) = line.strip_prefix("gitdir:")
            {
                let work_tree = start.with_file_name("");
                self.pending.push(work_tree.join(target.trim()));
                linked.push((work_tree.join(target.trim()), work_tree));
            }
        }
        for (directory, work_tree) in linked {
            self.hooks_of_linked(&directory, &work_tree)?;
        }
        let given = self.scan.hooks.clone();
        given.iter().try_for_each(|hooks| self.hooks(hooks))
    }

    /// A relative `core.hooksPath` starts anew from each work tree that shares the config.
    fn hooks_of_linked(&mut self, directory: &Path, work_tree: &Path) -> Result<()> {
        if self.hook_paths.is_empty() {
            return Ok(());
        }
        let Some(own) = self.reach(directory)? else {
            return Ok(());
        };
        let shared = match self.shared.get(&own.path).cloned() {
            Some(shared) => self.reach(&shared)?,
            None => None,
        };
        for holder in [own].into_iter().chain(shared) {
            for path in self
                .hook_paths
                .get(&holder.path)
                .cloned()
                .unwrap_or_default()
            {
                configured_places(work_tree, &path)
                    .iter()
                    .try_for_each(|hooks| self.hooks(hooks))?;
            }
        }
        Ok(())
    }

    fn git_directory(&mut self, directory: &Path, work_tree: Option<&Path>) -> Result<()> {
        self.scan.approaches.insert(directory.into());
        let mut work_tree = work_tree.map(PathBuf::from);
        let (mut hooks, mut configs, mut children) = (Vec::new(), Vec::new(), Vec::new());
        for (path, _) in self.list(directory) {
            match path.file_name().and_then(OsStr::to_str) {
                Some("hooks") => hooks.push(path),
                Some("config" | "config.worktree") => configs.push(path),
                Some("modules" | "worktrees") => children.push(path),
                // These lead to the shared git directory and to a linked worktree's `.git` file.
                Some(name @ ("commondir" | "gitdir")) => {
                    let line = self
                        .control(&path)?
                        .and_then(|found| first_line(found.file, &self.lookups));
                    let Some(target) = line.map(|line| directory.join(line)) else {
                        continue;
                    };
                    if name == "commondir" {
                        self.shared.insert(directory.into(), target.clone());
                    }
                    self.pending.push(target);
                }
                _ => {}
            }
        }
        let mut hook_paths = Vec::new();
        while let Some(config) = configs.pop() {
            let Some(found) = self
                .control(&config)?
                .filter(|found| self.seen.insert(found.path.clone()))
            else {
                continue;
            };
            if !has_text(&found.stat) {
                continue;
            }
            let bytes = files::read_handle(found.file, CONFIG_LIMIT)
                .with_context(|| format!("read {}", config.display()))?;
            for (section, key, value) in config::entries(&String::from_utf8_lossy(&bytes)) {
                match (section.as_str(), key.as_str()) {
                    ("include" | "includeif", "path") => {
                        configs.extend(configured_places(&config.with_file_name(""), &value))
                    }
                    ("core", "hookspath" | "fsmonitor") if !value.is_empty() => {
                        hook_paths.push(value)
                    }
                    ("core", "worktree") => self
                        .pending
                        .push(work_tree.insert(directory.join(value)).join(".git")),
                    _ => {}
                }
            }
        }
        let base = work_tree.as_deref().unwrap_or(directory);
        hooks.extend(
            hook_paths
                .iter()
                .flat_map(|path| configured_places(base, path)),
        );
        if !hook_paths.is_empty() {
            self.hook_paths.insert(directory.into(), hook_paths);
        }
        hooks
            .iter()
            .try_for_each(|directory| self.hooks(directory))?;
        children
            .iter()
            .try_for_each(|parent| self.git_directories_in(parent))
    }

    /// A hook is often a link to a script in the work tree.
    fn hooks(&mut self, directory: &Path) -> Result<()> {
        let Some(found) = self.control(directory)? else {
            return Ok(());
        };
        for (hook, kind) in self.list(&found.path) {
            self.spend()?;
            if kind == FileType::Symlink {
                self.control(&hook)?;
            }
            if hook
                .extension()
                .is_none_or(|extension| extension != "sample")
                && let Some((_, stat)) = self.open(&hook)
            {
                self.fingerprint(&hook, &stat);
            }
        }
        Ok(())
    }

    /// A submodule's name may hold slashes, so its git directory is at any depth.
    fn git_directories_in(&mut self, top: &Path) -> Result<()> {
        let mut parents: Vec<PathBuf> = self
            .reach(top)?
            .map(|found| found.path)
            .into_iter()
            .collect();
        while let Some(parent) = parents.pop() {
            for (child, kind) in self.list(&parent) {
                self.spend()?;
                if kind == FileType::Symlink || self.open(&child.join("HEAD")).is_some() {
                    self.pending.push(child);
                } else if kind == FileType::Directory {
                    parents.push(child);
                }
            }
        }
        Ok(())
    }

    /// Records what `path` leads to as a control file, if that exists within the boundary.
    fn control(&mut self, path: &Path) -> Result<Option<Reached>> {
        let found = self.reach(path)?;
        self.control_paths
            .extend(self.spellings.drain(..).map(files::clean));
        if let Some(found) = &found {
            self.control_paths.insert(found.path.clone());
            self.scan
                .approaches
                .extend(found.approaches.iter().cloned());
            self.scan.controls.insert(found.path.clone());
            if files::kind(&found.stat) != FileType::Directory {
                self.fingerprint(&found.path, &found.stat);
            }
        }
        Ok(found)
    }

    fn fingerprint(&mut self, path: &Path, stat: &Stat) {
        let mark = format!("{}:{}:{}", stat.st_ino, stat.st_size, changed_at(stat));
        self.scan
            .fingerprints
            .insert(path.to_string_lossy().into(), mark);
    }

    /// Walks `path` as the host's git would, noting each directory and link on the way.
    fn reach(&mut self, path: &Path) -> Result<Option<Reached>> {
        let (mut walk, mut approaches) = (Walk::new(path), Vec::new());
        self.spellings = vec![path.into()];
        let mut last = None;
        while walk.advance() {
            let (current, is_last) = (walk.reached.clone(), walk.rest.as_os_str().is_empty());
            last = None;
            if current == self.scan.boundary || !current.starts_with(&self.scan.boundary) {
                continue;
            }
            self.spend()?;
            approaches.push(current.clone());
            if !is_last && self.directories.contains(&current) {
                continue;
            }
            let spelling = current.join(&walk.rest);
            let Some((file, stat)) = self.open(&current) else {
                self.spellings.push(spelling);
                return Ok(None);
            };
            if files::kind(&stat) == FileType::Symlink {
                self.spellings.push(spelling);
                match walk.follow(file) {
                    Err(Errno::LOOP) => return Ok(None),
                    followed => followed?,
                }
                continue;
            }
            if files::kind(&stat) == FileType::Directory {
                self.directories.insert(current);
            }
            last = Some((file, stat));
        }
        let path = walk.reached;
        approaches.retain(|step| *step != path);
        let last = last.or_else(|| self.open(&path));
        Ok(last.map(|(file, stat)| Reached {
            path,
            file,
            stat,
            approaches,
        }))
    }

    fn spend(&mut self) -> Result<()> {
        self.spent += 1;
        ensure!(
            self.spent <= MOST_LOOKUPS,
            "they are more than the limit of {MOST_LOOKUPS}"
        );
        Ok(())
    }

    fn found<T>(&self, path: &Path, lookup: rustix::io::Result<T>) -> Option<T> {
        if path.starts_with(&self.exposed) {
            self.lookups.surely_found(lookup)
        } else {
            self.lookups.found(lookup)
        }
    }

    fn open(&self, path: &Path) -> Option<(OwnedFd, Stat)> {
        let relative = path.strip_prefix(&self.scan.boundary).ok()?;
        let file = self.found(path, files::in_root_literally(&self.top, relative))?;
        let stat = self.lookups.surely_found(rustix::fs::fstat(&file))?;
        Some((file, stat))
    }

    fn list(&self, directory: &Path) -> impl Iterator<Item = (PathBuf, FileType)> + use<> {
        let how = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS;
        let opened = directory
            .strip_prefix(&self.scan.boundary)
            .ok()
            .and_then(|relative| {
                let opened = files::resolve(&self.top, relative, OFlags::DIRECTORY, how);
                self.lookups
                    .surely_found(Dir::new(self.found(directory, opened)?))
            });
        let (directory, lookups) = (directory.to_owned(), Rc::clone(&self.lookups));
        opened
            .into_iter()
            .flatten()
            .map_while(move |entry| lookups.surely_found(entry))
            .filter_map(move |entry| {
                let name = OsStr::from_bytes(entry.file_name().to_bytes());
                (name != "." && name != "..").then(|| (directory.join(name), entry.file_type()))
            })
    }
}
