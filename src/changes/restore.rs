//! Puts real values back into a redacted file that the container edited.
//!
//! A value returns only to the file that it came from. Otherwise a container could publish a secret
//! that it never saw, by writing the placeholder into any file.

use std::ops::Range;

use memchr::{memmem, memrchr};

use crate::secrets::{PLACEHOLDER, Redaction};

/// An edited file, with the holes that the real file's bytes go into.
pub struct Template {
    text: Vec<u8>,
    /// Where in `text`, and from where in the real file.
    holes: Vec<(Range<usize>, Range<usize>)>,
}

/// A placeholder in the snapshot's copy of the file.
struct Known<'a> {
    word: &'a [u8],
    context: &'a [u8],
    /// `None` if the real file has that very text.
    redaction: Option<&'a Redaction>,
}

impl Template {
    /// Fails with the number of a line whose placeholder matches no secret, or several.
    pub fn new(
        original: &[u8],
        redactions: &[Redaction],
        text: Vec<u8>,
    ) -> Result<Template, usize> {
        let known = known_placeholders(original, redactions);
        let used: Vec<_> = placeholders(&text).collect();
        let mut holes = Vec::new();
        for (index, found) in used.iter().enumerate() {
            let line = || line_at(&text, found.start);
            let source = if text[found.clone()].len() > PLACEHOLDER.len() {
                known
                    .iter()
                    .find(|known| known.word == &text[found.clone()])
            } else {
                by_context(&known, &text, &used, index)
            };
            let Some(redaction) = source.ok_or_else(line)?.redaction else {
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

/// A fixed placeholder is known by what precedes it on its line, and among equals by its turn.
fn by_context<'a>(
    known: &'a [Known<'a>],
    text: &[u8],
    used: &[Range<usize>],
    index: usize,
) -> Option<&'a Known<'a>> {
    let wanted = context(text, used[index].start);
    let alike = |found: &&Range<usize>| {
        found.len() == PLACEHOLDER.len() && context(text, found.start) == wanted
    };
    let candidates: Vec<_> = known
        .iter()
        .filter(|known| known.word.len() == PLACEHOLDER.len() && known.context == wanted)
        .collect();
    if candidates.len() != used.iter().filter(alike).count() {
        return None;
    }
    candidates
        .get(used[..index].iter().filter(alike).count())
        .copied()
}

fn context(text: &[u8], at: usize) -> &[u8] {
    let near = &text[at.saturating_sub(80)..at];
    near[memrchr(b'\n', near).map_or(0, |newline| newline + 1)..].trim_ascii()
}

fn known_placeholders<'a>(original: &'a [u8], redactions: &'a [Redaction]) -> Vec<Known<'a>> {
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
    placeholders(original)
        .map(|found| Known {
            context: context(original, found.start),
            redaction: starts
                .binary_search(&found.start)
                .ok()
                .map(|index| &redactions[index]),
            word: &original[found],
        })
        .collect()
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
