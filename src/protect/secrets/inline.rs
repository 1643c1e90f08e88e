//! Secrets in the middle of a line, and the small formats that have rules of their own.

use std::ops::Range;

use memchr::{memchr, memchr_iter, memmem};

use super::findings::{Findings, Name, Span, line_end, quoted, trimmed};
use super::format::Syntax;
use super::names::Strength;
use super::values::{self, Care};

/// No quoted value in the middle of a line is looked at further than this.
const MAX_QUOTED: usize = 8 << 10;

/// `NAME=value` anywhere: connection strings, query strings, command lines, attributes.
pub fn assignments(found: &mut Findings, syntax: Syntax) {
    let text = found.text;
    let care = if found.care == Care::Wary {
        Care::Wary
    } else {
        Care::Normal
    };
    let mut done = 0;
    for equals in memchr_iter(b'=', text) {
        if equals < done {
            continue;
        }
        let name = Name::at(text, word_before(text, equals));
        if name.strength < Strength::Faint {
            continue;
        }
        let start = equals + 1;
        // Elsewhere a quote after `=` may be the end of the string that holds it.
        let string = matches!(syntax, Syntax::Shell | Syntax::Xml | Syntax::Dotenv)
            .then(|| &text[..text.len().min(start + MAX_QUOTED)])
            .and_then(|near| quoted(&near[..line_end(near, start)], start, syntax));
        let value = string.map(|string| string.inner).unwrap_or_else(|| {
            let belongs =
                |byte: &&u8| !byte.is_ascii_whitespace() && !b";&\"'`\\,<>()[]{}".contains(byte);
            start..start + text[start..].iter().take_while(belongs).count()
        });
        done = value.end;
        let is_computed = match syntax {
            Syntax::Shell => text.get(start) != Some(&b'\'') && text[value.clone()].contains(&b'$'),
            _ => false,
        };
        if !is_computed && !matches!(text[value.clone()], [] | [b'=' | b'$' | b'%', ..]) {
            found.consider_with(care, &name, value);
        }
    }
}

fn word_before(text: &[u8], end: usize) -> Range<usize> {
    let belongs = |byte: &&u8| byte.is_ascii_alphanumeric() || b"_.-".contains(byte);
    end - text[..end].iter().rev().take_while(belongs).count()..end
}

/// `<password>value</password>` and `<add key="password" value="value"/>`.
pub fn xml_elements(found: &mut Findings) {
    let text = found.text;
    const VALUE: &[u8] = b"\" value=\"";
    for at in memmem::find_iter(text, VALUE) {
        let start = at + VALUE.len();
        if let Some(length) = memchr(b'"', &text[start..]) {
            found.consider(
                &Name::at(text, word_before(text, at)),
                start..start + length,
            );
        }
    }
    for close in memchr_iter(b'>', text) {
        let tag = word_before(text, close);
        if !text[..tag.start].ends_with(b"<") {
            continue;
        }
        let Some(length) = memchr(b'<', &text[close..]) else {
            break;
        };
        found.consider(
            &Name::at(text, tag),
            trimmed(text, close + 1..close + length),
        );
    }
}

/// The word after `password` or `account`.
pub fn netrc(found: &mut Findings) {
    let text = found.text;
    let mut previous = 0..0;
    let mut at = 0;
    loop {
        let start = text.len() - text[at..].trim_ascii_start().len();
        let length = text[start..]
            .iter()
            .take_while(|byte| !byte.is_ascii_whitespace())
            .count();
        if length == 0 {
            return;
        }
        let string = quoted(
            &text[..text.len().min(start + MAX_QUOTED)],
            start,
            Syntax::Netrc,
        )
        .filter(|string| text[start] == b'"' && !text[string.inner.clone()].contains(&b'\n'));
        let word;
        (word, at) = string.map_or((start..start + length, start + length), |string| {
            (string.inner, string.end)
        });
        let keyword = text[previous.clone()].to_ascii_lowercase();
        if keyword.ends_with(b"password") || keyword == b"account" {
            found.consider(
                &Name {
                    range: previous,
                    strength: Strength::Strong,
                },
                word.clone(),
            );
        }
        previous = word;
    }
}

/// The last field of `host:port:database:user:password`.
pub fn pgpass(found: &mut Findings) {
    let text = found.text;
    let mut at = 0;
    while at < text.len() {
        let end = line_end(text, at);
        let mut colons = (at..end).filter(|&at| text[at] == b':' && !text[..at].ends_with(b"\\"));
        if let Some(colon) = colons.nth(3).filter(|colon| colon + 1 < end) {
            found.add(Span::new(colon + 1..end, "a password"));
        }
        at = end + 1;
    }
}

/// A file that holds one word, and that word not a setting or a URL.
pub fn lone_word(found: &mut Findings, range: Range<usize>) {
    let range = trimmed(found.text, range);
    let word = &found.text[range.clone()];
    let is_setting = memchr(b'=', word).is_some_and(|equals| {
        equals + 2 < word.len() && Strength::of(&word[..equals]) != Strength::Unknown
    });
    if !word.iter().any(u8::is_ascii_whitespace)
        && !is_setting
        && !values::is_stand_in(word)
        && memmem::find(word, b"://").is_none()
    {
        found.add(Span::new(range, "the whole file"));
    }
}
