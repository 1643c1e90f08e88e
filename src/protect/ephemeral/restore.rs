//! Puts real values back into a redacted file that the container edited.
//!
//! A value returns only to the file that it came from. Otherwise a container could publish a secret
//! that it never saw, by writing the placeholder into any file.

use std::collections::HashMap;
use std::ops::Range;

use memchr::{memmem, memrchr};

use crate::protect::secrets::{PLACEHOLDER, Redaction};

/// An edited file, with the holes that the real file's bytes go into.
pub struct Template {
    text: Vec<u8>,
    /// Where in `text`, and from where in the real file.
    holes: Vec<(Range<usize>, Range<usize>)>,
}

/// What tells one placeholder from the others in its file.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Identity<'a> {
    Hash(&'a [u8]),
    /// A fixed placeholder is known by what precedes it on its line, and among equals by its turn.
    Context(&'a [u8]),
}

impl<'a> Identity<'a> {
    fn of(text: &'a [u8], found: &Range<usize>) -> Self {
        if found.len() > PLACEHOLDER.len() {
            return Identity::Hash(&text[found.clone()]);
        }
        let near = &text[found.start.saturating_sub(80)..found.start];
        let line = memrchr(b'\n', near).map_or(0, |newline| newline + 1);
        Identity::Context(near[line..].trim_ascii())
    }
}

impl Template {
    /// Fails with the number of a line whose placeholder matches no secret, or several.
    pub fn new(
        original: &[u8],
        redactions: &[Redaction],
        text: Vec<u8>,
    ) -> Result<Template, usize> {
        let known = known_placeholders(original, redactions);
        let mut uses: HashMap<Identity, Vec<usize>> = HashMap::new();
        for found in placeholders(&text) {
            uses.entry(Identity::of(&text, &found))
                .or_default()
                .push(found.start);
        }
        let mut holes = Vec::new();
        for found in placeholders(&text) {
            let line = || line_at(&text, found.start);
            let identity = Identity::of(&text, &found);
            let source = known.get(&identity).and_then(|alike| match identity {
                Identity::Hash(_) => alike.first(),
                Identity::Context(_) => {
                    let starts = Some(&uses[&identity]).filter(|it| it.len() == alike.len())?;
                    alike.get(starts.binary_search(&found.start).ok()?)
                }
            });
            let Some(redaction) = source.ok_or_else(line)? else {
                continue;
            };
            let quotes = redaction.quoted
                && text[..found.start].ends_with(b"\"")
                && text[found.end..].starts_with(b"\"");
            let hole = found.start - usize::from(quotes)..found.end + usize::from(quotes);
            if holes
                .last()
                .is_some_and(|(last, _): &(Range<usize>, _)| last.end > hole.start)
            {
                return Err(line());
            }
            holes.push((hole, redaction.range.clone()));
        }
        Ok(Template { text, holes })
    }

    /// `real` is the file that was redacted.
    pub fn fill(&self, real: &[u8]) -> Option<Vec<u8>> {
        let mut filled = Vec::new();
        let mut at = 0;
        for (hole, value) in &self.holes {
            filled.extend(&self.text[at..hole.start]);
            filled.extend(real.get(value.clone())?);
            at = hole.end;
        }
        filled.extend(&self.text[at..]);
        Some(filled)
    }

    /// Whether `real` is this file with its holes filled already.
    pub fn matches(&self, real: &[u8]) -> bool {
        let rest = self
            .holes
            .iter()
            .try_fold((0, real), |(at, real), (hole, value)| {
                let real = real.strip_prefix(&self.text[at..hole.start])?;
                Some((hole.end, real.get(value.len()..)?))
            });
        rest.is_some_and(|(at, real)| real == &self.text[at..])
    }

    pub fn filled_size(&self) -> usize {
        self.holes
            .iter()
            .fold(self.text.len(), |size, (hole, value)| {
                size - hole.len() + value.len()
            })
    }
}

/// The placeholders in the snapshot's copy of the file. `None` where the real file has that very text.
fn known_placeholders<'a>(
    original: &'a [u8],
    redactions: &'a [Redaction],
) -> HashMap<Identity<'a>, Vec<Option<&'a Redaction>>> {
    let (mut real_end, mut redacted_end) = (0, 0);
    let starts: Vec<_> = redactions
        .iter()
        .map(|redaction| {
            let quote = usize::from(redaction.quoted);
            let start = redacted_end + redaction.range.start.saturating_sub(real_end) + quote;
            (real_end, redacted_end) = (
                redaction.range.end,
                start + redaction.placeholder.len() + quote,
            );
            start
        })
        .collect();
    let mut known: HashMap<_, Vec<_>> = HashMap::new();
    for found in placeholders(original) {
        let index = starts.binary_search(&found.start).ok();
        let alike = known.entry(Identity::of(original, &found)).or_default();
        alike.push(index.map(|index| &redactions[index]));
    }
    known
}

pub fn line_at(text: &[u8], at: usize) -> usize {
    memchr::memchr_iter(b'\n', &text[..at]).count() + 1
}

pub fn placeholders(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    const HASH: usize = 16;
    memmem::find_iter(text, PLACEHOLDER).map(|start| {
        let end = start + PLACEHOLDER.len();
        match text.get(end..=end + HASH) {
            Some([b'_', hash @ ..]) if hash.iter().all(u8::is_ascii_hexdigit) => {
                start..end + 1 + HASH
            }
            _ => start..end,
        }
    })
}
