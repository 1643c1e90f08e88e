//! Rules on each of the engine's mounts.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use libc::{MOUNT_ATTR_NOSUID, MS_PRIVATE, MS_REC, MS_SHARED, MS_SLAVE};

use super::facts::{Host, Kind, Source};
use super::project::{self, Found};
use super::{Access, Grant, Origin, Place, Policy, Project, engine, git, home, owner};
use crate::settings::OtherMounts;
use crate::spec::{Config, Mount};

/// An agent keeps its login there, and hooks that it runs on the host.
const AGENT_STATE: [&str; 14] = [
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

const CREDENTIAL_STORES: [&str; 13] = [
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
}

/// The mount that a path lies on.
pub fn holder<'a>(entries: &'a [Entry], path: &Path) -> Option<(usize, &'a Entry)> {
    entries
        .iter()
        .enumerate()
        .rfind(|(_, entry)| path.starts_with(&entry.mount.destination))
}

impl Entry {
    fn new(mut mount: Mount, policy: &mut Policy, host: &dyn Host) -> Result<Self> {
        let destination = mount.destination.clone();
        let mut source = None;
        let origin = match mount.filesystem.as_str() {
            _ if mount.is_bind() => {
                let found = host.source(&mount.source).with_context(|| {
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
                        if policy
                            .decisions
                            .iter()
                            .all(|decision| decision.subject != "IPC namespace")
                        {
                            policy.notices.push(format!(
                                "the host's {} is replaced by a private one",
                                destination.display()
                            ));
                        }
                        mount =
                            Mount::tmpfs(&destination, &["nosuid", "noexec", "nodev", "mode=1777"]);
                        Origin::Tmpfs
                    }
                    Some("/sys" | "/sys/fs/cgroup") if is_stand_in => Origin::Kernel,
                    _ if policy.settings.system_mounts.contains(&destination) => Origin::Image,
                    _ => engine::origin(source.insert(found), host),
                }
            }
            "tmpfs" if destination == Path::new("/dev") => Origin::Kernel,
            "tmpfs" | "ramfs" | "mqueue" | "hugetlbfs" => Origin::Tmpfs,
            filesystem if KERNEL_FILESYSTEMS.contains(&filesystem) => Origin::Kernel,
            _ => Origin::Volume,
        };
        let is_named_writable = policy.settings.writable.contains(&destination);
        Ok(Self {
            mount,
            source,
            origin,
            is_named_writable,
        })
    }

