//! Shows a review as a patch in git's format.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use similar::udiff::UnifiedHunkHeader;
use similar::{Algorithm, ChangeTag};

use super::git::Role;
use super::review::{Item, Review};
use crate::support::escape::{printable_line, quoted};
use crate::support::files::tree::{Kind, Place};

/// A larger file is only said to differ.
const MAX_BYTES: usize = 8 << 20;
const CONTEXT_LINES: usize = 3;
/// After this long, a file gets a patch that is correct but not the shortest.
const PATIENCE: Duration = Duration::from_secs(1);

impl Review {
    /// Covers files and links outside git's directories. Unless `raw`, control characters are escaped.
    ///
    /// With hidden secrets the old side is the snapshot, so the patch holds no secret either.
    pub fn write_patch(&self, out: &mut impl Write, raw: bool) -> Result<()> {
        for item in self
            .items()
            .filter(|item| item.role == Role::Ordinary && item.change.unreadable.is_none())
        {
            self.write_item(item, out, raw)
                .with_context(|| format!("show {}", quoted(item.path())))?;
        }
        Ok(())
    }

    fn write_item(&self, item: &Item, out: &mut impl Write, raw: bool) -> io::Result<()> {
        let source = item
            .partner
            .as_ref()
            .and_then(|from| self.position(from))
            .map_or(item, |from| &self.items[from]);
        let has_contents = |place: &Place| matches!(place.node.kind, Kind::File | Kind::Link);
        let before = self.layers.before(&source.change).filter(has_contents);
        let after = self.layers.after(&item.change).filter(has_contents);
        let mut patch = |before, after| {
            Patch {
                from: source.path(),
                to: item.path(),
                before,
                after,
                raw,
            }
            .write(out)
        };
        match (before, after) {
            (None, None) => Ok(()),
            (Some(old), Some(new)) if old.node.kind != new.node.kind => {
                patch(before, None).and_then(|()| patch(None, after))
            }
            _ => patch(before, after),
        }
    }
}

struct Patch<'a> {
    from: &'a Path,
    to: &'a Path,
    before: Option<Place<'a>>,
    after: Option<Place<'a>>,
    raw: bool,
}

impl Patch<'_> {
    fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let (a, b) = (
            quoted(Path::new("a").join(self.from)),
            quoted(Path::new("b").join(self.to)),
        );
        writeln!(out, "diff --git {a} {b}")?;
        match (self.before.map(git_mode), self.after.map(git_mode)) {
            (None, Some(new)) => writeln!(out, "new file mode {new:o}")?,
            (Some(old), None) => writeln!(out, "deleted file mode {old:o}")?,
            (Some(old), Some(new)) if old != new => {
                writeln!(out, "old mode {old:o}\nnew mode {new:o}")?
            }
            _ => {}
        }
        if self.from != self.to {
            let (from, to) = (quoted(self.from), quoted(self.to));
            return writeln!(
                out,
                "similarity index 100%\nrename from {from}\nrename to {to}"
            );
        }
        if let (Some(before), Some(after)) = (self.before, self.after)
            && before.has_contents_of(after)?
        {
            return Ok(());
        }
        let side = |place: Option<Place>, name| {
            if place.is_some() {
                name
            } else {
                "/dev/null".to_owned()
            }
        };
        let (a, b) = (side(self.before, a), side(self.after, b));
        match (text_of(self.before)?, text_of(self.after)?) {
            (Some(old), Some(new)) if old == new => Ok(()),
            (Some(old), Some(new)) => {
                // The tab tells `patch` where a name with spaces ends.
                let end = |name: &str| if name.contains(' ') { "\t" } else { "" };
                writeln!(out, "--- {a}{}\n+++ {b}{}", end(&a), end(&b))?;
                self.write_hunks(out, &old, &new)
            }
            _ => writeln!(out, "Binary files {a} and {b} differ"),
        }
    }

    fn write_hunks(&self, out: &mut impl Write, old: &[u8], new: &[u8]) -> io::Result<()> {
        let [old, new] = [old, new].map(|text| {
            text.split_inclusive(|&byte| byte == b'\n')
                .collect::<Vec<_>>()
        });
        let steps = similar::capture_diff_slices_deadline(
            Algorithm::Myers,
            &old,
            &new,
            Some(Instant::now() + PATIENCE),
        );
        for hunk in similar::group_diff_ops(steps, CONTEXT_LINES) {
            writeln!(out, "{}", UnifiedHunkHeader::new(&hunk))?;
            for change in hunk.iter().flat_map(|step| step.iter_changes(&old, &new)) {
                out.write_all(match change.tag() {
                    ChangeTag::Equal => b" ",
                    ChangeTag::Delete => b"-",
                    ChangeTag::Insert => b"+",
                })?;
                let line = change.value();
                if self.raw {
                    out.write_all(line)?;
                } else {
                    out.write_all(printable_line(line).as_bytes())?;
                }
                if !line.ends_with(b"\n") {
                    out.write_all(b"\n\\ No newline at end of file\n")?;
                }
            }
        }
        Ok(())
    }
}

fn git_mode(place: Place) -> u32 {
    match place.node.kind {
        Kind::Link => libc::S_IFLNK,
        _ => libc::S_IFREG | place.node.mode,
    }
}

/// `None` for a file that is binary or too large to show.
fn text_of(place: Option<Place>) -> io::Result<Option<Vec<u8>>> {
    Ok(match place {
        None => Some(Vec::new()),
        Some(link) if link.node.kind == Kind::Link => {
            Some(OsString::from(link.tree.read_link(link.path)?).into_vec())
        }
        Some(file) => file
            .tree
            .read(file.path, MAX_BYTES)?
            .filter(|text| !text.contains(&0)),
    })
}
