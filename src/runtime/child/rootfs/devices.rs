//! Device nodes, and the links that belong in `/dev`.

use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use oci_spec::runtime::{LinuxDevice, LinuxDeviceType, LinuxNamespaceType};
use rustix::fs::{AtFlags, FileType, Gid, Mode, OFlags, ResolveFlags, Stat, Uid, makedev};
use rustix::io::Errno;

use super::Root;
use crate::spec::{Config, items};
use crate::support::{files, mount_tree};

pub const STANDARD: [(&str, u32, u32); 6] = [
    ("/dev/null", 1, 3),
    ("/dev/zero", 1, 5),
    ("/dev/full", 1, 7),
    ("/dev/random", 1, 8),
    ("/dev/urandom", 1, 9),
    ("/dev/tty", 5, 0),
];

const LINKS: [(&str, &str); 5] = [
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
    ("ptmx", "pts/ptmx"),
];

struct Node {
    path: PathBuf,
    kind: FileType,
    number: u64,
    mode: u32,
    owner: Option<(u32, u32)>,
    /// The spec asks for it by name.
    is_listed: bool,
}

impl Node {
    fn listed(device: &LinuxDevice) -> Result<Self> {
        let kind = match device.typ() {
            LinuxDeviceType::C | LinuxDeviceType::U => FileType::CharacterDevice,
            LinuxDeviceType::B => FileType::BlockDevice,
            LinuxDeviceType::P => FileType::Fifo,
            LinuxDeviceType::A => bail!(
                "the device {} has the invalid type a",
                device.path().display()
            ),
        };
        let (uid, gid) = (device.uid().unwrap_or(0), device.gid().unwrap_or(0));
        Ok(Self {
            path: files::clean(device.path()),
            kind,
            number: makedev(device.major().try_into()?, device.minor().try_into()?),
            mode: device.file_mode().unwrap_or(0o666),
            owner: (uid != u32::MAX && gid != u32::MAX).then_some((uid, gid)),
            is_listed: true,
        })
    }

    fn is(&self, stat: &Stat) -> bool {
        files::kind(stat) == self.kind && stat.st_rdev == self.number
    }

    fn make(&self, root: &Root, dev: &OwnedFd, may_make_nodes: bool) -> Result<()> {
        let (Some(parent), Some(name)) = (self.path.parent(), self.path.file_name()) else {
            bail!("it has no name");
        };
        let elsewhere = (parent != Path::new("/dev"))
            .then(|| root.ensure(parent, true))
            .transpose()?;
        let directory = elsewhere.as_ref().map_or(dev, |it| &it.file);
        let made = if may_make_nodes || self.kind == FileType::Fifo {
            rustix::fs::mknodat(
                directory,
                name,
                self.kind,
                Mode::from_raw_mode(self.mode),
                self.number,
            )
        } else {
            Err(Errno::PERM)
        };
        match (made, self.owner) {
            (Ok(()), Some((uid, gid))) => {
                let (uid, gid) = (Some(Uid::from_raw(uid)), Some(Gid::from_raw(gid)));
                Ok(rustix::fs::chownat(
                    directory,
                    name,
                    uid,
                    gid,
                    AtFlags::SYMLINK_NOFOLLOW,
                )?)
            }
            (Err(Errno::EXIST), _) if self.is_listed => {
                // Another device may stay: Docker's --privileged can list one path twice.
                let found = files::kind(&rustix::fs::fstat(files::in_root(root, &self.path)?)?);
                ensure!(
                    found == self.kind
                        || matches!(found, FileType::CharacterDevice | FileType::BlockDevice),
                    "a file that is no device is there already"
                );
                Ok(())
            }
            (Ok(()) | Err(Errno::EXIST), _) => Ok(()),
            (Err(Errno::PERM), _) => {
                let hosts = files::handle(&self.path)?;
                ensure!(
                    self.is(&rustix::fs::fstat(&hosts)?),
                    "the host has another device there"
                );
                Ok(mount_tree::attach(
                    mount_tree::copy(hosts, false)?,
                    root.for_mount(&self.path, false)?.file,
                )?)
            }
            (Err(error), _) => Err(error.into()),
        }
    }
}

