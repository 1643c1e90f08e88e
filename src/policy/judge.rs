//! What the container may do on each mount, and which mounts are refused.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

use super::entry::Entry;
use super::facts::{Host, Kind, Source};
use super::project::Found;
use super::{Policy, home, sockets};
use crate::plan::{Access, Grant, Origin, Place, Remedy};
use crate::settings::{OtherMounts, Provided};
use crate::spec::Config;
use crate::support::paths;

pub struct Judge<'a> {
    pub config: &'a Config,
    pub found: Option<&'a Found>,
    /// The `writable` setting.
    pub writable: &'a BTreeSet<PathBuf>,
    pub host: &'a dyn Host,
}

impl Judge<'_> {
    /// The parts of a mount that get terms of their own: the project, and what `writable` names.
    pub fn parts_of(&self, index: usize, entry: &Entry) -> Vec<(Entry, Place)> {
        let mut parts = Vec::new();
        let Some(mounted) = &entry.source else {
            return parts;
        };
        if let Some(found) = self.found.filter(|found| found.holder == Some(index))
            && let Some(source) = &found.source
            && !(source.path == mounted.path && entry.is_agent_state())
        {
            let mut project = entry.part(&found.path, source.clone());
            project.is_project = true;
            let place = project.place("the project");
            parts.push((project, place));
        }
        if entry.origin != Origin::Host || entry.is_named_writable || entry.mount.is_read_only() {
            return parts;
        }
        for within in paths::within(self.writable, &entry.mount.destination) {
            let path = entry.mount.destination.join(&within);
            if !self.is_in_project(&path)
                && let Some(source) = self.host.beneath(mounted, &within)
            {
                let part = entry.part(&path, source);
                let place = part.place("the `writable` setting names it");
                parts.push((part, place));
            }
        }
        parts
    }

    /// CUDA's clients write there to share a GPU. NVIDIA's toolkit mounts the default place unasked.
    fn is_gpu_sharing_directory(&self, source: &Source) -> bool {
        let pid_file = Path::new("nvidia-cuda-mps-control.pid");
        source.kind == Kind::Directory
            && (source.path == Path::new("/tmp/nvidia-mps")
                || self.host.beneath(source, pid_file).is_some())
    }

    fn is_in_project(&self, path: &Path) -> bool {
        self.found
            .is_some_and(|found| path.starts_with(&found.path))
    }

    pub fn provided(&self, entry: &Entry, terms: Provided) -> Result<Place> {
        if terms.origin == Origin::Host && !entry.is_named_writable {
            sockets::refuse(entry, &self.config.process, self.host)?;
        }
        let mut place = entry.place(terms.reason).limited_to(terms.access, None);
        if entry
            .source
            .as_ref()
            .is_some_and(|it| it.kind == Kind::Socket)
        {
            place.grant.get_or_insert(Grant::Connect);
        }
        Ok(place)
    }

    /// Rules on a mount that is not the project. If it `has_parts`, they are mounted over it.
    pub fn whole(&self, entry: &Entry, has_parts: bool, policy: &mut Policy) -> Result<Place> {
        let destination = &entry.mount.destination;
        Ok(match (entry.origin, &entry.source) {
            (Origin::Kernel, _) => kernel_place(entry),
            (Origin::Tmpfs, _) => entry.place("it lives only in the container's memory"),
            (Origin::Image, _) => entry
                .place("a system directory")
                .limited_to(Access::ReadOnly, None),
            (Origin::Engine, _) if entry.is_plumbing() => {
                let is_open = policy.settings.writable_image || entry.is_named_writable;
                let place = entry.place("the engine's own file, on the same terms as the image");
                place.limited_to(
                    Access::unless_read_only(!is_open),
                    Remedy::writable(destination),
                )
            }
            (Origin::Host, Some(source)) => {
                if !(entry.is_named_writable || (has_parts && source.broad.is_some())) {
                    sockets::refuse(entry, &self.config.process, self.host)?;
                }
                let is_needed = entry.is_plumbing() || entry.is_init(&self.config.process);
                self.host_place(entry, source, is_needed, has_parts, policy)?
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
        is_needed: bool,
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
            policy.plan.notices.push(format!(
                "{shown} is narrowed to the project, {}",
                found.path.display()
            ));
            let place = entry.place("it holds more than the project; an empty directory stands in");
            return Ok(place.limited_to(Access::Hidden, Remedy::writable(destination)));
        }
        if let Some(what) = &source.broad {
            if has_parts {
                policy.plan.notices.push(format!(
                    "{shown} is narrowed to what the container needs of it"
                ));
                let place = entry.place("it is broad; an empty directory stands in");
                return Ok(place.limited_to(Access::Hidden, Remedy::writable(destination)));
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
            !entry.is_agent_state(),
            "{} is an agent's state directory: writable, its hooks run on the host, and read-only, a \
             renewed login is lost; use a named volume for {shown}, or set writable={shown}",
            source.path.display()
        );
        if source.kind == Kind::Device {
            return Ok(entry
                .place("a device that the engine lists")
                .granting(Grant::Use));
        }
        if entry.is_directory() && home::is_own_home(destination, &self.config.process, self.host) {
            return as_asked("the container's own home");
        }
        if self.is_gpu_sharing_directory(source) {
            return as_asked("the pipes of NVIDIA's Multi-Process Service");
        }

        let place = entry.place("a host mount outside the project");
        let remedy = Remedy::writable(destination);
        match policy.settings.other_mounts {
            OtherMounts::AsIs => as_asked("other_mounts = as-is"),
            _ if is_needed => Ok(place.limited_to(Access::ReadOnly, remedy)),
            OtherMounts::Hidden if entry.is_system_software() => {
                Ok(entry.place("a program or library that anyone on the host may read"))
            }
            OtherMounts::Hidden => {
                policy.plan.notices.push(format!(
                    "{shown} is hidden, as it is outside the project; to keep it, set {remedy}"
                ));
                Ok(place.limited_to(Access::Hidden, remedy))
            }
            OtherMounts::ReadOnly if source.kind == Kind::Socket => {
                let place = entry
                    .place("a socket mounted by itself")
                    .limited_to(Access::ReadOnly, None);
                Ok(place.granting(Grant::Connect))
            }
            OtherMounts::ReadOnly => {
                if place.asked == Access::Writable && !has_parts {
                    policy.plan.notices.push(format!("{shown} is read-only, as it is outside the project; to write it, set {remedy}"));
                }
                Ok(place.limited_to(Access::ReadOnly, remedy))
            }
        }
    }
}

fn kernel_place(entry: &Entry) -> Place {
    match entry.mount.filesystem.as_str() {
        // Elsewhere, the masks would not cover it.
        "proc" if entry.mount.destination == Path::new("/proc") => entry
            .place("a browser's sandbox writes its id maps there")
            .granting(Grant::Use),
        "tmpfs" | "devpts" => entry.place("the container's devices").granting(Grant::Use),
        _ => entry
            .place("it configures the host")
            .limited_to(Access::ReadOnly, None),
    }
}
