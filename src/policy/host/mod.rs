//! Answers the policy's questions from the real machine. It changes nothing.

mod broad;
mod engine_processes;
mod engine_sockets;
mod homes;
mod listeners;
mod listing;
mod volumes;

use std::cell::OnceCell;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use oci_spec::runtime::LinuxNamespaceType;
use procfs_core::process::MountInfo;
use rustix::fs::{FileType, OFlags, ResolveFlags, Stat};
use rustix::io::Errno;

use self::broad::BroadDirectories;
use self::engine_sockets::EngineSockets;
use crate::plan::seccomp::Profile;
use crate::policy::facts::{Host, ImageFile, Kind, Source};
use crate::policy::sockets;
use crate::settings::{self, Settings};
use crate::spec::Config;
use crate::support::apparmor::{self, Examined, program};
use crate::support::elf::{self, Architecture};
use crate::support::files::{self, FileId};
use crate::support::kernel::{self, KernelVersion, NamespaceLimit};
use crate::support::lookups::{Failure, Lookups};
use crate::support::{caller, links, passwd};
use crate::sys;

#[derive(Default)]
pub struct Machine {
    /// The container's root: the image before `create`, the live one for `exec`.
    root: Option<OwnedFd>,
    /// The host file that will be mounted at `/etc/passwd`.
    mounted_passwd: Option<PathBuf>,
    passwd: OnceCell<String>,
    broad: BroadDirectories,
    engine_sockets: EngineSockets,
    mount_table: OnceCell<Vec<MountInfo>>,
    lookups: Lookups,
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
        spec: &Config,
        settings: &Settings,
        own_directories: Vec<PathBuf>,
    ) -> Result<Self> {
        let image = if settings.is_sandbox() {
            Path::new("/")
        } else {
            &spec.rootfs
        };
        let root = files::handle(image).with_context(|| format!("rootfs {}", image.display()))?;
        let passwd = spec
            .mounts
            .iter()
            .rfind(|mount| mount.destination == Path::new("/etc/passwd"));
        Ok(Self {
            mounted_passwd: passwd.map(|mount| mount.source.clone()),
            broad: BroadDirectories::with_own(own_directories),
            ..Self::with_root(root)
        })
    }

    fn found<T>(&self, result: Result<T, impl Failure>) -> Option<T> {
        self.lookups.found(result)
    }

    fn open_beneath(&self, directory: &Source, relative: &Path) -> Option<OwnedFd> {
        let top = self.found(files::handle(&directory.path))?;
        if FileId::from(&self.found(rustix::fs::fstat(&top))?) != directory.id {
            return None;
        }
        self.found(files::resolve(
            top,
            relative,
            OFlags::PATH,
            ResolveFlags::BENEATH,
        ))
    }

    /// Reads a file within `directory`, unless it is missing or a link leads out.
    pub fn read_beneath<T>(
        &self,
        directory: &Source,
        relative: &Path,
        read: fn(OwnedFd, &Lookups) -> Option<T>,
    ) -> Option<T> {
        read(self.open_beneath(directory, relative)?, &self.lookups)
    }

    fn describe(&self, file: &OwnedFd, path: PathBuf) -> Result<Source> {
        let mut source = examine(file, path)?;
        if source.kind == Kind::Directory {
            let listing = listing::Listing::of(&source.path);
            self.broad.mark(&mut source, &listing, &self.lookups);
            source.lacks_engines_names = !sockets::names().any(|name| listing.may_have(name));
        }
        Ok(source)
    }
}

fn examine(file: &OwnedFd, path: PathBuf) -> Result<Source> {
    let stat = rustix::fs::fstat(file)?;
    Ok(Source {
        path,
        id: FileId::from(&stat),
        kind: kind(&stat),
        uid: stat.st_uid,
        gid: stat.st_gid,
        mode: stat.st_mode,
        ..Source::default()
    })
}

fn kind(stat: &Stat) -> Kind {
    match files::kind(stat) {
        FileType::Directory => Kind::Directory,
        FileType::Socket => Kind::Socket,
        FileType::CharacterDevice | FileType::BlockDevice => Kind::Device,
        _ => Kind::File,
    }
}

impl Host for Machine {
    fn source(&self, path: &Path) -> Result<Source> {
        let (file, real) = files::real(path)?;
        self.describe(&file, real)
    }

    fn narrow_source(&self, path: &Path) -> Result<Source> {
        let (file, real) = files::real(path)?;
        examine(&file, real)
    }

    fn beneath(&self, directory: &Source, relative: &Path) -> Option<Source> {
        if relative.parent().is_none() {
            return Some(directory.clone());
        }
        let file = self.open_beneath(directory, relative)?;
        self.found(self.describe(&file, self.found(files::path_of(&file))?))
    }

    fn engine_socket(&self, source: &Source) -> Option<PathBuf> {
        self.engine_sockets.find(source, &self.lookups)
    }

    fn bound_from(&self, path: &Path) -> Option<PathBuf> {
        volumes::bound_from(path, &self.mount_table)
    }

    fn engines_store(&self, path: &Path) -> Option<PathBuf> {
        let (store, real) = self.found(files::real(path))?;
        let owner = self.found(rustix::fs::fstat(store))?.st_uid;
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

    fn seccomp_file(&self, path: &Path) -> Result<Profile> {
        let load = || Profile::parse(&settings::read_trusted(files::open_without_waiting(path)?)?);
        load().with_context(|| format!("the `seccomp` setting's file {}", path.display()))
    }

    fn image_file(&self, path: &Path) -> Option<ImageFile> {
        let root = self.root.as_ref()?;
        let without_links = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS;
        let (file, real) = match files::resolve(root, path, OFlags::PATH, without_links) {
            Err(Errno::LOOP) => (
                self.found(files::in_root(root, path))?,
                self.found(links::resolve(root, path))?,
            ),
            direct => (self.found(direct)?, files::clean(path)),
        };
        let stat = self.found(rustix::fs::fstat(&file))?;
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
            let file = match (&self.mounted_passwd, &self.root) {
                (Some(source), _) => files::handle(source),
                (None, Some(root)) => files::in_root(root, Path::new("/etc/passwd")),
                (None, None) => Err(Errno::NOENT),
            };
            self.found(passwd::read(file)).unwrap_or_default()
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
        self.lookups.id_of(path) == self.lookups.id_of(format!("/proc/self/ns/{kind}"))
    }

    fn can_map_ids(&self) -> bool {
        caller::is_root() && !caller::in_user_namespace()
    }

    fn audits(&self) -> bool {
        kernel::audit_is_on()
    }

    fn ensure_certain(&self) -> Result<()> {
        self.lookups.ensure_certain()
    }
}