pub fn populate(root: &Root, config: &Config) -> Result<()> {
    let path = Path::new("/dev");
    if config
        .mounts
        .iter()
        .any(|mount| mount.is_bind() && mount.destination == path)
    {
        return Ok(());
    }
    let dev = root.ensure(path, true).context("create /dev")?.file;
    let mut nodes: Vec<Node> = items(config.linux.devices())
        .iter()
        .map(Node::listed)
        .collect::<Result<_>>()?;
    // It has to lead to the container's own devpts.
    nodes.retain(|node| node.path != Path::new("/dev/ptmx"));
    for (path, major, minor) in STANDARD {
        if nodes.iter().all(|node| node.path != Path::new(path)) {
            let number = makedev(major, minor);
            nodes.push(Node {
                path: path.into(),
                kind: FileType::CharacterDevice,
                number,
                mode: 0o666,
                owner: None,
                is_listed: false,
            });
        }
    }
    let may_make_nodes = !config.has_namespace(LinuxNamespaceType::User);
    for node in nodes {
        node.make(root, &dev, may_make_nodes)
            .with_context(|| format!("create the device {}", node.path.display()))?;
    }
    // Not every kernel has it.
    let core = Some(("core", "/proc/kcore")).filter(|(_, kcore)| Path::new(kcore).exists());
    for (name, destination) in LINKS.into_iter().chain(core) {
        let link = || rustix::fs::symlinkat(destination, &dev, name);
        let linked = match link() {
            Err(Errno::EXIST) if name == "ptmx" => {
                rustix::fs::unlinkat(&dev, name, AtFlags::empty()).and_then(|()| link())
            }
            Err(Errno::EXIST) => Ok(()),
            linked => linked,
        };
        linked.with_context(|| format!("create /dev/{name}"))?;
    }
    Ok(())
}

fn is_null(stat: &Stat) -> bool {
    files::kind(stat) == FileType::CharacterDevice && stat.st_rdev == makedev(1, 3)
}

/// The container's `/dev/null`, which an image could have replaced with anything (CVE-2025-31133).
pub fn null(root: &Root) -> Result<OwnedFd> {
    let null = files::in_root(root, Path::new("/dev/null")).context("open /dev/null")?;
    ensure!(
        is_null(&rustix::fs::fstat(&null)?),
        "the container's /dev/null is not the null device"
    );
    Ok(null)
}

/// Through a stream that is the host's `/dev/null`, root could change that file's mode and owner.
pub fn reopen_null_streams(root: &Root) -> Result<()> {
    type Redirect = fn(&OwnedFd) -> rustix::io::Result<()>;
    let streams: [(_, Redirect); 3] = [
        (rustix::stdio::stdin(), |fd| rustix::stdio::dup2_stdin(fd)),
        (rustix::stdio::stdout(), |fd| rustix::stdio::dup2_stdout(fd)),
        (rustix::stdio::stderr(), |fd| rustix::stdio::dup2_stderr(fd)),
    ];
    let mut redirects = streams
        .iter()
        .filter(|(stream, _)| is_null_stream(stream))
        .peekable();
    if redirects.peek().is_none() {
        return Ok(());
    }
    let flags = OFlags::RDWR | OFlags::NONBLOCK | OFlags::NOCTTY;
    let own = files::resolve(root, Path::new("/dev/null"), flags, ResolveFlags::IN_ROOT)
        .context("open /dev/null")?;
    ensure!(
        is_null_stream(&own),
        "the container's /dev/null is not the null device"
    );
    rustix::fs::fcntl_setfl(&own, OFlags::empty())?;
    Ok(redirects.try_for_each(|(_, redirect)| redirect(&own))?)
}

pub fn is_null_stream(stream: impl AsFd) -> bool {
    rustix::fs::fstat(stream).is_ok_and(|stat| is_null(&stat))
}
