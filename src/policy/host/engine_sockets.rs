//! Finds the sockets through which a container could start anything on the host.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::mem::MaybeUninit;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Mode, OFlags, RawDir};

use super::engine_processes::sockets_of_engines;
use super::listeners::Listeners;
use super::lookup::{Lookup, id_of};
use crate::policy::facts::{Kind, Source};
use crate::policy::sockets::{USUAL_PLACES, has_an_engines_name, names};
use crate::support::files::{self, FileId};

#[derive(Default)]
pub struct EngineSockets {
    /// Each socket in its usual place, and each directory on the way to one.
    usual: OnceCell<HashMap<FileId, PathBuf>>,
    listeners: OnceCell<Listeners>,
    /// Finding these means reading all of `/proc`, so it waits until a socket is in question.
    of_engines: OnceCell<HashSet<FileId>>,
}

impl EngineSockets {
    /// The engine's socket that `source` is, or that lies within it.
    pub fn find(&self, source: &Source) -> Option<PathBuf> {
        if !matches!(source.kind, Kind::Socket | Kind::Directory) {
            return None;
        }
        if let Some(usual) = self.usual.get_or_init(usual_sockets).get(&source.id) {
            return Some(usual.clone());
        }
        let listeners = self.listeners.get_or_init(Listeners::list);
        let is_engines = |socket: &PathBuf| {
            let of_engines = || {
                self.of_engines
                    .get_or_init(|| sockets_of_engines(listeners))
            };
            has_an_engines_name(socket)
                || FileId::of(socket).is_some_and(|id| of_engines().contains(&id))
        };
        if source.kind == Kind::Socket {
            return Some(source.path.clone()).filter(is_engines);
        }
        // The kernel's list spares a walk of the directory, but lacks an engine that is stopped
        // or in another network namespace.
        let at_the_top = names()
            .filter(|_| !source.lacks_engines_names)
            .map(|name| source.path.join(name));
        at_the_top
            .chain(listeners.within(source))
            .filter(|path| {
                rustix::fs::lstat(path).is_ok_and(|it| files::kind(&it) == FileType::Socket)
            })
            .find(is_engines)
    }
}

fn usual_sockets() -> HashMap<FileId, PathBuf> {
    let users = Path::new("/run/user");
    let mut directories = Vec::new();
    each_name(users, |name| directories.push(users.join(name)));
    directories.push("/run".into());
    let (mut found, mut visited) = (HashMap::new(), HashSet::new());
    for directory in directories {
        // One listing costs less than looking for each socket, as few of them exist.
        let mut candidates = Vec::new();
        let is_listed = each_name(&directory, |name| {
            let starts_so = |socket: &&str| socket.split('/').next() == Some(name);
            candidates.extend(USUAL_PLACES.into_iter().filter(starts_so));
        });
        for socket in is_listed.map_or(&USUAL_PLACES[..], |()| &candidates) {
            let socket = directory.join(socket);
            // A step that is missing ends it, and so does one that led to an earlier socket.
            let steps = socket
                .ancestors()
                .take_while(|step| visited.insert(step.to_path_buf()));
            for id in steps.map_while(id_of) {
                found.entry(id).or_insert_with(|| socket.clone());
            }
        }
    }
    found
}

/// `None` if the directory cannot be listed.
fn each_name(directory: &Path, mut visit: impl FnMut(&str)) -> Option<()> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let directory = rustix::fs::open(directory, flags, Mode::empty()).found()?;
    let mut buffer = [MaybeUninit::uninit(); 4096];
    let mut entries = RawDir::new(directory, &mut buffer);
    while let Some(entry) = entries.next() {
        match entry.found()?.file_name().to_str() {
            Ok("." | "..") | Err(_) => {}
            Ok(name) => visit(name),
        }
    }
    Some(())
}
