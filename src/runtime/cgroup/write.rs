//! Writes limits to their files.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use libcgroups::stats::parse_single_value;
use oci_spec::runtime::LinuxResources;
use rustix::io::Errno;

use super::layout::Version;
use super::limits::Pairs;
use super::setting::{IfMissing, Setting};
use super::{Cgroup, files};

impl Cgroup {
    /// The kernel checks some values against others, such as a quota against its period, so the
    /// right order depends on the old values. What it refuses gets a second try after the rest.
    pub(super) fn write(&self, settings: &[Setting]) -> Result<()> {
        let mut refused = Vec::new();
        for setting in settings {
            match self.write_one(setting) {
                Err(error) if files::errno(&error) == Some(Errno::INVAL) => refused.push(setting),
                result => result?,
            }
        }
        refused.into_iter().try_for_each(|it| self.write_one(it))
    }

    fn write_one(&self, setting: &Setting) -> Result<()> {
        let Setting { file, value, .. } = setting;
        let dir = self.dir_for(setting)?;
        let Err(error) = files::write(&dir.join(file), value) else {
            return Ok(());
        };
        match (files::errno(&error), &setting.if_missing) {
            (Some(Errno::NOENT), IfMissing::Skip) => Ok(()),
            (Some(Errno::NOENT), IfMissing::Use(other)) => self.write_one(other),
            (Some(Errno::NOENT), IfMissing::Fail) => bail!(
                "cannot set {file}: {} has no such file; the kernel lacks it, \
                 or controller {:?} is not available there",
                dir.display(),
                setting.controller()
            ),
            (Some(Errno::BUSY), _) if file.ends_with("limit_in_bytes") => {
                let usage = parse_single_value(&dir.join(file.replace("limit_", "usage_")))?;
                bail!("unable to set memory limit to {value} (current usage: {usage}): too low")
            }
            _ => Err(error),
        }
    }

    pub(super) fn dir_for(&self, setting: &Setting) -> Result<&Path> {
        let controller = setting.controller();
        let cause = if self.rootless {
            "container could not join or create cgroup"
        } else {
            "the host has not mounted that controller"
        };
        self.dir(controller)
            .with_context(|| format!("cannot set {controller} limit: {cause}"))
    }

    /// What would undo `settings`, for the files that read as they are written.
    pub(super) fn current_values(&self, settings: &[Setting]) -> Vec<Setting> {
        let current = |setting: &Setting| {
            let value = files::read(&self.dir_for(setting).ok()?.join(&setting.file)).ok()?;
            (value.lines().count() == 1).then(|| Setting::new(&setting.file, value))
        };
        let scalars = settings.iter().filter(|setting| setting.is_scalar());
        scalars.filter_map(current).collect()
    }

    /// `checkBeforeUpdate`. Where v1 refuses a limit below the usage, v2 kills the container.
    pub(super) fn check_memory_usage(&self, resources: &LinuxResources, new: Pairs) -> Result<()> {
        let wanted = resources.memory().and_then(|it| it.check_before_update());
        let (Version::V2, Some(true), Some(dir)) = (self.version, wanted, self.unified()) else {
            return Ok(());
        };
        let usage = parse_single_value(&dir.join("memory.current"))?;
        for (name, limit) in [("memory+swap", new.swap), ("memory", new.memory)] {
            ensure!(
                limit <= 0 || limit.unsigned_abs() > usage,
                "rejecting {name} limit {limit} <= usage {usage}"
            );
        }
        Ok(())
    }
}
