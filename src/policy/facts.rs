//! The questions that the policy may ask. None of them changes anything.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use oci_spec::runtime::LinuxNamespaceType;
use serde::{Deserialize, Serialize};

use crate::support::apparmor::Examined;
use crate::support::elf::Architecture;
use crate::support::files::FileId;
use crate::support::kernel::{KernelVersion, NamespaceLimit};

pub trait Host {
    /// The host file that a mount names.
    fn source(&self, path: &Path) -> Result<Source>;
    /// A file within `directory`, unless it is missing or a link leads out.
    fn beneath(&self, directory: &Source, relative: &Path) -> Option<Source>;
    /// The container engine's socket that `source` is or holds.
    fn engine_socket(&self, source: &Source) -> Option<PathBuf>;
    /// If `path` is a mount of a directory within a filesystem, where else that directory is.
    fn bound_from(&self, path: &Path) -> Option<PathBuf>;
    /// `path` without links, if it belongs to the user that engines run as.
    fn engines_store(&self, path: &Path) -> Option<PathBuf>;
    /// Whether a directory under the kubelet's `volume-subpaths` is part of one of the Pod's volumes.
    fn is_subpath_of_a_pods_volume(&self, path: &Path) -> bool;
    /// Whether a server does the writing there, with privileges that need not be the writer's.
    fn is_remote(&self, source: &Source) -> bool;
    /// The control files of the repositories at `starts`, as far as they lie within `boundary`.
    /// `hooks` are further directories of hooks.
    fn scan_git(&self, boundary: &Path, starts: &[PathBuf], hooks: &[PathBuf]) -> Result<GitScan>;
    /// What a git directory's config names as hooks, as it is written there.
    fn git_hook_paths(&self, git_directory: &Source) -> Result<Vec<String>>;
    /// The first line of a small file within `directory`.
    fn first_line(&self, directory: &Source, relative: &Path) -> Option<String>;

    /// A file of the container's image.
    fn image_file(&self, path: &Path) -> Option<ImageFile>;
    /// The processor that a program of the image is for.
    fn image_architecture(&self, program: &Path) -> Option<Architecture>;
    /// The container's `/etc/passwd`.
    fn passwd(&self) -> &str;

    fn kernel(&self) -> KernelVersion;
    fn landlock_abi(&self) -> i32;
    /// The directories in `/sys` that count how often each processor was throttled.
    fn thermal_throttles(&self) -> Vec<String>;
    fn namespace_limit(&self) -> Option<NamespaceLimit>;
    /// Whether a process gets no user namespace if it is unconfined, or else inherits our profile.
    fn denies_namespaces_without_profile(&self, is_unconfined: bool) -> bool;
    fn examine_apparmor(&self, profile: &str) -> Option<Examined>;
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
    pub evidence: Evidence,
    /// No entry of this directory is called as an engine calls its socket.
    pub lacks_engines_names: bool,
}

/// How a directory is known to be broad.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Evidence {
    #[default]
    Identity,
    /// It lies where systems keep homes, or is such a place. An engine's volume can look the same.
    Place,
    /// It holds what a home does. So does a home that is kept for containers.
    Contents,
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
