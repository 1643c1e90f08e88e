//! Makes the directories, ready for a process to enter.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rustix::fs::{Access, AtFlags, CWD, accessat};
use rustix::io::Errno;

use super::devices::DeviceRules;
use super::layout::{ROOT, Version};
use super::setting::Setting;
use super::{Cgroup, CgroupSpec, Hierarchy, files};

impl Cgroup {
    pub(super) fn make_directories(&mut self, spec: &CgroupSpec) -> Result<()> {
        let optional = self.rootless && spec.path().is_none();
        let mut denied = Vec::new();
        for hierarchy in &self.hierarchies {
            match self.make_directory(hierarchy) {
                Err(error) if optional && files::is_denied(&error) => {
                    log::debug!("going without a cgroup: {error:#}");
                    denied.push(hierarchy.name.clone());
                }
                result => result?,
            }
        }
        self.hierarchies.retain(|it| !denied.contains(&it.name));

        let mut settings = self.settings(spec)?;
        for setting in &settings {
            self.dir_for(setting)?;
        }
        if self.version == Version::V2 {
            return self.unified().map_or(Ok(()), |dir| {
                enable_controllers(dir, &settings, self.unit.is_some())
            });
        }
        if let Some(dir) = self.dir("cpuset") {
            for file in ["cpuset.cpus", "cpuset.mems"] {
                // Not a superset first: that would clash with an exclusive sibling.
                let given = settings.iter().any(|setting| setting.file == file);
                match dir.parent() {
                    Some(parent) if given => inherit(parent, file)?,
                    _ => inherit(dir, file)?,
                };
            }
        }
        settings.retain(|setting| self.precedes_entry(setting));
        self.write(&settings)?;
        let rules = DeviceRules::new(spec)?;
        if self.devices_precede_entry(&rules) {
            self.restrict_devices(&rules)?;
        }
        Ok(())
    }

    fn make_directory(&self, Hierarchy { path, .. }: &Hierarchy) -> Result<()> {
        let made = DirBuilder::new().recursive(true).mode(0o755).create(path);
        made.with_context(|| format!("create cgroup {}", path.display()))?;
        if self.rootless && self.reused {
            let procs = path.join("cgroup.procs");
            accessat(CWD, procs, Access::WRITE_OK, AtFlags::EACCESS)
                .map_err(std::io::Error::from)
                .with_context(|| format!("use cgroup {}", path.display()))?;
        }
        Ok(())
    }

    /// On v1 no process can enter an empty cpuset, and no real-time one a group without a budget.
    pub(super) fn precedes_entry(&self, setting: &Setting) -> bool {
        self.version == Version::V1
            && (setting.controller() == "cpuset" || setting.file.starts_with("cpu.rt_"))
    }

    /// An allow-list on v1 starts from "deny all", which a process inside would notice.
    pub(super) fn devices_precede_entry(&self, rules: &DeviceRules) -> bool {
        self.version == Version::V1 && !rules.may_forbid_mknod()
    }
}

/// Fills an empty v1 cpuset file from the nearest ancestor that has a value, and returns the value.
fn inherit(dir: &Path, file: &str) -> Result<String> {
    let path = dir.join(file);
    let value = files::read(&path)?;
    if value.trim().is_empty()
        && let Some(parent) = dir.parent()
    {
        let value = inherit(parent, file)?;
        files::write(&path, &value)?;
        return Ok(value);
    }
    Ok(value)
}

/// Gives a v2 cgroup every controller that can be had, since engines read statistics from them.
/// One that cannot is an error only when a limit needs it.
fn enable_controllers(dir: &Path, settings: &[Setting], delegated: bool) -> Result<()> {
    let present = files::read(&dir.join("cgroup.controllers"))?;
    let has = |name: &str| name == "cgroup" || present.split_whitespace().any(|it| it == name);
    // The ancestors are systemd's, and it has enabled all that it knows.
    if delegated && settings.iter().all(|setting| has(setting.controller())) {
        return Ok(());
    }
    let available = files::read(&Path::new(ROOT).join("cgroup.controllers"))?;
    let missing = available.split_whitespace().filter(|name| !has(name));
    let missing: Vec<_> = missing.map(|name| format!("+{name}")).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let mut lineage: Vec<_> = dir.ancestors().filter(|it| it.starts_with(ROOT)).collect();
    lineage.reverse();
    for ancestor in lineage {
        ensure_usable(ancestor, settings)?;
        if ancestor == dir {
            break;
        }
        let control = ancestor.join("cgroup.subtree_control");
        // One unavailable controller fails the whole write.
        if files::write(&control, &missing.join(" ")).is_err_and(|it| !files::is_denied(&it)) {
            for controller in &missing {
                if let Err(error) = files::write(&control, controller) {
                    log::debug!("{error:#}");
                }
            }
        }
    }
    Ok(())
}

/// Below a cgroup that has both processes and controllers, only threaded cgroups can be entered.
fn ensure_usable(dir: &Path, settings: &[Setting]) -> Result<()> {
    const THREADED: [&str; 4] = ["cgroup", "cpu", "cpuset", "pids"];
    let path = dir.join("cgroup.type");
    let kind = match files::read(&path) {
        // The root has no type.
        Err(error) if files::errno(&error) == Some(Errno::NOENT) => return Ok(()),
        kind => kind?,
    };
    if kind.trim() != "domain invalid" {
        return Ok(());
    }
    for Setting { file, .. } in settings {
        ensure!(
            THREADED.iter().any(|it| file.split('.').next() == Some(it)),
            "cannot set {file} in {}: an ancestor has processes of its own; \
             choose another cgroupsPath",
            dir.display()
        );
    }
    files::write(&path, "threaded")
}
