//! Follows the links in a path one name at a time, for those who must know where it leads.

use std::ffi::OsStr;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use rustix::io::{Errno, Result};

use super::files;

/// As many as the kernel follows.
const MOST_LINKS: u8 = 40;

pub struct Walk {
    /// Free of links, but for its last name.
    pub reached: PathBuf,
    pub rest: PathBuf,
    links: u8,
}

impl Walk {
    pub fn new(path: &Path) -> Self {
        Self {
            reached: "/".into(),
            rest: path.into(),
            links: 0,
        }
    }

    /// Takes the next name, and returns whether there was one.
    pub fn advance(&mut self) -> bool {
        let mut components = self.rest.components();
        match components.next() {
            None => return false,
            Some(Component::ParentDir) => drop(self.reached.pop()),
            Some(Component::CurDir) => {}
            Some(name) => self.reached.push(name),
        }
        self.rest = components.as_path().into();
        true
    }

    /// `link` is a handle to the link that was reached. For any other file, this fails.
    pub fn follow(&mut self, link: impl AsFd) -> Result<()> {
        let target = rustix::fs::readlinkat(link, "", Vec::new())?;
        self.follow_to(Path::new(OsStr::from_bytes(target.as_bytes())))
    }

    /// The same, for a link that has been read.
    pub fn follow_to(&mut self, target: &Path) -> Result<()> {
        self.links += 1;
        if self.links > MOST_LINKS {
            return Err(Errno::LOOP);
        }
        self.rest = target.join(&self.rest);
        self.reached.pop();
        Ok(())
    }
}

/// Where `path` leads within `root`. It need not exist.
pub fn resolve(root: impl AsFd, path: &Path) -> Result<PathBuf> {
    trace(root, path, |_| ())
}

/// The same, and calls `visit` with each name on the way, whether it is a link or not.
pub fn trace(root: impl AsFd, path: &Path, mut visit: impl FnMut(&Path)) -> Result<PathBuf> {
    let mut walk = Walk::new(path);
    while walk.advance() {
        visit(&walk.reached);
        // A link in /proc is the kernel's, and reads differently for each process.
        if !walk.reached.starts_with("/proc")
            && let Ok(file) = files::in_root_literally(&root, &walk.reached)
            && walk.follow(file) == Err(Errno::LOOP)
        {
            return Err(Errno::LOOP);
        }
    }
    Ok(walk.reached)
}
