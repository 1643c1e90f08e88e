//! Saves the git work trees that the command made outside the project, as `git worktree add ../name` does.
//! They look like the host's, and would go with the sandbox.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use anyhow::Result;
use rustix::fs::{FileType, OFlags, ResolveFlags};

use super::kept::KeptHome;
use crate::support::escape::quoted;
use crate::support::{error, files, logging};

/// A directory of the container. Its descriptor keeps a tmpfs alive after the container's end.
pub struct Watched {
    path: PathBuf,
    directory: OwnedFd,
    before: HashSet<OsString>,
    /// Tests leave whole repositories in /tmp, so there only a linked work tree counts.
    is_temporary: bool,
    /// Where it is on the host, if it lasts.
    kept_at: Option<PathBuf>,
}

fn names(directory: &OwnedFd) -> HashSet<OsString> {
    let entries = fs::read_dir(files::link_to(directory))
        .into_iter()
        .flatten()
        .flatten();
    entries.map(|entry| entry.file_name()).collect()
}

/// Call it before the command starts.
pub fn watch(root: &OwnedFd, home: &Path, kept_at: Option<&Path>) -> Vec<Watched> {
    let places = [(home, false, kept_at), (Path::new("/tmp"), true, None)];
    let watch = |(path, is_temporary, kept_at): (&Path, bool, Option<&Path>)| {
        let directory = files::in_root(root, path).ok()?;
        let (path, before, kept_at) = (path.into(), names(&directory), kept_at.map(Into::into));
        Some(Watched {
            path,
            directory,
            before,
            is_temporary,
            kept_at,
        })
    };
    places.into_iter().filter_map(watch).collect()
}

impl Watched {
    /// Call it once every process of the container has ended.
    pub fn rescue(&self, project: &Path, id: &str) {
        for name in names(&self.directory).difference(&self.before) {
            let git = files::in_root_literally(&self.directory, &Path::new(name).join(".git"));
            let is_work_tree = match git
                .and_then(rustix::fs::fstat)
                .map(|stat| files::kind(&stat))
            {
                Ok(FileType::RegularFile) => true,
                Ok(FileType::Directory) => {
                    !self.is_temporary && !name.as_encoded_bytes().starts_with(b".")
                }
                _ => false,
            };
            if !is_work_tree {
                continue;
            }
            let place = match &self.kept_at {
                Some(home) => Ok(home.join(name)),
                None => self.copy(name.as_ref(), project, id),
            };
            let made = quoted(self.path.join(name));
            logging::tell(&match place {
                Ok(place) => format!(
                    "the work tree {made} was made outside the project, so on the host it is at {}",
                    quoted(place)
                ),
                Err(failure) => format!(
                    "the work tree {made} was made outside the project, and could not be saved: {}",
                    error::describe(&failure)
                ),
            });
        }
    }

    fn copy(&self, name: &Path, project: &Path, id: &str) -> Result<PathBuf> {
        let kept = KeptHome::of(project);
        let _lock = kept.enter()?;
        let kind = if self.is_temporary { "tmp" } else { "home" };
        let place = kept.directory(Path::new(&format!("rescued-{id}")).join(kind).join(name))?;
        let from = files::resolve(
            &self.directory,
            name,
            OFlags::DIRECTORY,
            ResolveFlags::NO_SYMLINKS,
        )?;
        files::copy::contents(&from, &fs::File::open(&place)?.into())?;
        Ok(place)
    }
}
