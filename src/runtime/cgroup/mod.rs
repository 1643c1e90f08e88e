//! Control groups: placement, limits, device rules and statistics.
//!
//! A container's cgroup goes through [`Cgroup::locate`], [`Cgroup::create`], the clone (with
//! [`Cgroup::entry`]), [`Cgroup::ask_for_unit`] and [`Cgroup::adopt`] under systemd, and [`Cgroup::limit`].
//! Nothing here starts a thread.

mod create;
mod destroy;
mod devices;
mod entry;
mod files;
mod freezer;
mod layout;
mod limits;
mod processes;
mod setting;
mod stats;
mod systemd;
mod watch;
mod write;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use oci_spec::runtime::{LinuxDevice, LinuxResources};
use serde::{Deserialize, Serialize};

use devices::DeviceRules;
use layout::Version;
use limits::Pairs;
use setting::Setting;
use systemd::Unit;

pub use entry::Entry;
pub use systemd::{Starting, greet as greet_systemd, parse_property};
pub use watch::Event;

/// What the spec and the command line ask of the cgroup.
#[derive(Clone, Copy)]
pub struct CgroupSpec<'a> {
    pub id: &'a str,
    pub cgroups_path: Option<&'a Path>,
    pub systemd: bool,
    /// Go without a cgroup that we may not make, unless a path or a limit asks for it.
    pub rootless: bool,
    /// Make none, so that the limits of the caller's cgroup go on applying.
    pub is_the_callers: bool,
    pub resources: Option<&'a LinuxResources>,
    /// `linux.devices`.
    pub devices: &'a [LinuxDevice],
    pub annotations: Option<&'a HashMap<String, String>>,
}

impl CgroupSpec<'_> {
    fn path(&self) -> Option<&Path> {
        self.cgroups_path
            .filter(|path| !path.as_os_str().is_empty())
    }
}

/// A container's cgroup. It is part of the saved state.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cgroup {
    version: Version,
    /// One on v2. A rootless container lacks those that it may not make.
    hierarchies: Vec<Hierarchy>,
    /// Set by the systemd driver.
    unit: Option<Unit>,
    rootless: bool,
    /// The directory was there before us, and may carry an earlier container's device program.
    reused: bool,
    pairs: Pairs,
}

/// What the container's `cgroup` mount shows.
#[derive(Clone, Debug)]
pub enum View {
    /// cgroup v2: the container's directory, if it has one.
    Unified(Option<PathBuf>),
    Split(Vec<Hierarchy>),
}

/// The container's directory in one hierarchy.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hierarchy {
    /// The name under /sys/fs/cgroup, such as `cpu,cpuacct`, `systemd` or `unified`.
    pub name: String,
    pub path: PathBuf,
}

impl Hierarchy {
    fn has(&self, controller: &str) -> bool {
        self.name.split(',').any(|name| name == controller)
    }

    fn is_unified(&self) -> bool {
        self.name == layout::UNIFIED
    }
}

impl Cgroup {
    /// Chooses the directories, changing nothing. Refuses invalid limits and a cgroup in use.
    pub fn locate(spec: &CgroupSpec) -> Result<Cgroup> {
        let version = Version::of_host();
        let (unit, path) = if spec.systemd {
            let (unit, path) = Unit::locate(spec, version)?;
            (Some(unit), path)
        } else {
            (None, spec.path().unwrap_or(spec.id.as_ref()).into())
        };
        let mut cgroup = Cgroup {
            version,
            hierarchies: if spec.is_the_callers {
                Vec::new()
            } else {
                version.place(&path)?
            },
            unit,
            rootless: spec.rootless,
            reused: false,
            pairs: Pairs::default(),
        };
        ensure!(
            spec.rootless || cgroup.dir("devices").is_some(),
            "neither cgroup v2 nor the devices controller of v1 is mounted under {}, \
             so device rules cannot be enforced",
            layout::ROOT
        );
        if let Some(resources) = spec.resources {
            cgroup.pairs = cgroup.pairs.merged(resources);
            limits::warn_of_ignored(resources);
        }
        cgroup.settings(spec)?;
        DeviceRules::new(spec)?;
        cgroup.reused = cgroup.ensure_vacant()?;
        Ok(cgroup)
    }

    /// Whether any of the directories exists.
    fn ensure_vacant(&self) -> Result<bool> {
        let mut found = false;
        for Hierarchy { path, .. } in self.hierarchies.iter().filter(|it| it.path.exists()) {
            let count = processes::members(path)?.len();
            ensure!(
                count == 0,
                "container's cgroup is not empty: {count} process(es) found in {}",
                path.display()
            );
            found = true;
        }
        ensure!(
            !(found && self.is_frozen()?),
            "container's cgroup unexpectedly frozen: thaw or remove it"
        );
        Ok(found)
    }

    /// Makes what must exist before the first process enters. With systemd, `adopt` does that.
    pub fn create(&mut self, spec: &CgroupSpec) -> Result<()> {
        if self.needs_adoption() {
            return Ok(());
        }
        self.make_directories(spec)
            .context("unable to apply cgroup configuration")
    }

    /// Whether the first process must wait for [`Cgroup::adopt`] before it does anything.
    pub fn needs_adoption(&self) -> bool {
        self.unit.as_ref().is_some_and(|unit| !unit.is_started())
    }

    /// Asks systemd for a unit around `pid`, if [`Cgroup::needs_adoption`].
    pub fn ask_for_unit(&mut self, pid: i32, spec: &CgroupSpec) -> Result<Option<Starting>> {
        if !self.needs_adoption() {
            return Ok(None);
        }
        let settings = self.settings(spec)?;
        let unit = self.unit.as_mut();
        unit.map(|unit| unit.begin_start(pid, spec, &settings))
            .transpose()
    }

