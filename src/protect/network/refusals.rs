//! The log of refused names and addresses: one line for each, with a count that is updated in place.

use std::collections::HashMap;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::Answer;
use crate::plan::Remedy;

const HEADER: &str = "construct-runc network refusals, version 1\n";
const MAX_ENTRIES: usize = 1_000;
const COUNT_WIDTH: usize = 20;

#[derive(Clone, Debug, PartialEq, Serialize, serde::Deserialize)]
pub struct Refusal {
    /// A name, or `ADDRESS:PORT/PROTOCOL`.
    pub what: String,
    pub count: u64,
    /// The rule that refused it, as a phrase.
    pub rule: String,
    /// The entry that would allow it. What a block list names has none.
    pub remedy: Option<Remedy>,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Subject {
    what: String,
    rule: String,
    remedy: Option<Remedy>,
}

struct Tally {
    offset: u64,
    count: u64,
}

/// What was refused, in the order of first refusal. No log means no refusals.
pub fn refusals(refusal_log: &Path) -> Result<Vec<Refusal>> {
    let context = || format!("read {}", refusal_log.display());
    let text = match fs::read_to_string(refusal_log) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        other => other.with_context(context)?,
    };
    let refusal = |(subject, tally): (Subject, Tally)| Refusal {
        what: subject.what,
        count: tally.count,
        rule: subject.rule,
        remedy: subject.remedy,
    };
    let (entries, _) = parse(&text).with_context(context)?;
    Ok(entries.into_iter().map(refusal).collect())
}

/// The entries, and where the last whole one ends.
fn parse(text: &str) -> Result<(Vec<(Subject, Tally)>, u64)> {
    let mut entries = Vec::new();
    let mut offset = HEADER.len() as u64;
    if text.is_empty() {
        return Ok((entries, offset));
    }
    let body = text
        .strip_prefix(HEADER)
        .context("not a log of network refusals that this version understands")?;
    // A line without its end is still being written.
    for line in body
        .split_inclusive('\n')
        .filter(|line| line.ends_with('\n'))
    {
        let (count, subject) = line
            .split_at_checked(COUNT_WIDTH)
            .context("a line is damaged")?;
        let count = count.trim().parse().context("a count is damaged")?;
        entries.push((serde_json::from_str(subject)?, Tally { offset, count }));
        offset += line.len() as u64;
    }
    Ok((entries, offset))
}

pub struct Log {
    file: File,
    entries: HashMap<Subject, Tally>,
    end: u64,
}

impl Log {
    /// Continues the log, as a restarted container has the same one.
    pub fn open(path: &Path) -> Result<Self> {
        let open = || -> Result<Self> {
            if let Some(directory) = path.parent() {
                fs::create_dir_all(directory)?;
            }
            let mut file = OpenOptions::new()
                .read(true)
                .write(true)
                .create(true)
                .truncate(false)
                .mode(0o600)
                .custom_flags(libc::O_NOFOLLOW)
                .open(path)?;
            let mut text = String::new();
            file.read_to_string(&mut text)?;
            let (entries, end) = parse(&text)?;
            file.write_all_at(HEADER.as_bytes(), 0)?;
            let entries = entries.into_iter().collect();
            Ok(Self { file, entries, end })
        };
        open().with_context(|| format!("open {}", path.display()))
    }

    pub fn record(&mut self, what: String, answer: Answer) -> Result<()> {
        let mut subject = Subject {
            what,
            rule: answer.rule,
            remedy: answer.remedy,
        };
        if self.entries.len() >= MAX_ENTRIES && !self.entries.contains_key(&subject) {
            subject = Subject {
                what: "other names and addresses".into(),
                rule: format!("the log keeps the first {MAX_ENTRIES}"),
                remedy: None,
            };
        }
        if let Some(tally) = self.entries.get_mut(&subject) {
            tally.count = tally.count.saturating_add(1);
            let count = format!("{:<COUNT_WIDTH$}", tally.count);
            return Ok(self.file.write_all_at(count.as_bytes(), tally.offset)?);
        }
        let line = format!("{:<COUNT_WIDTH$}{}\n", 1, serde_json::to_string(&subject)?);
        self.file.write_all_at(line.as_bytes(), self.end)?;
        let offset = self.end;
        self.entries.insert(subject, Tally { offset, count: 1 });
        self.end += line.len() as u64;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refuse(log: &mut Log, name: &str) {
        let answer = Answer::refuse("a rule", Some(crate::plan::Key::AllowedDomains.to(name)));
        log.record(name.into(), answer).unwrap();
    }

    #[test]
    fn counts_continue_across_a_restart_and_text_stays_text() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("log");
        assert_eq!(refusals(&path).unwrap(), []);
        for _ in 0..2 {
            let mut log = Log::open(&path).unwrap();
            for name in ["a.test", "b\n\"c", "a.test"] {
                refuse(&mut log, name);
            }
        }
        let found: Vec<_> = refusals(&path)
            .unwrap()
            .into_iter()
            .map(|r| (r.what, r.count))
            .collect();
        assert_eq!(found, [("a.test".into(), 4), ("b\n\"c".into(), 2)]);
    }

    #[test]
    fn the_log_is_bounded_and_still_counts() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("log");
        let mut log = Log::open(&path).unwrap();
        for n in (0..MAX_ENTRIES + 50).chain([0]) {
            refuse(&mut log, &format!("n{n}.test"));
        }
        let found = refusals(&path).unwrap();
        assert_eq!(found.len(), MAX_ENTRIES + 1);
        assert_eq!((found[0].count, found[MAX_ENTRIES].count), (2, 50));
    }

    #[test]
    fn another_version_is_refused() {
        let error = parse("construct-runc network refusals, version 2\n")
            .err()
            .unwrap();
        assert!(error.to_string().contains("this version"));
    }
}
