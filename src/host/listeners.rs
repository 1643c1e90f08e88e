//! The Unix sockets that somebody listens on, and whether that somebody is a container engine.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::fs;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use netlink_packet_core::{NLM_F_DUMP, Parseable};
use netlink_packet_sock_diag::SOCK_DIAG_BY_FAMILY;
use netlink_packet_sock_diag::unix::nlas::UnixDiagName;
use netlink_packet_sock_diag::unix::{ShowFlags, StateFlags, UnixRequest, UnixResponse};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

use crate::files::{self, FileId};
use crate::network::netlink;
use crate::policy::sockets;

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
/// Programs that pass connections on to an address that their command line gives.
const RELAYS: [&str; 4] = ["ncat", "socat", "ssh", "systemd-socket-"];

/// A listener with a longer queue is a server for many clients, which one more cannot disturb.
/// Agents, consoles and tools that serve a single client keep to this length or less.
const SHORT_QUEUE: u32 = 128;
/// How long a server has to answer the Docker API's ping.
const PATIENCE: Duration = Duration::from_millis(250);

struct Listener {
    path: PathBuf,
    /// The socket's own, which is not its file's.
    inode: u32,
    queue: u32,
}

/// Those of our network namespace that have a path.
pub struct Listeners {
    all: Vec<Listener>,
    /// For each directory that one lies in, the directories from there up to the root.
    ancestors: HashMap<PathBuf, Vec<FileId>>,
    /// The inodes of the sockets that engines and their relays have open.
    held_by_engines: OnceCell<HashSet<u32>>,
}

impl Listeners {
    /// Empty on a kernel without `unix_diag`.
    pub fn list() -> Self {
        let all = ask_the_kernel().unwrap_or_default();
        let mut ancestors = HashMap::new();
        for directory in all.iter().filter_map(|listener| listener.path.parent()) {
            ancestors.entry(directory.to_owned()).or_insert_with(|| {
                let real = files::real(directory)
                    .map(|(_, real)| real)
                    .unwrap_or_default();
                real.ancestors().filter_map(FileId::of).collect()
            });
        }
        Self {
            all,
            ancestors,
            held_by_engines: OnceCell::new(),
        }
    }

    pub fn within(&self, directory: FileId) -> impl Iterator<Item = PathBuf> {
        self.all.iter().filter_map(move |listener| {
            let above = self.ancestors.get(listener.path.parent()?)?;
            above.contains(&directory).then(|| listener.path.clone())
        })
    }

    pub fn is_engine(&self, socket: &Path) -> bool {
        let id = FileId::of(socket);
        // A path that was bound anew is listed for each socket that had it.
        let mut bound = self
            .all
            .iter()
            .filter(|it| FileId::of(&it.path) == id)
            .peekable();
        if bound.peek().is_none() {
            return answers_as_an_engine(socket);
        }
        let held = self.held_by_engines.get_or_init(sockets_of_engines);
        bound.any(|listener| {
            held.contains(&listener.inode)
                || (listener.queue > SHORT_QUEUE && answers_as_an_engine(socket))
        })
    }
}

fn ask_the_kernel() -> std::io::Result<Vec<Listener>> {
    let (mut payload, mut request) = (Vec::new(), netlink::Request::default());
    let listening = UnixRequest {
        state_flags: StateFlags::LISTEN,
        inode: 0,
        show_flags: ShowFlags::NAME | ShowFlags::RQLEN,
        cookie: [0xff; 8],
    };
    netlink::append(&mut payload, &listening);
    request.push(SOCK_DIAG_BY_FAMILY, NLM_F_DUMP, &payload);
    let mut all = Vec::new();
    netlink::Socket::sock_diag()?.ask(&request, |kind, payload| {
        if kind == SOCK_DIAG_BY_FAMILY
            && let Ok(socket) = UnixResponse::parse(payload)
            && let Some(UnixDiagName::Pathname(path)) = socket.name()
            && Path::new(path).is_absolute()
        {
            all.push(Listener {
                path: path.into(),
                inode: socket.header.inode,
                queue: socket.max_number_of_pending_connection().unwrap_or(0),
            });
        }
    })?;
    Ok(all)
}

/// `process` is a directory of `/proc`.
fn is_engine_or_its_relay(process: &Path) -> bool {
    let read = |name| {
        String::from_utf8_lossy(&fs::read(process.join(name)).unwrap_or_default()).into_owned()
    };
    let name = read("comm");
    ENGINES.contains(&name.trim_end())
        || (RELAYS.contains(&name.trim_end())
            && read("cmdline")
                .split(['\0', ':', ',', '='])
                .any(|word| sockets::has_an_engines_name(Path::new(word))))
}

fn sockets_of_engines() -> HashSet<u32> {
    let entries = |directory: &Path| {
        let entries = fs::read_dir(directory).into_iter().flatten().flatten();
        entries.map(|entry| entry.path())
    };
    let inode = |descriptor: PathBuf| {
        let target = fs::read_link(descriptor).ok()?;
        target
            .to_str()?
            .strip_prefix("socket:[")?
            .strip_suffix(']')?
            .parse()
            .ok()
    };
    entries(Path::new("/proc"))
        .filter(|process| is_engine_or_its_relay(process))
        .flat_map(|process| entries(&process.join("fd")))
        .filter_map(inode)
        .collect()
}

/// Docker, Podman and every proxy of theirs put the API's version in their answer to a ping.
fn answers_as_an_engine(socket: &Path) -> bool {
    let ask = || -> std::io::Result<bool> {
        // The path may be too long for an address, and a full queue must not hold the start up.
        let file = files::handle(socket)?;
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let client =
            rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
        rustix::net::connect(&client, &SocketAddrUnix::new(files::link_to(&file))?)?;
        let listener = getsockopt(&client, PeerCredentials);
        if listener.is_ok_and(|it| is_engine_or_its_relay(format!("/proc/{}", it.pid()).as_ref())) {
            return Ok(true);
        }
        let mut client = UnixStream::from(client);
        client.set_nonblocking(false)?;
        client.set_read_timeout(Some(PATIENCE))?;
        client.write_all(b"GET /_ping HTTP/1.0\r\n\r\n")?;
        let mut answer = [0; 4096];
        let length = client.read(&mut answer)?;
        let answer = String::from_utf8_lossy(&answer[..length]).to_ascii_lowercase();
        Ok(answer.contains("\r\napi-version:"))
    };
    ask().unwrap_or(false)
}
