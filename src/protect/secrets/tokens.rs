//! Secrets that are known by their shape, in any text: tokens, private keys and passwords in URLs.

use std::ops::Range;
use std::sync::LazyLock;

use memchr::{memchr, memmem, memrchr};
use regex_automata::Input;
use regex_automata::meta::Regex;
use regex_automata::util::syntax;

use super::findings::{Findings, Span};
use super::values::{self, Care};

/// One pattern a line. Each begins with a literal, which lets the search skip ahead with SIMD.
const PATTERNS: &str = include_str!("tokens.txt");

/// A full line of a key is at least this long, and an identifier seldom is.
const KEY_LINE: usize = 40;
/// Room between the marker and the key for `Proc-Type`, `Comment` and such headers.
const KEY_HEADERS: usize = 400;
/// Room between a key's lines for indentation, quotes and concatenation.
const KEY_GAP: usize = 80;

static COMPILED: LazyLock<Regex> = LazyLock::new(|| {
    let any = PATTERNS.trim_end().replace('\n', "|");
    let on_bytes = syntax::Config::new().unicode(false).utf8(false);
    let regex = Regex::builder().syntax(on_bytes).build(&any);
    regex.expect("the built-in patterns are valid")
});

thread_local! {
    /// A copy has its own scratch space, which threads would otherwise contend for.
    static ANY: Regex = COMPILED.clone();
}

pub fn find(findings: &mut Findings) {
    let text = findings.text;
    let mut from = 0;
    while let Some(found) = ANY.with(|any| any.find(Input::new(text).range(from..))) {
        from = found.end();
        match &text[found.range()] {
            [b'-', ..] => private_key(findings, found.end()),
            [b':', ..] => {
                url_password(findings, found.range());
            }
            token if begins_word(text, found.start()) && !is_example(token) => {
                findings.add(Span::new(found.range(), "a token"));
            }
            _ => {}
        }
    }
}

fn begins_word(text: &[u8], at: usize) -> bool {
    match &text[..at] {
        [.., b'\\', _] | [.., b'%', _, _] => true,
        [.., before] => !before.is_ascii_alphanumeric(),
        [] => true,
    }
}

/// As documentation writes them: `AKIA…EXAMPLE`, `ghp_xxxxxxxx…`.
fn is_example(token: &[u8]) -> bool {
    let tail = &token[token.len().saturating_sub(12)..];
    memmem::find(token, b"EXAMPLE").is_some() || tail.windows(2).all(|pair| pair[0] == pair[1])
}

#[rustfmt::skip]
fn url_password(findings: &mut Findings, url: Range<usize>) -> Option<()> {
    let text = findings.text;
    let user = url.start + "://".len();
    let start = user + memchr(b':', &text[user..url.end])? + 1;
    let end = start + memrchr(b'@', &text[start..url.end])?;
    let password = &text[start..end];
    let is_example = || {
        password.len() < 4
            || matches!(password, [b'$', ..] | [b'[' | b'(', ..] | [.., b'[' | b']' | b'\\'])
            || password.iter().any(|byte| b"{}".contains(byte))
            || password.windows(2).all(|pair| pair[0] == pair[1])
            || matches!(&password.to_ascii_lowercase()[..],
                b"pass" | b"passwd" | b"password" | b"mypassword" | b"secret" | b"token")
    };
    // In code, a URL's password is more often an example or a template than a secret.
    if values::is_stand_in(password) || (findings.care == Care::Wary && is_example()) {
        return None;
    }
    findings.add(Span::new(start..end, "a password in a URL")).map(drop)
}

/// The base64 after a `BEGIN` marker. Lines that only white space separates become one placeholder;
/// others get one each, so that a key spelled as concatenated strings leaves its program whole.
fn private_key(findings: &mut Findings, marker_end: usize) {
    let text = findings.text;
    let mut finish = |part: Option<Range<usize>>| {
        if let Some(part) = part {
            findings.add(Span::new(part, "a private key"));
        }
    };
    let mut body: Option<Range<usize>> = None;
    let mut after_full_line = false;
    let mut at = marker_end;
    loop {
        let reach = body
            .as_ref()
            .map_or(marker_end + KEY_HEADERS, |body| body.end + KEY_GAP);
        let Some(run) = next_base64(text, at, reach) else {
            break;
        };
        if memmem::find(&text[at..run.start], b"-----").is_some() {
            break;
        }
        at = run.end;
        let line = &text[run.clone()];
        let full = line.len() >= KEY_LINE && line.iter().any(u8::is_ascii_uppercase);
        let adjoins = body
            .as_ref()
            .is_some_and(|body| is_blank(&text[body.end..run.start]));
        let quoted =
            matches!(text[run.start - 1], b'"' | b'\'' | b' ') && line.len().is_multiple_of(4);
        if !(full || (after_full_line && (adjoins || quoted))) {
            continue;
        }
        after_full_line = full;
        match &mut body {
            Some(body) if adjoins => body.end = run.end,
            _ => finish(body.replace(run)),
        }
    }
    finish(body);
}

/// The next run of base64 that starts before `reach`. `\n` is not part of one; JSON's `\/` is.
fn next_base64(text: &[u8], mut at: usize, reach: usize) -> Option<Range<usize>> {
    let width = |at: usize| match text.get(at..)? {
        [b'\\', b'/', ..] => Some(2),
        [byte, ..] if byte.is_ascii_alphanumeric() || b"+/=".contains(byte) => Some(1),
        _ => None,
    };
    while width(at).is_none() {
        let escape = matches!(text.get(at..)?, [b'\\', b'n' | b'r' | b't', ..]);
        at += 1 + usize::from(escape);
        if at > reach {
            return None;
        }
    }
    let start = at;
    while let Some(width) = width(at) {
        at += width;
    }
    (start <= reach).then_some(start..at)
}

fn is_blank(gap: &[u8]) -> bool {
    gap.iter()
        .all(|byte| byte.is_ascii_whitespace() || b"\\nr".contains(byte))
}
