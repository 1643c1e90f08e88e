//! Writes the private copy of a project that a container sees in its place.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{SystemTime, UNIX_EPOCH};

use rustix::fs::{self, AtFlags, Gid, Mode, OFlags, Stat, Timespec, Timestamps, Uid};

use crate::support::files::tree::{Tree, copy_sparse};

/// A file changed this recently could change again without its timestamp showing it.
const SETTLED_SECONDS: i64 = 2;

pub struct Snapshot<'a> {
    tree: &'a Tree,
    /// Cleared by the first failure: a filesystem either shares extents or does not.
    reflinks: AtomicBool,
    settled_before: i64,
}

impl<'a> Snapshot<'a> {
    pub fn new(tree: &'a Tree) -> Snapshot<'a> {
        let now = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default();
        let settled_before = now.as_secs() as i64 - SETTLED_SECONDS;
        Snapshot {
            tree,
            reflinks: AtomicBool::new(true),
            settled_before,
        }
    }

    /// Stays writable until `finish_directory`.
    pub fn directory(&self, path: &Path) -> io::Result<()> {
        Ok(fs::mkdirat(self.tree, path, Mode::RWXU)?)
    }

    pub fn finish_directory(&self, path: &Path, like: &Stat) -> io::Result<()> {
        copy_attributes(
            self.tree.open(path, OFlags::RDONLY | OFlags::DIRECTORY)?,
            like,
        )
    }

    pub fn link(&self, path: &Path, target: &Path, like: &Stat) -> io::Result<()> {
        fs::symlinkat(target, self.tree, path)?;
        let (owner, group) = owner(like);
        let _ = fs::chownat(self.tree, path, owner, group, AtFlags::SYMLINK_NOFOLLOW);
        Ok(fs::utimensat(
            self.tree,
            path,
            &times(like),
            AtFlags::SYMLINK_NOFOLLOW,
        )?)
    }

    pub fn redacted(&self, path: &Path, text: &[u8], like: &Stat) -> io::Result<()> {
        let mut copy = self.create(path)?;
        copy.write_all(text)?;
        copy_attributes(copy, like)
    }

    /// A file in which the scan found nothing. The copy holds the `text` that was scanned, whatever
    /// the host has written since.
    pub fn scanned(&self, path: &Path, source: &File, text: &[u8], like: &Stat) -> io::Result<()> {
        let mut copy = self.create(path)?;
        let changed =
            |now: Stat| (now.st_ctime, now.st_ctime_nsec) != (like.st_ctime, like.st_ctime_nsec);
        if like.st_ctime >= self.settled_before || !self.reflink(&copy, source) {
            copy.write_all(text)?;
        } else if changed(fs::fstat(source)?) {
            copy.set_len(0)?;
            copy.write_all(text)?;
        }
        copy_attributes(copy, like)
    }

    pub fn unscanned(&self, path: &Path, mut source: &File, like: &Stat) -> io::Result<()> {
        let mut copy = self.create(path)?;
        if !self.reflink(&copy, source) {
            source.rewind()?;
            copy_sparse(source, &mut copy)?;
        }
        copy_attributes(copy, like)
    }

    fn create(&self, path: &Path) -> io::Result<File> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        Ok(fs::openat(self.tree, path, flags, Mode::RUSR | Mode::WUSR)?.into())
    }

    fn reflink(&self, copy: &File, source: &File) -> bool {
        if self.reflinks.load(Relaxed) && fs::ioctl_ficlone(copy, source).is_err() {
            self.reflinks.store(false, Relaxed);
            return false;
        }
        self.reflinks.load(Relaxed)
    }
}

fn copy_attributes(copy: impl AsFd, like: &Stat) -> io::Result<()> {
    // Only root can give a file away; anybody else's copy stays their own.
    let (owner, group) = owner(like);
    let _ = fs::fchown(&copy, owner, group);
    fs::fchmod(&copy, Mode::from_raw_mode(like.st_mode) - Mode::SUID)?;
    // Build tools compare modification times.
    Ok(fs::futimens(&copy, &times(like))?)
}

fn owner(like: &Stat) -> (Option<Uid>, Option<Gid>) {
    (
        Some(Uid::from_raw(like.st_uid)),
        Some(Gid::from_raw(like.st_gid)),
    )
}

fn times(like: &Stat) -> Timestamps {
    let modified = Timespec {
        tv_sec: like.st_mtime,
        tv_nsec: like.st_mtime_nsec as _,
    };
    Timestamps {
        last_access: modified,
        last_modification: modified,
    }
}
