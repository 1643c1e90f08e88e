//! The automaton that AppArmor compiles rules into, as `security/apparmor/match.c` runs it.

use std::collections::HashSet;

const MAGIC: [u8; 4] = [0x1b, 0x5e, 0x78, 0x3d];
const NO_MATCH: usize = 0;
const START: usize = 1;

/// The ids of the tables.
const ACCEPT: usize = 1;
const BASE: usize = 2;
const CHECK: usize = 3;
const DEFAULT: usize = 4;
const EQUIVALENCE: usize = 5;
const ACCEPT2: usize = 7;
const NEXT: usize = 8;

/// In the second table of permissions, for a file's owner and for others.
const AUDITED: usize = 0x7f | 0x7f << 14;

const BASE_INDEX: usize = 0xff_ffff;
/// The state lists only the transitions in which it differs from its default state.
const DIFF_ENCODED: usize = 0x8000_0000;
/// The state has a transition on something that is no byte, which is not followed here.
const OUT_OF_BAND: usize = 0x2000_0000;

pub struct Dfa {
    tables: [Vec<usize>; NEXT + 1],
    /// The first byte picks a class of rules, such as signals or mounts.
    has_classes: bool,
}

fn big_endian(bytes: &[u8]) -> usize {
    bytes
        .iter()
        .fold(0, |sum, &byte| sum << 8 | usize::from(byte))
}

impl Dfa {
    pub fn parse(blob: &[u8], has_classes: bool) -> Option<Self> {
        // It is padded at the front, so that it is aligned within the profile.
        let blob = blob.get(blob.iter().position(|&byte| byte != 0)?..)?;
        let header = blob.strip_prefix(&MAGIC)?;
        let mut rest = blob.get(big_endian(header.get(..4)?)..big_endian(header.get(4..8)?))?;
        let mut tables: [Vec<usize>; NEXT + 1] = Default::default();
        while !rest.is_empty() {
            let (head, body) = rest.split_at_checked(12)?;
            let [id, width, count] = [&head[..2], &head[2..4], &head[8..]].map(big_endian);
            if !matches!(width, 1 | 2 | 4) {
                return None;
            }
            *tables.get_mut(id)? = body
                .get(..width * count)?
                .chunks(width)
                .map(big_endian)
                .collect();
            rest = rest.get((head.len() + width * count).next_multiple_of(8)..)?;
        }
        let is_plain = tables[BASE].iter().all(|base| base & OUT_OF_BAND == 0);
        is_plain.then_some(Self {
            tables,
            has_classes,
        })
    }

    fn get(&self, table: usize, index: usize) -> Option<usize> {
        self.tables[table].get(index).copied()
    }

    fn next(&self, mut state: usize, byte: u8) -> Option<usize> {
        let symbol = self.get(EQUIVALENCE, byte.into()).unwrap_or(byte.into());
        // A chain of default states that is longer than this is a loop.
        for _ in 0..self.tables[BASE].len() {
            let base = self.get(BASE, state)?;
            let position = (base & BASE_INDEX) + symbol;
            if self.get(CHECK, position)? == state {
                return self.get(NEXT, position);
            }
            state = self.get(DEFAULT, state)?;
            if base & DIFF_ENCODED == 0 {
                return Some(state);
            }
        }
        None
    }

    /// Walks both automata over every input at once.
    pub fn is_as_strict_as(&self, other: &Self) -> bool {
        // The second table marks what is audited, and what a rule denies. The latter shows in the
        // first table too, but for a class of which no rule allows anything, such as `userns`.
        let marks = if self.has_classes {
            usize::MAX
        } else {
            AUDITED
        };
        let walk = || {
            let mut pending = vec![(START, START)];
            let mut seen = HashSet::new();
            while let Some((ours, theirs)) = pending.pop() {
                let gained = self.get(ACCEPT, ours)? & !other.get(ACCEPT, theirs)?;
                let lost = other.get(ACCEPT2, theirs)? & !self.get(ACCEPT2, ours)? & marks;
                if gained | lost != 0 {
                    return Some(false);
                }
                for byte in 0..=u8::MAX {
                    let next = (self.next(ours, byte)?, other.next(theirs, byte)?);
                    // The kernel allows everything of a class that leads nowhere.
                    let is_class = self.has_classes && ours == START;
                    if is_class && next.0 == NO_MATCH && next.1 != NO_MATCH {
                        return Some(false);
                    }
                    if seen.insert(next) {
                        pending.push(next);
                    }
                }
            }
            Some(true)
        };
        walk().unwrap_or(false)
    }
}
