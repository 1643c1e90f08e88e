//! Puts processes into a cgroup.

use std::collections::HashMap;
use std::fs::{File, OpenOptions};
use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::layout::{self, Version};
use super::{Cgroup, Hierarchy, files};

/// The open way into a cgroup.
///
/// Moving another process makes the kernel wait for an RCU grace period, often over 10 ms.
/// `CLONE_INTO_CGROUP` and a thread that moves itself do not, so they are the usual way in.
#[derive(Default)]
pub struct Entry {
    unified: Option<(PathBuf, File)>,
    /// Each v1 directory and its `tasks` file.
    split: Vec<(PathBuf, File)>,
}

impl Entry {
    /// The v2 cgroup that `pid` is in now.
    pub fn of_process(pid: i32) -> Result<Entry> {
        let version = Version::of_host();
        let mount = Path::new(layout::ROOT).join(version.pick(layout::UNIFIED, ""));
        let dir = mount.join(layout::unified_path_of(&pid.to_string())?);
        Ok(Entry {
            unified: Some(open_directory(dir)?),
            split: Vec::new(),
        })
    }

    /// For `CLONE_INTO_CGROUP`. If the clone fails with it, clone without and call [`Cgroup::admit`].
    pub fn unified_dir(&self) -> Option<BorrowedFd<'_>> {
        self.unified.as_ref().map(|(_, dir)| dir.as_fd())
    }

    /// Moves the caller, which must have one thread, into each v1 hierarchy.
    pub fn join_self(&self) -> Result<()> {
        for (dir, tasks) in &self.split {
            let mut tasks: &File = tasks;
            let joined = tasks.write_all(b"0");
            joined.with_context(|| format!("join cgroup {}", dir.display()))?;
        }
        Ok(())
    }

    /// Moves another process into every hierarchy.
    pub fn add(&self, pid: i32) -> Result<()> {
        for (dir, _) in self.split.iter().chain(&self.unified) {
            files::write(&dir.join("cgroup.procs"), &pid.to_string())
                .with_context(|| format!("error adding pid {pid} to cgroups"))?;
        }
        Ok(())
    }
}

impl Cgroup {
    /// Opens the cgroup, or what `exec --cgroup` names below it: one `PATH`, or on v1 any number
    /// of `CONTROLLER[,CONTROLLER…]:PATH`. Before `adopt` the entry is empty.
    pub fn entry(&self, sub_cgroups: &[String]) -> Result<Entry> {
        let mut entry = Entry::default();
        if self.needs_adoption() {
            return Ok(entry);
        }
        let below = self.parse_sub_cgroups(sub_cgroups)?;
        for hierarchy in &self.hierarchies {
            let mut dir = hierarchy.path.clone();
            dir.extend(below.get(hierarchy.name.as_str()));
            if hierarchy.is_unified() {
                entry.unified = Some(open_directory(dir)?);
            } else {
                let tasks = OpenOptions::new().write(true).open(dir.join("tasks"));
                let tasks = tasks.with_context(|| format!("open cgroup {}", dir.display()))?;
                entry.split.push((dir, tasks));
            }
        }
        Ok(entry)
    }

    /// [`Cgroup::entry`] for `exec`, which follows an `init` that left and let its cgroup be removed.
    pub fn entry_beside(&self, init: i32, sub_cgroups: &[String]) -> Result<Entry> {
        ensure!(
            !self.needs_adoption(),
            "the container's systemd unit was never started"
        );
        match self.entry(sub_cgroups) {
            Err(error) if files::is_gone(&error) && self.follows_init(sub_cgroups) => {
                Entry::of_process(init)
            }
            entry => entry,
        }
    }

    /// The slow way in, for a process that could not be cloned into the cgroup and waits for this.
    /// For `exec`, give the container's `init`: its cgroup serves when ours has become an inner node.
    pub fn admit(&self, pid: i32, sub_cgroups: &[String], init: Option<i32>) -> Result<()> {
        let Err(error) = self.entry(sub_cgroups).and_then(|entry| entry.add(pid)) else {
            return Ok(());
        };
        // A user may not move a process out of a login session, but systemd does it for them.
        if let Some(unit) = &self.unit
            && files::is_denied(&error)
        {
            let below = self.parse_sub_cgroups(sub_cgroups)?.into_values().next();
            return unit.attach(pid, &below.unwrap_or_default());
        }
        match init {
            Some(_) if self.rootless && files::is_denied(&error) => {
                log::warn!("the process runs outside the container's cgroup: {error:#}");
                Ok(())
            }
            Some(init) if self.follows_init(sub_cgroups) => Entry::of_process(init)?.add(pid),
            _ => Err(error),
        }
    }

    fn follows_init(&self, sub_cgroups: &[String]) -> bool {
        self.version == Version::V2 && sub_cgroups.is_empty()
    }

    /// The relative path for each hierarchy that the arguments name.
    fn parse_sub_cgroups(&self, arguments: &[String]) -> Result<HashMap<&str, PathBuf>> {
        let mut below = HashMap::new();
        for argument in arguments {
            let (hierarchies, path) = match argument.split_once(':') {
                Some((controllers, path)) => {
                    let named = controllers.split(',').map(|name| self.hierarchy(name));
                    (named.collect::<Result<Vec<_>>>()?, path)
                }
                None => {
                    ensure!(
                        arguments.len() == 1,
                        "invalid --cgroup argument: {argument} (missing <controller>: prefix)"
                    );
                    (self.hierarchies.iter().collect(), argument.as_str())
                }
            };
            let path = Path::new(path.trim_start_matches('/'));
            ensure!(
                !path.components().any(|it| it == Component::ParentDir),
                "bad sub cgroup path: {argument}"
            );
            for Hierarchy { name, .. } in hierarchies {
                let earlier = below.insert(name.as_str(), path.to_owned());
                ensure!(
                    earlier.is_none_or(|earlier| earlier == path),
                    "invalid --cgroup arguments: controller {name} specified multiple times"
                );
            }
        }
        Ok(below)
    }

    fn hierarchy(&self, controller: &str) -> Result<&Hierarchy> {
        let name = controller.trim_start_matches("name=");
        let found = self.hierarchies.iter().find(|it| it.has(name));
        found.with_context(|| format!("unknown controller {controller} in --cgroup"))
    }
}

fn open_directory(dir: PathBuf) -> Result<(PathBuf, File)> {
    let flags = libc::O_PATH | libc::O_DIRECTORY;
    let file = OpenOptions::new().read(true).custom_flags(flags).open(&dir);
    let file = file.with_context(|| format!("open cgroup {}", dir.display()))?;
    Ok((dir, file))
}
