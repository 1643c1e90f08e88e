//! A host that is a table.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use construct_runc::tested::plan::GitScan;
use construct_runc::tested::policy::Host;
use construct_runc::tested::policy::Repositories;
use construct_runc::tested::policy::{ImageFile, Kind, Source};
use construct_runc::tested::seccomp::Profile;
use construct_runc::tested::support::Architecture;
use construct_runc::tested::support::Examined;
use construct_runc::tested::support::{FileId, clean};
use construct_runc::tested::support::{KernelVersion, NamespaceLimit};
use oci_spec::runtime::LinuxNamespaceType;

pub const HOME: &str = "/home/me";
pub const PROJECT: &str = "/home/me/project";
pub const DATA: &str = "/home/me/data";
pub const VOLUME: &str = "/var/lib/docker/volumes/named/_data";
pub const OWNER: u32 = 1000;

/// What lies under `/home/me` is `OWNER`'s, and all else is root's.
#[derive(Clone, Debug)]
pub struct Table {
    pub files: BTreeMap<PathBuf, Source>,
    pub lines: BTreeMap<PathBuf, String>,
    pub image: BTreeMap<PathBuf, ImageFile>,
    /// Mounts of a directory within a filesystem, and where that directory is.
    pub binds: BTreeMap<PathBuf, PathBuf>,
    pub host_path_subpaths: Vec<PathBuf>,
    pub remote: Vec<PathBuf>,
    pub foreign: Vec<PathBuf>,
    pub kernel: KernelVersion,
    pub apparmor: Option<Examined>,
    pub restricts_unconfined: bool,
    pub landlock_abi: i32,
    pub is_real_root: bool,
}

impl Table {
    pub fn add(&mut self, path: &str, kind: Kind) -> &mut Source {
        let owner = if path.starts_with(HOME) { OWNER } else { 0 };
        let id = FileId {
            device: 1,
            inode: self.files.len() as u64,
        };
        let source = Source {
            path: path.into(),
            id,
            kind,
            uid: owner,
            gid: owner,
            mode: 0o755,
            ..Source::default()
        };
        self.files.entry(path.into()).or_insert(source)
    }

    pub fn add_repository(&mut self, git_directory: &str) {
        for name in ["", "/hooks", "/objects"] {
            self.add(&format!("{git_directory}{name}"), Kind::Directory);
        }
        self.add(&format!("{git_directory}/config"), Kind::File);
    }

    pub fn add_line(&mut self, path: &str, line: &str) {
        self.add(path, Kind::File);
        self.lines.insert(path.into(), line.into());
    }

    pub fn link(&mut self, path: &str, target: &str) {
        self.files
            .insert(path.into(), self.files[Path::new(target)].clone());
    }

    fn add_to_image(&mut self, path: &str, real: &str, kind: Kind) {
        let id = FileId {
            device: 2,
            inode: self.image.len() as u64,
        };
        let file = self
            .image
            .entry(real.into())
            .or_insert(ImageFile {
                path: real.into(),
                id,
                kind,
            })
            .clone();
        self.image.insert(path.into(), file);
    }

    pub fn usual() -> Self {
        let mut host = Self {
            files: BTreeMap::new(),
            lines: BTreeMap::new(),
            image: BTreeMap::new(),
            binds: BTreeMap::new(),
            host_path_subpaths: Vec::new(),
            remote: Vec::new(),
            foreign: Vec::new(),
            kernel: KernelVersion(6, 15),
            apparmor: None,
            restricts_unconfined: false,
            landlock_abi: 7,
            is_real_root: true,
        };
        for path in ["/", "/etc", "/run", HOME] {
            host.add(path, Kind::Directory).broad = Some(format!("the host's {path}"));
        }
        for name in [
            "project",
            "project/src",
            "data",
            "data/cache",
            "agent-home",
            ".ssh",
            ".claude",
        ] {
            host.add(&format!("{HOME}/{name}"), Kind::Directory);
        }
        for path in [VOLUME, "/dev/shm", "/etc/ssl", "/srv/roots"] {
            host.add(path, Kind::Directory);
        }
        host.add_repository("/home/me/project/.git");
        host.add("/home/me/.gitconfig", Kind::File);
        host.add("/home/me/agent.sock", Kind::Socket);
        host.add("/run/docker.sock", Kind::Socket);
        for path in [
            "/",
            "/app",
            "/etc",
            "/go",
            "/run",
            "/usr/local/cargo",
            "/var/tmp",
            "/home",
            "/home/dev",
            "/opt/home",
            "/root",
            "/usr/bin",
        ] {
            host.add_to_image(path, path, Kind::Directory);
        }
        host.add_to_image("/etc-link", "/etc", Kind::Directory);
        host.add_to_image("/bin/curl", "/usr/bin/curl", Kind::File);
        host.add_to_image("/bin/wget", "/bin/busybox", Kind::File);
        host
    }
}

