//! Answers the policy's questions from the real machine. It changes nothing.

mod broad;
mod engine_processes;
mod engine_sockets;
mod homes;
mod listeners;
mod listing;
pub mod lookup;
mod volumes;

use std::cell::OnceCell;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use anyhow::Result;
use oci_spec::runtime::LinuxNamespaceType;
use rustix::fs::{FileType, OFlags, ResolveFlags, Stat};
use rustix::io::Errno;

use self::broad::BroadDirectories;
use self::engine_sockets::EngineSockets;
use self::lookup::Lookup;
use crate::policy::facts::{GitScan, Host, ImageFile, Kind, Source};
use crate::policy::sockets;
use crate::support::apparmor::{self, Examined, program};
use crate::support::caller;
use crate::support::elf::{self, Architecture};
use crate::support::files::{self, FileId};
use crate::support::kernel::{KernelVersion, NamespaceLimit};
use crate::sys;

use crate::protect::git::scan as git;
pub use git::changed_control_files;
pub use lookup::certain;

/// Far above any real `/etc/passwd`. A larger one counts as missing.
const PASSWD_LIMIT: u64 = 16 * 1024 * 1024;

#[derive(Default)]
pub struct Machine {
    /// The container's root: the image before `create`, the live one for `exec`.
    root: Option<OwnedFd>,
    /// The host file that will be mounted at `/etc/passwd`.
    mounted_passwd: Option<PathBuf>,
    passwd: OnceCell<String>,
    broad: BroadDirectories,
    engine_sockets: EngineSockets,
    admits_netfilter: bool,
}

impl Machine {
    pub fn with_root(root: OwnedFd) -> Self {
        Self {
            root: Some(root),
            ..Self::default()
        }
    }

    /// `own_directories` hold our config and state, which no container may have.
    pub fn for_create(
        root: OwnedFd,
        mounted_passwd: Option<PathBuf>,
        own_directories: Vec<PathBuf>,
        admits_netfilter: bool,
    ) -> Self {
        Self {
            mounted_passwd,
            broad: BroadDirectories::with_own(own_directories),
            admits_netfilter,
            ..Self::with_root(root)
        }
    }

    fn describe(&self, file: &OwnedFd, path: PathBuf) -> Result<Source> {
        let stat = rustix::fs::fstat(file)?;
        let mut source = Source {
            path,
            id: FileId::from(&stat),
            kind: kind(&stat),
            uid: stat.st_uid,
            gid: stat.st_gid,
            mode: stat.st_mode,
            ..Source::default()
        };
        if source.kind == Kind::Directory {
            let listing = listing::Listing::of(&source.path);
            self.broad.mark(&mut source, &listing);
            source.lacks_engines_names = !sockets::names().any(|name| listing.may_have(name));
        }
        Ok(source)
    }
}

fn kind(stat: &Stat) -> Kind {
    match files::kind(stat) {
        FileType::Directory => Kind::Directory,
        FileType::Socket => Kind::Socket,
        FileType::CharacterDevice | FileType::BlockDevice => Kind::Device,
        _ => Kind::File,
    }
}

fn open_beneath(directory: &Source, relative: &Path) -> Option<OwnedFd> {
    let top = files::handle(&directory.path).found()?;
    let is_same = FileId::from(&rustix::fs::fstat(&top).found()?) == directory.id;
    files::resolve(top, relative, OFlags::PATH, ResolveFlags::BENEATH)
        .found()
        .filter(|_| is_same)
}

/// The text of the passwd file under `root`, or none.
pub fn read_passwd(file: Option<OwnedFd>) -> String {
    let bytes = file.and_then(|file| files::read_handle(file, PASSWD_LIMIT).found());
    String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned()
}

impl Host for Machine {
    fn source(&self, path: &Path) -> Result<Source> {
        let (file, real) = files::real(path)?;
        self.describe(&file, real)
    }

    fn beneath(&self, directory: &Source, relative: &Path) -> Option<Source> {
        if relative.parent().is_none() {
            return Some(directory.clone());
        }
        let file = open_beneath(directory, relative)?;
        self.describe(&file, files::path_of(&file).found()?).found()
    }

    fn engine_socket(&self, source: &Source) -> Option<PathBuf> {
        self.engine_sockets.find(source)
    }

