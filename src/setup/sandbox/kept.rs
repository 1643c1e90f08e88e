//! The homes that last, one for each project. Each is `homes/NAME/home` in the data directory, beside
//! a link `project` that says whose it is.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};

use super::trust::digest;
use crate::support::{dirs, files};

pub struct KeptHome {
    pub project: PathBuf,
    place: PathBuf,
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

    pub fn path(&self) -> PathBuf {
        self.place.join("home")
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
            if !self.path().exists() {
                files::private_directory(&self.path())?;
            }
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
        let entries = ignore::WalkBuilder::new(self.path())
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
        open_up(&self.path());
        fs::remove_dir_all(self.path())
            .and_then(|()| fs::remove_dir_all(&self.place))
            .with_context(|| format!("remove {}", self.place.display()))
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
