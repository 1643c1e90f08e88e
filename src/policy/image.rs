//! What may be done in the image, and which paths are hidden.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::facts::{Host, Kind};
use super::{Access, Grant, Origin, Place, Policy, home, paths};
use crate::spec::process::STANDARD_PATH;
use crate::spec::{self, Config, items};
use crate::support::files;

const TEMPORARY: [&str; 3] = ["/tmp", "/var/tmp", "/run"];
/// An `exec` may come as any user. Landlock keeps each process to its own home.
const HOMES: [&str; 2] = ["/home", "/root"];

pub fn is_system_directory(path: &Path) -> bool {
    const EXACTLY: [&str; 11] = [
        "/",
        "/home",
        "/opt",
        "/usr",
        "/usr/local",
        "/usr/local/lib",
        "/usr/local/share",
        "/usr/share",
        "/usr/include",
        "/var",
        "/var/lib",
    ];
    const WITH_ALL_BENEATH: [&str; 16] = [
        "/bin",
        "/boot",
        "/dev",
        "/etc",
        "/lib",
        "/lib64",
        "/proc",
        "/sbin",
        "/sys",
        "/usr/bin",
        "/usr/lib",
        "/usr/lib64",
        "/usr/libexec",
        "/usr/local/bin",
        "/usr/local/sbin",
        "/usr/sbin",
    ];
    EXACTLY.iter().any(|system| path == Path::new(system))
        || WITH_ALL_BENEATH
            .iter()
            .any(|system| path.starts_with(system))
}

pub fn decide(config: &Config, policy: &mut Policy, host: &dyn Host) -> Result<()> {
    let asked = Access::unless_read_only(config.read_only_root);
    let is_writable = policy.settings.writable_image
        || policy
            .settings
            .writable
            .iter()
            .any(|path| path.parent().is_none());
    let root = Path::new("/");
    let image = Place::new(root, Origin::Image, asked, "the image");
    let image = image.limited_to(
        Access::unless_read_only(!is_writable),
        "image=writable".to_owned(),
    );
    policy.read_only_image = image.access == Access::ReadOnly;
    let mounted = config
        .mounts
        .iter()
        .map(|mount| mount.destination.as_path())
        .collect();
    let is_in_image = |path: &Path| !paths::covers(&mounted, path);

    let mut opened = vec![image];
    if policy.read_only_image && !config.read_only_root {
        let temporary = TEMPORARY
            .iter()
            .map(|path| (PathBuf::from(path), "for temporary files"));
        let tools = policy
            .settings
            .tool_dirs
            .iter()
            .map(|path| (path.clone(), "in tool_dirs"));
        let project = policy
            .project
            .iter()
            .map(|project| (project.path.clone(), "the project"));
        let named = policy
            .settings
            .writable
            .iter()
            .filter(|path| is_in_image(path))
            .map(|path| {
                let real = host
                    .image_file(path)
                    .map_or_else(|| path.clone(), |file| file.path);
                (real, "the `writable` setting names it")
            });
        let all = temporary
            .chain(tools)
            .chain(project)
            .chain(named)
            .filter(|(path, _)| is_in_image(path));
        opened.extend(all.map(|(path, reason)| Place::new(&path, Origin::Image, asked, reason)));
        policy.unlocked = opened
            .iter()
            .skip(1)
            .map(|place| place.path.clone())
            .collect();
        policy.unlocked.extend(
            HOMES
                .iter()
                .map(PathBuf::from)
                .filter(|path| is_in_image(path)),
        );
    }
    policy.places.splice(0..0, opened);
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
        policy.places.push(Place {
            grant: Some(Grant::Use),
            ..place
        });
    }

    let is_scratch = |path: &&Path| {
        policy
            .place_of(path)
            .is_some_and(|place| place.origin == Origin::Tmpfs && place.access == Access::Writable)
    };
    policy.scratch_homes = match Path::new("/home") {
        homes if !config.read_only_root && is_in_image(homes) => homes,
        homes => [homes, Path::new("/tmp")]
            .into_iter()
            .find(is_scratch)
            .unwrap_or(Path::new("/dev")),
    }
    .into();
    if policy.read_only_image && !config.read_only_root {
        home::unlock(&config.process, policy, host);
    }
    hide(config, &mounted, policy, host)
}

fn hide(
    config: &Config,
    mounted: &BTreeSet<&Path>,
    policy: &mut Policy,
    host: &dyn Host,
) -> Result<()> {
    let mut reasons = BTreeMap::new();
    for path in &policy.settings.hidden {
        reasons.insert(path.clone(), "the `hidden` setting names it");
    }
    for program in &policy.settings.deny_exec {
        for path in locate(program, config, mounted, host)? {
            reasons.insert(path, "the deny_exec setting names it");
        }
    }
    if reasons.is_empty() {
        return Ok(());
    }
    let places = policy.places.iter();
    let places: BTreeMap<&Path, &Place> = places.map(|place| (&*place.path, place)).collect();
    let cover = |(path, reason): (&PathBuf, &&str)| {
        let holder = path.ancestors().find_map(|above| places.get(above));
        let (origin, asked) = holder.map_or((Origin::Image, Access::ReadOnly), |place| {
            (place.origin, place.asked)
        });
        Place::new(path, origin, asked, *reason).limited_to(Access::Hidden, None)
    };
    let covers: Vec<Place> = reasons.iter().map(cover).collect();
    let hidden: BTreeSet<PathBuf> = reasons.into_keys().collect();
    policy
        .places
        .retain(|place| !paths::covers(&hidden, &place.path));
    policy.places.extend(covers);
    policy.hidden.extend(hidden);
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
) -> Result<Vec<PathBuf>> {
    const MULTI_CALL: [&str; 5] = ["busybox", "busybox.static", "toybox", "coreutils", "uutils"];
    let mut copies = Vec::new();
    for candidate in candidates(program, config) {
        let Some(file) = host.image_file(&candidate) else {
            // A mount may still bring it.
            copies.extend(paths::covers(mounted, &candidate).then_some(candidate));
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
            copies.push(file.path);
        }
    }
    Ok(copies)
}
