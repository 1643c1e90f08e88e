//! Settings made of strings, brackets and commas: JSON, TOML and YAML's flow style.

use std::ops::Range;

use memchr::memmem;

use super::findings::{Findings, Name, line_end, quoted, trimmed};
use super::format::Syntax;
use super::names::Strength;

/// Past this depth a collection inherits nothing, which bounds the memory that brackets can claim.
const MAX_DEPTH: usize = 256;

/// Finds the secrets in the body of a comment.
type InComment = fn(&mut Findings, Range<usize>);

/// Finds the secrets in a whole document.
pub fn find(found: &mut Findings, range: Range<usize>, syntax: Syntax, in_comment: InComment) {
    Lexer::new(syntax, None, in_comment).run(found, range);
}

/// Finds the secrets in the collection that opens `range` and is the value of `name`. Returns its end.
pub fn collection(found: &mut Findings, range: Range<usize>, name: Option<&Name>) -> usize {
    // YAML's comments are read with the rest of its lines.
    Lexer::new(Syntax::Yaml, name, |_, _| {}).run(found, range)
}

struct Lexer {
    syntax: Syntax,
    in_comment: InComment,
    /// The name that the next value belongs to.
    name: Option<Name>,
    /// The name of each collection that is open.
    open: Vec<Option<Name>>,
    /// TOML's `[table]`.
    table: Option<Name>,
    /// From `"name": "DB_PASSWORD"`, for the `"value"` that follows.
    announced: Option<Name>,
}

impl Lexer {
    fn new(syntax: Syntax, name: Option<&Name>, in_comment: InComment) -> Lexer {
        Lexer {
            syntax,
            in_comment,
            name: name.cloned(),
            open: Vec::new(),
            table: None,
            announced: None,
        }
    }

    fn run(&mut self, found: &mut Findings, range: Range<usize>) -> usize {
        let text = &found.text[..range.end];
        let mut at = range.start;
        let mut end_of_line = 0;
        while at < text.len() {
            if at >= end_of_line {
                end_of_line = line_end(text, at);
            }
            at = match text[at..] {
                [b'#', ..] | [b'/', b'/', ..] => {
                    let marker = if text[at] == b'#' { 1 } else { 2 };
                    self.comment(found, at + marker..end_of_line);
                    end_of_line
                }
                [b'/', b'*', ..] if self.syntax != Syntax::Yaml => {
                    let end = memmem::find(&text[at + 2..], b"*/")
                        .map_or(text.len(), |length| at + 2 + length);
                    self.comment(found, at + 2..end);
                    end
                }
                [b'*', b'/', ..] => at + 2,
                [b'[', ..]
                    if self.syntax == Syntax::Toml
                        && self.name.is_none()
                        && self.open.is_empty() =>
                {
                    let header = text[at..end_of_line]
                        .iter()
                        .take_while(|&&byte| byte != b']')
                        .count();
                    self.table = Some(Name::at(text, at..at + header));
                    at + header
                }
                [b'{' | b'[', ..] => {
                    let name = self.name.take();
                    if self.open.len() < MAX_DEPTH {
                        self.open.push(name);
                    }
                    at + 1
                }
                [b'}' | b']', ..] => {
                    self.open.pop();
                    self.name = None;
                    if self.open.is_empty() && self.syntax == Syntax::Yaml {
                        return at + 1;
                    }
                    at + 1
                }
                [b',', ..] => {
                    self.name = None;
                    at + 1
                }
                [b'"' | b'\'', ..] => {
                    let spans_lines =
                        self.syntax == Syntax::Toml && text[at..].starts_with(&[text[at]; 3]);
                    let within = if spans_lines {
                        text
                    } else {
                        &text[..end_of_line]
                    };
                    let (inner, end) = quoted(within, at, self.syntax)
                        .map_or((at + 1..end_of_line, end_of_line), |string| {
                            (string.inner, string.end)
                        });
                    self.scalar(found, trimmed_if(spans_lines, text, inner), end, true)
                }
                [b':' | b'=' | b'\0'..=b' ', ..] => at + 1,
                _ => {
                    let word = at..self.word_end(text, at, end_of_line);
                    self.scalar(found, trimmed(text, word.clone()), word.end, false)
                }
            };
        }
        text.len()
    }

    fn comment(&self, found: &mut Findings, body: Range<usize>) {
        let before = found.spans.len();
        (self.in_comment)(found, body);
        // Prose in a comment is no secret, and a setting in these formats quotes its text.
        let mut added = found.spans.split_off(before);
        added.retain(|span| {
            matches!(found.text[span.range.start - 1], b'"' | b'\'')
                || !found.text[span.range.clone()].contains(&b' ')
        });
        found.spans.append(&mut added);
    }

    fn word_end(&self, text: &[u8], start: usize, end_of_line: usize) -> usize {
        let ends = |&at: &usize| match text[at..] {
            [b',' | b'{' | b'}' | b'[' | b']', ..] => true,
            [b':', b' ', ..] | [b' ', b'#', ..] => true,
            [b' ' | b'\t' | b':' | b'=' | b'"' | b'\'', ..] => self.syntax != Syntax::Yaml,
            _ => false,
        };
        (start + 1..end_of_line).find(ends).unwrap_or(end_of_line)
    }

    /// Takes a word or a string, which ends at `end`, as a name or as a value.
    fn scalar(
        &mut self,
        found: &mut Findings,
        inner: Range<usize>,
        end: usize,
        is_string: bool,
    ) -> usize {
        let text = found.text;
        let container = self.open.last().unwrap_or(&self.table).as_ref();
        if matches!(text[end..].trim_ascii_start(), [b':' | b'=', ..]) {
            let mut name = Name::at(text, inner.clone());
            if text[inner].eq_ignore_ascii_case(b"value") {
                let described = container.filter(|container| container.strength >= Strength::Weak);
                name = self.announced.take().or(described.cloned()).unwrap_or(name);
            }
            if name.strength == Strength::Unknown
                && let Some(container) =
                    container.filter(|container| container.strength >= Strength::Weak)
            {
                name.strength = container.for_children(text);
            }
            self.name = Some(name);
            return end;
        }
        let own = self.name.take();
        let container = if self.open.is_empty() {
            None
        } else {
            container
        };
        let Some(name) = own.as_ref().or(container) else {
            return end;
        };
        let key = &text[name.range.clone()];
        if key.eq_ignore_ascii_case(b"name") || key.eq_ignore_ascii_case(b"key") {
            self.announced = Some(Name::at(text, inner.clone()));
        }
        if is_string || self.syntax == Syntax::Yaml {
            found.consider(name, inner);
        } else if inner.len() >= 4
            && text[inner.clone()].iter().all(u8::is_ascii_digit)
            && name.strength == Strength::Strong
            && let Some(number) = found.consider(name, inner)
        {
            number.needs_quotes = true;
        }
        end
    }
}

fn trimmed_if(condition: bool, text: &[u8], range: Range<usize>) -> Range<usize> {
    if condition {
        trimmed(text, range)
    } else {
        range
    }
}
