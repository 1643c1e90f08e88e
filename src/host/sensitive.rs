//! Recognises broad directories and engines' sockets by what they are, not by their spelling.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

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

/// Relative to `/run` or to a user's runtime directory.
const SOCKETS: [&str; 9] = [
    "docker.sock",
    "containerd/containerd.sock",
    "docker/containerd/containerd.sock",
    "k3s/containerd/containerd.sock",
    "podman/podman.sock",
    "crio/crio.sock",
    "buildkit/buildkitd.sock",
    "cri-dockerd.sock",
    "dockershim.sock",
];

/// Below this, a uid belongs to a service whose home is no person's.
const FIRST_PERSON: u32 = 1000;

#[derive(Default)]
pub struct Places {
    own: Vec<PathBuf>,
    broad: OnceCell<HashMap<FileId, String>>,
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
        let known = self.broad.get_or_init(|| {
            let own = self
                .own
                .iter()
                .map(|path| (path.as_path(), "construct-runc's own directory".into()));
            let system = BROAD
                .iter()
                .map(|path| (Path::new(path), format!("the host's {path}")));
            own.chain(system)
                .filter_map(|(path, what)| Some((id_of(path)?, what)))
                .collect()
        });
        let is_in = |parent: &str| source.path.parent() == Some(Path::new(parent));
        if let Some(what) = known.get(&source.id) {
            Some(what.clone())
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
        let is_named_so = |socket: &&str| Path::new(socket).file_name() == source.path.file_name();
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
    let users = fs::read_dir("/run/user")
        .found()
        .into_iter()
        .flatten()
        .filter_map(Lookup::found);
    let mut found = HashMap::new();
    for directory in users.map(|user| user.path()).chain(["/run".into()]) {
        for socket in SOCKETS.map(|socket| directory.join(socket)) {
            // The first step that is missing ends it: for most, the socket itself.
            let steps = socket.ancestors().map_while(id_of);
            found.extend(steps.map(|id| (id, socket.clone())));
        }
    }
    found
}
