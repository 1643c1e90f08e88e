//! What the mount table and an engine's directories say about where a source is stored.

use std::cell::OnceCell;
use std::fs;
use std::path::{Path, PathBuf};

use procfs_core::process::MountInfo;
use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags};

/// If `path` is a mount of a directory within a filesystem, where else that directory is.
pub fn bound_from(path: &Path, table: &OnceCell<Vec<MountInfo>>) -> Option<PathBuf> {
    let found = rustix::fs::statx(CWD, path, AtFlags::empty(), StatxFlags::MNT_ID).ok()?;
    if !found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT) {
        return None;
    }
    let mounts = table.get_or_init(|| {
        let text = fs::read("/proc/self/mountinfo").unwrap_or_default();
        String::from_utf8_lossy(&text)
            .lines()
            .flat_map(MountInfo::from_line)
            .collect()
    });
    // A mount that cannot be traced must not pass for one of a whole filesystem.
    let Some(bound) = mounts
        .iter()
        .find(|it| it.mnt_id as u64 == found.stx_mnt_id)
    else {
        return Some(PathBuf::new());
    };
    if bound.root == "/" {
        return None;
    }
    let root = Path::new(&bound.root);
    // Of equally wide mounts, the first in the table is the one that the others were made from.
    let widest = mounts
        .iter()
        .filter(|it| it.majmin == bound.majmin && root.starts_with(&it.root))
        .min_by_key(|it| it.root.len())?;
    let real = widest
        .mount_point
        .join(root.strip_prefix(&widest.root).ok()?);
    Some(real.to_string_lossy().replace("\\040", " ").into())
}

/// The kubelet keeps a directory for every volume of a Pod, but for a hostPath.
pub fn is_subpath_of_a_pods_volume(path: &Path) -> bool {
    let find = || {
        let subpaths = path
            .ancestors()
            .find(|it| it.ends_with("volume-subpaths"))?;
        let name = path.strip_prefix(subpaths).ok()?.iter().next()?;
        let mut kinds = fs::read_dir(subpaths.with_file_name("volumes"))
            .ok()?
            .flatten();
        kinds.find(|kind| kind.path().join(name).exists())
    };
    find().is_some()
}
