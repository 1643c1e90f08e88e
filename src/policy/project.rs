//! Finds the project root.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::entry::{Entry, holder};
use super::facts::{Host, Kind, Source};
use crate::plan::Origin;
use crate::settings::Settings;
use crate::support::files;

use super::system::is_system_directory;

pub struct Found {
    pub path: PathBuf,
    /// The mount that holds it, unless it is in the image.
    pub holder: Option<usize>,
    pub source: Option<Source>,
    pub reason: &'static str,
}

pub(super) fn find(
    entries: &[Entry],
    cwd: &Path,
    settings: &Settings,
    host: &dyn Host,
) -> Result<Option<Found>> {
    let found = match &settings.project {
        Some(path) => Some(at(entries, path, "the `project` setting", host)?),
        None => search(entries, &files::clean(cwd), host)?,
    };
    let Some(narrowed) = &settings.narrowed_project else {
        return Ok(found);
    };
    let narrower = at(entries, narrowed, "the annotation construct.project", host)?;
    let is_within = found.is_some_and(|found| {
        narrower.path.starts_with(&found.path)
            && found.holder == narrower.holder
            // A link could lead to a sibling in the same broad mount.
            && found.source.zip(narrower.source.as_ref()).is_none_or(|(outer, inner)| inner.path.starts_with(&outer.path))
    });
    ensure!(
        is_within,
        "annotation construct.project loosens the policy, as {} is outside the project; \
         set it in the host's config file, or set trust_annotations = true there",
        narrowed.display()
    );
    Ok(Some(narrower))
}

fn at(entries: &[Entry], path: &Path, reason: &'static str, host: &dyn Host) -> Result<Found> {
    let missing = || {
        format!(
            "the project {} is not a directory in the container",
            path.display()
        )
    };
    let Some((index, entry)) = holder(entries, path) else {
        let directory = host.image_file(path).map_or(path.into(), |file| file.path);
        ensure!(
            !is_system_directory(&directory),
            "the project {} is a system directory; set image = \"writable\" instead",
            path.display()
        );
        return Ok(Found {
            path: directory,
            holder: None,
            source: None,
            reason,
        });
    };
    let source = match &entry.source {
        Some(mounted) => {
            let source = host.beneath(mounted, path.strip_prefix(&entry.mount.destination)?);
            Some(
                source
                    .filter(|source| source.kind == Kind::Directory)
                    .with_context(missing)?,
            )
        }
        None => None,
    };
    if let Some(source) = &source
        && let Some(what) = &source.broad
    {
        bail!(
            "the project would be {}, which is {what} ({} on the host); work in a project \
             directory beneath it, or set writable={}",
            path.display(),
            source.path.display(),
            entry.mount.destination.display()
        );
    }
    Ok(Found {
        path: path.into(),
        holder: Some(index),
        source,
        reason,
    })
}

fn search(entries: &[Entry], cwd: &Path, host: &dyn Host) -> Result<Option<Found>> {
    let around_cwd = holder(entries, cwd);
    if let Some((_, entry)) = around_cwd
        && let Some(source) = &entry.source
        && matches!(entry.origin, Origin::Host | Origin::Volume)
    {
        let destination = &entry.mount.destination;
        if source.broad.is_none() || entry.is_named_writable {
            let reason = "the mount that holds the working directory";
            let holder = around_cwd.map(|(index, _)| index);
            return Ok(Some(Found {
                path: destination.clone(),
                holder,
                source: Some(source.clone()),
                reason,
            }));
        }
        let within = cwd.strip_prefix(destination)?;
        let work_tree = outermost_work_tree(source, within, host);
        // The image may choose the working directory, and must not choose ~/.ssh or /etc/cron.d.
        let is_configuration = within
            .iter()
            .next()
            .is_some_and(|top| top.as_encoded_bytes().starts_with(b"."))
            || is_system_directory(&source.path.join(within));
        ensure!(
            work_tree.is_some() || !is_configuration || within.parent().is_none(),
            "the project would be {}, which configures the host; mount a project directory, or name it with the `project` setting",
            cwd.display()
        );
        return match work_tree {
            Some(tree) => at(
                entries,
                &destination.join(tree),
                "the git work tree around the working directory",
                host,
            ),
            None => at(
                entries,
                cwd,
                "the working directory, within a broad mount",
                host,
            ),
        }
        .map(Some);
    }

    let mut writable = entries.iter().enumerate().filter(|(_, entry)| {
        entry.origin == Origin::Host && entry.is_directory() && !entry.mount.is_read_only()
    });
    if let (Some((index, only)), None) = (writable.next(), writable.next())
        && only.names().all(|name| !name.starts_with('.'))
        && only
            .source
            .as_ref()
            .is_some_and(|source| source.broad.is_none() && !is_system_directory(&source.path))
    {
        return Ok(Some(Found {
            path: only.mount.destination.clone(),
            holder: Some(index),
            source: only.source.clone(),
            reason: "the only host directory mounted read-write",
        }));
    }

    let in_image = around_cwd
        .is_none()
        .then(|| at(entries, cwd, "the working directory, in the image", host));
    Ok(in_image.and_then(Result::ok))
}

/// The outermost git work tree on the way from `top` to `relative`. A broad directory never counts.
pub fn outermost_work_tree<'a>(
    top: &Source,
    relative: &'a Path,
    host: &dyn Host,
) -> Option<&'a Path> {
    let is_work_tree = |candidate: &&Path| {
        host.beneath(top, &candidate.join(".git")).is_some()
            && host
                .beneath(top, candidate)
                .is_some_and(|directory| directory.broad.is_none())
    };
    relative.ancestors().filter(is_work_tree).last()
}
