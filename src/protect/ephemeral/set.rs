//! Where sets of changes are kept.
//!
//! ```text
//! changes/ID/set.json       written last and removed first: without it there is no set
//!            holder.json    the container that has the overlay mounted, and how it did that
//!            baseline.json  what the host had at the changed paths when the container ended
//!            layers/        overlayfs's `upper` and `work`
//!            snapshot/      with `hide_secrets`, the lower layer
//! ```

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::time::{ClockId, clock_gettime};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::remove::remove_all;
use crate::protect::secrets::{Options, Report};
use crate::support::escape::quoted;
use crate::support::files::tree::{Time, Tree, cause};
use crate::support::process::Saved;
use crate::support::{dirs, files};

pub const VERSION: u32 = 1;
pub const RECORD: &str = "set.json";
pub const HOLDER: &str = "holder.json";
pub const LAYERS: &str = "layers";
pub const UPPER: &str = "layers/upper";
pub const WORK: &str = "layers/work";
pub const SNAPSHOT: &str = "snapshot";
/// A new file has this name, beside its place, until it is whole.
pub const DRAFT: &str = ".construct-runc-draft";

/// A directory with no record that is unlocked and this old was left by a process that died.
const ABANDONED: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
pub struct Record {
    pub version: u32,
    pub project: PathBuf,
    pub project_inode: u64,
    /// By the clock that stamps files.
    pub started: Time,
    pub hide_git_dir: bool,
    pub secrets: Option<Hiding>,
}

/// Holds neither a secret nor the key that its placeholder was made with.
#[derive(Serialize, Deserialize)]
pub struct Hiding {
    pub options: Options,
    pub report: Report,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Holder {
    /// A process id with its start time.
    pub process: Option<(i32, u64)>,
    /// Whether overlayfs keeps its marks under `user.`. If not, the container can write those.
    pub user_xattrs: bool,
}

impl Holder {
    /// In one write and in place, since ext4 flushes a file that is truncated.
    pub fn write(&self, handle: &OwnedFd) -> io::Result<()> {
        let file = File::options().write(true).open(files::link_to(handle))?;
        file.write_all_at(
            format!("{:100}", serde_json::to_string(self)?).as_bytes(),
            0,
        )
    }
}

/// An engine's id as its client shows it; any other id whole.
pub fn short_id(id: &str) -> &str {
    match id.get(..12) {
        Some(short) if id.len() == 64 => short,
        _ => id,
    }
}

/// All the sets of one user.
pub struct Store(PathBuf);

impl Store {
    pub fn of_caller() -> Store {
        Store::at(&dirs::data())
    }

    /// `data` is the runtime's data directory.
    pub fn at(data: &Path) -> Store {
        Store(data.join("changes"))
    }

    /// Makes the store if need be, and returns the canonical place of the set `id`.
    pub(super) fn place_for(&self, id: &str) -> Result<PathBuf> {
        ensure!(
            Path::new(id).file_name() == Some(id.as_ref()),
            "{} cannot name a set of changes",
            quoted(id)
        );
        let made = DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&self.0);
        made.with_context(|| format!("create {}", quoted(&self.0)))?;
        Ok(self.canonical()?.join(id))
    }

    fn canonical(&self) -> Result<PathBuf> {
        let open = || Ok::<_, io::Error>((self.0.canonicalize()?, self.0.metadata()?));
        let (path, metadata) = open().with_context(|| format!("open {}", quoted(&self.0)))?;
        ensure!(
            metadata.uid() == rustix::process::geteuid().as_raw() && metadata.mode() & 0o022 == 0,
            "{} belongs to another user or others can write to it; run this as the user whose engine made it",
            quoted(&path)
        );
        Ok(path)
    }

    /// In order. Also removes what a killed process left half made or half removed.
    pub fn ids(&self) -> Result<Vec<String>> {
        let mut ids = self.directories()?;
        ids.retain(|id| self.0.join(id).join(RECORD).exists());
        Ok(ids)
    }

    /// The sets, and what could not be removed of former ones.
    fn directories(&self) -> Result<Vec<String>> {
        if matches!(self.0.try_exists(), Ok(false)) {
            return Ok(Vec::new());
        }
        let mut ids = Vec::new();
        let store = self.canonical()?;
        for entry in fs::read_dir(&store).with_context(|| format!("list {}", quoted(&store)))? {
            let entry = entry?;
            let place = entry.path();
            let age = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
            let is_leftover = || !place.join(RECORD).exists();
            let was_swept = is_leftover()
                && age() > Some(ABANDONED)
                && lock(&place).is_ok_and(|_lock| is_leftover() && erase(&place).is_ok());
            if !was_swept {
                ids.extend(entry.file_name().into_string());
            }
        }
        ids.sort();
        Ok(ids)
    }

