//! Finds the sockets through which a container could start anything on the host.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::PathBuf;

use rustix::fs::FileType;

use super::engine_processes::sockets_of_engines;
use super::listeners::Listeners;
use super::listing::Listing;
use crate::policy::facts::{Kind, Source};
use crate::policy::sockets::{USUAL_PLACES, has_an_engines_name, names};
use crate::support::files::{self, FileId};
use crate::support::lookups::Lookups;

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
    pub fn find(&self, source: &Source, lookups: &Lookups) -> Option<PathBuf> {
        if !matches!(source.kind, Kind::Socket | Kind::Directory) {
            return None;
        }
        if let Some(usual) = self
            .usual
            .get_or_init(|| usual_sockets(lookups))
            .get(&source.id)
        {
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
        let at_the_top = (!source.lacks_engines_names)
            .then(names)
            .into_iter()
            .flatten();
        at_the_top
            .map(|name| source.path.join(name))
            .chain(listeners.within(source))
            .filter(|path| {
                rustix::fs::lstat(path).is_ok_and(|it| files::kind(&it) == FileType::Socket)
            })
            .find(is_engines)
    }
}

fn usual_sockets(lookups: &Lookups) -> HashMap<FileId, PathBuf> {
    let users = lookups
        .found(fs::read_dir("/run/user"))
        .into_iter()
        .flatten();
    let users = users.filter_map(|entry| Some(lookups.found(entry)?.path()));
    let (mut found, mut visited) = (HashMap::new(), HashSet::new());
    for directory in users.chain(["/run".into()]) {
        let listing = Listing::of(&directory);
        for socket in USUAL_PLACES.into_iter().filter(|it| listing.may_have(it)) {
            let socket = directory.join(socket);
            // A step that is missing ends it, and so does one that led to an earlier socket.
            let steps = socket
                .ancestors()
                .take_while(|step| visited.insert(step.to_path_buf()));
            for id in steps.map_while(|step| lookups.id_of(step)) {
                found.entry(id).or_insert_with(|| socket.clone());
            }
        }
    }
    found
}
