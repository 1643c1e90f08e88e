//! Gives each process a home that it can write and that litters nothing.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use oci_spec::runtime::Process;

use super::facts::{Host, Kind};
use super::system::is_system_directory;
use crate::plan::{Access, Action, Confinement, Origin, Place, Step};
use crate::spec;
use crate::support::{files, passwd, paths};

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

/// The real directory of a home in the image. One that is absent counts if it `will_be_made`.
fn in_image(home: &Path, will_be_made: impl Fn() -> bool, host: &dyn Host) -> Option<PathBuf> {
    let real = match host.image_file(home) {
        Some(file) => (file.kind == Kind::Directory).then_some(file.path),
        None => will_be_made().then(|| home.into()),
    };
    real.filter(|real| !is_system_directory(real))
}

/// The first process's home, if it is in the image and beneath none of the `writable` paths.
pub fn to_unlock(
    process: &Process,
    writable: &BTreeSet<&Path>,
    host: &dyn Host,
) -> Option<PathBuf> {
    let home = asked(process, host).filter(|home| !paths::covers(writable, home))?;
    in_image(
        &home,
        || paths::within(writable, &home).next().is_some(),
        host,
    )
}

/// The process's home, and the step that makes it writable if it needs one.
pub fn choose(process: &Process, plan: &Confinement, host: &dyn Host) -> (PathBuf, Option<Step>) {
    let usable = asked(process, host).and_then(|home| usable(home, plan, host));
    usable.unwrap_or_else(|| {
        let home = plan
            .scratch_homes
            .join(format!("uid-{}", process.user().uid()));
        let reason = "a scratch home, as the process's own cannot be used";
        let place = Place::new(&home, Origin::Image, Access::Writable, reason);
        (home, Some(Action::Home { creates: true }.at(place)))
    })
}

fn usable(home: PathBuf, plan: &Confinement, host: &dyn Host) -> Option<(PathBuf, Option<Step>)> {
    let litters_project = plan.project.as_ref().is_some_and(|project| {
        let is_the_home_itself = home == project.path && is_shaped_like_a_home(&home);
        home.starts_with(&project.path) && project.source.is_some() && !is_the_home_itself
    });
    if litters_project || is_system_directory(&home) {
        return None;
    }
    let is_unlock = |step: &Step| matches!(step.action, Action::Unlock { .. });
    let step @ Step { place, .. } = plan.step_for(&home)?;
    let is_for_homes = is_unlock(step) && place.grant.is_none();
    if place.path.parent().is_some() && !is_for_homes {
        // The engine may wish a volume to be read-only.
        let is_usable = place.access == Access::Writable
            || (place.origin == Origin::Volume && place.access == place.asked);
        return is_usable.then_some((home, None));
    }
    let will_be_made = || {
        plan.shared_steps()
            .any(|step| step.place.path.starts_with(&home))
    };
    let real = in_image(&home, will_be_made, host)?;
    if plan.root().is_some_and(|root| root.access == root.asked) {
        return Some((home, None));
    }
    let mut unlocked = plan.steps.iter().filter(|step| is_unlock(step));
    let place = Place::new(&real, Origin::Image, Access::Writable, "the process's home");
    unlocked
        .any(|step| real.starts_with(&step.place.path))
        .then_some((home, Some(Action::Home { creates: false }.at(place))))
}
