//! Shows a stranger's bytes on a terminal as text, and as nothing more.

use std::ffi::OsStr;
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;

/// A message on one line, in which a name from an image or a project can neither forge a line nor
/// drive the terminal.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if is_dangerous(character) {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}

/// A name on one line: as it is if that is safe, else quoted and escaped as git does it.
pub fn quoted(name: impl AsRef<OsStr>) -> String {
    let name = name.as_ref().as_bytes();
    let escaped = escape(name, |c| is_dangerous(c) || matches!(c, '"' | '\\'));
    if escaped.as_bytes() == name {
        escaped
    } else {
        format!("\"{escaped}\"")
    }
}

/// A line of a file, which keeps its tabs and its line ending.
pub fn printable_line(line: &[u8]) -> String {
    let ending = match line {
        [.., b'\r', b'\n'] => "\r\n",
        [.., b'\n'] => "\n",
        _ => "",
    };
    escape(&line[..line.len() - ending.len()], |c| {
        c != '\t' && is_dangerous(c)
    }) + ending
}

/// Control characters, and those that reorder the text around them.
fn is_dangerous(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escape(bytes: &[u8], needs_escape: impl Fn(char) -> bool) -> String {
    let mut text = String::with_capacity(bytes.len());
    let octal = |text: &mut String, bytes: &[u8]| {
        for byte in bytes {
            let _ = write!(text, "\\{byte:03o}");
        }
    };
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            match c {
                _ if !needs_escape(c) => text.push(c),
                '"' | '\\' | '\n' | '\t' | '\r' => text.extend(c.escape_default()),
                _ => octal(&mut text, c.encode_utf8(&mut [0; 4]).as_bytes()),
            }
        }
        octal(&mut text, chunk.invalid());
    }
    text
}

/// One word for a POSIX shell.
pub fn shell_word(word: &str) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"/._-=,:+@".contains(&byte);
    if word.bytes().all(is_plain) {
        return word.into();
    }
    format!("'{}'", word.replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_reorders_the_text_round_it() {
        assert_eq!(printable("é\u{202e}\n"), "é\\u{202e}\\n");
        assert_eq!(quoted("é\u{202e}\n"), r#""é\342\200\256\n""#);
    }
}