    fn bound_from(&self, path: &Path) -> Option<PathBuf> {
        volumes::bound_from(path)
    }

    fn engines_store(&self, path: &Path) -> Option<PathBuf> {
        let (store, real) = files::real(path).found()?;
        let owner = rustix::fs::fstat(store).found()?.st_uid;
        (owner == rustix::process::geteuid().as_raw()).then_some(real)
    }

    fn is_subpath_of_a_pods_volume(&self, path: &Path) -> bool {
        volumes::is_subpath_of_a_pods_volume(path)
    }

    fn is_remote(&self, source: &Source) -> bool {
        use linux_raw_sys::general::{NFS_SUPER_MAGIC, V9FS_MAGIC};
        let filesystem = rustix::fs::statfs(&source.path).map(|found| found.f_type as u32);
        matches!(filesystem, Ok(NFS_SUPER_MAGIC | V9FS_MAGIC) | Err(_))
    }

    fn scan_git(&self, boundary: &Path, starts: &[PathBuf], hooks: &[PathBuf]) -> Result<GitScan> {
        git::scan(boundary, starts, hooks)
    }

    fn git_hook_paths(&self, git_directory: &Source) -> Result<Vec<String>> {
        git::hook_paths(&git_directory.path)
    }

    fn first_line(&self, directory: &Source, relative: &Path) -> Option<String> {
        git::first_line(open_beneath(directory, relative)?)
    }

    fn image_file(&self, path: &Path) -> Option<ImageFile> {
        let root = self.root.as_ref()?;
        let without_links = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS;
        let (file, real) = match files::resolve(root, path, OFlags::PATH, without_links) {
            Err(Errno::LOOP) => {
                let file = files::in_root(root, path).found()?;
                let (top, whole) = (
                    files::path_of(root).found()?,
                    files::path_of(&file).found()?,
                );
                (file, files::clean(whole.strip_prefix(top).ok()?))
            }
            direct => (direct.found()?, files::clean(path)),
        };
        let stat = rustix::fs::fstat(&file).found()?;
        Some(ImageFile {
            path: real,
            id: FileId::from(&stat),
            kind: kind(&stat),
        })
    }

    fn image_architecture(&self, program: &Path) -> Option<Architecture> {
        let root = self.root.as_ref()?;
        elf::architecture(program, |path| {
            files::open_regular(files::in_root(root, path).ok()?).ok()
        })
    }

    fn passwd(&self) -> &str {
        self.passwd.get_or_init(|| {
            read_passwd(match (&self.mounted_passwd, &self.root) {
                (Some(source), _) => files::handle(source).found(),
                (None, Some(root)) => files::in_root(root, Path::new("/etc/passwd")).found(),
                (None, None) => None,
            })
        })
    }

    fn kernel(&self) -> KernelVersion {
        KernelVersion::running()
    }

    fn thermal_throttles(&self) -> Vec<String> {
        const CPUS: &str = "/sys/devices/system/cpu";
        let throttle = |cpu: &str| format!("{CPUS}/{cpu}/thermal_throttle");
        // Either every processor has one, or none does.
        if !Path::new(&throttle("cpu0")).exists() {
            return Vec::new();
        }
        let entries = std::fs::read_dir(CPUS).into_iter().flatten().flatten();
        entries
            .map(|entry| throttle(&entry.file_name().to_string_lossy()))
            .filter(|path| Path::new(path).exists())
            .collect()
    }

    fn namespace_limit(&self) -> Option<NamespaceLimit> {
        NamespaceLimit::find()
    }

    fn denies_namespaces_without_profile(&self, is_unconfined: bool) -> bool {
        program::host_restricts_unconfined() && (is_unconfined || program::is_unconfined())
    }

    fn examine_apparmor(&self, profile: &str) -> Option<Examined> {
        apparmor::examine(profile)
    }

    fn landlock_abi(&self) -> i32 {
        sys::process::landlock_abi()
    }

    fn is_own_namespace(&self, kind: LinuxNamespaceType, path: &Path) -> bool {
        lookup::id_of(path) == lookup::id_of(format!("/proc/self/ns/{kind}"))
    }

    fn can_map_ids(&self) -> bool {
        caller::is_root() && !caller::in_user_namespace()
    }

    fn seccomp_admits_netfilter(&self) -> bool {
        self.admits_netfilter
    }
}
