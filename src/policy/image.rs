//! What may be done in the image, and which paths are hidden.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::facts::{Host, Kind};
use super::{Access, Grant, Origin, Place, Policy, home};
use crate::files;
use crate::spec::process::STANDARD_PATH;
use crate::spec::{self, Config, items};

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
    let is_in_image = |path: &Path| {
        !config
            .mounts
            .iter()
            .any(|mount| path.starts_with(&mount.destination))
    };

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
    hide(config, policy, host)
}

fn hide(config: &Config, policy: &mut Policy, host: &dyn Host) -> Result<()> {
    let named = policy
        .settings
        .hidden
        .iter()
        .map(|path| (path.clone(), "the `hidden` setting names it"));
    let mut hidden: Vec<(PathBuf, &str)> = named.collect();
    for program in &policy.settings.deny_exec {
        let paths = locate(program, config, host)?;
        hidden.extend(
            paths
                .into_iter()
                .map(|path| (path, "the deny_exec setting names it")),
        );
    }
    for (path, reason) in hidden {
        let (origin, asked) = policy
            .place_of(&path)
            .map_or((Origin::Image, Access::ReadOnly), |place| {
                (place.origin, place.asked)
            });
        policy.places.retain(|place| !place.path.starts_with(&path));
        policy
            .places
            .push(Place::new(&path, origin, asked, reason).limited_to(Access::Hidden, None));
        policy.hidden.push(path);
    }
    Ok(())
}

/// Every path at which the program may be found, so that none of its copies is missed.
fn locate(program: &str, config: &Config, host: &dyn Host) -> Result<Vec<PathBuf>> {
    const MULTI_CALL: [&str; 5] = ["busybox", "busybox.static", "toybox", "coreutils", "uutils"];
    let search_path = spec::process::variable(&config.process, "PATH").unwrap_or_default();
    let directories = search_path.split(':').chain(STANDARD_PATH.split(':'));
    let mut candidates: Vec<PathBuf> = directories
        .map(|directory| files::clean(Path::new(directory).join(program)))
        .collect();
    candidates.sort();
    candidates.dedup();
    let mut paths = Vec::new();
    for candidate in candidates {
        let Some(file) = host.image_file(&candidate) else {
            // A mount may still bring it.
            let is_mounted = config
                .mounts
                .iter()
                .any(|mount| candidate.starts_with(&mount.destination));
            paths.extend(is_mounted.then_some(candidate));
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
        if file.kind == Kind::File && !paths.contains(&file.path) {
            paths.push(file.path);
        }
    }
    Ok(paths)
}