    /// A further mount of something within this one, on the same terms.
    pub fn part(&self, destination: &Path, source: Source) -> Self {
        let mount = Mount {
            destination: destination.into(),
            source: source.path.clone(),
            ..self.mount.clone()
        };
        Self {
            mount,
            source: Some(source),
            origin: self.origin,
            is_named_writable: false,
        }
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

    fn holds_credentials(&self) -> bool {
        let is_store = |path: &Path| {
            CREDENTIAL_STORES.iter().any(|store| path.ends_with(store))
                || path.ends_with("run/secrets")
                || path.ends_with("kubernetes.io~secret")
        };
        self.paths().flat_map(Path::ancestors).any(is_store)
    }

    pub fn place(&self, reason: &str) -> Place {
        let asked = Access::unless_read_only(self.mount.is_read_only());
        Place::new(&self.mount.destination, self.origin, asked, reason)
    }
}

pub fn decide(config: &mut Config, policy: &mut Policy, host: &dyn Host) -> Result<()> {
    let mounts = std::mem::take(&mut config.mounts).into_iter();
    let entries: Vec<Entry> = mounts
        .map(|mount| Entry::new(mount, policy, host))
        .collect::<Result<_>>()?;
    let found = project::find(&entries, config.process.cwd(), &policy.settings, host)?;
    record_project(found.as_ref(), policy)?;

    let linked = found
        .as_ref()
        .and_then(|found| git::linked_directory(&entries, found, policy, host));
    let judge = Judge {
        config,
        found: found.as_ref(),
        host,
    };
    let mut ruled = Vec::with_capacity(entries.len() + 1);
    for (index, entry) in entries.iter().enumerate() {
        let mut parts = judge.parts_of(index, entry, policy);
        if let Some((_, directory)) = linked.as_ref().filter(|(holder, _)| *holder == index) {
            parts.push((
                directory.clone(),
                directory.place("the git directory of this linked worktree"),
            ));
        }
        if !parts
            .iter()
            .any(|(part, _)| part.mount.destination == entry.mount.destination)
        {
            ruled.push((
                entry.clone(),
                judge.whole(entry, !parts.is_empty(), policy)?,
            ));
        }
        for (part, place) in parts {
            refuse_engine_socket(&part, entry.is_named_writable)?;
            ruled.push((part, place));
        }
    }

    let mut scans =
        git::scan_project(&entries, found.as_ref(), config.process.cwd(), policy, host)?;
    let linked = linked.as_ref().map(|(_, entry)| entry);
    scans.extend(git::scan_others(&ruled, linked, policy, host)?);
    for (mut entry, mut place) in ruled {
        keep_apart_from_ephemeral_project(&entry, &mut place, policy);
        git::protect(&mut entry, &mut place, &scans, policy);
        owner::map(&mut entry, &place, config, policy, host);
        config.mounts.extend(enforce(entry, &mut place, policy));
        policy.places.push(place);
    }
    Ok(())
}

fn record_project(found: Option<&Found>, policy: &mut Policy) -> Result<()> {
    let source = found.and_then(|found| Some(found.source.as_ref()?.path.clone()));
    match found {
        Some(found) => policy.note("project", "", found.path.to_string_lossy(), found.reason),
        None => policy.note(
            "project",
            "",
            "none",
            "no mount or working directory qualifies",
        ),
    }
    let is_in_image = found.is_some() && source.is_none();
    ensure!(
        !(is_in_image && policy.settings.hide_secrets),
        "hide_secrets needs a project mounted from the host or a volume, and this one is in the image"
    );
    policy.project = found.map(|found| Project {
        path: found.path.clone(),
        source,
    });
    Ok(())
}

fn refuse_engine_socket(entry: &Entry, is_named_writable: bool) -> Result<()> {
    match entry
        .source
        .as_ref()
        .and_then(|source| Some((source, source.engine_socket.as_ref()?)))
    {
        Some((source, socket)) if !is_named_writable => {
            let subject = match source.kind {
                Kind::Socket => format!("{} is", entry.mount.source.display()),
                _ => format!(
                    "{} holds {}, which is",
                    source.path.display(),
                    socket.display()
                ),
            };
            bail!(
                "{subject} a container engine's socket and gives control of the host; \
                 remove the mount, or set writable={}",
                entry.mount.destination.display()
            )
        }
        _ => Ok(()),
    }
}

struct Judge<'a> {
    config: &'a Config,
    found: Option<&'a Found>,
    host: &'a dyn Host,
}

