//! The questions that the policy may ask. None of them changes anything.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use oci_spec::runtime::LinuxNamespaceType;
use serde::{Deserialize, Serialize};

use crate::files::FileId;

pub trait Host {
    /// The host file that a mount names.
    fn source(&self, path: &Path) -> Result<Source>;
    /// A file within `directory`, unless it is missing or a link leads out.
    fn beneath(&self, directory: &Source, relative: &Path) -> Option<Source>;
    /// Whether what looks like an engine's volume is a directory of the host bound there.
    fn is_disguised_host_path(&self, volume: &Source) -> bool;
    /// The control files of the repositories at `starts`, as far as they lie within `boundary`.
    /// `hooks` are further directories of hooks.
    fn scan_git(&self, boundary: &Path, starts: &[PathBuf], hooks: &[PathBuf]) -> Result<GitScan>;
    /// What a git directory's config names as hooks, as it is written there.
    fn git_hook_paths(&self, git_directory: &Source) -> Result<Vec<String>>;
    /// The first line of a small file within `directory`.
    fn first_line(&self, directory: &Source, relative: &Path) -> Option<String>;

    /// A file of the container's image.
    fn image_file(&self, path: &Path) -> Option<ImageFile>;
    /// The container's `/etc/passwd`.
    fn passwd(&self) -> &str;

    fn landlock_abi(&self) -> i32;
    /// Whether `path` names the namespace that the runtime itself is in.
    fn is_own_namespace(&self, kind: LinuxNamespaceType, path: &Path) -> bool;
    /// Only the host's real root may make id-mapped mounts.
    fn can_map_ids(&self) -> bool;
    /// Whether the `seccomp` setting lets a process configure netfilter.
    fn seccomp_admits_netfilter(&self) -> bool;
}

#[derive(Clone, Debug, Default)]
pub struct Source {
    /// Without links.
    pub path: PathBuf,
    pub id: FileId,
    pub kind: Kind,
    pub uid: u32,
    pub gid: u32,
    pub mode: u32,
    /// What it is, if it is too much of the host to hand over.
    pub broad: Option<String>,
    /// The container engine's socket that it is or holds.
    pub engine_socket: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Kind {
    #[default]
    Directory,
    File,
    Socket,
    Device,
}

#[derive(Clone, Debug, Default)]
pub struct ImageFile {
    /// Without links.
    pub path: PathBuf,
    pub id: FileId,
    pub kind: Kind,
}

/// All paths are the host's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GitScan {
    pub boundary: PathBuf,
    pub starts: Vec<PathBuf>,
    /// Directories of hooks that a config beyond the boundary names.
    pub hooks: Vec<PathBuf>,
    /// Where the container may make new repositories.
    pub project: Option<PathBuf>,
    /// The files and directories from which git on the host runs code or learns what to run.
    pub controls: BTreeSet<PathBuf>,
    /// The directories and links on the way to them.
    pub approaches: BTreeSet<PathBuf>,
    /// A mark for each control file and hook, which differs once the file has changed.
    pub fingerprints: BTreeMap<String, String>,
}
