//! Settings written one to a line: dotenv, INI and YAML's block style.

use std::ops::Range;

use memchr::memmem;

use super::findings::{Findings, Name, line_end, quoted, trimmed};
use super::flow;
use super::format::Syntax;
use super::names::Strength;

/// A value over several lines ends within this many bytes.
const MAX_VALUE: usize = 64 << 10;

struct Line {
    /// Of the setting itself, after any `- `.
    indent: usize,
    commented: bool,
    /// Follows a backslash. Following the rest of the chain again from each link would be quadratic.
    is_continuation: bool,
    content: Range<usize>,
}

/// A YAML key with a secret name, whose value is the indented lines beneath it.
struct Parent {
    name: Name,
    indent: usize,
    /// What its children inherit.
    for_children: Strength,
    /// Has children with names, so a bare item belongs to one of those.
    is_mapping: bool,
}

struct Reader<'a> {
    text: &'a [u8],
    syntax: Syntax,
    is_kubernetes_secret: bool,
    parent: Option<Parent>,
    /// Kubernetes and others write `name: DB_PASSWORD`, then `value: …`.
    announced: Option<Name>,
    /// The end of the last `{…}` or `[…]`.
    lexed: usize,
}

/// Every line is read, also inside another's value: a stray quote must not shelter the next secret.
pub fn find(found: &mut Findings, range: Range<usize>, syntax: Syntax) {
    let text = &found.text[..range.end];
    let is_kubernetes_secret =
        syntax == Syntax::Yaml && memmem::find(text, b"kind: Secret").is_some();
    let mut reader = Reader {
        text,
        syntax,
        is_kubernetes_secret,
        parent: None,
        announced: None,
        lexed: 0,
    };
    let mut at = range.start;
    while at < text.len() {
        let line = Line::read(text, at);
        at = line_end(text, at) + 1;
        if line.content.is_empty() {
            continue;
        }
        reader
            .parent
            .take_if(|parent| !line.commented && line.indent <= parent.indent);
        match line
            .directive(text, syntax)
            .or_else(|| line.setting(text, syntax))
        {
            Some((name, value)) => reader.setting(found, &line, name, value),
            None => reader.item(found, &line),
        }
    }
}

impl Reader<'_> {
    /// A line with no name of its own.
    fn item(&mut self, found: &mut Findings, line: &Line) {
        let start = line.content.start;
        if !line.commented
            && let Some(parent) = &self.parent
        {
            let strength = if parent.is_mapping {
                parent.for_children
            } else {
                parent.name.strength
            };
            let name = Name {
                strength,
                ..parent.name.clone()
            };
            found.consider(&name, line.value(self.text, start, self.syntax));
        }
        if self.syntax == Syntax::Yaml && start >= self.lexed {
            self.lexed =
                collection(found, line, start, self.text.len(), None).unwrap_or(self.lexed);
        }
    }

    fn setting(&mut self, found: &mut Findings, line: &Line, own: Name, value: usize) {
        let (text, syntax) = (self.text, self.syntax);
        let is_yaml = syntax == Syntax::Yaml;
        let key = &text[own.range.clone()];
        let name = self.in_context(line, own, value);
        if is_yaml && matches!(text[value..line.content.end], [] | [b'#', ..]) {
            let for_children =
                if self.is_kubernetes_secret && matches!(key, b"data" | b"stringData") {
                    Strength::Strong
                } else if name.strength >= Strength::Weak && !line.commented {
                    name.for_children(text)
                } else {
                    return;
                };
            self.parent = Some(Parent {
                name,
                indent: line.indent,
                for_children,
                is_mapping: false,
            });
            return;
        }
        if value >= self.lexed {
            // JSON is often kept in a single-quoted string.
            let inner = value + usize::from(text.get(value) == Some(&b'\''));
            if let Some(end) = collection(found, line, inner, text.len(), Some(&name)) {
                self.lexed = end;
                if is_yaml && inner == value {
                    return;
                }
            }
        }
        if name.strength > Strength::Harmless && !is_yaml_reference(&text[value..], syntax) {
            found.consider(&name, line.value(text, value, syntax));
        }
    }

    /// The name that a setting's value is judged under, given the lines before it.
    fn in_context(&mut self, line: &Line, mut name: Name, value: usize) -> Name {
        match &self.text[name.range.clone()] {
            b"name" | b"key" => {
                self.announced = Some(Name::at(
                    self.text,
                    line.value(self.text, value, self.syntax),
                ))
            }
            b"value" => {
                let parent = self.parent.as_ref().map(|parent| parent.name.clone());
                name = self.announced.take().or(parent).unwrap_or(name);
            }
            _ => {}
        }
        if let Some(parent) = &mut self.parent {
            parent.is_mapping |= !line.commented;
            if parent.for_children == Strength::Strong || name.strength == Strength::Unknown {
                name.strength = parent.for_children;
            }
        }
        name
    }
}

