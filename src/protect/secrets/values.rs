//! Whether a value is a secret, given its name and the kind of file that holds it.

use memchr::memmem;

use super::PLACEHOLDER;
use super::names::Strength;

/// How readily a value is taken for a secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Care {
    /// The place exists to hold secrets: `.env`, the environment.
    Eager,
    /// Ordinary configuration.
    Normal,
    /// Secret words are mostly something else here: package names, translations, shell code.
    Wary,
}

pub fn is_secret(name: Strength, care: Care, value: &[u8]) -> bool {
    use {Care::*, Strength::*};
    match (name, care) {
        (Harmless, _) | (Unknown, Normal | Wary) | (Faint | Key, Wary) => false,
        _ if is_stand_in(value) => false,
        (Strong, Eager | Normal) => true,
        _ if is_location(value) => false,
        (Weak | Key, Eager) => value.len() > 5 || !value.iter().all(u8::is_ascii_digit),
        (Strong, Wary) | (Weak, Normal) | (Faint, Eager) => could_be_password(value),
        (Unknown, Eager) | (Faint | Key, Normal) | (Weak, Wary) => looks_random(value),
    }
}

/// Nothing, a switch, or a reference to a value kept elsewhere.
#[rustfmt::skip]
pub fn is_stand_in(value: &[u8]) -> bool {
    let value = value.trim_ascii();
    let is_variable = |name: &[u8]| {
        name.first().is_some_and(u8::is_ascii_uppercase)
            && name.iter().all(|byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_'))
    };
    match value {
        [] | [b'~' | b'0' | b'1' | b'*'] => true,
        [b'$', b'{', .., b'}'] | [b'$', b'(', .., b')'] | [b'{', b'{', .., b'}', b'}']
        | [b'<', .., b'>'] | [b'%', b'(', .., b')', b's'] | [b'%', b'e', b'n', b'v', b'(', .., b'%'] => true,
        [b'$', name @ ..] | [b'%', name @ .., b'%'] if is_variable(name) => true,
        _ if value.len() <= 9 => matches!(&value.to_ascii_lowercase()[..],
            b"true" | b"false" | b"yes" | b"no" | b"on" | b"off" | b"null" | b"none" | b"nil"
            | b"undefined" | b"inherit" | b"required" | b"optional" | b"string"),
        [b'a', b'r', b'n', b':', ..] => true,
        _ => is_placeholder(value) || memmem::find(value, b"${{").is_some(),
    }
}

fn is_placeholder(value: &[u8]) -> bool {
    value
        .strip_prefix(PLACEHOLDER.as_bytes())
        .is_some_and(|hash| hash.is_empty() || (hash.len() == 17 && hash[0] == b'_'))
}

/// A path or a URL: where a secret is, and not the secret.
fn is_location(value: &[u8]) -> bool {
    match value {
        // Base64 can begin with a slash.
        [b'/', rest @ ..] => !looks_random(rest),
        [b'.' | b'~', b'/', ..] | [b'.', b'.', b'/', ..] => true,
        _ => value.starts_with(b"http://") || value.starts_with(b"https://"),
    }
}

/// One word, and not one that a programmer would use as an identifier or a version.
pub fn could_be_password(value: &[u8]) -> bool {
    let word = without_scheme(value);
    let has = |class: fn(&u8) -> bool| word.iter().any(class);
    let is_version = matches!(word, [b'^' | b'~' | b'>' | b'=', b'0'..=b'9' | b'=', ..])
        || matches!(
            word,
            [b'0'..=b'9', b'.', ..] | [b'0'..=b'9', b'0'..=b'9', b'.', ..]
        );
    word.len() >= 8
        && !is_version
        && word.iter().all(u8::is_ascii_graphic)
        && has(u8::is_ascii_alphabetic)
        && (has(u8::is_ascii_digit) || changes_of_class(word) >= 8)
}

/// The credential in an `Authorization` header.
fn without_scheme(value: &[u8]) -> &[u8] {
    value
        .strip_prefix(b"Bearer ")
        .or_else(|| value.strip_prefix(b"Basic "))
        .unwrap_or(value)
}

/// Long hexadecimal, or base64 whose letters and digits alternate as no words do.
fn looks_random(value: &[u8]) -> bool {
    let word = without_scheme(value);
    let is_base64 = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/=_-".contains(byte);
    if word.len() < 20 || !word.iter().all(is_base64) || !word.iter().any(u8::is_ascii_digit) {
        return false;
    }
    if word.iter().all(u8::is_ascii_hexdigit) {
        return word.len() >= 32;
    }
    changes_of_class(word) * 4 >= word.len()
}

/// How often a letter meets a digit, or a capital follows a small letter.
fn changes_of_class(word: &[u8]) -> usize {
    let changes = |a: u8, b: u8| {
        a.is_ascii_alphanumeric()
            && b.is_ascii_alphanumeric()
            && (a.is_ascii_digit() != b.is_ascii_digit()
                || (a.is_ascii_lowercase() && b.is_ascii_uppercase()))
    };
    word.windows(2)
        .filter(|pair| changes(pair[0], pair[1]))
        .count()
}
