//! What is kept for each project, in `homes/NAME` of the data directory: its homes, the work trees that
//! were rescued from its sandboxes, and a link `project` that says whose it is.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};

use super::trust::digest;
use crate::support::{dirs, files};

pub struct KeptHome {
    pub project: PathBuf,
    pub place: PathBuf,
}

fn store() -> PathBuf {
    dirs::data().join("homes")
}

impl KeptHome {
    pub fn of(project: &Path) -> Self {
        Self {
            project: project.into(),
            place: store().join(digest(project)),
        }
    }

    pub fn all() -> Vec<Self> {
        let entries = fs::read_dir(store()).into_iter().flatten().flatten();
        let read = |place: PathBuf| {
            Some(Self {
                project: fs::read_link(place.join("project")).ok()?,
                place,
            })
        };
        let mut all: Vec<Self> = entries.filter_map(|entry| read(entry.path())).collect();
        all.sort_by(|one, other| one.project.cmp(&other.project));
        all
    }

    /// A run under `hide_secrets` must not find what an earlier one has seen, so it has a home apart.
    pub fn home(&self, hides_secrets: bool) -> Result<PathBuf> {
        self.directory(if hides_secrets {
            "redacted-home"
        } else {
            "home"
        })
    }

    /// Makes it if need be, and gives its path without links. Call `enter` first.
    pub fn directory(&self, name: impl AsRef<Path>) -> Result<PathBuf> {
        let path = self.place.join(name);
        if !path.exists() {
            files::private_directory(&path)?;
        }
        Ok(files::real(&path)?.1)
    }

    /// Makes it if need be. It cannot be removed while the returned file is open.
    pub fn enter(&self) -> Result<File> {
        let enter = || -> Result<File> {
            files::private_directory(&self.place)?;
            let lock = File::open(&self.place)?;
            lock.lock_shared()?;
            let link = self.place.join("project");
            let _ = symlink(&self.project, &link);
            ensure!(
                fs::read_link(link)? == self.project,
                "it belongs to another project"
            );
            lock.set_modified(SystemTime::now())?;
            Ok(lock)
        };
        enter().with_context(|| format!("use the kept home {}", self.place.display()))
    }

    pub fn last_used(&self) -> Option<SystemTime> {
        fs::metadata(&self.place)
            .and_then(|found| found.modified())
            .ok()
    }

    /// The bytes that it takes on the disk.
    pub fn size(&self) -> u64 {
        let entries = ignore::WalkBuilder::new(&self.place)
            .standard_filters(false)
            .build();
        entries
            .flatten()
            .filter_map(|entry| Some(entry.metadata().ok()?.blocks() * 512))
            .sum()
    }

    pub fn remove(&self) -> Result<()> {
        let project = self.project.display();
        let lock = File::open(&self.place)
            .ok()
            .with_context(|| format!("{project} has no kept home"))?;
        ensure!(
            lock.try_lock().is_ok(),
            "a sandbox is using the home of {project}"
        );
        open_up(&self.place);
        fs::remove_dir_all(&self.place).with_context(|| format!("remove {}", self.place.display()))
    }
}

/// Go makes the directories of its cache read-only.
fn open_up(top: &Path) {
    let mut pending = vec![top.to_owned()];
    while let Some(directory) = pending.pop() {
        let _ = fs::set_permissions(&directory, fs::Permissions::from_mode(0o700));
        let entries = fs::read_dir(&directory).into_iter().flatten().flatten();
        let directories = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        pending.extend(directories.map(|entry| entry.path()));
    }
}