impl Judge<'_> {
    /// The parts of a mount that get terms of their own: the project, and what `writable` names.
    fn parts_of(&self, index: usize, entry: &Entry, policy: &Policy) -> Vec<(Entry, Place)> {
        let mut parts = Vec::new();
        let Some(mounted) = &entry.source else {
            return parts;
        };
        if let Some(found) = self.found.filter(|found| found.holder == Some(index))
            && let Some(source) = &found.source
            && !(source.path == mounted.path && is_agent_state(entry))
        {
            let mut project = entry.part(&found.path, source.clone());
            project.mount.terms.overlay = policy.settings.is_ephemeral();
            let place = project.place(if project.mount.terms.overlay {
                "the project; changes are kept apart until they are applied"
            } else {
                "the project"
            });
            parts.push((project, place));
        }
        if entry.origin != Origin::Host || entry.is_named_writable || entry.mount.is_read_only() {
            return parts;
        }
        for path in policy
            .settings
            .writable
            .iter()
            .filter(|path| !self.is_in_project(path))
        {
            let within = path.strip_prefix(&entry.mount.destination).ok();
            if let Some(source) = within.and_then(|within| self.host.beneath(mounted, within)) {
                let part = entry.part(path, source);
                let place = part.place("the `writable` setting names it");
                parts.push((part, place));
            }
        }
        parts
    }

    fn is_in_project(&self, path: &Path) -> bool {
        self.found
            .is_some_and(|found| path.starts_with(&found.path))
    }

    /// Rules on a mount that is not the project. If it `has_parts`, they are mounted over it.
    fn whole(&self, entry: &Entry, has_parts: bool, policy: &mut Policy) -> Result<Place> {
        let destination = &entry.mount.destination;
        let is_plumbing = !entry.is_directory() && engine::is_plumbing(destination);
        if policy.settings.hide_secrets && entry.origin != Origin::Tmpfs && !entry.is_named_writable
        {
            if entry.holds_credentials() {
                let place = entry.place("it holds credentials, and hide_secrets is on");
                return Ok(place.limited_to(Access::Hidden, writable(destination)));
            }
            if entry.source.is_some() && entry.is_directory() {
                policy
                    .hidden
                    .extend(CREDENTIAL_STORES.map(|store| destination.join(store)));
            }
        }
        Ok(match (entry.origin, &entry.source) {
            (Origin::Kernel, _) => kernel_place(entry),
            (Origin::Tmpfs, _) => entry.place("it lives only in the container's memory"),
            (Origin::Image, _) => entry
                .place("a system directory")
                .limited_to(Access::ReadOnly, None),
            (Origin::Engine, _) if is_plumbing => {
                if destination.ends_with("resolv.conf")
                    && policy.settings.network_rules()?.is_some()
                {
                    entry
                        .place("the network's rules follow it")
                        .limited_to(Access::ReadOnly, None)
                } else {
                    let is_open = policy.settings.writable_image || entry.is_named_writable;
                    let place =
                        entry.place("the engine's own file, on the same terms as the image");
                    place.limited_to(Access::unless_read_only(!is_open), writable(destination))
                }
            }
            (Origin::Host, Some(source)) => {
                refuse_engine_socket(
                    entry,
                    entry.is_named_writable || (has_parts && source.broad.is_some()),
                )?;
                self.host_place(entry, source, is_plumbing, has_parts, policy)?
            }
            _ => {
                let mut place = entry.place("the engine manages it");
                place.grant.get_or_insert(Grant::Connect);
                place
            }
        })
    }

    fn host_place(
        &self,
        entry: &Entry,
        source: &Source,
        is_plumbing: bool,
        has_parts: bool,
        policy: &mut Policy,
    ) -> Result<Place> {
        let destination = &entry.mount.destination;
        let shown = destination.display();
        let as_asked = |reason| {
            let mut place = entry.place(reason);
            place.grant.get_or_insert(Grant::Connect);
            Ok(place)
        };
        if entry.is_named_writable {
            return as_asked("the `writable` setting names it");
        }
        let project_within = self.found.filter(|found| {
            has_parts && found.holder.is_some() && found.path.starts_with(destination)
        });
        if let Some(found) = project_within {
            policy.notices.push(format!(
                "{shown} is narrowed to the project, {}",
                found.path.display()
            ));
            let place = entry.place("it holds more than the project; an empty directory stands in");
            return Ok(place.limited_to(Access::Hidden, writable(destination)));
        }
        if let Some(what) = &source.broad {
            if has_parts {
                policy.notices.push(format!(
                    "{shown} is narrowed to what the container needs of it"
                ));
                let place = entry.place("it is broad; an empty directory stands in");
                return Ok(place.limited_to(Access::Hidden, writable(destination)));
            }
            bail!(
                "{} is {what}, too much of the host to mount at {shown}; \
                 mount only what the container needs, or set writable={shown}",
                source.path.display()
            );
        }
        if self.is_in_project(destination)
            && self.found.is_some_and(|found| found.path != *destination)
        {
            return as_asked("a mount beneath the project");
        }

        ensure!(
            !is_agent_state(entry),
            "{} is an agent's state directory: writable, its hooks run on the host, and read-only, a \
             renewed login is lost; use a named volume for {shown}, or set writable={shown}",
            source.path.display()
        );
        if source.kind == Kind::Device {
            return Ok(Place {
                grant: Some(Grant::Use),
                ..entry.place("a device that the engine lists")
            });
        }
        if entry.is_directory() && home::is_own_home(destination, &self.config.process, self.host) {
            return as_asked("the container's own home");
        }

        let place = entry.place("a host mount outside the project");
        let remedy = writable(destination);
        match policy.settings.other_mounts {
            OtherMounts::AsIs => as_asked("other_mounts = as-is"),
            _ if is_plumbing => Ok(place.limited_to(Access::ReadOnly, remedy)),
            OtherMounts::Hidden => {
                policy.notices.push(format!(
                    "{shown} is hidden, as it is outside the project; to keep it, set {remedy}"
                ));
                Ok(place.limited_to(Access::Hidden, remedy))
            }
            OtherMounts::ReadOnly if source.kind == Kind::Socket => {
                let place = entry
                    .place("a socket mounted by itself")
                    .limited_to(Access::ReadOnly, None);
                Ok(Place {
                    grant: Some(Grant::Connect),
                    ..place
                })
            }
            OtherMounts::ReadOnly => {
                if place.asked == Access::Writable && !has_parts {
                    policy.notices.push(format!("{shown} is read-only, as it is outside the project; to write it, set {remedy}"));
                }
                Ok(place.limited_to(Access::ReadOnly, remedy))
            }
        }
    }
}

