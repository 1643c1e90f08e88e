//! Finds the files in the system directories that the user can read and others cannot.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, AtFlags, CWD, FileType, Mode, OFlags, RawDir, Stat};

use super::user::User;
use crate::support::files;

/// Anyone may read these, but they hold keys all the same.
const OPEN_SECRETS: [&str; 3] = [
    "/etc/environment",
    "/etc/apt/auth.conf",
    "/etc/apt/auth.conf.d",
];
const MOST_ENTRIES_OF_ETC: usize = 20_000;
/// For each of the other places, which can be vast.
const MOST_ENTRIES: usize = 500;
/// These hold software and no settings.
const SOFTWARE: [&str; 12] = [
    "bin",
    "sbin",
    "lib",
    "lib64",
    "libexec",
    "include",
    "share",
    "man",
    "src",
    "node_modules",
    "registry",
    "toolchains",
];
/// These hold many links and public files.
const PUBLIC: [&str; 4] = [
    "/etc/alternatives",
    "/etc/ssl/certs",
    "/etc/fonts",
    "/etc/ca-certificates",
];

/// `others` are the directories of /opt that are shown.
pub fn find(user: &User, others: &[PathBuf]) -> Vec<PathBuf> {
    let mut found: Vec<PathBuf> = OPEN_SECRETS.map(Into::into).into();
    let is_public = |path: &Path| PUBLIC.iter().any(|it| path.as_os_str() == *it);
    search(
        Path::new("/etc"),
        MOST_ENTRIES_OF_ETC,
        is_public,
        user,
        &mut found,
    );
    let is_software = |path: &Path| SOFTWARE.iter().any(|name| path.ends_with(name));
    for top in others
        .iter()
        .map(AsRef::as_ref)
        .chain([Path::new("/usr/local")])
    {
        if rustix::fs::stat(top).is_ok_and(|stat| is_private(top, &stat, user)) {
            found.push(top.into());
        } else {
            search(top, MOST_ENTRIES, is_software, user, &mut found);
        }
    }
    found
}

/// The nearest entries come first.
fn search(
    top: &Path,
    mut budget: usize,
    skips: impl Fn(&Path) -> bool,
    user: &User,
    found: &mut Vec<PathBuf>,
) {
    let mut pending = VecDeque::from([top.to_owned()]);
    let mut buffer = [MaybeUninit::uninit(); 16 * 1024];
    while let Some(path) = pending.pop_front() {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let Ok(directory) = rustix::fs::open(&path, flags, Mode::empty()) else {
            continue;
        };
        let mut entries = RawDir::new(&directory, &mut buffer);
        while let Some(Ok(entry)) = entries.next() {
            let name = entry.file_name();
            if entry.file_type() == FileType::Symlink || name == c"." || name == c".." {
                continue;
            }
            let Some(left) = budget.checked_sub(1) else {
                return;
            };
            budget = left;
            let Ok(stat) = rustix::fs::statat(&directory, name, AtFlags::SYMLINK_NOFOLLOW) else {
                continue;
            };
            let is_directory = files::kind(&stat) == FileType::Directory;
            if !is_directory && stat.st_mode & 0o004 != 0 {
                continue;
            }
            let path = path.join(OsStr::from_bytes(name.to_bytes()));
            if is_private(&path, &stat, user) {
                found.push(path);
            } else if is_directory && !skips(&path) {
                pending.push_back(path);
            }
        }
    }
}

/// A directory's files are within reach of whoever may enter it.
fn is_private(path: &Path, stat: &Stat, user: &User) -> bool {
    let wanted = match files::kind(stat) {
        FileType::Directory => Access::EXEC_OK,
        _ => Access::READ_OK,
    };
    let allows = |shift: u32| (stat.st_mode >> shift) & wanted.bits() != 0;
    // The kernel knows the caller's further groups, and ACLs.
    let by_group = || match user.is_the_caller {
        true => rustix::fs::accessat(CWD, path, wanted, AtFlags::EACCESS).is_ok(),
        false => stat.st_gid == user.gid,
    };
    !allows(0) && (stat.st_uid == user.uid || (allows(3) && by_group()))
}
