//! A directory tree that a stranger has written, and may still be writing.
//!
//! Every path is resolved beneath the root's descriptor, through no link and across no mount.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use anyhow::Context;
use rustix::fs::{self, Dir, FileType, Mode, OFlags, ResolveFlags, SeekFrom, Stat};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::support::escape::quoted;

pub struct Tree(OwnedFd);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    File,
    Directory,
    Link,
    /// Overlayfs's mark of a deletion.
    Whiteout,
    Special,
}

/// Seconds and nanoseconds.
pub type Time = (i64, u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    pub kind: Kind,
    /// Without what is never carried over: a file's set-uid and set-gid bits.
    pub mode: u32,
    pub size: u64,
    pub inode: u64,
    pub hard_linked: bool,
    pub modified: Time,
    pub changed: Time,
}

impl From<Stat> for Node {
    fn from(stat: Stat) -> Node {
        let (kind, mode_bits) = match FileType::from_raw_mode(stat.st_mode) {
            FileType::RegularFile => (Kind::File, 0o777),
            FileType::Directory => (Kind::Directory, 0o3777),
            FileType::Symlink => (Kind::Link, 0),
            FileType::CharacterDevice if stat.st_rdev == 0 => (Kind::Whiteout, 0),
            _ => (Kind::Special, 0),
        };
        Node {
            kind,
            mode: stat.st_mode & mode_bits,
            size: stat.st_size as u64,
            inode: stat.st_ino,
            hard_linked: stat.st_nlink > 1,
            modified: (stat.st_mtime, stat.st_mtime_nsec as u32),
            changed: (stat.st_ctime, stat.st_ctime_nsec as u32),
        }
    }
}

pub fn is_directory(node: Option<Node>) -> bool {
    node.is_some_and(|node| node.kind == Kind::Directory)
}

impl AsFd for Tree {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Tree {
    /// `root` is canonical, so a link in it was put there since.
    pub fn at(root: &Path) -> anyhow::Result<Tree> {
        let flags = OFlags::PATH | OFlags::DIRECTORY;
        super::resolve(fs::CWD, root, flags, ResolveFlags::NO_SYMLINKS)
            .map(Tree)
            .with_context(|| format!("open {}", quoted(root)))
    }

    /// The empty path is the root.
    pub fn open(&self, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
        let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
        Ok(super::resolve(
            self,
            path,
            flags | OFlags::NOFOLLOW,
            resolve,
        )?)
    }

    pub fn open_directory(&self, path: &Path) -> io::Result<OwnedFd> {
        self.open(path, OFlags::RDONLY | OFlags::DIRECTORY)
    }

    /// A regular file, for reading. A pipe swapped in for it does not block.
    pub fn open_file(&self, path: &Path) -> io::Result<(File, Stat)> {
        let file = self.open(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY)?;
        let stat = fs::fstat(&file)?;
        if FileType::from_raw_mode(stat.st_mode) != FileType::RegularFile {
            return Err(io::Error::other("no longer a regular file"));
        }
        Ok((file.into(), stat))
    }

    /// `None` if nothing is there, or if the way there is not all directories.
    pub fn node(&self, path: &Path) -> io::Result<Option<Node>> {
        match self.open(path, OFlags::PATH) {
            Ok(handle) => Ok(Some(fs::fstat(handle)?.into())),
            Err(error) => match Errno::from_io_error(&error) {
                Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
                _ => Err(error),
            },
        }
    }

    pub fn names(&self, directory: &Path) -> io::Result<Vec<OsString>> {
        names_in(self.open(directory, OFlags::PATH | OFlags::DIRECTORY)?)
    }

    pub fn read_link(&self, path: &Path) -> io::Result<PathBuf> {
        let target = fs::readlinkat(self.open(path, OFlags::PATH)?, "", Vec::new())?;
        Ok(OsString::from_vec(target.into_bytes()).into())
    }