/// Reads the `{…}` or `[…]` at `start`, if there is one, and tells where it ends.
fn collection(
    found: &mut Findings,
    line: &Line,
    start: usize,
    end: usize,
    name: Option<&Name>,
) -> Option<usize> {
    let end = if line.commented {
        line.content.end
    } else {
        end
    };
    match found.text.get(start..end)? {
        [b'{', b'{', ..] => None,
        [b'{' | b'[', ..] => Some(flow::collection(found, start..end, name)),
        _ => None,
    }
}

/// An alias, or a tag such as `!Ref` that fetches the value from elsewhere.
fn is_yaml_reference(value: &[u8], syntax: Syntax) -> bool {
    let line = &value[..line_end(value, 0)];
    syntax == Syntax::Yaml
        && match line {
            [b'*', ..] => true,
            [b'!', second, ..] => second.is_ascii_alphabetic() && line.contains(&b' '),
            _ => false,
        }
}

impl Line {
    fn read(text: &[u8], start: usize) -> Line {
        let mut content = trimmed(text, start..line_end(text, start));
        let mut commented = false;
        loop {
            let rest = &text[content.clone()];
            let skip = match rest {
                [b'#' | b';', ..] => 1,
                [b'/', b'/', b' ', ..] | [b'-', b' ' | b'\t', ..] => 2,
                [b'e', b'x', b'p', b'o', b'r', b't', b' ' | b'\t', ..] => 7,
                _ => break,
            };
            commented |= matches!(rest[0], b'#' | b';' | b'/');
            content = trimmed(text, content.start + skip..content.end);
        }
        Line {
            indent: content.start - start,
            commented,
            is_continuation: matches!(text[..start], [.., b'\\', _] | [.., b'\\', b'\r', b'\n']),
            content,
        }
    }

    /// `name value`, as in `redis.conf`.
    fn directive(&self, text: &[u8], syntax: Syntax) -> Option<(Name, usize)> {
        if syntax != Syntax::Ini || self.commented {
            return None;
        }
        let Range { start, end } = self.content;
        let space = (start..end).find(|&at| b" \t=:".contains(&text[at]))?;
        let value = trimmed(text, space..end);
        let word = &text[value.clone()];
        let is_assignment =
            word.iter().any(|byte| b"=:".contains(byte)) && !b"\"'".contains(&word[0]);
        let name = Name::at(text, start..space);
        (!is_assignment && name.strength == Strength::Strong).then_some((name, value.start))
    }