impl Host for Table {
    fn source(&self, path: &Path) -> Result<Source> {
        self.files
            .get(path)
            .cloned()
            .context("no such file or directory")
    }

    fn beneath(&self, directory: &Source, relative: &Path) -> Option<Source> {
        let found = self.source(&clean(directory.path.join(relative))).ok();
        found.filter(|found| found.path.starts_with(&directory.path))
    }

    fn engine_socket(&self, source: &Source) -> Option<PathBuf> {
        let socket = Path::new("/run/docker.sock");
        socket.starts_with(&source.path).then(|| socket.into())
    }

    fn bound_from(&self, path: &Path) -> Option<PathBuf> {
        self.binds.get(path).cloned()
    }

    fn engines_store(&self, path: &Path) -> Option<PathBuf> {
        let real = self.files.get(path).map_or(path, |found| &found.path);
        (!real.starts_with(HOME)).then(|| real.into())
    }

    fn is_subpath_of_a_pods_volume(&self, path: &Path) -> bool {
        self.host_path_subpaths.iter().all(|it| it != path)
    }

    fn is_remote(&self, source: &Source) -> bool {
        self.remote.contains(&source.path)
    }

    fn image_architecture(&self, program: &Path) -> Option<Architecture> {
        self.foreign
            .iter()
            .any(|it| it == program)
            .then_some(Architecture::Foreign)
    }

    fn kernel(&self) -> KernelVersion {
        self.kernel
    }

    fn thermal_throttles(&self) -> Vec<String> {
        vec!["/sys/devices/system/cpu/cpu0/thermal_throttle".into()]
    }

    fn namespace_limit(&self) -> Option<NamespaceLimit> {
        None
    }

    fn denies_namespaces_without_profile(&self, _: bool) -> bool {
        self.restricts_unconfined
    }

    fn examine_apparmor(&self, _: &str) -> Option<Examined> {
        self.apparmor
    }

    fn seccomp_file(&self, _: &Path) -> Result<Profile> {
        let no_sockets = r#"{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"names": ["socket"], "action": "SCMP_ACT_ERRNO"}]}"#;
        Profile::parse(no_sockets.as_bytes())
    }

    fn image_file(&self, path: &Path) -> Option<ImageFile> {
        self.image.get(path).cloned()
    }

    fn passwd(&self) -> &str {
        "root:x:0:0::/root:/bin/sh\ndev:x:1000:1000::/home/dev:/bin/sh\n"
    }

    fn landlock_abi(&self) -> i32 {
        self.landlock_abi
    }

    fn is_own_namespace(&self, _: LinuxNamespaceType, path: &Path) -> bool {
        path.starts_with("/proc/1/ns")
    }

    fn can_map_ids(&self) -> bool {
        self.is_real_root
    }

    fn audits(&self) -> bool {
        false
    }

    fn ensure_certain(&self) -> Result<()> {
        Ok(())
    }
}

impl Repositories for Table {
    fn scan(&self, boundary: &Path, starts: &[PathBuf], _: &[PathBuf]) -> Result<GitScan> {
        let mut scan = GitScan {
            boundary: boundary.into(),
            starts: starts.into(),
            ..GitScan::default()
        };
        for found in starts.iter().filter_map(|start| self.files.get(start)) {
            if found.kind == Kind::Directory {
                scan.approaches.insert(found.path.clone());
                scan.controls
                    .extend(["config", "hooks"].map(|name| found.path.join(name)));
            } else {
                scan.controls.insert(found.path.clone());
            }
        }
        Ok(scan)
    }

    fn hook_paths(&self, _: &Source) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn first_line(&self, directory: &Source, relative: &Path) -> Option<String> {
        self.lines
            .get(&self.beneath(directory, relative)?.path)
            .cloned()
    }
}
