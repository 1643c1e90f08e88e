//! What may be done in the image, and which paths are hidden.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::facts::{Host, Kind};
use super::{Policy, home};
use crate::plan::{Access, Action, Grant, IfAbsent, Key, Origin, Place, Step, masks_of};
use crate::spec::process::STANDARD_PATH;
use crate::spec::{self, Config, items};
use crate::support::{files, paths};

const TEMPORARY: [&str; 3] = ["/tmp", "/var/tmp", "/run"];
/// An `exec` may come as any user. Landlock keeps each process to its own home.
const HOMES: [&str; 2] = ["/home", "/root"];

pub fn decide(config: &Config, policy: &mut Policy, host: &dyn Host) -> Result<()> {
    let settings = &policy.settings;
    let is_writable =
        settings.writable_image || settings.writable.iter().any(|path| path.parent().is_none());
    let asked = Access::unless_read_only(config.read_only_root);
    let image = Place::new(Path::new("/"), Origin::Image, asked, "the image").limited_to(
        Access::unless_read_only(!is_writable),
        Key::Image.to("writable"),
    );
    let mounted: BTreeSet<&Path> = config
        .mounts
        .iter()
        .map(|mount| &*mount.destination)
        .collect();

    let is_scratch = |path: &&Path| {
        let place = policy.plan.step_for(path).map(|step| &step.place);
        place.is_some_and(|place| place.origin == Origin::Tmpfs && place.access == Access::Writable)
    };
    policy.plan.scratch_homes = match Path::new("/home") {
        homes if !config.read_only_root && !paths::covers(&mounted, homes) => homes,
        homes => [homes, Path::new("/tmp")]
            .into_iter()
            .find(is_scratch)
            .unwrap_or(Path::new("/dev")),
    }
    .into();

    let mut steps = Vec::new();
    if image.access < image.asked {
        steps = unlock(&image, config, &mounted, policy, host);
    }
    for device in items(config.linux.devices())
        .iter()
        .filter(|device| !device.path().starts_with("/dev"))
    {
        let place = Place::new(
            device.path(),
            Origin::Engine,
            Access::Writable,
            "a device that the engine lists",
        );
        steps.push(Action::Grant.at(place.granting(Grant::Use)));
    }
    let plan = &mut policy.plan;
    // Landlock alone keeps new files out of `/dev`, and a rule for the root reaches there too.
    if !plan.landlock.files || image.access == Access::Writable {
        let is_dev =
            |place: &&mut Place| place.grant == Some(Grant::Use) && place.path == Path::new("/dev");
        let places = plan.steps.iter_mut().map(|step| &mut step.place);
        places
            .filter(is_dev)
            .for_each(|place| place.grant = Some(Grant::Write));
    }
    steps.push(Action::Root.at(image));
    plan.steps.extend(steps.into_iter().chain(masks_of(config)));
    plan.steps.sort_by_key(|step| step.action.stage());
    hide(config, &mounted, policy, host)
}