    /// The name, and where the value starts.
    fn setting(&self, text: &[u8], syntax: Syntax) -> Option<(Name, usize)> {
        let Range { start, end } = self.content;
        let line = &text[..end];
        if syntax == Syntax::Yaml && matches!(line[start], b'{' | b'[') {
            return None;
        }
        let quoted_name = quoted(line, start, syntax);
        let from = quoted_name.as_ref().map_or(start, |name| name.end);
        let separates = |&at: &usize| match line[at..] {
            // The padding of a line of base64 is no assignment.
            [b'='] | [b'=', b'=', ..] => syntax != Syntax::Yaml,
            [b'=', ..] | [b':'] | [b':', b' ' | b'\t', ..] => true,
            _ => false,
        };
        let separator = (from..end).find(separates).or_else(|| {
            let tight_colon = syntax != Syntax::Yaml || quoted_name.is_some();
            (from..end)
                .find(|&at| tight_colon && line[at] == b':' && !line[at..].starts_with(b"://"))
        })?;
        let name = quoted_name.map_or_else(|| trimmed(line, start..separator), |name| name.inner);
        let value = trimmed(line, separator + 1..end).start;
        // "# The password: ask the team" is prose.
        let is_prose = line[separator] == b':'
            && self.commented
            && quoted(line, value, syntax).is_none()
            && line[without_comment(line, value..end)].contains(&b' ');
        (!is_prose).then(|| (Name::at(text, name), value))
    }

    /// The extent of the value that starts at `start`, inside any quotes.
    fn value(&self, text: &[u8], mut start: usize, syntax: Syntax) -> Range<usize> {
        let end = self.content.end;
        let reach = if self.commented {
            end
        } else {
            text.len().min(end + MAX_VALUE)
        };
        let text = &text[..reach];
        // An anchor or a type comes before the value.
        while syntax == Syntax::Yaml && matches!(text[start..end], [b'&', ..] | [b'!', b'!', ..]) {
            let word = text[start..end]
                .iter()
                .take_while(|byte| !byte.is_ascii_whitespace())
                .count();
            start = trimmed(text, start + word..end).start;
        }
        if let Some(string) = quoted(text, start, syntax) {
            let ends_there = text
                .get(string.end)
                .is_none_or(|byte| byte.is_ascii_whitespace() || b"#;,".contains(byte));
            if ends_there {
                return string.inner;
            }
        }
        let mut value = without_comment(text, start..end);
        let is_block = syntax == Syntax::Yaml
            && matches!(text[value.clone()], [b'|' | b'>', ..])
            && value.len() <= 3;
        let mut continued = is_block;
        let mut at = line_end(text, end);
        while at < text.len() {
            let next = at + 1..line_end(text, at + 1);
            let content = trimmed(text, next.clone());
            at = next.end;
            if content.is_empty() {
                continue;
            }
            let indented = content.start - next.start > self.indent;
            let line = &text[content.clone()];
            let belongs = match syntax {
                _ if is_block => indented,
                Syntax::Yaml => {
                    indented
                        && line[0] != b'#'
                        && !line.ends_with(b":")
                        && memmem::find(line, b": ").is_none()
                }
                _ if !self.is_continuation && text[value.clone()].ends_with(b"\\") => true,
                Syntax::Ini => indented && !b"#;[".contains(&line[0]) && !is_assignment(line),
                _ => false,
            };
            if !belongs {
                break;
            }
            if continued || value.is_empty() {
                value.start = content.start;
            }
            continued = false;
            value.end = content.end;
        }
        if continued { start..start } else { value }
    }
}

/// Has an `=` that is not base64's padding.
fn is_assignment(line: &[u8]) -> bool {
    line.windows(2)
        .any(|pair| pair[0] == b'=' && pair[1] != b'=')
}

fn without_comment(text: &[u8], value: Range<usize>) -> Range<usize> {
    let comment = value.clone().find(|&at| {
        let spaced = at > 0 && text[at - 1].is_ascii_whitespace();
        // In `PASSWORD = #1x`, the `#` is more likely part of the password.
        let leads = at == value.start && text.get(at + 1).is_some_and(u8::is_ascii_graphic);
        spaced && matches!(text[at], b'#' | b';') && !leads
    });
    trimmed(text, value.start..comment.unwrap_or(value.end))
}
