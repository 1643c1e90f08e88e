//! What may be done to a path.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use oci_spec::runtime::{LinuxIdMapping, LinuxNamespaceType};
use rustix::fs::{Access as Permission, FileType};

use super::Subject;
use super::answer::Answer;
use super::remedy::Remedies;
use crate::plan::{Access, Action, Attempt, Grant, Key, Origin, Place, Step};
use crate::policy::entry::is_in_a_credential_store;
use crate::policy::mode_lets;
use crate::policy::system::is_system_directory;
use crate::support::escape::shell_word;
use crate::support::{caller, files, links};

const CHANGE_MODE: &str = "change its owner or mode, or run as its owner";

pub fn answer(question: &str, subject: &Subject) -> Result<Answer> {
    let asked = absolute(question, subject)?;
    let mut entered = Vec::new();
    let enter = |name: &Path| entered.extend(name.parent().map(Path::to_owned));
    let path = match &subject.root {
        Some(root) => links::trace(root, &asked, enter)
            .map_err(|_| anyhow!("{}: too many levels of symbolic links", asked.display()))?,
        None => files::clean(&asked),
    };
    let found = subject.stat(&path);
    let mut deciding = subject.step_for(&path);
    let omitted = deciding.filter(|(step, _)| step.action == Action::Omit);
    if omitted.is_some() && found.is_some() {
        deciding = subject.step_among(|step| step.action != Action::Omit, &path);
    }
    let (step @ Step { place, .. }, rest) = deciding.context("the plan has no step for it")?;
    let mut answer = Answer {
        kind: "path",
        subject: asked.display().to_string(),
        allowed: place.access == Access::Writable,
        verdict: enforced(place).into(),
        ..Answer::default()
    };
    if path != files::clean(&asked) {
        answer
            .reasons
            .push(format!("it leads to {}", path.display()));
    }
    answer
        .reasons
        .push(format!("{}: {}", place.path.display(), place.reason));
    answer
        .reasons
        .extend(omitted.map(|(Step { place, .. }, _)| {
            let path = place.path.display();
            format!("the host's {path} is left out, so whatever is there is the container's own")
        }));

    let is_directory = question.ends_with('/')
        || found.is_some_and(|found| files::kind(&found) == FileType::Directory);
    // A new name is made in its directory.
    let target = match path.parent() {
        Some(parent) if found.is_none() && !is_directory && rest != Path::new("") => parent,
        _ => &path,
    };
    if place.grant == Some(Grant::Use)
        && subject.root.is_some()
        && found.is_none()
        && place.path != Path::new("/proc")
    {
        answer.allowed = false;
    }
    if !answer.allowed {
        answer.remedy = remedy(target, subject);
    }
    if place.origin == Origin::Image
        && !answer.allowed
        && (path.starts_with("/home") || path.starts_with("/root"))
    {
        answer
            .reasons
            .push("each process may write its own home, and no other".into());
    }
    if place.grant == Some(Grant::Connect) {
        answer
            .reasons
            .push("sockets there can be connected to".into());
    }
    if subject.settings.is_sandbox() && !matches!(place.origin, Origin::Host | Origin::Kernel) {
        tell_of_what_the_host_has(&mut answer, &path, subject);
    }
    tell_of_secrets(&mut answer, &path, subject);
    // A host mount that is opened gets its owner mapped, so today's owner says nothing yet.
    let owner_matters =
        answer.allowed || (place.origin, place.access) == (Origin::Image, Access::ReadOnly);
    // Missing directories would be made in the nearest one that exists.
    let nearest = target.ancestors().find(|it| subject.stat(it).is_some());
    let written = match nearest {
        Some(nearest) if answer.allowed => nearest,
        _ => target,
    };
    let is_closed =
        place.access != Access::Hidden && tell_of_closed_directory(&mut answer, &entered, subject);
    if owner_matters && !is_closed && !tell_of_unmapped_owner(&mut answer, step, written, subject) {
        tell_of_mode(&mut answer, written, subject);
    }
    if subject.root.is_none() {
        answer
            .reasons
            .push("the container is not running, so links were not followed".into());
    }
    if subject.record.carried_out.is_none() {
        answer
            .reasons
            .push("this is what was planned, as there is no record of what was carried out".into());
    }
    Ok(answer)
}

/// From the first process's working directory.
fn absolute(question: &str, subject: &Subject) -> Result<PathBuf> {
    let path = match &subject.spec {
        Some(config) => config.process.cwd().join(question),
        None => question.into(),
    };
    ensure!(
        path.is_absolute(),
        "the container is deleted; give an absolute path"
    );
    Ok(path.components().collect())
}

