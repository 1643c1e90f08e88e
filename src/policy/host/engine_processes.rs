//! Finds the socket files on which container engines, and relays to them, are listening.
//!
//! Nothing here connects to a socket: a stray request can crash a server or use up its one client.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use procfs_core::FromRead;
use procfs_core::net::UnixNetEntries;
use rustix::fs::FileType;

use super::listeners::Listeners;
use crate::policy::sockets::has_an_engines_name;
use crate::support::files::{self, FileId};

/// As the kernel names their processes, in at most 15 bytes.
const ENGINES: [&str; 8] = [
    "buildkitd",
    "containerd",
    "containerd-shim",
    "cri-dockerd",
    "crio",
    "dockerd",
    "k3s-server",
    "podman",
];
/// The paths in the arguments of these are looked up. Doing so for every process could hang on a
/// network filesystem, so any other counts as a relay only if it spells out an engine's socket.
const RELAYS: [&str; 4] = ["ncat", "socat", "ssh", "systemd-socket-"];

struct Process {
    /// Its directory in `/proc`.
    directory: PathBuf,
    name: String,
    arguments: Vec<u8>,
}

pub fn sockets_of_engines(listeners: &Listeners) -> HashSet<FileId> {
    let (engines, others): (Vec<_>, Vec<_>) = entries(Path::new("/proc"))
        .filter_map(Process::read)
        .partition(|process| ENGINES.contains(&&*process.name));
    let mut sockets = HashSet::new();
    for engine in &engines {
        sockets.extend(engine.listens_on(listeners));
        // Another user's descriptors are closed to us, but its arguments are not.
        sockets.extend(engine.named_paths().filter_map(socket_at));
    }
    let relays: Vec<_> = others.iter().filter(|it| it.relays(&sockets)).collect();
    sockets.extend(relays.iter().flat_map(|it| it.listens_on(listeners)));
    sockets
}

fn entries(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.map(|entry| entry.path())
}

fn socket_at(path: impl AsRef<Path>) -> Option<FileId> {
    let stat = rustix::fs::stat(path.as_ref()).ok()?;
    (files::kind(&stat) == FileType::Socket).then(|| FileId::from(&stat))
}

impl Process {
    fn read(directory: PathBuf) -> Option<Self> {
        directory.file_name()?.to_str()?.parse::<u32>().ok()?;
        let name = fs::read(directory.join("comm")).ok()?;
        Some(Self {
            name: String::from_utf8_lossy(name.trim_ascii_end()).into(),
            arguments: fs::read(directory.join("cmdline")).ok()?,
            directory,
        })
    }

    /// The absolute paths in its arguments, also within `unix://PATH` or `UNIX-CONNECT:PATH,fork`.
    fn named_paths(&self) -> impl Iterator<Item = &Path> {
        let words = self.arguments.split(|byte| b"\0:,=".contains(byte));
        words
            .map(|word| Path::new(OsStr::from_bytes(word)))
            .filter(|path| path.is_absolute())
    }

    fn relays(&self, engines: &HashSet<FileId>) -> bool {
        let leads_to_one = |path: &Path| {
            socket_at(path).is_some_and(|id| engines.contains(&id))
                || path.canonicalize().is_ok_and(|it| has_an_engines_name(&it))
        };
        let is_known = RELAYS.contains(&&*self.name);
        self.named_paths()
            .any(|path| has_an_engines_name(path) || (is_known && leads_to_one(path)))
    }

    fn listens_on(&self, listeners: &Listeners) -> Vec<FileId> {
        let inode = |descriptor: PathBuf| {
            let target = fs::read_link(descriptor).ok()?;
            let number = target.to_str()?.strip_prefix("socket:[")?;
            number.strip_suffix(']')?.parse().ok()
        };
        let held: HashSet<u64> = entries(&self.directory.join("fd"))
            .filter_map(inode)
            .collect();
        let mut found = Vec::new();
        for listener in held.iter().filter_map(|inode| listeners.get(*inode)) {
            found.extend(listener.file);
            found.extend(self.bound_at(&listener.path));
        }
        let network = |process: &Path| fs::read_link(process.join("ns/net")).ok();
        if network(&self.directory) != network(Path::new("/proc/self"))
            && let Ok(theirs) = UnixNetEntries::from_file(self.directory.join("net/unix"))
        {
            let own = theirs.0.iter().filter(|it| held.contains(&it.inode));
            found.extend(own.filter_map(|it| self.bound_at(it.path.as_ref()?)));
        }
        found
    }

    /// The socket file that `path` names for this process.
    fn bound_at(&self, path: &Path) -> Option<FileId> {
        if path.is_relative() {
            return socket_at(self.directory.join("cwd").join(path));
        }
        let root = files::handle(self.directory.join("root")).ok()?;
        socket_at(files::link_to(&files::in_root(&root, path).ok()?))
    }
}
