//! Reading and writing files with care for what a stranger may have put there.

pub mod copy;
pub mod tree;

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::{FileType, Mode, OFlags, ResolveFlags, Stat};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

/// What a file is, whatever its path is spelled like.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FileId {
    pub device: u64,
    pub inode: u64,
}

impl From<&Stat> for FileId {
    fn from(stat: &Stat) -> Self {
        Self {
            device: stat.st_dev,
            inode: stat.st_ino,
        }
    }
}

impl FileId {
    pub fn of(path: impl AsRef<Path>) -> Option<Self> {
        Some(Self::from(&rustix::fs::stat(path.as_ref()).ok()?))
    }
}

pub fn kind(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

pub fn is_directory(file: impl AsFd) -> rustix::io::Result<bool> {
    Ok(kind(&rustix::fs::fstat(file)?) == FileType::Directory)
}

/// A handle that names a file without opening it, so that no FIFO blocks and no device reacts.
pub fn handle(path: impl AsRef<Path>) -> rustix::io::Result<OwnedFd> {
    rustix::fs::open(path.as_ref(), OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
}

/// `openat2`, tried again when a rename or mount elsewhere on the host interrupts it.
pub fn resolve(
    directory: impl AsFd,
    path: &Path,
    flags: OFlags,
    how: ResolveFlags,
) -> rustix::io::Result<OwnedFd> {
    let path = if path.as_os_str().is_empty() {
        Path::new(".")
    } else {
        path
    };
    let how = how | ResolveFlags::NO_MAGICLINKS;
    let open = || {
        rustix::fs::openat2(
            &directory,
            path,
            flags | OFlags::CLOEXEC,
            Mode::empty(),
            how,
        )
    };
    std::iter::repeat_with(open)
        .take(1024)
        .find(|result| !matches!(result, Err(Errno::AGAIN)))
        .unwrap_or(Err(Errno::AGAIN))
}

/// A handle to `path` as a process whose root is `root` would find it.
pub fn in_root(root: impl AsFd, path: &Path) -> rustix::io::Result<OwnedFd> {
    resolve(root, path, OFlags::PATH, ResolveFlags::IN_ROOT)
}

/// As [`in_root`], but follows no link. A link at the end is itself returned.
pub fn in_root_literally(root: impl AsFd, path: &Path) -> rustix::io::Result<OwnedFd> {
    let how = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS;
    resolve(root, path, OFlags::PATH | OFlags::NOFOLLOW, how)
}

/// Takes "there is no such file" for an answer rather than an error.
pub fn if_present<T>(result: rustix::io::Result<T>) -> rustix::io::Result<Option<T>> {
    match result {
        Err(Errno::NOENT | Errno::NOTDIR) => Ok(None),
        other => other.map(Some),
    }
}

/// A handle to an absolute `path`, and that path without links.
pub fn real(path: &Path) -> io::Result<(OwnedFd, PathBuf)> {
    // Most paths have none, and asking /proc costs more than the look-up itself.
    if path == clean(path)
        && let Ok(file) = resolve(
            rustix::fs::CWD,
            path,
            OFlags::PATH,
            ResolveFlags::NO_SYMLINKS,
        )
    {
        return Ok((file, clean(path)));
    }
    let file = handle(path)?;
    let real = path_of(&file)?;
    Ok((file, real))
}

/// The path of an open file, without links.
pub fn path_of(file: impl AsFd) -> io::Result<PathBuf> {
    fs::read_link(link_to(&file))
}

/// A path that leads to this very file, for calls that take no descriptor.
pub fn link_to(file: &impl AsFd) -> String {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd())
}

/// Opens for reading what `handle` names.
pub fn reopen(handle: impl AsFd) -> io::Result<File> {
    File::open(link_to(&handle))
}

/// As [`reopen`], but never a device or a FIFO, whose opening can act or block.
pub fn open_regular(handle: impl AsFd) -> Result<File> {
    let stat = rustix::fs::fstat(&handle)?;
    ensure!(kind(&stat) == FileType::RegularFile, "not a regular file");
    Ok(reopen(handle)?)
}

/// Reads the regular file that `handle` names.
pub fn read_handle(handle: impl AsFd, limit: u64) -> Result<Vec<u8>> {
    read_all(open_regular(handle)?, limit)
}

/// Reads a file that the user named, which may be a pipe that has a writer.
pub fn read(path: &Path, limit: u64) -> Result<Vec<u8>> {
    read_all(open_without_waiting(path)?, limit)
}

pub fn open_without_waiting(path: &Path) -> rustix::io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = rustix::fs::open(path, flags, Mode::empty())?;
    rustix::fs::fcntl_setfl(&file, OFlags::empty())?;
    Ok(file.into())
}

pub fn read_all(source: impl Read, limit: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(16 * 1024);
    source.take(limit + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= limit,
        "larger than the limit of {} KiB",
        limit / 1024
    );
    Ok(bytes)
}

/// Editors on Windows begin UTF-8 with a byte order mark.
pub fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(bytes)
}

/// Readers see the old content or the new, never a part.
pub fn replace(path: &Path, content: &[u8]) -> Result<()> {
    let mut name = std::ffi::OsString::from(".");
    name.push(path.file_name().context("not a file name")?);
    let draft = path.with_file_name(name);
    let flags =
        OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let mut file = File::from(rustix::fs::open(&draft, flags, Mode::from(0o644))?);
    io::Write::write_all(&mut file, content)
        .and_then(|()| fs::rename(&draft, path))
        .inspect_err(|_| drop(fs::remove_file(&draft)))?;
    Ok(())
}

/// Makes a directory of the caller's own, or checks that the one there is not someone else's.
pub fn private_directory(path: &Path) -> Result<()> {
    let ensure_ours = || -> Result<()> {
        let Ok(found) = fs::symlink_metadata(path) else {
            return Ok(fs::DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(path)?);
        };
        let owner = found.uid();
        ensure!(
            owner == 0 || owner == rustix::process::geteuid().as_raw(),
            "it belongs to uid {owner}"
        );
        Ok(())
    };
    ensure_ours().with_context(|| format!("use the directory {}", path.display()))
}

/// An absolute path without `.` and `..`, by spelling alone.
pub fn clean(path: impl AsRef<Path>) -> PathBuf {
    let mut cleaned = PathBuf::from("/");
    for component in path.as_ref().components() {
        match component {
            Component::Normal(name) => cleaned.push(name),
            Component::ParentDir => drop(cleaned.pop()),
            _ => {}
        }
    }
    cleaned
}
