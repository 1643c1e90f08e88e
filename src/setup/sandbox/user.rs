//! Who the command runs as.

use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Gid, Uid};
use rustix::process::{getegid, geteuid};

use crate::policy::facts::Source;
use crate::policy::system::is_system_directory;
use crate::support::{caller, files, passwd};

/// The inner user when root runs it on a project of root's. No distribution gives this id out.
const STAND_IN_FOR_ROOT: u32 = 65532;
const STAND_IN_NAME: &str = "sandbox";

pub struct User {
    pub uid: u32,
    pub gid: u32,
    pub name: String,
    /// The same path inside as on the host, without links.
    pub home: PathBuf,
    /// As the caller spells it.
    pub spelt_home: PathBuf,
    /// Otherwise the real root runs us, and the inner user is somebody else.
    pub is_the_caller: bool,
}

impl User {
    /// The caller, or for root the project's owner, so that new files belong to the right person.
    pub fn choose(project: &Source) -> Self {
        let is_the_caller = !caller::is_root() || caller::in_user_namespace();
        let (uid, gid) = if is_the_caller {
            (geteuid().as_raw(), getegid().as_raw())
        } else {
            (project.uid, project.gid)
        };
        let not_root = |id| if id == 0 { STAND_IN_FOR_ROOT } else { id };
        let (uid, gid) = (not_root(uid), not_root(gid));

        // A directory service may know a user whom the file does not.
        let listed = passwd::find(&passwd::of_host(), uid).map(|user| user.name.to_owned());
        let named = || {
            std::env::var("USER")
                .ok()
                .filter(|name| is_the_caller && name != "root")
        };
        let name = listed.or_else(named).filter(|name| fits_passwd(name));

        let usable = |spelt: PathBuf| {
            let (_, real) = files::real(&spelt).ok()?;
            let is_usable = !is_system_directory(&real)
                && !real.starts_with(&project.path)
                && !real.starts_with("/dev");
            (is_usable && spelt.to_str().is_some_and(fits_passwd))
                .then(|| (real, files::clean(spelt)))
        };
        let home = caller::path_from_env("HOME")
            .or_else(caller::home)
            .and_then(usable);
        let stand_in = Path::new("/home").join(format!("{STAND_IN_NAME}-{uid}"));
        let (home, spelt_home) = home.unwrap_or((stand_in.clone(), stand_in));
        let name = name.unwrap_or_else(|| STAND_IN_NAME.into());
        Self {
            uid,
            gid,
            name,
            home,
            spelt_home,
            is_the_caller,
        }
    }

    /// Makes the user the owner of what we made as `name` in `directory`.
    pub fn give(&self, directory: impl AsFd, name: impl AsRef<Path>) -> rustix::io::Result<()> {
        if self.is_the_caller {
            return Ok(());
        }
        let (uid, gid) = (Uid::from_raw(self.uid), Gid::from_raw(self.gid));
        let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH;
        rustix::fs::chownat(directory, name.as_ref(), Some(uid), Some(gid), flags)
    }
}

fn fits_passwd(field: &str) -> bool {
    !field.is_empty() && !field.contains([':', '\n'])
}
