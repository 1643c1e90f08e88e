//! A mount, with its options sorted into what the kernel takes.

use std::path::{Path, PathBuf};

use Effect::*;
use anyhow::{Result, bail, ensure};
use libc::*;
use oci_spec::runtime::{self as oci, LinuxIdMapping, LinuxNamespaceType};
use serde::{Deserialize, Serialize};

use super::{Config, items};
use crate::support::files;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Mount {
    pub destination: PathBuf,
    pub source: PathBuf,
    pub filesystem: String,
    /// `MS_*` flags.
    pub flags: Bits,
    /// `MOUNT_ATTR_*` bits, for the mount and all beneath it.
    pub recursive: Bits,
    pub propagation: Vec<u64>,
    pub data: Vec<String>,
    pub copy_up: bool,
    pub id_map: Option<IdMap>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Bits {
    pub set: u64,
    pub clear: u64,
}

/// Empty lists stand for the container's own user namespace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct IdMap {
    pub uids: Vec<LinuxIdMapping>,
    pub gids: Vec<LinuxIdMapping>,
    pub recursive: bool,
}

enum Effect {
    Set(u64),
    Clear(u64),
    SetRecursively(u64),
    ClearRecursively(u64),
    AccessTimeRecursively(u64),
    Propagation(u64),
    IdMap { recursive: bool },
    CopyUp,
}

const OPTIONS: &[(&str, Effect)] = &[
    ("async", Clear(MS_SYNCHRONOUS)),
    ("atime", Clear(MS_NOATIME)),
    ("bind", Set(MS_BIND)),
    ("defaults", Set(0)),
    ("dev", Clear(MS_NODEV)),
    ("diratime", Clear(MS_NODIRATIME)),
    ("dirsync", Set(MS_DIRSYNC)),
    ("exec", Clear(MS_NOEXEC)),
    ("idmap", Effect::IdMap { recursive: false }),
    ("iversion", Set(MS_I_VERSION)),
    ("lazytime", Set(MS_LAZYTIME)),
    ("loud", Clear(MS_SILENT)),
    ("mand", Set(MS_MANDLOCK)),
    ("noatime", Set(MS_NOATIME)),
    ("nodev", Set(MS_NODEV)),
    ("nodiratime", Set(MS_NODIRATIME)),
    ("noexec", Set(MS_NOEXEC)),
    ("noiversion", Clear(MS_I_VERSION)),
    ("nolazytime", Clear(MS_LAZYTIME)),
    ("nomand", Clear(MS_MANDLOCK)),
    ("norelatime", Clear(MS_RELATIME)),
    ("nostrictatime", Clear(MS_STRICTATIME)),
    ("nosuid", Set(MS_NOSUID)),
    ("nosymfollow", Set(MS_NOSYMFOLLOW)),
    ("private", Propagation(MS_PRIVATE)),
    ("ratime", AccessTimeRecursively(MOUNT_ATTR_RELATIME)),
    ("rbind", Set(MS_BIND | MS_REC)),
    ("rdev", ClearRecursively(MOUNT_ATTR_NODEV)),
    ("rdiratime", ClearRecursively(MOUNT_ATTR_NODIRATIME)),
    ("relatime", Set(MS_RELATIME)),
    ("remount", Set(MS_REMOUNT)),
    ("rexec", ClearRecursively(MOUNT_ATTR_NOEXEC)),
    ("ridmap", Effect::IdMap { recursive: true }),
    ("rnoatime", AccessTimeRecursively(MOUNT_ATTR_NOATIME)),
    ("rnodev", SetRecursively(MOUNT_ATTR_NODEV)),
    ("rnodiratime", SetRecursively(MOUNT_ATTR_NODIRATIME)),
    ("rnoexec", SetRecursively(MOUNT_ATTR_NOEXEC)),
    ("rnorelatime", AccessTimeRecursively(MOUNT_ATTR_RELATIME)),
    ("rnostrictatime", AccessTimeRecursively(MOUNT_ATTR_RELATIME)),
    ("rnosuid", SetRecursively(MOUNT_ATTR_NOSUID)),
    ("rnosymfollow", SetRecursively(MOUNT_ATTR_NOSYMFOLLOW)),
    ("ro", Set(MS_RDONLY)),
    ("rprivate", Propagation(MS_PRIVATE | MS_REC)),
    ("rrelatime", AccessTimeRecursively(MOUNT_ATTR_RELATIME)),
    ("rro", SetRecursively(MOUNT_ATTR_RDONLY)),
    ("rrw", ClearRecursively(MOUNT_ATTR_RDONLY)),
    ("rshared", Propagation(MS_SHARED | MS_REC)),
    ("rslave", Propagation(MS_SLAVE | MS_REC)),
    (
        "rstrictatime",
        AccessTimeRecursively(MOUNT_ATTR_STRICTATIME),
    ),
    ("rsuid", ClearRecursively(MOUNT_ATTR_NOSUID)),
    ("rsymfollow", ClearRecursively(MOUNT_ATTR_NOSYMFOLLOW)),
    ("runbindable", Propagation(MS_UNBINDABLE | MS_REC)),
    ("rw", Clear(MS_RDONLY)),
    ("shared", Propagation(MS_SHARED)),
    ("silent", Set(MS_SILENT)),
    ("slave", Propagation(MS_SLAVE)),
    ("strictatime", Set(MS_STRICTATIME)),
    ("suid", Clear(MS_NOSUID)),
    ("symfollow", Clear(MS_NOSYMFOLLOW)),
    ("sync", Set(MS_SYNCHRONOUS)),
    ("tmpcopyup", CopyUp),
    ("unbindable", Propagation(MS_UNBINDABLE)),
];

