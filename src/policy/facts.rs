//! The questions that the policy may ask. None of them changes anything.

use std::path::{Path, PathBuf};

use anyhow::Result;
use oci_spec::runtime::LinuxNamespaceType;

use crate::plan::seccomp::Profile;
use crate::support::apparmor::Examined;
use crate::support::elf::Architecture;
use crate::support::files::FileId;
use crate::support::kernel::{KernelVersion, NamespaceLimit};

pub trait Host {
    /// The host file that a mount names.
    fn source(&self, path: &Path) -> Result<Source>;
    /// The same, for one that is known not to be broad. It spares reading a directory.
    fn narrow_source(&self, path: &Path) -> Result<Source> {
        self.source(path)
    }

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
    /// The profile in the `seccomp` setting's file.
    fn seccomp_file(&self, path: &Path) -> Result<Profile>;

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
    /// Whether the kernel would record a denial.
    fn audits(&self) -> bool;

    /// Fails if any answer so far took a failed look-up for "nothing there".
    fn ensure_certain(&self) -> Result<()>;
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
