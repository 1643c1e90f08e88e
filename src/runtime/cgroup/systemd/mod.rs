//! The systemd driver: the cgroup belongs to a transient unit.

mod annotations;
mod bus;
mod properties;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use zbus::Variant;

use super::CgroupSpec;
use super::devices::DeviceRules;
use super::layout::Version;
use super::setting::Setting;
use bus::{Endpoint, Job, Manager, Refusal};

pub use annotations::parse_property;

type Property = (String, Variant<'static>);

fn property(name: &str, value: impl Into<Variant<'static>>) -> Property {
    (name.to_owned(), value.into())
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Unit {
    name: String,
    slice: String,
    /// Saved, since later commands may run without the variables that led to it.
    endpoint: Endpoint,
    version: Version,
    /// The inode of the started unit's cgroup. systemd drops an empty scope, and the name may then
    /// go to another container.
    inode: Option<u64>,
    /// systemd forgets the unit once it has stopped, even if it failed.
    #[serde(default)]
    is_collected: bool,
}

/// A unit that systemd is starting.
pub struct Starting {
    manager: Manager,
    job: Job,
}

/// Lets systemd accept our connection while the container is planned. [`Unit::locate`] reports a failure.
pub fn greet(rootless: bool) {
    let endpoint = rootless
        .then(Endpoint::user)
        .flatten()
        .or_else(Endpoint::system);
    if let Some(manager) = endpoint.and_then(|endpoint| Manager::greet(&endpoint).ok()) {
        manager.keep();
    }
}

impl Unit {
    /// The unit, and the path that its cgroup will have.
    pub fn locate(spec: &CgroupSpec, version: Version) -> Result<(Unit, PathBuf)> {
        let (slice, name) = parse_path(spec.path(), spec.id)?;
        annotations::properties(spec)?;
        let user = spec.rootless.then(Endpoint::user).flatten();
        let mut path = PathBuf::from("/");
        if let Some(endpoint) = &user {
            ensure!(
                version == Version::V2,
                "rootless systemd cgroups need cgroup v2"
            );
            let mut manager = Manager::connect(endpoint)?;
            path.push(manager.property("ControlGroup")?);
            manager.keep();
        }
        let slice = match slice {
            "" if user.is_some() => "user.slice",
            "" => "system.slice",
            slice => slice,
        };
        if name.ends_with(".slice") {
            // A slice's name alone says where it is.
            path.push(expand_slice(&name)?);
        } else {
            path.extend([expand_slice(slice)?, name.clone().into()]);
        }
        let endpoint = match user {
            Some(endpoint) => endpoint,
            // Root of a user namespace may have a system manager of its own.
            None if !spec.rootless || crate::support::caller::is_root() => Endpoint::system()
                .context("systemd is not running on this host; use the cgroupfs driver")?,
            None => bail!(
                "no systemd user session found through XDG_RUNTIME_DIR or \
                 DBUS_SESSION_BUS_ADDRESS; log in again, or use the cgroupfs driver"
            ),
        };
        let unit = Unit {
            name,
            slice: slice.to_owned(),
            endpoint,
            version,
            inode: None,
            is_collected: false,
        };
        Ok((unit, path))
    }

    pub fn is_started(&self) -> bool {
        self.inode.is_some()
    }

    pub fn is_scope(&self) -> bool {
        self.name.ends_with(".scope")
    }

    /// Whether `dir` is still the cgroup that this unit was started with.
    pub fn owns(&self, dir: &Path) -> bool {
        dir.metadata().is_ok_and(|it| Some(it.ino()) == self.inode)
    }

    /// Asks for the unit, with its limits, in one call.
    pub fn begin_start(
        &mut self,
        pid: i32,
        spec: &CgroupSpec,
        limits: &[Setting],
    ) -> Result<Starting> {
        let mut manager = Manager::connect(&self.endpoint)?;
        let mut all = vec![
            property(
                "Description",
                format!("construct-runc container {}", spec.id),
            ),
            property("DefaultDependencies", false),
            property("MemoryAccounting", true),
            property("CPUAccounting", true),
            property("TasksAccounting", true),
            property(self.version.pick("BlockIOAccounting", "IOAccounting"), true),
        ];
        if self.is_scope() {
            all.push(property("Slice", self.slice.clone()));
            all.push(property("Delegate", true));
            all.push(property("PIDs", vec![pid.unsigned_abs()]));
        } else {
            all.push(property("Wants", vec![self.slice.clone()]));
        }
        let annotated = annotations::properties(spec)?;
        // It spares `delete` a call. But whoever sets properties may want to see that the unit failed.
        self.is_collected = annotated.is_empty();
        if self.is_collected {
            all.push(property("CollectMode", "inactive-or-failed"));
        }
        all.extend(annotated);
        let mut of_limits = properties::of_limits(limits)?;
        if self.is_scope() {
            of_limits.extend(properties::of_oom_group(limits));
        }
        all.extend(properties::known_to(&mut manager, of_limits)?);
        // On v2 the rules are a program of our own, which systemd leaves alone.
        if !spec.rootless && self.version == Version::V1 {
            all.extend(properties::of_devices(&DeviceRules::new(spec)?));
        }
        let auxiliary: Vec<(String, Vec<Property>)> = Vec::new();
        let arguments = (&self.name, "replace", all, auxiliary);
        let job = match manager.queue("StartTransientUnit", &arguments) {
            // A failed unit keeps its name until it is reset.
            Err(error) if Refusal::is(&error, "UnitExists") => {
                self.reset_failed(&mut manager)?;
                manager.queue("StartTransientUnit", &arguments)
            }
            job => job,
        };
        let job = job.with_context(|| format!("start systemd unit {}", self.name))?;
        Ok(Starting { manager, job })
    }

    /// `dir` is where the unit's cgroup must appear.
    pub fn finish_start(
        &mut self,
        Starting { mut manager, job }: Starting,
        dir: &Path,
    ) -> Result<()> {
        let mut wait = || -> Result<()> {
            let result = manager.await_job(&job)?;
            if result != "done" {
                self.reset_failed(&mut manager)?;
                bail!("the job ended as {result:?}; see systemd's journal");
            }
            Ok(())
        };
        wait().with_context(|| format!("start systemd unit {}", self.name))?;
        let found = dir.metadata();
        let found = found.with_context(|| format!("find the unit's cgroup {}", dir.display()))?;
        self.inode = Some(found.ino());
        Ok(())
    }

    /// Tells systemd of new limits, or it would put the old ones back on its next reload.
    pub fn set(&self, limits: &[Setting]) -> Result<()> {
        let mut manager = Manager::connect(&self.endpoint)?;
        let properties = properties::known_to(&mut manager, properties::of_limits(limits)?)?;
        if !properties.is_empty() {
            manager
                .call("SetUnitProperties", &(&self.name, true, properties))
                .with_context(|| format!("set the limits of systemd unit {}", self.name))?;
        }
        Ok(())
    }

    /// Has systemd move `pid` to the unit's cgroup, or to `below` in it.
    pub fn attach(&self, pid: i32, below: &Path) -> Result<()> {
        let below = format!("/{}", below.display());
        let arguments = (&self.name, below, vec![pid.unsigned_abs()]);
        Manager::connect(&self.endpoint)?
            .call("AttachProcessesToUnit", &arguments)
            .with_context(|| format!("add process {pid} to systemd unit {}", self.name))?;
        Ok(())
    }

    /// Makes systemd forget the unit, stopping it first if it is `running`.
    pub fn remove(&self, running: bool) -> Result<()> {
        if self.is_collected && !running {
            return Ok(());
        }
        let mut manager = match Manager::connect(&self.endpoint) {
            // The manager has ended, at a logout for example, and its units with it.
            Err(_) if !running => return Ok(()),
            manager => manager?,
        };
        if running {
            let job = manager.queue("StopUnit", &(&self.name, "replace"));
            unless_unknown(job.and_then(|job| manager.await_job(&job)))
                .with_context(|| format!("stop systemd unit {}", self.name))?;
        }
        self.reset_failed(&mut manager)
    }

    fn reset_failed(&self, manager: &mut Manager) -> Result<()> {
        unless_unknown(manager.call("ResetFailedUnit", &self.name))
            .with_context(|| format!("reset systemd unit {}", self.name))
    }
}

fn unless_unknown<T>(result: Result<T>) -> Result<()> {
    match result {
        Err(error) if !Refusal::is(&error, "NoSuchUnit") => Err(error),
        _ => Ok(()),
    }
}

/// The slice, which may be empty, and the unit's name, from `slice:prefix:name`.
fn parse_path<'a>(path: Option<&'a Path>, id: &'a str) -> Result<(&'a str, String)> {
    let parts = match path {
        Some(path) => path.to_str().unwrap_or_default().split(':').collect(),
        // The prefix that monitoring tools know from runc.
        None => vec!["", "runc", id],
    };
    let [slice, prefix, name] = parts[..] else {
        bail!(
            "expected cgroupsPath to be of format \"slice:prefix:name\" for systemd cgroups, got {:?}",
            parts.join(":")
        );
    };
    // An id may hold a plus, and a unit's name may not.
    let name = match name.replace('+', r"\x2b") {
        name if path.is_some() && name.ends_with(".slice") => name,
        name => format!("{prefix}-{name}.scope"),
    };
    ensure_unit_name(&name)?;
    Ok((slice, name))
}

fn ensure_unit_name(name: &str) -> Result<()> {
    let is_valid = |it: char| it.is_ascii_alphanumeric() || "-_.\\".contains(it);
    ensure!(
        name.len() < 256 && name.chars().all(is_valid),
        "{name:?} is not a valid name for a systemd unit"
    );
    Ok(())
}

/// `a-b.slice` is at `a.slice/a-b.slice`, and `-.slice` is the root.
fn expand_slice(slice: &str) -> Result<PathBuf> {
    ensure_unit_name(slice)?;
    match slice.strip_suffix(".slice") {
        Some("-") => Ok(PathBuf::new()),
        Some(stem) if !stem.split('-').any(str::is_empty) => {
            let ends = stem.match_indices('-').map(|it| it.0).chain([stem.len()]);
            Ok(ends.map(|end| format!("{}.slice", &stem[..end])).collect())
        }
        _ => bail!("invalid slice name: {slice}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_names_a_slice_and_a_unit() {
        let parse = |path: &'static str| parse_path(Some(path.as_ref()), "id");
        assert_eq!(
            parse("a.slice:docker:1").unwrap(),
            ("a.slice", "docker-1.scope".into())
        );
        assert_eq!(parse("::pod.slice").unwrap(), ("", "pod.slice".into()));
        assert_eq!(parse_path(None, "a+b").unwrap().1, r"runc-a\x2bb.scope");
        for bad in ["/docker/1", "a:b:c:d", "a.slice:x:../../y", "a.slice:x:y z"] {
            assert!(parse(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn dashes_nest_slices() {
        assert_eq!(
            expand_slice("a-b.slice").unwrap(),
            Path::new("a.slice/a-b.slice")
        );
        assert_eq!(expand_slice("-.slice").unwrap(), Path::new(""));
        for bad in ["a", ".slice", "a--b.slice", "-a.slice", "../a.slice"] {
            assert!(expand_slice(bad).is_err(), "{bad}");
        }
    }
}
