//! Reads the few keys of a git config file that name other control files.

use std::iter::{self, Peekable};
use std::path::{Path, PathBuf};
use std::str::Chars;

type Text<'a> = Peekable<Chars<'a>>;

/// Each `(section, key, value)`, with the names in lower case and no subsection.
/// Where git would give up, this reads on.
pub fn entries(text: &str) -> Vec<(String, String, String)> {
    let text = text.replace("\r\n", "\n");
    let mut rest = text.chars().peekable();
    let (mut section, mut entries) = (String::new(), Vec::new());
    while let Some(next) = rest.peek() {
        match next {
            '#' | ';' => skip_line(&mut rest),
            '[' => section = header(&mut rest),
            'a'..='z' | 'A'..='Z' => {
                let key = name(&mut rest);
                while rest.next_if(|c| matches!(c, ' ' | '\t')).is_some() {}
                if rest.next_if_eq(&'=').is_some() {
                    entries.push((section.clone(), key, value(&mut rest)));
                }
            }
            _ => drop(rest.next()),
        }
    }
    entries
}

/// Where a path in git's config may lead from `base`. `~` is the home of whoever runs git, so it
/// is tried as each directory above.
pub fn configured_places(base: &Path, value: &str) -> Vec<PathBuf> {
    match value.split_once('/') {
        Some((home, rest)) if home.starts_with('~') => base
            .ancestors()
            .skip(1)
            .map(|home| home.join(rest))
            .collect(),
        _ => vec![base.join(value)],
    }
}

fn skip_line(rest: &mut Text) {
    while rest.next_if(|c| *c != '\n').is_some() {}
}

fn name(rest: &mut Text) -> String {
    iter::from_fn(|| rest.next_if(|c| c.is_ascii_alphanumeric() || *c == '-'))
        .map(|c| c.to_ascii_lowercase())
        .collect()
}

/// A quoted subsection may hold a bracket, and an escaped quote.
fn header(rest: &mut Text) -> String {
    rest.next();
    let (section, mut quoted) = (name(rest), false);
    while let Some(character) = rest.next_if(|c| *c != '\n') {
        match character {
            '"' => quoted = !quoted,
            '\\' if quoted => drop(rest.next()),
            ']' if !quoted => break,
            _ => {}
        }
    }
    section
}

fn value(rest: &mut Text) -> String {
    let (mut value, mut spaces, mut quoted) = (String::new(), String::new(), false);
    while let Some(character) = rest.next_if(|c| *c != '\n') {
        match character {
            '#' | ';' if !quoted => skip_line(rest),
            // They count only between other characters.
            ' ' | '\t' | '\r' if !quoted => spaces.extend((!value.is_empty()).then_some(character)),
            _ => {
                value.extend(spaces.drain(..));
                match character {
                    '"' => quoted = !quoted,
                    '\\' => value.extend(rest.next().and_then(unescaped)),
                    other => value.push(other),
                }
            }
        }
    }
    // To git, a value also ends at a NUL.
    value.truncate(value.find('\0').unwrap_or(value.len()));
    value
}

/// None for the end of a line, where the value goes on.
fn unescaped(character: char) -> Option<char> {
    match character {
        '\n' => None,
        'n' => Some('\n'),
        't' => Some('\t'),
        'b' => Some('\x08'),
        other => Some(other),
    }
}

#[cfg(test)]
mod tests {
    use super::entries;

    #[test]
    fn reads_what_git_reads() {
        let text = "\u{feff}[Core]\r\n\tHooksPath = \"my hooks \" # why\r\n\
                    [includeIf \"gitdir:a]b\"] path = ../ex\\\ntra ; note\n";
        let found: Vec<String> = entries(text)
            .iter()
            .map(|(s, k, v)| format!("{s}.{k}={v}"))
            .collect();
        assert_eq!(
            found,
            ["core.hookspath=my hooks ", "includeif.path=../extra"]
        );
    }

    #[test]
    fn nothing_before_a_key_hides_it() {
        for before in [
            "[core]\n# note \\\n",
            "[core]\na = b # note \\\n",
            "[core]\na = b\\\\\n",
            "[a][core]",
            r#"[core "a\"]"]"#,
        ] {
            let last = entries(&format!("{before} hooksPath = x")).pop();
            let expected = ("core".into(), "hookspath".into(), "x".into());
            assert_eq!(last, Some(expected), "{before}");
        }
    }

    proptest::proptest! {
        #[test]
        fn never_panics(text in r#"[\[\]"\\=#; \na-cé]{0,60}"#) {
            proptest::prop_assert!(entries(&text).len() <= text.lines().count());
        }
    }
}
