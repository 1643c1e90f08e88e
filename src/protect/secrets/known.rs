//! Finds copies of the secrets of one file in the others.

use std::collections::BTreeSet;
use std::ops::{Range, RangeInclusive};

use aho_corasick::{AhoCorasick, Input, MatchKind};
use anyhow::Result;

/// A secret is looked for in other files if it is this long; `postgres` must stay what it is there.
pub const LENGTHS: RangeInclusive<usize> = 12..=512;

const GRAM: usize = 4;
/// Every copy has a whole gram at a multiple of this, among its first bytes.
const STRIDE: usize = *LENGTHS.start() - GRAM + 1;
const TABLE_BITS: u32 = 15;

/// The searcher alone reads every byte, which doubles the time of a scan. So a table of the secrets'
/// first grams picks the places worth searching.
pub struct Known {
    searcher: AhoCorasick,
    grams: Box<[bool; 1 << TABLE_BITS]>,
}

impl Known {
    pub fn new(secrets: &BTreeSet<Vec<u8>>) -> Result<Option<Known>> {
        if secrets.is_empty() {
            return Ok(None);
        }
        let mut grams = Box::new([false; 1 << TABLE_BITS]);
        for gram in secrets
            .iter()
            .flat_map(|secret| secret.array_windows().take(STRIDE))
        {
            grams[slot(*gram)] = true;
        }
        let searcher = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .start_kind(aho_corasick::StartKind::Anchored)
            .build(secrets)?;
        Ok(Some(Known { searcher, grams }))
    }

    /// The copies may overlap.
    pub fn find(&self, text: &[u8], mut found: impl FnMut(Range<usize>)) {
        for (index, block) in text.chunks(STRIDE).enumerate() {
            if block
                .first_chunk()
                .is_some_and(|gram| self.grams[slot(*gram)])
            {
                let at = index * STRIDE;
                for start in at.saturating_sub(STRIDE - 1)..=at {
                    let input = Input::new(text)
                        .range(start..)
                        .anchored(aho_corasick::Anchored::Yes);
                    if let Some(copy) = self.searcher.find(input) {
                        found(copy.range());
                    }
                }
            }
        }
    }
}

fn slot(gram: [u8; GRAM]) -> usize {
    (u32::from_le_bytes(gram).wrapping_mul(0x9E37_79B1) >> (u32::BITS - TABLE_BITS)) as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shortest_secret_is_found_at_every_offset() {
        let secret = b"0123456789ab";
        let known = Known::new(&[secret.to_vec()].into()).unwrap().unwrap();
        for offset in 0..3 * STRIDE {
            let mut found = Vec::new();
            known.find(&[&b" ".repeat(offset), &secret[..]].concat(), |copy| {
                found.push((copy.start, copy.end))
            });
            assert_eq!(found, [(offset, offset + secret.len())]);
        }
    }
}
