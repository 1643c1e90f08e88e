//! Recognises broad directories and engines' sockets by what they are, not by their spelling.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::mem::MaybeUninit;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, RawDir};

use super::lookup::{Lookup, id_of};
use crate::files::FileId;
use crate::passwd;
use crate::policy::facts::{Kind, Source};

const BROAD: [&str; 12] = [
    "/",
    "/boot",
    "/dev",
    "/etc",
    "/home",
    "/proc",
    "/root",
    "/run",
    "/run/user",
    "/sys",
    "/var",
    "/var/lib",
];

/// Relative to `/run` or to a user's runtime directory. Through each, the user or root that a
/// container runs as can start anything on the host.
const SOCKETS: [&str; 12] = [
    "docker.sock",
    "containerd/containerd.sock",
    "docker/containerd/containerd.sock",
    "k3s/containerd/containerd.sock",
    "podman/podman.sock",
    "crio/crio.sock",
    "buildkit/buildkitd.sock",
    "cri-dockerd.sock",
    "dockershim.sock",
    "systemd/private",
    "dbus/system_bus_socket",
    "bus",
];

/// Below this, a uid belongs to a service whose home is no person's.
const FIRST_PERSON: u32 = 1000;

#[derive(Default)]
pub struct Places {
    own: Vec<PathBuf>,
    own_ids: OnceCell<Vec<FileId>>,
    system: OnceCell<[Option<FileId>; BROAD.len()]>,
    /// Each socket, and each directory on the way to one.
    sockets: OnceCell<HashMap<FileId, PathBuf>>,
    passwd: OnceCell<String>,
}

impl Places {
    pub fn with_own(own: Vec<PathBuf>) -> Self {
        Self {
            own,
            ..Self::default()
        }
    }

    pub fn broad(&self, source: &Source) -> Option<String> {
        if source.kind != Kind::Directory {
            return None;
        }
        let system = self.system.get_or_init(|| BROAD.map(id_of));
        let own = self
            .own_ids
            .get_or_init(|| self.own.iter().filter_map(id_of).collect());
        let is_in = |parent: &str| source.path.parent() == Some(Path::new(parent));
        if let Some((path, _)) = BROAD
            .iter()
            .zip(system)
            .find(|(_, id)| **id == Some(source.id))
        {
            Some(format!("the host's {path}"))
        } else if own.contains(&source.id) {
            Some("construct-runc's own directory".into())
        } else if source.path.starts_with("/proc") {
            Some("part of the host's /proc".into())
        } else if is_in("/run/user") {
            Some("a user's runtime directory".into())
        } else {
            (is_in("/home") || self.is_owners_home(source)).then(|| "a user's whole home".into())
        }
    }

    fn is_owners_home(&self, source: &Source) -> bool {
        let is_this = |home: &Path| id_of(home) == Some(source.id);
        // The caller may be known only to a directory service, or be root in a user namespace.
        let callers = std::env::var_os("HOME").is_some_and(|home| is_this(Path::new(&home)));
        callers
            || source.uid >= FIRST_PERSON && {
                let owner = passwd::find(
                    self.passwd.get_or_init(|| {
                        super::read_passwd(crate::files::handle("/etc/passwd").found())
                    }),
                    source.uid,
                );
                owner.is_some_and(|owner| is_this(Path::new(owner.home)))
            }
    }

    pub fn engine_socket(&self, source: &Source) -> Option<PathBuf> {
        // Only the engines' names are telling.
        let is_named_so = |socket: &&str| {
            socket.ends_with(".sock") && Path::new(socket).file_name() == source.path.file_name()
        };
        match source.kind {
            Kind::Socket if SOCKETS.iter().any(is_named_so) => Some(source.path.clone()),
            Kind::Socket | Kind::Directory => self
                .sockets
                .get_or_init(usual_sockets)
                .get(&source.id)
                .cloned(),
            _ => None,
        }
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
            candidates.extend(SOCKETS.into_iter().filter(starts_so));
        });
        for socket in is_listed.map_or(&SOCKETS[..], |()| &candidates) {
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