/// The narrowest setting under which `target`, an existing file or a directory, can be written.
pub fn remedy(target: &Path, subject: &Subject) -> Remedies {
    let Some((Step { place, .. }, rest)) = subject.step_for(target) else {
        return Remedies::default();
    };
    if subject.settings.is_sandbox()
        && let Some(remedy) = remedy_in_sandbox(target, place)
    {
        return remedy;
    }
    // As the engine spells it, since the policy compares it with the mount's destination.
    let spelling: PathBuf = place.path.join(rest).components().collect();
    match (place.remedy.as_ref().map(|remedy| remedy.key), place.access) {
        (Some(Key::Image), _) => Remedies::writable(target),
        (Some(Key::Writable), _)
            if place.origin == Origin::Host && place.asked == Access::Writable =>
        {
            let mut within = spelling.ancestors().take_while(|path| *path != place.path);
            let existing = within.find(|path| host_path(path, place, subject).is_some());
            Remedies::writable(existing.unwrap_or(&place.path))
        }
        (Some(_), _) => Remedies::of(place.remedy.clone()),
        (None, Access::Hidden) if place.origin != Origin::Kernel => {
            Remedies::advice("undo the setting that hides it")
        }
        _ if place.origin == Origin::Kernel || place.asked != Access::ReadOnly => {
            Remedies::default()
        }
        _ if place.path.parent().is_none() => Remedies::advice(format!(
            "the engine asked for a read-only root; drop --read-only, or give it --tmpfs {}",
            shell_word(&target.to_string_lossy())
        )),
        _ => Remedies::advice(format!(
            "the engine mounts {} read-only; mount it read-write",
            place.path.display()
        )),
    }
}

/// Whoever asks about a path of the host's means that one, and not what a sandbox could make at its place.
fn tell_of_what_the_host_has(answer: &mut Answer, path: &Path, subject: &Subject) {
    let existing = path.ancestors().find(|it| it.exists());
    let Some(existing) = existing.filter(|it| subject.root.is_some() && subject.stat(it).is_none())
    else {
        return;
    };
    (answer.allowed, answer.verdict) = (false, "hidden".into());
    answer.reasons = vec![format!(
        "the host has {}, but it is neither in the project nor one of your tools",
        existing.display()
    )];
    answer.remedy = if is_in_a_credential_store(path) {
        Remedies::advice(
            "it is a credential, so pass only what is needed: --ssh-agent for SSH, or --env for a token",
        )
    } else {
        let mode = if existing == path { "" } else { ":rw" };
        Remedies::set(Key::Mounts, format!("{}{mode}", existing.display()))
    };
}

/// A sandbox has no image, and its paths are the host's.
fn remedy_in_sandbox(target: &Path, place: &Place) -> Option<Remedies> {
    let is_the_root = place.origin == Origin::Image && place.asked == Access::Writable;
    if !is_the_root && (place.asked != Access::ReadOnly || place.origin == Origin::Kernel) {
        return None;
    }
    let mounted = (place.origin == Origin::Host).then_some(place.path.as_path());
    let existing = mounted.or_else(|| target.ancestors().find(|it| it.exists()))?;
    Some(if is_system_directory(existing) {
        Remedies::advice("sandbox writes no system directory; change it on the host")
    } else {
        Remedies::set(Key::Mounts, format!("{}:rw", existing.display()))
    })
}

/// Where a path within a host mount is on the host, if it exists there and involves no link.
fn host_path(path: &Path, place: &Place, subject: &Subject) -> Option<(PathBuf, rustix::fs::Stat)> {
    let mounts = subject.spec.iter().flat_map(|config| &config.mounts);
    let bound = mounts
        .rev()
        .find(|mount| mount.is_bind() && mount.destination == place.path);
    let source = match bound {
        Some(mount) => mount.source.as_path(),
        // A stand-in has replaced the mount, but the project within it tells where it was.
        None => {
            let project = subject.plan.project.as_ref()?;
            let depth = project.path.strip_prefix(&place.path).ok()?.iter().count();
            project.source.as_ref()?.ancestors().nth(depth)?
        }
    };
    let rest = path.strip_prefix(&place.path).ok()?;
    let file = files::in_root_literally(files::handle(source).ok()?, rest).ok()?;
    let found = rustix::fs::fstat(file).ok()?;
    (files::kind(&found) != FileType::Symlink)
        .then(|| (source.join(rest).components().collect(), found))
}

