//! A mount of the engine's, and what kind of thing it is.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use oci_spec::runtime::Process;

use super::facts::{Evidence, Host, Kind, Source};
use super::{Policy, engine, home, origin};
use crate::plan::{Access, MountPlan, Origin, Place};
use crate::spec::{Mount, items};

/// An agent keeps its login there, and hooks that it runs on the host.
pub const AGENT_STATE: [&str; 14] = [
    ".aider",
    ".amp",
    ".claude",
    ".claude.json",
    ".cline",
    ".clio",
    ".codex",
    ".continue",
    ".copilot",
    ".cursor",
    ".gemini",
    ".kiro",
    ".opencode",
    ".qwen",
];

pub const CREDENTIAL_STORES: [&str; 13] = [
    ".aws",
    ".azure",
    ".config/gcloud",
    ".config/gh",
    ".docker",
    ".git-credentials",
    ".gnupg",
    ".kube",
    ".netrc",
    ".npmrc",
    ".password-store",
    ".pypirc",
    ".ssh",
];

const KERNEL_FILESYSTEMS: [&str; 16] = [
    "binfmt_misc",
    "bpf",
    "cgroup",
    "cgroup2",
    "configfs",
    "debugfs",
    "devpts",
    "devtmpfs",
    "efivarfs",
    "fusectl",
    "proc",
    "pstore",
    "securityfs",
    "selinuxfs",
    "sysfs",
    "tracefs",
];

/// A mount with what the host says about its source.
#[derive(Clone)]
pub struct Entry {
    pub mount: Mount,
    pub source: Option<Source>,
    pub origin: Origin,
    /// The `writable` setting names exactly this mount, which lifts a refusal.
    pub is_named_writable: bool,
    pub is_project: bool,
    pub planned: MountPlan,
    /// Paths within it that are to be read-only.
    pub guards: Vec<Place>,
}

pub fn is_in_a_credential_store(path: &Path) -> bool {
    path.ancestors().any(|path| {
        CREDENTIAL_STORES.iter().any(|store| path.ends_with(store))
            || path.ends_with("run/secrets")
            || path.ends_with("kubernetes.io~secret")
    })
}

/// The mount that a path lies on.
pub fn holder<'a>(entries: &'a [Entry], path: &Path) -> Option<(usize, &'a Entry)> {
    entries
        .iter()
        .enumerate()
        .rfind(|(_, entry)| path.starts_with(&entry.mount.destination))
}

impl Entry {
    pub fn new(
        mut mount: Mount,
        writable: &BTreeSet<PathBuf>,
        policy: &mut Policy,
        host: &dyn Host,
    ) -> Result<Self> {
        let destination = mount.destination.clone();
        let mut source = None;
        let provided = policy.settings.provided.get(&destination).copied();
        let origin = match mount.filesystem.as_str() {
            _ if policy.settings.system_mounts.contains(&destination) => Origin::Image,
            _ if mount.is_bind() => {
                let found = match provided {
                    Some(terms) if terms.origin != Origin::Host => {
                        host.narrow_source(&mount.source)
                    }
                    _ => host.source(&mount.source),
                };
                let mut found = found.with_context(|| {
                    format!(
                        "mount {} at {}",
                        mount.source.display(),
                        destination.display()
                    )
                })?;
                // Rootless engines bind these where they may not mount their own.
                let is_stand_in = found.path == destination;
                match destination.to_str() {
                    Some("/dev/shm" | "/dev/mqueue") if is_stand_in => {
                        if !policy.replaces_hosts_ipc {
                            policy.plan.notices.push(format!(
                                "the host's {} is replaced by a private one",
                                destination.display()
                            ));
                        }
                        mount =
                            Mount::tmpfs(&destination, &["nosuid", "noexec", "nodev", "mode=1777"]);
                        Origin::Tmpfs
                    }
                    Some("/sys" | "/sys/fs/cgroup") if is_stand_in => Origin::Kernel,
                    _ if let Some(provided) = provided => {
                        ensure!(
                            found.path == mount.source,
                            "{} was replaced by a link",
                            mount.source.display()
                        );
                        source = Some(found);
                        provided.origin
                    }
                    _ => {
                        let origin = origin::of(&found, &mount.source, host);
                        // `HOME` has no say here, as the image can set it.
                        let is_a_kept_home = found.evidence == Evidence::Contents
                            && home::is_shaped_like_a_home(&destination);
                        if origin != Origin::Host || is_a_kept_home {
                            found.broad = None;
                        }
                        source = Some(found);
                        origin
                    }
                }
            }
            "tmpfs" if destination == Path::new("/dev") => Origin::Kernel,
            "tmpfs" | "ramfs" | "mqueue" | "hugetlbfs" => Origin::Tmpfs,
            filesystem if KERNEL_FILESYSTEMS.contains(&filesystem) => Origin::Kernel,
            _ => Origin::Volume,
        };
        Ok(Self {
            is_named_writable: writable.contains(&destination),
            planned: MountPlan {
                // An overlay of a cache, without which the cache is empty.
                is_optional: provided.is_some() && !mount.is_bind(),
                ..MountPlan::default()
            },
            ..Self::plain(mount, source, origin)
        })
    }