    /// Waits for that unit. Save the state again afterwards.
    pub fn adopt(&mut self, starting: Starting, pid: i32, spec: &CgroupSpec) -> Result<()> {
        let home = self.primary().map(Path::to_owned);
        let (unit, home) = self
            .unit
            .as_mut()
            .zip(home)
            .context("the unit has no cgroup")?;
        unit.finish_start(starting, &home)?;
        let holds_pid = unit.is_scope();
        self.make_directories(spec)?;
        // On v1 systemd leaves out the controllers that it does not manage.
        if self.version == Version::V1 || !holds_pid {
            self.entry(&[])?.add(pid)?;
        }
        Ok(())
    }

    /// Applies the limits and device rules. The first process may be setting itself up meanwhile,
    /// unless [`Cgroup::may_forbid_mknod`].
    pub fn limit(&self, spec: &CgroupSpec) -> Result<()> {
        let mut settings = self.settings(spec)?;
        settings.retain(|setting| !self.precedes_entry(setting));
        self.write(&settings)?;
        let rules = DeviceRules::new(spec)?;
        if !self.devices_precede_entry(&rules) {
            self.restrict_devices(&rules)?;
        }
        Ok(())
    }

    /// Whether [`Cgroup::limit`] must wait until the container's device nodes are made.
    /// Only rules that allow everything and then deny some devices can forbid making them.
    pub fn may_forbid_mknod(spec: &CgroupSpec) -> bool {
        DeviceRules::new(spec).is_ok_and(|rules| rules.may_forbid_mknod())
    }

    /// Changes the limits that `resources` sets. Zero means "unchanged" where it is not a valid
    /// limit, and device rules never change. Save the state again afterwards.
    pub fn update(&mut self, resources: &LinuxResources) -> Result<()> {
        limits::warn_of_ignored(resources);
        let pairs = self.pairs.merged(resources);
        let mut settings = limits::translate(resources, pairs, self.version, self.unit.is_some())?;
        self.check_memory_usage(resources, pairs)?;
        let previous = self.current_values(&settings);
        if self.version == Version::V2 {
            settings.extend(limits::weight_after_idle(&settings, &previous));
        }
        self.change(&settings).inspect_err(|_| {
            if let Err(error) = self.change(&previous) {
                log::warn!("restore the previous limits: {error:#}");
            }
        })?;
        self.pairs = pairs;
        Ok(())
    }

    fn change(&self, settings: &[Setting]) -> Result<()> {
        match (&self.unit, self.version) {
            (None, _) => {}
            (Some(unit), Version::V2) => unit.set(settings)?,
            // systemd rewrites v1 device rules on every change, starting from "deny all".
            (Some(unit), Version::V1) => self.while_frozen(|| unit.set(settings))?,
        }
        self.write(settings)
    }

    /// False for a rootless container that got no cgroup, and once it is removed.
    pub fn exists(&self) -> bool {
        self.primary()
            .is_some_and(|dir| self.unit.as_ref().map_or(dir.exists(), |it| it.owns(dir)))
    }

    /// How many processes the kernel has killed for lack of memory.
    pub fn oom_kills(&self) -> u64 {
        let file = self.version.pick("memory.oom_control", "memory.events");
        self.dir("memory")
            .and_then(|dir| files::read_table(&dir.join(file)).ok()?.remove("oom_kill"))
            .unwrap_or(0)
    }

    /// Call it after [`Cgroup::create`], which finds out what a rootless container gets.
    pub fn view(&self) -> View {
        match self.version {
            Version::V1 => View::Split(self.hierarchies.clone()),
            Version::V2 => View::Unified(self.unified().map(Path::to_owned)),
        }
    }

    /// Lets the container's user, given by host ids, manage sub-cgroups. Call it after `adopt`, if
    /// the container has a new cgroup namespace and mounts /sys/fs/cgroup writable. As in runc,
    /// only the systemd driver on v2 delegates.
    pub fn delegate(&self, uid: u32, gid: u32) -> Result<()> {
        let (Some(_), Version::V2, Some(dir)) = (&self.unit, self.version, self.unified()) else {
            return Ok(());
        };
        let names = files::read("/sys/kernel/cgroup/delegate".as_ref())?;
        for path in names.lines().chain(["."]).map(|name| dir.join(name)) {
            let result = std::os::unix::fs::chown(&path, Some(uid), Some(gid))
                .with_context(|| format!("give {} to user {uid}", path.display()));
            files::unless_gone(result)?;
        }
        Ok(())
    }

    fn settings(&self, spec: &CgroupSpec) -> Result<Vec<Setting>> {
        spec.resources.map_or(Ok(Vec::new()), |resources| {
            limits::translate(resources, self.pairs, self.version, self.unit.is_some())
        })
    }

    /// The directory that holds this controller's files.
    fn dir(&self, controller: &str) -> Option<&Path> {
        let name = self.version.pick(controller, layout::UNIFIED);
        let hierarchy = self.hierarchies.iter().find(|it| it.has(name))?;
        Some(&hierarchy.path)
    }

    /// The v2 directory, which a hybrid host has too.
    pub fn unified(&self) -> Option<&Path> {
        self.dir(layout::UNIFIED)
    }

    /// The directory that says who belongs to the container.
    fn primary(&self) -> Option<&Path> {
        let by_systemd = self.unit.as_ref().and_then(|_| self.dir("systemd"));
        let any = self.hierarchies.first().map(|it| it.path.as_path());
        by_systemd.or_else(|| self.dir("devices")).or(any)
    }
}
