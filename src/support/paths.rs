//! Questions to a set of paths that take no longer as the set grows.

use std::borrow::Borrow;
use std::collections::BTreeSet;
use std::ops::Bound::{Excluded, Unbounded};
use std::path::{Path, PathBuf};

/// Whether `path` is one of the set, or lies beneath one.
pub fn covers<P: Borrow<Path> + Ord>(set: &BTreeSet<P>, path: &Path) -> bool {
    path.ancestors().any(|above| set.contains(above))
}

/// Those that lie beneath `top`, relative to it.
pub fn within<P: Borrow<Path> + Ord>(
    set: &BTreeSet<P>,
    top: &Path,
) -> impl Iterator<Item = PathBuf> {
    // Paths sort by component, so a directory's descendants follow it without a gap.
    set.range::<Path, _>((Excluded(top), Unbounded))
        .map_while(move |path| Some(path.borrow().strip_prefix(top).ok()?.into()))
}