    pub(super) fn plain(mount: Mount, source: Option<Source>, origin: Origin) -> Self {
        Self {
            mount,
            source,
            origin,
            is_named_writable: false,
            is_project: false,
            planned: MountPlan::default(),
            guards: Vec::new(),
        }
    }

    /// A further mount of something within this one, on the same terms.
    pub fn part(&self, destination: &Path, source: Source) -> Self {
        let mount = Mount {
            destination: destination.into(),
            source: source.path.clone(),
            ..self.mount.clone()
        };
        Self::plain(mount, Some(source), self.origin)
    }

    pub fn is_directory(&self) -> bool {
        self.source
            .as_ref()
            .is_none_or(|source| source.kind == Kind::Directory)
    }

    /// What it is called in the container and on the host.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.paths().filter_map(|path| path.file_name()?.to_str())
    }

    fn paths(&self) -> impl Iterator<Item = &Path> {
        let source = self.source.iter().map(|source| source.path.as_path());
        source.chain([self.mount.destination.as_path()])
    }

    /// One of the files that engines generate, such as `/etc/hosts`.
    pub fn is_plumbing(&self) -> bool {
        !self.is_directory() && engine::is_plumbing(&self.mount.destination)
    }

    pub fn is_agent_state(&self) -> bool {
        self.origin == Origin::Host
            && !self.mount.is_read_only()
            && !self.is_named_writable
            && self.names().any(|name| AGENT_STATE.contains(&name))
    }

    pub fn holds_credentials(&self) -> bool {
        self.paths().any(is_in_a_credential_store)
    }

    /// The engine runs it ahead of the command, as `--init` has it do.
    pub fn is_init(&self, process: &Process) -> bool {
        let program = items(process.args()).first();
        self.is_public_file(0o005)
            && program.is_some_and(|it| self.mount.destination == Path::new(it))
    }

    /// A program, a library or their data, such as a device's driver that CDI brings along.
    pub fn is_system_software(&self) -> bool {
        const SOFTWARE: [&str; 6] = ["/bin", "/lib", "/lib32", "/lib64", "/sbin", "/usr"];
        self.is_public_file(0o004)
            && self.mount.is_read_only()
            && self
                .paths()
                .any(|path| SOFTWARE.iter().any(|it| path.starts_with(it)))
    }

    fn is_public_file(&self, bits: u32) -> bool {
        let is_so = |source: &Source| source.kind == Kind::File && source.mode & bits == bits;
        self.source.as_ref().is_some_and(is_so)
    }

    pub fn place(&self, reason: &str) -> Place {
        let asked = Access::unless_read_only(self.mount.is_read_only());
        Place::new(&self.mount.destination, self.origin, asked, reason)
    }
}
