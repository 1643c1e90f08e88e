//! A set of changes as the runtime sees it: made before the container, and kept or dropped after it.

use std::fs::{self, DirBuilder, File};
use std::io::{ErrorKind, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::{CWD, FileType, Mode, Timespec, Timestamps, UTIME_NOW};
use serde::{Deserialize, Serialize};

use super::baseline::Baseline;
use super::mount::{self, MapIds};
use super::remove::remove_all;
use super::set::{
    self, HOLDER, Hiding, Holder, LAYERS, RECORD, Record, SNAPSHOT, Set, Store, UPPER, WORK,
};
use super::walk::Layers;
use super::{git, short_id};
use crate::protect::secrets::{Masker, Report, Scan};
use crate::support::escape::quoted;
use crate::support::files;
use crate::support::files::tree::{Node, Time, Tree};
use crate::support::process::Saved;

pub struct OverlayOptions<'a> {
    pub id: &'a str,
    /// The canonical path on the host.
    pub project: &'a Path,
    /// With one, the container sees a redacted snapshot, and never the project itself.
    pub masker: Option<&'a Masker>,
    pub hide_git_dir: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Overlay {
    place: PathBuf,
    project_inode: u64,
    has_snapshot: bool,
    notices: Vec<String>,
}

impl Overlay {
    pub fn prepare(options: &OverlayOptions) -> Result<Overlay> {
        Overlay::prepare_in(&Store::of_caller(), options)
    }

    /// Makes the container's set in `store`, or continues the one that it left there.
    pub fn prepare_in(store: &Store, options: &OverlayOptions) -> Result<Overlay> {
        let place = store.place_for(options.id)?;
        ensure!(
            !place.starts_with(options.project)
                && !options
                    .project
                    .starts_with(place.parent().unwrap_or(&place)),
            "the project {} overlaps {}, where its changes would be kept; use a narrower project",
            quoted(options.project),
            quoted(&place)
        );
        let _lock = claim(&place)?;
        let mut notices = Vec::new();
        let set = if place.join(RECORD).exists() {
            let set = Set::open(place)?;
            resume(&set, options)?;
            notices.push(format!(
                "continuing with the changes kept from the last run of {}",
                short_id(&set.id())
            ));
            set
        } else {
            let record = create(&place, options).inspect_err(|_| drop(set::erase(&place)))?;
            Set { place, record }
        };
        if let Some(hiding) = &set.record.secrets {
            notices.extend(hiding.report.notices(hiding.options.report));
        }
        Ok(Overlay {
            project_inode: set.record.project_inode,
            has_snapshot: set.record.secrets.is_some(),
            place: set.place,
            notices,
        })
    }

    /// Records the process that mounts the overlay, so that the set is not applied while it runs.
    pub fn record_holder(&self, pid: i32, is_in_user_namespace: bool) -> Result<()> {
        let holder = Holder {
            process: Saved::new(pid).ok().map(|it| (it.pid, it.start_time)),
            user_xattrs: is_in_user_namespace,
        };
        let record = || anyhow::Ok(holder.write(&files::handle(self.place.join(HOLDER))?)?);
        record().context("record the container in its set of changes")
    }

    /// Returns a detached mount to put in the project's place.
    ///
    /// The caller is the container's first process, privileged in a mount namespace of its own that
    /// still has the host's root. It may be unable to reach the set, so `open` gets it the handles.
    pub fn mount(
        &self,
        project: BorrowedFd,
        is_in_user_namespace: bool,
        map_ids: Option<MapIds>,
        open: impl Fn(&Path) -> Result<OwnedFd>,
    ) -> Result<OwnedFd> {
        let open = |name: &str| {
            let path = self.place.join(name);
            open(&path).with_context(|| format!("open {}", quoted(&path)))
        };
        ensure!(
            rustix::fs::fstat(project)?.st_ino == self.project_inode,
            "the project was replaced while the container was starting"
        );
        let snapshot = self.has_snapshot.then(|| open(SNAPSHOT)).transpose()?;
        let lower = snapshot.as_ref().map_or(project, AsFd::as_fd);
        mount::overlay(
            &self.place,
            lower,
            open(LAYERS)?.as_fd(),
            map_ids,
            is_in_user_namespace,
        )
    }

    pub fn notices(&self) -> Vec<String> {
        self.notices.clone()
    }

    /// What was redacted or hidden, by name. `None` without a snapshot, and once the set is gone.
    pub fn hidden(&self) -> Option<Report> {
        Some(Set::open(self.place.clone()).ok()?.record.secrets?.report)
    }

    /// Whether the set still exists. After `release`, that means that it holds changes.
    pub fn is_kept(&self) -> bool {
        self.place.join(RECORD).exists()
    }

    /// The container has ended: keeps the set if it holds changes, and removes it if not.
    pub fn release(&self) -> Result<()> {
        if !self.is_kept() {
            return Ok(());
        }
        // A set that is busy or cannot be read is kept as it is, and `changes` tells why.
        let open = || {
            let (lock, set) = (set::lock(&self.place)?, Set::open(self.place.clone())?);
            Holder {
                process: None,
                ..set.holder()?
            }
            .write(&files::handle(self.place.join(HOLDER))?)?;
            anyhow::Ok((lock, set))
        };
        let Ok((_lock, set)) = open() else {
            return Ok(());
        };
        if fs::read_dir(self.place.join(UPPER)).is_ok_and(|mut entries| entries.next().is_none()) {
            return set::erase(&self.place);
        }

        let Ok(layers) = Layers::open(&set) else {
            return Ok(());
        };
        let changes = layers.walk();
        let mut telling = changes.iter().filter(|change| !git::is_index(&change.path));
        if !telling.any(|change| layers.differs(change).unwrap_or(true)) {
            return set::erase(&self.place);
        }
        // On a full disk this fails, and `apply` does it instead.
        let _ = Baseline::settle(&set, &layers, &changes);
        Ok(())
    }
}

/// Locks the set's directory, which then holds a whole set or nothing.
fn claim(place: &Path) -> Result<File> {
    match DirBuilder::new().mode(0o700).create(place) {
        Ok(()) => set::lock(place),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            let lock = set::lock(place)?;
            if place.join(RECORD).exists() {
                return Ok(lock);
            }
            set::erase(place)?;
            claim(place)
        }
        Err(error) => Err(error).with_context(|| format!("create {}", quoted(place))),
    }
}

