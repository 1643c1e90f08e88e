//! Pairs each deleted file with an added one of the same contents.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read};

use super::Item;
use crate::protect::ephemeral::git::Role;
use crate::protect::ephemeral::walk::Layers;
use crate::support::files::tree::{Kind, Place};

/// How much of a file goes into its fingerprint.
const SAMPLE: u64 = 64 << 10;
/// How many files of one fingerprint are compared in full with one other.
const TRIES: usize = 4;

pub fn pair(layers: &Layers, items: &mut [Item]) {
    let is_file = |place: &Place| place.node.kind == Kind::File && place.node.size > 0;
    let ordinary = || {
        items
            .iter()
            .enumerate()
            .filter(|(_, item)| item.role == Role::Ordinary)
    };
    let deleted = ordinary().filter(|(_, item)| item.change.new.is_none());
    let deleted: Vec<_> = deleted
        .filter_map(|(index, item)| Some((index, layers.before(&item.change).filter(is_file)?)))
        .collect();
    let added = ordinary().filter(|(_, item)| item.change.old.is_none());
    let added: Vec<_> = added
        .filter_map(|(index, item)| Some((index, layers.after(&item.change).filter(is_file)?)))
        .collect();

    let sizes = |files: &[(usize, Place)]| {
        files
            .iter()
            .map(|(_, place)| place.node.size)
            .collect::<std::collections::HashSet<_>>()
    };
    let (deleted_sizes, added_sizes) = (sizes(&deleted), sizes(&added));
    let hasher = RandomState::new();
    let mut sources: HashMap<u64, Vec<(usize, Place)>> = HashMap::new();
    // Reversed, so that taking from the end pairs equal files in order of path.
    for &(index, place) in deleted
        .iter()
        .rev()
        .filter(|(_, place)| added_sizes.contains(&place.node.size))
    {
        if let Ok(print) = fingerprint(&hasher, place) {
            sources.entry(print).or_default().push((index, place));
        }
    }
    let mut pairs = Vec::new();
    for &(to, place) in added
        .iter()
        .filter(|(_, place)| deleted_sizes.contains(&place.node.size))
    {
        let Some(alike) = fingerprint(&hasher, place)
            .ok()
            .and_then(|print| sources.get_mut(&print))
        else {
            continue;
        };
        let same = (0..alike.len())
            .rev()
            .take(TRIES)
            .find(|&at| alike[at].1.has_contents_of(place).unwrap_or(false));
        pairs.extend(same.map(|at| (alike.remove(at).0, to)));
    }
    for (from, to) in pairs {
        items[from].partner = Some(items[to].change.path.clone());
        items[to].partner = Some(items[from].change.path.clone());
    }
}

fn fingerprint(hasher: &RandomState, place: Place) -> io::Result<u64> {
    let mut sample = Vec::new();
    place
        .tree
        .open_file(place.path)?
        .0
        .take(SAMPLE)
        .read_to_end(&mut sample)?;
    Ok(hasher.hash_one((place.node.size, sample)))
}
