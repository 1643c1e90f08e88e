//! The finders of secrets, and the redaction of what they find.

use std::path::Path;
use std::sync::LazyLock;

use construct_runc::tested::secrets::{self, Format, Masker, Options};

static MASKER: LazyLock<Masker> = LazyLock::new(|| Masker::new(Options::default()).unwrap());

/// Made up, and in two parts so that this file holds none.
const TOKEN: [&str; 2] = ["ghp", "_aZ3kQ7mX2pL5vB4nT6wRcaZ3kQ7mX2pL5vB4"];

pub fn examples() -> Vec<Vec<u8>> {
    let line = "aZ3kQ7mX2pL5vB4nT6wRc".repeat(3);
    let key = format!(
        "a.py\n'-----BEGIN {0} KEY-----\\n{line}A\\n' + 'AAAA'\n-----END",
        "PRIVATE"
    );
    super::texts(&[
        ".env\nexport API_KEY=\"a\\\"b\" # c\n# PASSWORD=${A:-b}\nURL=db://a:p@ss@h\nT_TOKEN=one\\\ntwo",
        "a.json\n{\"password\": \"a\\\"b\", \"env\": [{\"name\": \"API_KEY\", \"value\": 12345}], \"u\": \"x://a:b\\/c@d?pwd=e\"}",
        "a.yaml\nkind: Secret\ndata:\n  a: |\n    b\nsecrets:\n  - &x !!str 'c''d'\nx: {password: [e, f]}",
        "a.toml\n[secrets]\npassword = '''a\nb''' # api_key = \"c\"\nx = { secret = 1234, y = [\"d\"] }",
        "a.ini\n[a]\nrequirepass b\npassword: c\n  d ; e",
        "a.xml\n<a password=\"b\"><secret> c </secret><add key=\"password\" value=\"d\"/></a>",
        "a.sh\nrun --password='a1b2c3d4e5' TOKEN=$b",
        ".netrc\nmachine a login b password \"c d\"",
        ".pgpass\na:1:b\\::c:d",
        "secrets/db\nhunter2",
        &key,
    ])
}

fn redact(name: &str, text: &[u8]) -> Option<Vec<u8>> {
    let spans = secrets::in_file(text, Format::of(Path::new(name)), None)?;
    assert!(spans.iter().all(|span| !span.range.is_empty()));
    assert!(spans.is_sorted_by(|a, b| a.range.end <= b.range.start));
    Some(MASKER.redact(text, &spans).0)
}

/// The first line of the input is the name of a file, and the rest is its content.
pub fn check(input: &[u8]) -> bool {
    let mut parts = input.splitn(2, |&byte| byte == b'\n');
    let name = String::from_utf8_lossy(parts.next().unwrap_or_default());
    let text = parts.next().unwrap_or_default();
    let Some(redacted) = redact(&name, text) else {
        return false;
    };

    // A program can still read its config.
    let parses = |text: &[u8]| match &*name {
        "a.json" => serde_json::from_slice::<serde_json::Map<_, _>>(text).is_ok(),
        "a.toml" => toml::from_slice::<toml::Table>(text).is_ok(),
        _ => false,
    };
    assert!(
        !parses(text) || parses(&redacted),
        "{}",
        redacted.escape_ascii()
    );

    // Nothing shelters a secret that comes after it.
    let token = TOKEN.concat();
    for (name, line) in [(&*name, &*token), (".env", "PASSWORD=last")] {
        let redacted = redact(name, &[text, b"\n", line.as_bytes()].concat());
        assert!(
            !redacted
                .unwrap_or_default()
                .ends_with(&line.as_bytes()[line.len() - 4..]),
            "{line}"
        );
    }
    let mut env = [format!("A={} {token}", String::from_utf8_lossy(text))];
    MASKER.mask_env(&mut env);
    assert!(env[0].starts_with("A=") && !env[0].ends_with(&token));
    redacted != text
}