fn tell_of_secrets(answer: &mut Answer, path: &Path, subject: &Subject) {
    let project = subject.plan.project.as_ref();
    let Some(within) = project.and_then(|project| path.strip_prefix(&project.path).ok()) else {
        return;
    };
    for file in subject
        .record
        .hidden_secrets
        .files
        .iter()
        .filter(|file| within.starts_with(&file.path))
    {
        answer.reasons.push(match &file.hidden {
            Some(reason) => {
                (answer.allowed, answer.verdict) = (false, "hidden".into());
                format!("hide_secrets leaves it out: {reason}")
            }
            None => format!("hide_secrets redacts {}", file.redacted.join(", ")),
        });
    }
}

/// Whether owner mapping leaves the file's owner or group without an id.
fn tell_of_unmapped_owner(
    answer: &mut Answer,
    step: &Step,
    target: &Path,
    subject: &Subject,
) -> bool {
    let find = || {
        let (place, planned) = (&step.place, step.action.mount()?);
        let mount = subject.spec.as_ref()?.mounts.get(planned.index)?;
        let failed = Attempt::OwnerMapping(place.path.clone());
        if !answer.allowed
            || !planned.owner_mapped
            || subject
                .record
                .carried_out
                .iter()
                .any(|it| it.failed.contains(&failed))
        {
            return None;
        }
        let map = mount.id_map.as_ref()?;
        let (on_host, real) = host_path(target, place, subject)?;
        let is_in = |ranges: &[LinuxIdMapping], id: u32| {
            ranges.iter().any(|range| {
                id.checked_sub(range.container_id())
                    .is_some_and(|offset| offset < range.size())
            })
        };
        let (_, top) = host_path(&place.path, place, subject)?;
        let is_mapped = is_in(&map.uids, real.st_uid) && is_in(&map.gids, real.st_gid);
        (!is_mapped).then_some((on_host, real, top))
    };
    let Some((on_host, real, top)) = find() else {
        return false;
    };
    answer.allowed = false;
    answer.verdict = "read-only, for its owner".into();
    answer.reasons.push(format!(
        "{} belongs to {}:{} on the host, which owner mapping leaves without an id: \
         writing it fails with EACCES, and removing or renaming it with EOVERFLOW",
        target.display(),
        real.st_uid,
        real.st_gid
    ));
    answer.remedy = Remedies::advice(format!(
        "on the host, run sudo chown -h {}:{} {}",
        top.st_uid,
        top.st_gid,
        shell_word(&on_host.to_string_lossy())
    ));
    true
}

/// Why the mode of `path` keeps the first process from doing `verb`, if it does. Root without
/// DAC_OVERRIDE is held to a mode like anyone, which surprises.
fn refusal_by_mode(
    path: &Path,
    wanted: Permission,
    verb: &str,
    subject: &Subject,
) -> Option<String> {
    let (config, found) = (subject.spec.as_ref()?, subject.stat(path)?);
    // In a user namespace, the ids that we see are not the container's.
    if config.has_namespace(LinuxNamespaceType::User) || !caller::is_root() {
        return None;
    }
    let (uid, gid, mode) = (found.st_uid, found.st_gid, found.st_mode & 0o7777);
    (!mode_lets(wanted, config, &subject.plan, mode, (uid, gid))).then(|| {
        format!(
            "{} belongs to {uid}:{gid} with mode {mode:o}, which does not let uid {} {verb} it",
            path.display(),
            config.process.user().uid()
        )
    })
}

/// Whether a directory on the way cannot be entered.
fn tell_of_closed_directory(answer: &mut Answer, way: &[PathBuf], subject: &Subject) -> bool {
    let refusal = |it: &PathBuf| refusal_by_mode(it, Permission::EXEC_OK, "enter", subject);
    let Some(first) = way.iter().find_map(refusal) else {
        return false;
    };
    answer.reasons.push(first);
    (answer.allowed, answer.verdict) = (false, "out of reach, for a directory's mode".into());
    answer.remedy = answer.remedy.clone().and(&Remedies::advice(CHANGE_MODE));
    true
}

fn tell_of_mode(answer: &mut Answer, target: &Path, subject: &Subject) {
    let Some(refusal) = refusal_by_mode(target, Permission::WRITE_OK, "write", subject) else {
        return;
    };
    answer.reasons.push(refusal);
    if answer.allowed {
        (answer.allowed, answer.verdict) = (false, "read-only, for its mode".into());
    } else if answer.remedy.is_empty() {
        return;
    }
    answer.remedy = answer.remedy.clone().and(&Remedies::advice(CHANGE_MODE));
}

pub(super) fn access(access: Access) -> &'static str {
    match access {
        Access::Hidden => "hidden",
        Access::ReadOnly => "read-only",
        Access::Writable => "writable",
    }
}

pub(super) fn enforced(place: &Place) -> &'static str {
    match (place.access, place.grant) {
        (Access::Writable, Some(Grant::Use)) => "writable, no new files",
        (other, _) => access(other),
    }
}