fn effect(option: &str) -> Option<&'static Effect> {
    OPTIONS
        .iter()
        .find(|(name, _)| *name == option)
        .map(|(_, effect)| effect)
}

pub fn known_options() -> impl Iterator<Item = &'static str> {
    OPTIONS.iter().map(|(name, _)| *name)
}

pub fn propagation(name: &str) -> Option<u64> {
    match effect(name)? {
        Propagation(flags) => Some(*flags),
        _ => None,
    }
}

impl Bits {
    pub fn turn_on(&mut self, bits: u64) {
        self.set |= bits;
        self.clear &= !bits;
    }

    fn turn_off(&mut self, bits: u64) {
        self.clear |= bits;
        self.set &= !bits;
    }
}

impl Mount {
    pub(super) fn new(mount: &oci::Mount, config: &Config) -> Result<Self> {
        // runc also takes a destination that is spelled as the host sees it.
        let within_rootfs = mount.destination().strip_prefix(&config.rootfs).ok();
        let destination = within_rootfs.unwrap_or(mount.destination());
        let mut parsed = Self {
            destination: files::clean(destination),
            source: mount.source().clone().unwrap_or_default(),
            filesystem: mount.typ().clone().unwrap_or_default(),
            ..Self::default()
        };
        items(mount.options())
            .iter()
            .for_each(|option| parsed.add_option(option));
        if parsed.is_bind() {
            parsed.source = config.bundle.join(&parsed.source);
            if let Some(option) = parsed.data.first() {
                log::warn!(
                    "the bind mount at {} ignores the option {option:?}",
                    parsed.destination.display()
                );
            }
        }
        let (uids, gids) = (items(mount.uid_mappings()), items(mount.gid_mappings()));
        if !uids.is_empty() || !gids.is_empty() {
            let map = parsed.id_map.get_or_insert_default();
            (map.uids, map.gids) = (uids.to_vec(), gids.to_vec());
        }
        parsed.validate(config)?;
        Ok(parsed)
    }

    /// A recursive bind mount that passes no mount events either way.
    pub fn bind(source: &Path, destination: &Path) -> Self {
        Self::with_options("bind", source, destination, &["rbind", "rprivate"])
    }

    pub fn tmpfs(destination: &Path, options: &[&str]) -> Self {
        Self::with_options("tmpfs", Path::new("tmpfs"), destination, options)
    }

    pub fn with_options(
        filesystem: &str,
        source: &Path,
        destination: &Path,
        options: &[&str],
    ) -> Self {
        let mut mount = Self {
            destination: destination.into(),
            source: source.into(),
            filesystem: filesystem.into(),
            ..Self::default()
        };
        options.iter().for_each(|option| mount.add_option(option));
        mount
    }

    fn add_option(&mut self, option: &str) {
        match effect(option) {
            Some(Set(bits)) => self.flags.turn_on(*bits),
            Some(Clear(bits)) => self.flags.turn_off(*bits),
            Some(SetRecursively(bits)) => self.recursive.turn_on(*bits),
            Some(ClearRecursively(bits)) => self.recursive.turn_off(*bits),
            // The access time is a choice of three, which the kernel takes as a field.
            Some(AccessTimeRecursively(choice)) => {
                self.recursive.turn_off(MOUNT_ATTR__ATIME);
                self.recursive.set |= choice;
            }
            Some(Propagation(flags)) => self.propagation.push(*flags),
            Some(Effect::IdMap { recursive }) => {
                self.id_map.get_or_insert_default().recursive = *recursive;
            }
            Some(CopyUp) => self.copy_up = true,
            None => self.data.push(option.into()),
        }
    }

    fn validate(&self, config: &Config) -> Result<()> {
        if self.copy_up && self.filesystem != "tmpfs" {
            bail!("tmpcopyup needs a tmpfs");
        }
        let Some(map) = &self.id_map else {
            return Ok(());
        };
        ensure!(self.is_bind(), "only a bind mount can be id-mapped");
        ensure!(
            map.uids.is_empty() == map.gids.is_empty(),
            "an id-mapped mount needs both uidMappings and gidMappings"
        );
        ensure!(
            !map.uids.is_empty() || config.has_namespace(LinuxNamespaceType::User),
            "an id-mapped mount needs mappings of its own or a user namespace"
        );
        Ok(())
    }

    pub fn is_bind(&self) -> bool {
        self.flags.set & MS_BIND != 0
    }

    /// Whether the engine asked for it read-only.
    pub fn is_read_only(&self) -> bool {
        self.flags.set & MS_RDONLY != 0 || self.recursive.set & MOUNT_ATTR_RDONLY != 0
    }
}