/// The directories that stay writable in a read-only image.
fn unlock(
    image: &Place,
    config: &Config,
    mounted: &BTreeSet<&Path>,
    policy: &Policy,
    host: &dyn Host,
) -> Vec<Step> {
    let Policy { settings, plan, .. } = policy;
    let is_in_image = |path: &Path| !paths::covers(mounted, path);
    let open = |path: &Path, reason| {
        (
            path.to_owned(),
            Place::new(path, Origin::Image, Access::Writable, reason),
        )
    };
    let for_homes = |path: &Path| {
        let place = if plan.landlock.files {
            Place {
                path: path.into(),
                ..image.clone()
            }
        } else {
            Place {
                grant: None,
                ..open(path, "for homes, with no Landlock to tell whose").1
            }
        };
        (path.to_owned(), place)
    };
    let real = |path: &PathBuf| {
        host.image_file(path)
            .map_or_else(|| path.clone(), |file| file.path)
    };
    let named: BTreeSet<PathBuf> = settings
        .writable
        .iter()
        .filter(|path| is_in_image(path))
        .map(real)
        .collect();

    // Of two reasons for one path, the later counts.
    let mut places = BTreeMap::from(HOMES.map(|path| for_homes(Path::new(path))));
    places.extend(TEMPORARY.map(|path| open(Path::new(path), "for temporary files")));
    places.extend(
        settings
            .tool_dirs
            .iter()
            .map(|path| open(path, "in tool_dirs")),
    );
    places.extend(
        plan.project
            .iter()
            .map(|project| open(&project.path, "the project")),
    );
    places.extend(
        named
            .iter()
            .map(|path| open(path, "the `writable` setting names it")),
    );
    let writable = places
        .keys()
        .map(AsRef::as_ref)
        .chain(mounted.iter().copied());
    places.extend(
        home::to_unlock(&config.process, &writable.collect(), host).map(|home| for_homes(&home)),
    );

    let (mut steps, mut unlocked) = (Vec::new(), BTreeSet::new());
    for (path, place) in places.into_iter().filter(|(path, _)| is_in_image(path)) {
        let creates = path == Path::new("/tmp")
            || path == plan.scratch_homes
            || config.process.cwd().starts_with(&path)
            || paths::within(mounted, &path).next().is_some()
            || named.contains(&path);
        if !creates && host.image_file(&path).is_none_or(|file| file.path != path) {
            continue;
        }
        // A mount within another would only make renames between them fail.
        if !paths::covers(&unlocked, &path) {
            unlocked.insert(path);
            steps.push(Action::Unlock { creates }.at(place));
        } else if place.grant.is_some() {
            steps.push(Action::Grant.at(place));
        }
    }
    steps
}

fn hide(
    config: &Config,
    mounted: &BTreeSet<&Path>,
    policy: &mut Policy,
    host: &dyn Host,
) -> Result<()> {
    for program in &policy.settings.deny_exec {
        for (path, if_absent) in locate(program, config, mounted, host)? {
            policy
                .hidden
                .entry(path)
                .or_insert(("the deny_exec setting names it", if_absent));
        }
    }
    if policy.hidden.is_empty() {
        return Ok(());
    }
    let places = policy
        .plan
        .steps
        .iter()
        .map(|step| (&*step.place.path, &step.place));
    let places: BTreeMap<&Path, &Place> = places.collect();
    let covers = policy.hidden.iter().map(|(path, &(reason, if_absent))| {
        let beneath = path
            .ancestors()
            .find_map(|above| places.get(above))
            .copied();
        Action::Hide {
            if_absent,
            pins: false,
        }
        .at(Place::cover(path, beneath, reason))
    });
    let covers: Vec<Step> = covers.collect();
    policy.plan.steps.extend(covers);
    Ok(())
}

/// Every path at which the program may be found.
pub fn candidates(program: &str, config: &Config) -> BTreeSet<PathBuf> {
    let search_path = spec::process::variable(&config.process, "PATH").unwrap_or_default();
    let directories = search_path.split(':').chain(STANDARD_PATH.split(':'));
    directories
        .map(|directory| files::clean(Path::new(directory).join(program)))
        .collect()
}

/// All the copies of the program, so that none is missed.
fn locate(
    program: &str,
    config: &Config,
    mounted: &BTreeSet<&Path>,
    host: &dyn Host,
) -> Result<Vec<(PathBuf, IfAbsent)>> {
    const MULTI_CALL: [&str; 5] = ["busybox", "busybox.static", "toybox", "coreutils", "uutils"];
    let mut copies = Vec::new();
    for candidate in candidates(program, config) {
        let Some(file) = host.image_file(&candidate) else {
            // A mount may still bring it.
            copies.extend(
                paths::covers(mounted, &candidate).then_some((candidate, IfAbsent::Ignore)),
            );
            continue;
        };
        let is_this = |name: &&&str| {
            file.path.ends_with(name)
                || host
                    .image_file(&file.path.with_file_name(name))
                    .is_some_and(|other| other.id == file.id)
        };
        if let Some(name) = MULTI_CALL.iter().find(is_this) {
            bail!(
                "deny_exec: {program} is the multi-call binary {name}, and masking it would take all its commands away"
            );
        }
        if file.kind == Kind::File {
            copies.push((file.path, IfAbsent::Tell));
        }
    }
    Ok(copies)
}
