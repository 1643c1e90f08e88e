//! Covers paths, or makes them read-only, in the finished tree.

use std::collections::HashSet;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use libc::{MOUNT_ATTR_NODEV, MOUNT_ATTR_RDONLY};

use super::root::Target;
use super::{Root, devices};
use crate::plan::Outcome;
use crate::spec::Config;
use crate::support::{files, mount_tree};

pub struct Masks<'a> {
    root: &'a Root,
    config: &'a Config,
    /// One empty tmpfs serves for every directory.
    empty: Option<OwnedFd>,
    null: Option<OwnedFd>,
    covered: HashSet<PathBuf>,
}

impl<'a> Masks<'a> {
    pub fn new(root: &'a Root, config: &'a Config) -> Self {
        Self {
            root,
            config,
            empty: None,
            null: None,
            covered: HashSet::new(),
        }
    }

    pub fn make_read_only(&self, path: &Path) -> Result<Outcome> {
        let Some(found) = files::if_present(self.root.find(path))? else {
            return Ok(Outcome::Skipped);
        };
        mount_tree::make_read_only(mount_tree::bind_onto_itself(&found.file)?, false)?;
        Ok(found.outcome)
    }

    /// Keeps the directories above `path` from being renamed, which would let a decoy take its place.
    pub fn pin_above(&self, path: &Path) -> Result<()> {
        let above: Vec<&Path> = path.ancestors().skip(1).collect();
        for directory in above.into_iter().rev() {
            let pin = || -> Result<()> {
                let found = files::in_root_literally(self.root, directory)
                    .or_else(|_| files::in_root(self.root, directory))?;
                if !mount_tree::is_mount_root(&found)? {
                    mount_tree::bind_onto_itself(&found)?;
                }
                Ok(())
            };
            pin().with_context(|| format!("pin {}", directory.display()))?;
        }
        Ok(())
    }

    /// A cover that `refuses_opening` lets no write to a hidden file vanish.
    pub fn cover(&mut self, path: &Path, refuses_opening: bool) -> Result<Outcome> {
        let Some(Target {
            file: target,
            outcome,
        }) = files::if_present(self.root.find(path))?
        else {
            return Ok(Outcome::Skipped);
        };
        ensure!(!self.root.is(&target)?, "it is the container's root");
        if !self.covered.insert(path.into()) && !refuses_opening {
            return Ok(outcome);
        }
        if !files::is_directory(&target)? {
            let null = match &self.null {
                Some(null) => null,
                None => self.null.insert(devices::null(self.root)?),
            };
            let mask = mount_tree::copy(null, false)?;
            if refuses_opening {
                mount_tree::restrict(&mask, MOUNT_ATTR_NODEV | MOUNT_ATTR_RDONLY, false)?;
            }
            mount_tree::attach(mask, target)?;
        } else if let Some(empty) = &self.empty {
            mount_tree::attach(mount_tree::copy(empty, false)?, target)?;
        } else {
            self.empty = Some(self.new_empty_directory()?);
            self.empty
                .iter()
                .try_for_each(|empty| mount_tree::attach(empty, &target))?;
        }
        Ok(outcome)
    }

    fn new_empty_directory(&self) -> Result<OwnedFd> {
        use rustix::mount::*;
        let tmpfs = fsopen("tmpfs", FsOpenFlags::FSOPEN_CLOEXEC)?;
        fsconfig_set_string(&tmpfs, "source", "tmpfs")?;
        fsconfig_set_flag(&tmpfs, "ro")?;
        if let Some(label) = crate::spec::non_empty(self.config.linux.mount_label()) {
            fsconfig_set_string(&tmpfs, "context", label)?;
        }
        fsconfig_create(&tmpfs)?;
        Ok(fsmount(
            tmpfs,
            FsMountFlags::FSMOUNT_CLOEXEC,
            MountAttrFlags::MOUNT_ATTR_RDONLY,
        )?)
    }
}
