//! Covers paths, or makes them read-only, in the finished tree.

use std::collections::HashSet;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use libc::{MOUNT_ATTR_NODEV, MOUNT_ATTR_RDONLY};
use rustix::fs::FileType;

use super::{devices, target};
use crate::spec::{Config, items};
use crate::support::{files, mount_tree};

pub struct Masks<'a> {
    root: &'a OwnedFd,
    config: &'a Config,
    /// One empty tmpfs serves for every directory.
    empty: Option<OwnedFd>,
    null: Option<OwnedFd>,
    covered: HashSet<PathBuf>,
}

impl<'a> Masks<'a> {
    pub fn new(root: &'a OwnedFd, config: &'a Config) -> Self {
        Self {
            root,
            config,
            empty: None,
            null: None,
            covered: HashSet::new(),
        }
    }

    /// The spec's `readonlyPaths` and `maskedPaths`, as far as `is_wanted`.
    pub fn apply_specs(&mut self, is_wanted: impl Fn(&Path) -> bool) -> Result<()> {
        let linux = &self.config.linux;
        let wanted = |paths| {
            items(paths)
                .iter()
                .map(files::clean)
                .filter(|path| is_wanted(path))
        };
        for path in wanted(linux.readonly_paths()) {
            let protect = || -> Result<()> {
                if let Some(found) = files::if_present(files::in_root(self.root, &path))? {
                    mount_tree::make_read_only(mount_tree::bind_onto_itself(&found)?, false)?;
                }
                Ok(())
            };
            protect().with_context(|| format!("make {} read-only", path.display()))?;
        }
        for path in wanted(linux.masked_paths()) {
            self.cover(&path, false)
                .with_context(|| format!("mask {}", path.display()))?;
        }
        Ok(())
    }

    /// Whether the path existed. A hidden file cannot be opened, so no write to it vanishes.
    pub fn hide(&mut self, path: &Path) -> Result<bool> {
        self.covered.remove(path);
        self.cover(path, true)
            .with_context(|| format!("hide {}", path.display()))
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

    fn cover(&mut self, path: &Path, refuses_opening: bool) -> Result<bool> {
        let Some(target) = files::if_present(files::in_root(self.root, path))? else {
            return Ok(false);
        };
        ensure!(
            !target::is_root(self.root, &target)?,
            "it is the container's root"
        );
        if !self.covered.insert(path.into()) {
            return Ok(true);
        }
        if files::kind(&rustix::fs::fstat(&target)?) != FileType::Directory {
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
        Ok(true)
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
