//! Which hierarchies the host has, and where in them a container goes.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use libc::{CGROUP_SUPER_MAGIC, CGROUP2_SUPER_MAGIC};
use rustix::fs::{FsWord, statfs};
use serde::{Deserialize, Serialize};

use super::{Hierarchy, files};
use crate::support::files::clean;

pub const ROOT: &str = "/sys/fs/cgroup";
/// Our name for the v2 hierarchy, and its directory on a hybrid host.
pub const UNIFIED: &str = "unified";

/// Where the controllers are. A hybrid host is `V1`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Version {
    V1,
    V2,
}

impl Version {
    pub fn pick<T>(self, v1: T, v2: T) -> T {
        match self {
            Version::V1 => v1,
            Version::V2 => v2,
        }
    }

    pub fn of_host() -> Version {
        if is_mount(ROOT.as_ref(), CGROUP2_SUPER_MAGIC) {
            Version::V2
        } else {
            Version::V1
        }
    }

    /// The container's directory in each hierarchy. A relative path starts from our own cgroup.
    pub fn place(self, path: &Path) -> Result<Vec<Hierarchy>> {
        let inner = confine(path);
        ensure!(
            inner.file_name().is_some(),
            "cgroupsPath {path:?} does not name a cgroup of the container's own"
        );
        if self == Version::V2 {
            let mut base = PathBuf::new();
            if path.is_relative() {
                // A cgroup with processes cannot give controllers to children, so go beside it.
                base = unified_path_of("self")?;
                base.pop();
            }
            let path = Path::new(ROOT).join(base).join(inner);
            let name = UNIFIED.into();
            return Ok(vec![Hierarchy { name, path }]);
        }
        let table = files::read("/proc/self/cgroup".as_ref())?;
        let place = |(controllers, own): (&str, &Path)| {
            let (name, mut base) = find_mount(controllers)?;
            if path.is_relative() {
                base = descend(&base, &confine(own));
            }
            let path = base.join(&inner);
            Some(Hierarchy { name, path })
        };
        Ok(memberships(&table).filter_map(place).collect())
    }
}

/// The v2 cgroup of /proc/`process`, relative to the root.
pub fn unified_path_of(process: &str) -> Result<PathBuf> {
    let file = format!("/proc/{process}/cgroup");
    let table = files::read(file.as_ref())?;
    let mut rows = memberships(&table);
    let row = rows.find(|(controllers, _)| controllers.is_empty());
    row.map(|(_, path)| confine(path))
        .with_context(|| format!("{file} names no v2 cgroup"))
}

/// The controllers and the path in each row of /proc/PID/cgroup.
fn memberships(table: &str) -> impl Iterator<Item = (&str, &Path)> {
    table.lines().filter_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        Some((controllers, Path::new(path)))
    })
}

/// Our name for a hierarchy, and where it is mounted. Named ones belong to other managers.
fn find_mount(controllers: &str) -> Option<(String, PathBuf)> {
    let (name, kind) = match controllers {
        "" => (UNIFIED, CGROUP2_SUPER_MAGIC),
        "name=systemd" => ("systemd", CGROUP_SUPER_MAGIC),
        named if named.contains("name=") => return None,
        controllers => (controllers, CGROUP_SUPER_MAGIC),
    };
    let candidates = std::iter::once(name).chain(name.split(','));
    let mut paths = candidates.map(|dir| Path::new(ROOT).join(dir));
    Some((name.to_owned(), paths.find(|path| is_mount(path, kind))?))
}

fn is_mount(path: &Path, kind: FsWord) -> bool {
    statfs(path).is_ok_and(|it| it.f_type == kind)
}

/// Finds `own` under `mount`. Inside a container, the mount may start part of the way down.
fn descend(mount: &Path, own: &Path) -> PathBuf {
    let mut rest = own.components();
    while !rest.as_path().as_os_str().is_empty() && !mount.join(&rest).is_dir() {
        rest.next();
    }
    mount.join(rest)
}

/// `path` as a relative path that `..` cannot lead out of.
fn confine(path: &Path) -> PathBuf {
    clean(path).components().skip(1).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dots_cannot_leave_the_hierarchy() {
        for path in ["/a/b", "../../a/b", "/../a/./c/../b/", "a//b"] {
            assert_eq!(confine(path.as_ref()), Path::new("a/b"), "{path}");
        }
    }

    #[test]
    fn the_root_is_nobodys_own_cgroup() {
        for path in ["/", "/a/..", "..", "."] {
            assert!(Version::V2.place(path.as_ref()).is_err(), "{path}");
        }
    }

    #[test]
    fn a_path_may_hold_colons() {
        let rows: Vec<_> = memberships("3:cpu,cpuacct:/a:b\n0::/c\n").collect();
        assert_eq!(
            rows,
            [("cpu,cpuacct", "/a:b".as_ref()), ("", "/c".as_ref())]
        );
    }

    #[test]
    fn own_cgroup_is_found_under_a_mount_of_a_subtree() {
        let mount = tempfile::tempdir().unwrap();
        let mount = mount.path();
        std::fs::create_dir(mount.join("job")).unwrap();
        assert_eq!(descend(mount, "docker/1/job".as_ref()), mount.join("job"));
        assert_eq!(descend(mount, "docker/1".as_ref()), mount);
    }
}