fn writable(path: &Path) -> String {
    format!("writable={}", path.display())
}

fn is_agent_state(entry: &Entry) -> bool {
    entry.origin == Origin::Host
        && !entry.mount.is_read_only()
        && !entry.is_named_writable
        && entry.names().any(|name| AGENT_STATE.contains(&name))
}

fn kernel_place(entry: &Entry) -> Place {
    match entry.mount.filesystem.as_str() {
        // Elsewhere, the masks would not cover it.
        "proc" if entry.mount.destination == Path::new("/proc") => Place {
            grant: Some(Grant::Use),
            ..entry.place("a browser's sandbox writes its id maps there")
        },
        "tmpfs" | "devpts" => Place {
            grant: Some(Grant::Use),
            ..entry.place("the container's devices")
        },
        _ => entry
            .place("it configures the host")
            .limited_to(Access::ReadOnly, None),
    }
}

/// A second mount of the project would go round the overlay and the snapshot.
fn keep_apart_from_ephemeral_project(entry: &Entry, place: &mut Place, policy: &Policy) {
    let project = policy
        .project
        .as_ref()
        .filter(|_| policy.settings.is_ephemeral());
    let (
        Some(Project {
            path,
            source: Some(real),
        }),
        Some(source),
    ) = (project, &entry.source)
    else {
        return;
    };
    let overlaps = source.path.starts_with(real) || real.starts_with(&source.path);
    let hides_secrets = policy.settings.hide_secrets;
    let is_unscanned =
        hides_secrets && entry.origin == Origin::Host && place.path.starts_with(path);
    let limit = if hides_secrets {
        Access::Hidden
    } else {
        Access::ReadOnly
    };
    if !entry.mount.terms.overlay
        && place.access > limit
        && (overlaps || (is_unscanned && !entry.is_named_writable))
    {
        let remedy = (!overlaps).then(|| writable(&place.path));
        *place = entry
            .place("it would go round the ephemeral project")
            .limited_to(limit, remedy);
    }
}

/// The mount that carries out `place`. A hidden file needs none.
fn enforce(entry: Entry, place: &mut Place, policy: &Policy) -> Option<Mount> {
    if place.access == Access::Hidden {
        let mut stand_in = Mount::tmpfs(
            &place.path,
            &["nosuid", "nodev", "noexec", "mode=755", "size=4k"],
        );
        stand_in.terms.read_only = true;
        return entry.is_directory().then_some(stand_in);
    }
    let mut mount = entry.mount;
    mount.terms.read_only = place.access == Access::ReadOnly;
    mount.terms.source = entry.source.map(|source| source.id);
    if !mount.is_bind() {
        return Some(mount);
    }
    mount.recursive.turn_on(MOUNT_ATTR_NOSUID);
    // What the host mounts there later would arrive writable, and our own mounts must not leave.
    let follows_host = mount
        .propagation
        .iter()
        .any(|flags| flags & (MS_SHARED | MS_SLAVE) != 0);
    let follows_host = follows_host && !mount.terms.read_only;
    mount.propagation = vec![MS_REC | if follows_host { MS_SLAVE } else { MS_PRIVATE }];
    // Renaming a directory above a hidden path would uncover it for the next container.
    let hidden = policy
        .settings
        .hidden
        .iter()
        .filter_map(|path| path.strip_prefix(&place.path).ok());
    let above = hidden
        .flat_map(|path| path.ancestors().skip(1))
        .filter(|path| path.parent().is_some());
    if !mount.terms.read_only {
        mount.terms.pinned.extend(above.map(PathBuf::from));
    }
    Some(mount)
}
