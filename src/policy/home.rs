//! Gives each process a home that it can write and that litters nothing.

use std::path::{Path, PathBuf};

use oci_spec::runtime::Process;

use super::facts::{Host, Kind};
use super::image::is_system_directory;
use super::{Access, Origin, Policy};
use crate::spec;
use crate::support::{files, passwd};

pub enum Home {
    /// Writable already, or read-only by the engine's wish.
    Kept(PathBuf),
    /// In the image, with the real directory that needs a Landlock rule.
    InImage(PathBuf, PathBuf),
    Scratch(PathBuf),
}

fn asked(process: &Process, host: &dyn Host) -> Option<PathBuf> {
    let from_env = spec::process::variable(process, "HOME").filter(|home| !home.is_empty());
    let home =
        from_env.or_else(|| Some(passwd::find(host.passwd(), process.user().uid())?.home))?;
    home.starts_with('/').then(|| files::clean(home))
}

pub fn is_shaped_like_a_home(path: &Path) -> bool {
    path == Path::new("/root") || path.parent() == Some(Path::new("/home"))
}

/// Whether a mount there is the home of this process or of one that `exec` may start.
pub fn is_own_home(destination: &Path, process: &Process, host: &dyn Host) -> bool {
    is_shaped_like_a_home(destination)
        && (asked(process, host).is_some_and(|home| home == destination)
            || passwd::users(host.passwd())
                .any(|user| user.uid != 0 && destination == Path::new(user.home)))
}

/// The real directory of a home in the image.
fn in_image(home: &Path, policy: &Policy, host: &dyn Host) -> Option<PathBuf> {
    let real = match host.image_file(home) {
        Some(file) => Some(file.path).filter(|_| file.kind == Kind::Directory),
        // A mount beneath it will make it.
        None => policy
            .places
            .iter()
            .any(|place| place.path.starts_with(home))
            .then(|| home.into()),
    };
    real.filter(|real| !is_system_directory(real))
}

/// Keeps the first process's home writable in the mount table, wherever in the image it is.
pub fn unlock(process: &Process, policy: &mut Policy, host: &dyn Host) {
    let is_locked = |home: &PathBuf| {
        policy
            .place_of(home)
            .is_some_and(|place| place.path.parent().is_none())
            && !policy
                .unlocked
                .iter()
                .any(|unlocked| home.starts_with(unlocked))
    };
    let home = asked(process, host)
        .filter(is_locked)
        .and_then(|home| in_image(&home, policy, host));
    policy.unlocked.extend(home);
}

pub fn choose(process: &Process, policy: &Policy, host: &dyn Host) -> Home {
    let usable = asked(process, host).and_then(|home| usable(home, policy, host));
    usable.unwrap_or_else(|| {
        Home::Scratch(
            policy
                .scratch_homes
                .join(format!("uid-{}", process.user().uid())),
        )
    })
}

fn usable(home: PathBuf, policy: &Policy, host: &dyn Host) -> Option<Home> {
    let litters_project = policy.project.as_ref().is_some_and(|project| {
        let is_the_home_itself = home == project.path && is_shaped_like_a_home(&home);
        home.starts_with(&project.path) && project.source.is_some() && !is_the_home_itself
    });
    let place = policy
        .place_of(&home)
        .filter(|_| !litters_project && !is_system_directory(&home))?;
    if place.path.parent().is_some() {
        let is_usable = place.access == Access::Writable
            || (place.origin == Origin::Volume && place.access == place.asked);
        return is_usable.then_some(Home::Kept(home));
    }
    let real = in_image(&home, policy, host)?;
    if place.access == place.asked {
        return Some(Home::Kept(home));
    }
    let is_unlocked = policy
        .unlocked
        .iter()
        .any(|unlocked| real.starts_with(unlocked));
    is_unlocked.then_some(Home::InImage(home, real))
}
