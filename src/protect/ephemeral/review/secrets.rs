//! What hiding secrets adds to a review: no real value is lost, or replaced by a placeholder.

use std::collections::HashSet;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::{Item, Obstacle};
use crate::protect::ephemeral::restore::{Template, line_at, placeholders};
use crate::protect::ephemeral::set::Hiding;
use crate::protect::ephemeral::walk::Layers;
use crate::protect::secrets::{MAX_TEXT_BYTES, MaskStyle, PLACEHOLDER, Redaction, Report};
use crate::support::files::tree::{Kind, Place, Tree, is_directory};

/// A redacted file can be longer than the real one.
const MAX_BYTES: usize = 4 * MAX_TEXT_BYTES;

/// How to write a file that gets its secrets back.
pub struct Restoration {
    template: Template,
    /// The real file that has the values.
    source: PathBuf,
    redactions: Vec<Redaction>,
}

impl Restoration {
    /// `None` if the real file is no longer the one that was redacted.
    pub fn contents(&self, layers: &Layers) -> io::Result<Option<Vec<u8>>> {
        if layers
            .host
            .node(&self.source)?
            .is_none_or(|node| node.kind != Kind::File)
        {
            return Ok(None);
        }
        let real = read(&layers.host, &self.source)?;
        let fits = Redaction::apply_all(&self.redactions, &real)
            == Some(read(layers.lower(), &self.source)?);
        Ok(fits.then(|| self.template.fill(&real)).flatten())
    }
}

/// May set the item's obstacle. Tells whether the item remains to be applied.
pub fn judge(hiding: &Hiding, layers: &Layers, item: &mut Item) -> io::Result<bool> {
    let report = &hiding.report;
    let path = item.change.path.as_path();
    let is_hidden = |path: &Path| {
        report
            .hidden
            .binary_search_by(|file| file.path.as_os_str().cmp(path.as_os_str()))
            .is_ok()
    };
    if (item.host.is_some() && is_hidden(path))
        || path
            .ancestors()
            .skip(1)
            .any(|above| is_hidden(above) && is_directory(layers.host.node(above).unwrap_or(None)))
    {
        item.obstacle = Some(Obstacle::Hidden);
        return Ok(true);
    }
    let Some(after) = layers
        .after(&item.change)
        .filter(|after| after.node.kind == Kind::File)
    else {
        if redactions_of(report, path).is_some() && item.partner.is_none() {
            item.obstacle.get_or_insert(Obstacle::DeletesSecrets);
        }
        return Ok(true);
    };
    let source = item.partner.as_deref().unwrap_or(path);
    let Some(redactions) = redactions_of(report, source) else {
        // The host's file may hold a secret all the same: one that is new, or allowed, or behind a link.
        if item.host.is_some()
            && let Some(line) = gained_placeholder(layers, item, after, hiding.options.mask_style)?
        {
            item.obstacle = Some(Obstacle::UnknownPlaceholder(line));
        }
        return Ok(true);
    };
    let template = match Template::new(
        &read(layers.lower(), source)?,
        redactions,
        read(after.tree, after.path)?,
    ) {
        Ok(template) if template.filled_size() > MAX_BYTES => return Err(too_large()),
        Ok(template) => template,
        Err(line) => {
            item.obstacle = Some(Obstacle::UnknownPlaceholder(line));
            return Ok(true);
        }
    };
    let restoration = Restoration {
        template,
        source: source.to_owned(),
        redactions: redactions.to_vec(),
    };
    let contents = restoration.contents(layers)?;
    if item
        .host
        .is_some_and(|host| host.kind == Kind::File && host.mode == after.node.mode)
    {
        let real = read(&layers.host, path)?;
        // An edit that only swaps two values of one length looks applied, so long as the host is untouched.
        let touched = item.obstacle.is_some();
        if contents.as_ref() == Some(&real) || (touched && restoration.template.matches(&real)) {
            return Ok(false);
        }
    }
    if contents.is_none() {
        item.obstacle = Some(Obstacle::SecretsChanged);
    }
    item.restoration = Some(restoration);
    Ok(true)
}

/// The line of a placeholder that the file did not have before.
fn gained_placeholder(
    layers: &Layers,
    item: &Item,
    after: Place,
    style: MaskStyle,
) -> io::Result<Option<usize>> {
    let Some(new) = after.tree.read(after.path, MAX_BYTES)? else {
        return Ok(None);
    };
    let is_ours =
        |found: &Range<usize>| (found.len() == PLACEHOLDER.len()) == (style == MaskStyle::Fixed);
    let mut found = placeholders(&new).filter(is_ours).peekable();
    let old = match layers.before(&item.change) {
        Some(before) if before.node.kind == Kind::File && found.peek().is_some() => {
            read(before.tree, before.path)?
        }
        _ => Vec::new(),
    };
    let had: HashSet<_> = placeholders(&old).map(|range| &old[range]).collect();
    Ok(found
        .find(|range| !had.contains(&new[range.clone()]))
        .map(|range| line_at(&new, range.start)))
}

fn redactions_of<'a>(report: &'a Report, path: &Path) -> Option<&'a [Redaction]> {
    let index = report
        .redacted
        .binary_search_by(|file| file.path.as_os_str().cmp(path.as_os_str()));
    Some(&report.redacted[index.ok()?].secrets)
}

fn read(tree: &Tree, path: &Path) -> io::Result<Vec<u8>> {
    tree.read(path, MAX_BYTES)?.ok_or_else(too_large)
}

fn too_large() -> io::Error {
    io::Error::other("too large to put its secrets back into")
}