    /// The set whose id is `prefix`, or else the only one whose id begins with it.
    pub fn find(&self, prefix: &str) -> Result<Set> {
        Set::open(self.locate(prefix, self.ids()?)?)
    }

    /// `id` is one of `ids`.
    pub fn open(&self, id: &str) -> Result<Set> {
        Set::open(self.canonical()?.join(id))
    }

    /// Drops a set, even one that is damaged or half removed.
    pub fn discard(&self, prefix: &str) -> Result<()> {
        let place = self.locate(prefix, self.directories()?)?;
        let _lock = lock(&place)?;
        if let Ok(set) = Set::open(place.clone()) {
            set.ensure_stopped()?;
        }
        erase(&place)
    }

    fn locate(&self, prefix: &str, ids: Vec<String>) -> Result<PathBuf> {
        let Some(id) = crate::support::id::complete(prefix, ids.iter().map(String::as_str))? else {
            bail!(
                "no set of changes in {} has an id that begins with {}; `construct-runc changes` lists them, and Docker's belong to root",
                quoted(&self.0),
                quoted(prefix)
            );
        };
        Ok(self.canonical()?.join(id))
    }
}

/// One container's changes to its project.
pub struct Set {
    pub(super) place: PathBuf,
    pub(super) record: Record,
}

impl Set {
    pub(super) fn open(place: PathBuf) -> Result<Set> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let path = place.join(RECORD);
        let Versioned { version } = load(&path)?;
        ensure!(
            version == VERSION,
            "{} has format {version} and this version reads {VERSION}; use the version that made it, or discard it",
            quoted(&path)
        );
        Ok(Set {
            record: load(&path)?,
            place,
        })
    }

    pub fn id(&self) -> String {
        self.place
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned()
    }

    pub fn project(&self) -> &Path {
        &self.record.project
    }

    /// In seconds since the epoch.
    pub fn started(&self) -> i64 {
        self.record.started.0
    }

    /// What the snapshot lacks, if there is one.
    pub fn hidden(&self) -> Option<&Report> {
        self.record.secrets.as_ref().map(|hiding| &hiding.report)
    }

    pub(super) fn holder(&self) -> Result<Holder> {
        load(&self.place.join(HOLDER))
    }

    pub fn is_running(&self) -> bool {
        let process = self.holder().ok().and_then(|holder| holder.process);
        process.is_some_and(|(pid, start_time)| Saved { pid, start_time }.is_alive())
    }

    /// Whether the machine went down under the container, whose writes were never synced.
    pub(super) fn was_cut_off(&self) -> bool {
        let uptime = Duration::try_from(clock_gettime(ClockId::Boottime)).unwrap_or_default();
        let age = || {
            self.place
                .join(HOLDER)
                .metadata()
                .ok()?
                .modified()
                .ok()?
                .elapsed()
                .ok()
        };
        self.holder().is_ok_and(|holder| holder.process.is_some()) && age() > Some(uptime)
    }

    pub(super) fn ensure_stopped(&self) -> Result<()> {
        ensure!(
            !self.is_running(),
            "container {} is still running; stop it first",
            quoted(self.id())
        );
        Ok(())
    }

    pub(super) fn open_project(&self) -> Result<Tree> {
        let project = Tree::at(self.project())?;
        ensure!(
            rustix::fs::fstat(&project)?.st_ino == self.record.project_inode,
            "{} is not the directory that the container had; move that one back, or discard the changes",
            quoted(self.project())
        );
        Ok(project)
    }
}

/// Held by whoever makes, applies or removes the set.
pub fn lock(place: &Path) -> Result<File> {
    let directory = File::open(place).with_context(|| format!("open {}", quoted(place)))?;
    match directory.try_lock() {
        Err(TryLockError::WouldBlock) => {
            bail!("another command is using {}; try again", quoted(place))
        }
        locked => locked.with_context(|| format!("lock {}", quoted(place)))?,
    }
    Ok(directory)
}

pub fn erase(place: &Path) -> Result<()> {
    let erase = || {
        // Whatever an interruption leaves must not pass for a set: half an upper layer is other changes.
        match fs::remove_file(place.join(RECORD)) {
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            _ => {}
        }
        let store = File::open(place.parent().unwrap_or(place))?;
        remove_all(store.as_fd(), place.file_name().unwrap_or_default())
    };
    erase().map_err(|error| anyhow!("remove {}: {}", quoted(place), cause(&error)))
}

pub fn load<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let read = || anyhow::Ok(serde_json::from_slice(&fs::read(path)?)?);
    read().with_context(|| format!("read {}", quoted(path)))
}

pub fn save(path: &Path, value: &impl Serialize) -> Result<()> {
    files::replace(path, &serde_json::to_vec(value)?)
        .with_context(|| format!("write {}", quoted(path)))
}
