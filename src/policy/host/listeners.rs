//! The Unix sockets with a path that somebody listens on, in our network namespace.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use netlink_packet_core::{Emitable, NLM_F_DUMP, Parseable};
use netlink_packet_sock_diag::SOCK_DIAG_BY_FAMILY;
use netlink_packet_sock_diag::unix::nlas::{Nla, UnixDiagName};
use netlink_packet_sock_diag::unix::{ShowFlags, StateFlags, UnixRequest, UnixResponse};

use crate::policy::facts::Source;
use crate::support::files::{self, FileId};
use crate::support::netlink;

pub struct Listener {
    /// As it was given to `bind`, so it may be relative or out of date.
    pub path: PathBuf,
    /// Its file, whatever that is called by now. Btrfs and overlayfs give `stat` other numbers.
    pub file: Option<FileId>,
}

pub struct Listeners {
    /// By the socket's own inode, which is not its file's.
    all: HashMap<u64, Listener>,
    /// For each directory that one lies in, the directories from there up to the root.
    ancestors: HashMap<PathBuf, Vec<FileId>>,
}

impl Listeners {
    /// Empty on a kernel without `unix_diag`.
    pub fn list() -> Self {
        let all = ask_the_kernel().unwrap_or_default();
        let mut ancestors = HashMap::new();
        let directories = all.values().filter_map(|listener| listener.path.parent());
        for directory in directories.filter(|it| it.is_absolute()) {
            ancestors.entry(directory.to_owned()).or_insert_with(|| {
                let real = files::real(directory)
                    .map(|(_, real)| real)
                    .unwrap_or_default();
                real.ancestors().filter_map(FileId::of).collect()
            });
        }
        Self { all, ancestors }
    }

    pub fn get(&self, inode: u64) -> Option<&Listener> {
        self.all.get(&inode)
    }

    /// Where in `directory` there may be one. A relative path is tried from its top.
    pub fn within(&self, directory: &Source) -> impl Iterator<Item = PathBuf> {
        self.all.values().filter_map(move |Listener { path, .. }| {
            if path.is_relative() {
                let path = files::clean(directory.path.join(path));
                return path.starts_with(&directory.path).then_some(path);
            }
            let above = self.ancestors.get(path.parent()?)?;
            above.contains(&directory.id).then(|| path.clone())
        })
    }
}

fn ask_the_kernel() -> std::io::Result<HashMap<u64, Listener>> {
    let (mut payload, mut request) = (Vec::new(), netlink::Messages::default());
    let listening = UnixRequest {
        state_flags: StateFlags::LISTEN,
        inode: 0,
        show_flags: ShowFlags::NAME | ShowFlags::VFS,
        cookie: [0xff; 8],
    };
    netlink::append(&mut payload, &listening);
    request.push(SOCK_DIAG_BY_FAMILY, NLM_F_DUMP, &payload);
    let mut all = HashMap::new();
    netlink::Socket::sock_diag()?.ask(&request, |kind, payload| {
        if kind == SOCK_DIAG_BY_FAMILY
            && let Ok(socket) = UnixResponse::parse(payload)
            && let Some(UnixDiagName::Pathname(path)) = socket.name()
        {
            let listener = Listener {
                path: Path::new(path).into(),
                file: socket.nlas.iter().find_map(file_of),
            };
            all.insert(socket.header.inode.into(), listener);
        }
    })?;
    Ok(all)
}

/// Reads `struct unix_diag_vfs`, whose fields the library keeps private.
fn file_of(attribute: &Nla) -> Option<FileId> {
    /// The kernel's own form of a device number has this many bits for the minor.
    const MINOR_BITS: u32 = 20;
    let Nla::Vfs(file) = attribute else {
        return None;
    };
    let mut words = [[0; 4]; 2];
    file.emit(words.as_flattened_mut());
    let [inode, device] = words.map(u32::from_ne_bytes);
    Some(FileId {
        device: rustix::fs::makedev(device >> MINOR_BITS, device & ((1 << MINOR_BITS) - 1)),
        inode: inode.into(),
    })
}
