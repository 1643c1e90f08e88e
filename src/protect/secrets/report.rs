//! What a scan hid: names and places, never values.

use std::ffi::OsString;
use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::MAX_TEXT_BYTES;
use crate::support::escape::quoted;

/// How many files a notice names, and how many secrets a line of the report does.
const NAMED: usize = 5;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    /// How many regular files there were.
    pub files: usize,
    /// How many of them were binary, and so passed unscanned.
    pub binaries: usize,
    /// In order of path.
    pub redacted: Vec<RedactedFile>,
    /// Left out of the snapshot; in order of path.
    pub hidden: Vec<HiddenFile>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RedactedFile {
    pub path: OsString,
    pub secrets: Vec<Redaction>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Redaction {
    /// Where the secret is in the real file.
    pub range: Range<usize>,
    pub placeholder: String,
    /// Whether quotes were put round the placeholder.
    pub quoted: bool,
    /// The setting's name, or the kind of secret.
    pub label: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HiddenFile {
    pub path: OsString,
    pub reason: Reason,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reason {
    GitDirectory,
    KeyStore,
    /// Holds a secret, or probably does, in a form that a placeholder would damage.
    NotText,
    TooLarge,
    TooManySecrets,
    Special,
    MountPoint,
    Unreadable(String),
}

impl Redaction {
    /// The redacted form of the real `text`, unless the redactions do not fit it.
    pub fn apply_all(redactions: &[Redaction], text: &[u8]) -> Option<Vec<u8>> {
        let mut redacted = Vec::with_capacity(text.len());
        let mut at = 0;
        for redaction in redactions {
            redacted.extend(text.get(at..redaction.range.start)?);
            let quote = redaction.quoted.then_some(b'"');
            redacted.extend(
                quote
                    .into_iter()
                    .chain(redaction.placeholder.bytes())
                    .chain(quote),
            );
            at = redaction.range.end;
        }
        redacted.extend(text.get(at..)?);
        Some(redacted)
    }
}

impl Report {
    /// A line for each file that was redacted or hidden.
    pub fn lines(&self) -> Vec<String> {
        let redacted = self.redacted.iter().map(|file| {
            let mut labels: Vec<_> = file
                .secrets
                .iter()
                .map(|secret| quoted(&secret.label))
                .collect();
            labels.dedup();
            format!("redacted  {}: {}", quoted(&file.path), labels.join(", "))
        });
        let hidden = self
            .hidden
            .iter()
            .map(|file| format!("hidden    {}: {}", quoted(&file.path), file.reason));
        redacted.chain(hidden).collect()
    }

    /// At most two lines. Files that could not be scanned are named even without `verbose`.
    pub fn notices(&self, verbose: bool) -> Vec<String> {
        let mut notices = Vec::new();
        if verbose && !self.redacted.is_empty() {
            let files = self.redacted.iter().map(|file| quoted(&file.path));
            notices.push(format!("secrets redacted in {}", first_few(files)));
        }
        let unscanned = |file: &&HiddenFile| {
            matches!(
                file.reason,
                Reason::TooLarge | Reason::TooManySecrets | Reason::Unreadable(_)
            )
        };
        let hidden = self.hidden.iter().filter(|file| verbose || unscanned(file));
        let hidden =
            first_few(hidden.map(|file| format!("{} ({})", quoted(&file.path), file.reason)));
        if !hidden.is_empty() {
            notices.push(format!("hidden from the container: {hidden}"));
        }
        notices
    }
}

fn first_few(mut names: impl Iterator<Item = String>) -> String {
    let first = names.by_ref().take(NAMED).collect::<Vec<_>>().join(", ");
    match names.count() {
        0 => first,
        more => format!("{first} and {more} more, which `construct-runc scan` lists"),
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Reason::GitDirectory => f.write_str("git's history"),
            Reason::KeyStore => f.write_str("a key store"),
            Reason::NotText => f.write_str("may hold secrets, and is binary or UTF-16"),
            Reason::TooLarge => write!(f, "text of more than {} MiB", MAX_TEXT_BYTES >> 20),
            Reason::TooManySecrets => f.write_str("holds too many secrets to redact"),
            Reason::Special => f.write_str("a socket, pipe or device"),
            Reason::MountPoint => f.write_str("a mount point"),
            Reason::Unreadable(cause) => write!(f, "cannot be read: {cause}"),
        }
    }
}