    /// A file's contents, or `None` if there are more than `limit` bytes.
    pub fn read(&self, path: &Path, limit: usize) -> io::Result<Option<Vec<u8>>> {
        let (file, stat) = self.open_file(path)?;
        if stat.st_size as u64 > limit as u64 {
            return Ok(None);
        }
        let mut contents = Vec::with_capacity(stat.st_size as usize);
        file.take(limit as u64 + 1).read_to_end(&mut contents)?;
        Ok((contents.len() <= limit).then_some(contents))
    }
}

pub fn names_in(directory: impl AsFd) -> io::Result<Vec<OsString>> {
    let mut names = Vec::new();
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    for entry in Dir::new(fs::openat(directory, ".", flags, Mode::empty())?)? {
        match entry?.file_name().to_bytes() {
            b"." | b".." => {}
            name => names.push(OsStr::from_bytes(name).to_owned()),
        }
    }
    Ok(names)
}

/// A node and where it is.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub tree: &'a Tree,
    pub path: &'a Path,
    pub node: Node,
}

impl Place<'_> {
    pub fn equals(self, other: Place) -> io::Result<bool> {
        Ok(self.node.mode == other.node.mode && self.has_contents_of(other)?)
    }

    pub fn has_contents_of(self, other: Place) -> io::Result<bool> {
        Ok(self.node.kind == other.node.kind
            && match self.node.kind {
                Kind::File if self.node.size != other.node.size => false,
                Kind::File => same_bytes(
                    &self.tree.open_file(self.path)?.0,
                    &other.tree.open_file(other.path)?.0,
                )?,
                Kind::Link => {
                    self.tree.read_link(self.path)?.as_os_str()
                        == other.tree.read_link(other.path)?.as_os_str()
                }
                _ => true,
            })
    }
}

/// Skips the holes that both have: a sparse file of many terabytes costs a container nothing.
fn same_bytes(a: &File, b: &File) -> io::Result<bool> {
    const CHUNK: u64 = 256 << 10;
    let (mut from_a, mut from_b) = (Vec::new(), Vec::new());
    let mut at = 0;
    while let Some(start) = next_data(a, at)?.into_iter().chain(next_data(b, at)?).min() {
        for (mut file, chunk) in [(a, &mut from_a), (b, &mut from_b)] {
            chunk.clear();
            file.seek(io::SeekFrom::Start(start))?;
            file.take(CHUNK).read_to_end(chunk)?;
        }
        if from_a != from_b {
            return Ok(false);
        }
        at = start + CHUNK;
    }
    Ok(true)
}

/// Copies a file to an empty one, and leaves its holes as holes.
pub fn copy_sparse(mut from: &File, to: &mut File) -> io::Result<()> {
    let size = from.metadata()?.len();
    let mut at = 0;
    while let Some(start) = next_data(from, at)?.filter(|&start| start < size) {
        at = fs::seek(from, SeekFrom::Hole(start))?.clamp(start + 1, size);
        from.seek(io::SeekFrom::Start(start))?;
        to.seek(io::SeekFrom::Start(start))?;
        io::copy(&mut from.take(at - start), to)?;
    }
    if at < size { to.set_len(size) } else { Ok(()) }
}

fn next_data(file: &File, from: u64) -> io::Result<Option<u64>> {
    match fs::seek(file, SeekFrom::Data(from)) {
        Err(Errno::NXIO) => Ok(None),
        found => Ok(Some(found?)),
    }
}

/// Why a path in a tree failed, in words for the user.
pub fn cause(error: &io::Error) -> String {
    match Errno::from_io_error(error) {
        Some(Errno::XDEV) => "it is a mount point on the host".to_owned(),
        Some(Errno::NAMETOOLONG) => "its path is too long".to_owned(),
        Some(Errno::ACCESS) => {
            "permission denied; for rootless Podman, run this under `podman unshare`".to_owned()
        }
        Some(errno) => nix::errno::Errno::from_raw(errno.raw_os_error())
            .desc()
            .to_lowercase(),
        None => error.to_string(),
    }
}
