//! Reads the few keys of a git config file that name other control files.

/// Each `(section, key, value)`, with the names in lower case and no subsection.
pub fn entries(text: &str) -> Vec<(String, String, String)> {
    let joined = text.replace("\r\n", "\n").replace("\\\n", "");
    let mut section = String::new();
    let mut entries = Vec::new();
    for line in joined.trim_start_matches('\u{feff}').lines() {
        let mut line = line.trim();
        if let Some(header) = line.strip_prefix('[') {
            let name = header.split(|c: char| !c.is_ascii_alphanumeric()).next();
            section = name.unwrap_or_default().to_ascii_lowercase();
            line = after_header(header);
        }
        if let Some((key, raw)) = line.split_once('=') {
            entries.push((
                section.clone(),
                key.trim().to_ascii_lowercase(),
                value(raw.trim()),
            ));
        }
    }
    entries
}

/// A key may follow on the header's line, and a quoted subsection may hold a bracket.
fn after_header(header: &str) -> &str {
    let mut quoted = false;
    let closes = |c| {
        quoted ^= c == '"';
        c == ']' && !quoted
    };
    header.split_once(closes).map_or("", |(_, rest)| rest)
}

fn value(raw: &str) -> String {
    let (mut value, mut quoted, mut kept) = (String::new(), false, 0);
    let mut characters = raw.chars();
    while let Some(character) = characters.next() {
        match character {
            '"' => quoted = !quoted,
            '#' | ';' if !quoted => break,
            '\\' => value.extend(characters.next().map(|escaped| match escaped {
                'n' => '\n',
                't' => '\t',
                other => other,
            })),
            other => value.push(other),
        }
        if quoted || !character.is_whitespace() {
            kept = value.len();
        }
    }
    value.truncate(kept);
    value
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

    proptest::proptest! {
        #[test]
        fn never_panics(text in r#"[\[\]"\\=#; \na-cé]{0,60}"#) {
            proptest::prop_assert!(entries(&text).len() <= text.lines().count());
        }
    }
}
