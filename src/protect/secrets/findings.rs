//! What the finders share: the secrets found so far in a text, and the pieces of syntax that all know.

use std::ops::Range;

use super::format::Syntax;
use super::names::Strength;
use super::values::{self, Care};

const MAX_LABEL: usize = 64;
/// The finders stop after this many finds in one text, which bounds their memory.
pub const MAX_FINDS: usize = 20_000;

/// Where a secret is.
#[derive(Clone, Debug)]
pub struct Span {
    pub range: Range<usize>,
    /// A number in JSON or TOML, where a bare placeholder would not parse.
    pub needs_quotes: bool,
    name: Option<Range<usize>>,
    kind: &'static str,
}

impl Span {
    pub fn new(range: Range<usize>, kind: &'static str) -> Span {
        Span {
            range,
            needs_quotes: false,
            name: None,
            kind,
        }
    }

    /// What to call the secret in a report: its name, unless that is part of some secret itself.
    pub fn label(&self, text: &[u8], all: &[Span]) -> String {
        let is_public = |name: &&Range<usize>| {
            let next = all.partition_point(|span| span.range.end <= name.start);
            let apart = all
                .get(next)
                .is_none_or(|span| span.range.start >= name.end);
            apart && (1..=MAX_LABEL).contains(&name.len())
        };
        match self.name.as_ref().filter(is_public) {
            Some(name) => String::from_utf8_lossy(&text[name.clone()]).into_owned(),
            None => self.kind.to_owned(),
        }
    }
}

/// The name of a setting.
#[derive(Clone)]
pub struct Name {
    pub range: Range<usize>,
    pub strength: Strength,
}

impl Name {
    pub fn at(text: &[u8], range: Range<usize>) -> Name {
        let strength = Strength::of(&text[range.clone()]);
        Name { range, strength }
    }

    /// For a child whose own name says nothing. Each of the `secrets` is one; what is under `password`
    /// more often describes it.
    pub fn for_children(&self, text: &[u8]) -> Strength {
        let word = text[self.range.clone()].to_ascii_lowercase();
        if word.ends_with(b"s") && !word.ends_with(b"ss") {
            Strength::Weak
        } else {
            Strength::Faint
        }
    }
}

/// A text, and the secrets found in it so far.
pub struct Findings<'a> {
    pub text: &'a [u8],
    pub care: Care,
    pub spans: Vec<Span>,
    overflowed: bool,
}

impl<'a> Findings<'a> {
    pub fn new(text: &'a [u8], care: Care) -> Findings<'a> {
        Findings {
            text,
            care,
            spans: Vec::new(),
            overflowed: false,
        }
    }

    pub fn add(&mut self, span: Span) -> Option<&mut Span> {
        self.overflowed |= self.spans.len() >= MAX_FINDS;
        (!self.overflowed).then(|| self.spans.push_mut(span))
    }

    /// In order and apart; `None` if there were too many to keep.
    pub fn finish(mut self) -> Option<Vec<Span>> {
        self.spans.sort_by_key(|span| span.range.start);
        self.spans.dedup_by(|next, kept| {
            let overlaps = next.range.start < kept.range.end;
            if overlaps {
                kept.range.end = kept.range.end.max(next.range.end);
            }
            overlaps
        });
        (!self.overflowed).then_some(self.spans)
    }

    /// Records `value` if it is a secret under `name`.
    pub fn consider(&mut self, name: &Name, value: Range<usize>) -> Option<&mut Span> {
        self.consider_with(self.care, name, value)
    }

    pub fn consider_with(
        &mut self,
        care: Care,
        name: &Name,
        value: Range<usize>,
    ) -> Option<&mut Span> {
        let value = self.default_in_reference(&value).unwrap_or(value);
        if !values::is_secret(name.strength, care, &self.text[value.clone()]) {
            return None;
        }
        let name = Some(name.range.clone());
        self.add(Span {
            name,
            ..Span::new(value, "a secret")
        })
    }

    /// The `value` of `${NAME:-value}`.
    fn default_in_reference(&self, value: &Range<usize>) -> Option<Range<usize>> {
        let inner = self.text[value.clone()]
            .strip_prefix(b"${")?
            .strip_suffix(b"}")?;
        let name = inner
            .iter()
            .take_while(|&&byte| byte.is_ascii_alphanumeric() || byte == b'_')
            .count();
        let operator = match inner[name..] {
            [b':', b'-' | b'=', ..] => 2,
            [b':', b'?' | b'+', ..] => return None,
            [b':' | b'-', ..] => 1,
            _ => return None,
        };
        Some(value.start + "${".len() + name + operator..value.end - 1)
    }
}

/// A string literal.
pub struct Quoted {
    pub inner: Range<usize>,
    /// Just after the closing quote.
    pub end: usize,
}

/// The string whose opening quote is at `start`, if it closes within `text`.
pub fn quoted(text: &[u8], start: usize, syntax: Syntax) -> Option<Quoted> {
    let quote = *text.get(start).filter(|byte| b"\"'`".contains(byte))?;
    let triple = syntax != Syntax::Json && text[start..].starts_with(&[quote; 3]);
    let closing = &[quote; 3][..if triple { 3 } else { 1 }];
    let escapes = quote == b'"' || syntax == Syntax::Json;
    let inner = start + closing.len();
    let mut at = inner;
    loop {
        at += memchr::memchr2(quote, b'\\', text.get(at..)?)?;
        let rest = &text[at..];
        if (escapes && rest[0] == b'\\')
            || (syntax == Syntax::Yaml && quote == b'\'' && rest.starts_with(b"''"))
        {
            at += 2;
        } else if rest.starts_with(closing) {
            return Some(Quoted {
                inner: inner..at,
                end: at + closing.len(),
            });
        } else {
            at += 1;
        }
    }
}

/// Where the line that holds `at` ends, before its CR or LF.
pub fn line_end(text: &[u8], at: usize) -> usize {
    memchr::memchr2(b'\n', b'\r', &text[at..]).map_or(text.len(), |offset| at + offset)
}

/// `range` without the white space at its ends.
pub fn trimmed(text: &[u8], range: Range<usize>) -> Range<usize> {
    let start = range.end - text[range.clone()].trim_ascii_start().len();
    start..start + text[range].trim_ascii().len()
}
