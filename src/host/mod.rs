//! Answers the policy's questions from the real machine. It only looks.

mod git;
pub mod git_config;
mod lookup;
mod sensitive;

use std::cell::OnceCell;
use std::fs;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use anyhow::Result;
use oci_spec::runtime::LinuxNamespaceType;
use rustix::fs::{AtFlags, CWD, FileType, OFlags, ResolveFlags, Stat, StatxAttributes, StatxFlags};
use rustix::io::Errno;

pub use git::changed_control_files;
pub use lookup::certain;

use self::lookup::Lookup;
use crate::files::{self, FileId};
use crate::policy::facts::{GitScan, Host, ImageFile, Kind, Source};
use crate::{caller, sys};

/// Far above any real `/etc/passwd`. A larger one counts as missing.
const PASSWD_LIMIT: u64 = 16 * 1024 * 1024;

#[derive(Default)]
pub struct Machine {
    /// The container's root: the image before `create`, the live one for `exec`.
    root: Option<OwnedFd>,
    /// The host file that will be mounted at `/etc/passwd`.
    mounted_passwd: Option<PathBuf>,
    passwd: OnceCell<String>,
    sensitive: sensitive::Places,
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
            sensitive: sensitive::Places::with_own(own_directories),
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
        source.broad = self.sensitive.broad(&source);
        source.engine_socket = self.sensitive.engine_socket(&source);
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

    fn is_disguised_host_path(&self, volume: &Source) -> bool {
        // kubelet keeps a directory for every volume of a Pod, but for a hostPath.
        if let Some(subpaths) = volume
            .path
            .ancestors()
            .find(|path| path.ends_with("volume-subpaths"))
        {
            let name = volume
                .path
                .strip_prefix(subpaths)
                .ok()
                .and_then(|rest| rest.iter().next());
            let mut kinds = fs::read_dir(subpaths.with_file_name("volumes"))
                .into_iter()
                .flatten()
                .flatten();
            return !name.is_some_and(|name| kinds.any(|kind| kind.path().join(name).exists()));
        }
        let data = volume.path.ancestors().find(|path| path.ends_with("_data"));
        data.is_some_and(is_bound_from_elsewhere)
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

    fn passwd(&self) -> &str {
        self.passwd.get_or_init(|| {
            read_passwd(match (&self.mounted_passwd, &self.root) {
                (Some(source), _) => files::handle(source).found(),
                (None, Some(root)) => files::in_root(root, Path::new("/etc/passwd")).found(),
                (None, None) => None,
            })
        })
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

/// Whether `path` is a mount of a directory within a filesystem, and not of a whole one.
fn is_bound_from_elsewhere(path: &Path) -> bool {
    let Ok(found) = rustix::fs::statx(CWD, path, AtFlags::empty(), StatxFlags::MNT_ID) else {
        return true;
    };
    if !found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT) {
        return false;
    }
    let table = fs::read("/proc/self/mountinfo").unwrap_or_default();
    let table = String::from_utf8_lossy(&table);
    let mount_id = format!("{} ", found.stx_mnt_id);
    let line = table.lines().find(|line| line.starts_with(&mount_id));
    line.and_then(|line| line.split(' ').nth(3)) != Some("/")
}