fn resume(set: &Set, options: &OverlayOptions) -> Result<()> {
    set.ensure_stopped()?;
    let masking = set.record.secrets.as_ref().map(|hiding| &hiding.options);
    ensure!(
        set.project() == options.project
            && masking == options.masker.map(|masker| &masker.options)
            && set.record.hide_git_dir == options.hide_git_dir,
        "an earlier container {id} left changes to {}, with another project or other settings; \
         run `construct-runc apply {id}` or `construct-runc discard {id}` first",
        quoted(set.project()),
        id = short_id(&set.id()),
    );
    set.open_project()?;
    Baseline::reopen(set)?;
    // Overlayfs refuses a work directory that a volatile mount has used.
    let work = Tree::at(&set.place.join(WORK))?;
    remove_all(work.as_fd(), "work".as_ref()).context("clear the overlay's work directory")
}

fn create(place: &Path, options: &OverlayOptions) -> Result<Record> {
    let project = Tree::at(options.project)?;
    let root = rustix::fs::fstat(&project)?;
    ensure!(
        rustix::fs::statfs(place)?.f_type != libc::OVERLAYFS_SUPER_MAGIC,
        "changes cannot be kept in {}, which is on an overlay; mount a volume there, or set CONSTRUCT_RUNC_DATA",
        quoted(place.parent().unwrap_or(place))
    );
    let make_layers = || {
        let mut holder = File::create(place.join(HOLDER))?;
        holder.write_all(&serde_json::to_vec(&Holder::default())?)?;
        for directory in [LAYERS, UPPER, WORK] {
            DirBuilder::new()
                .mode(0o700)
                .create(place.join(directory))?;
        }
        for name in [LAYERS, UPPER, WORK] {
            // Only root can give them away; anybody else works on a project of their own.
            let _ = chown(place.join(name), Some(root.st_uid), Some(root.st_gid));
        }
        // The overlay's root takes its owner and mode from the upper layer.
        fs::set_permissions(place.join(UPPER), fs::Permissions::from_mode(root.st_mode))?;
        if options.masker.is_some() {
            DirBuilder::new().mode(0o700).create(place.join(SNAPSHOT))?;
        } else if options.hide_git_dir {
            let whiteout = place.join(UPPER).join(".git");
            rustix::fs::mknodat(CWD, whiteout, FileType::CharacterDevice, Mode::empty(), 0)?;
        }
        anyhow::Ok(file_time_now(&holder)?)
    };
    let started = make_layers().with_context(|| format!("create {}", quoted(place)))?;
    let hide = |masker: &Masker| {
        let scan = Scan {
            project: options.project,
            masker,
            hide_git_dir: options.hide_git_dir,
        };
        let report = scan.snapshot(&place.join(SNAPSHOT))?;
        anyhow::Ok(Hiding {
            options: masker.options.clone(),
            report,
        })
    };
    let record = Record {
        version: set::VERSION,
        project: options.project.to_owned(),
        project_inode: root.st_ino,
        started,
        hide_git_dir: options.hide_git_dir,
        secrets: options.masker.map(hide).transpose()?,
    };
    set::save(&place.join(RECORD), &record)?;
    Ok(record)
}

/// A time that no later change to any file is stamped before. Since Linux 6.13 a file that was just
/// looked at gets a precise stamp, so it is after every earlier change too.
fn file_time_now(file: &File) -> rustix::io::Result<Time> {
    let now = Timespec {
        tv_sec: 0,
        tv_nsec: UTIME_NOW,
    };
    for _ in 0..2 {
        rustix::fs::fstat(file)?;
        rustix::fs::futimens(
            file,
            &Timestamps {
                last_access: now,
                last_modification: now,
            },
        )?;
    }
    Ok(Node::from(rustix::fs::fstat(file)?).changed)
}
