//! Scans one file, and puts it in the snapshot: whole, redacted or not at all.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::{Mutex, PoisonError};

use memchr::memchr;
use rustix::buffer::spare_capacity;
use rustix::fs::Stat;

use super::MAX_TEXT_BYTES;
use super::listing::{Entry, reason_for};
use crate::protect::secrets::Masker;
use crate::protect::secrets::detect;
use crate::protect::secrets::findings::Span;
use crate::protect::secrets::format::{self, Syntax};
use crate::protect::secrets::known::{self, Known};
use crate::protect::secrets::report::{HiddenFile, Reason, RedactedFile, Report};
use crate::protect::secrets::snapshot::Snapshot;
use crate::protect::secrets::values::{self, Care};
use crate::support::files::tree::Tree;

/// As for git, a file is binary if a NUL comes this early.
const SNIFFED: usize = 8000;
/// A file up to this size is read in one call, before anything is known about it.
const SMALL: usize = 64 << 10;
/// Larger files take turns in one buffer, so that memory does not grow with the number of threads.
const LARGE: usize = 2 << 20;

pub struct Shared<'a> {
    pub masker: &'a Masker,
    pub project: &'a Tree,
    pub snapshot: Option<&'a Snapshot<'a>>,
    pub known: Option<Known>,
    pub large_buffer: Mutex<Vec<u8>>,
}

#[derive(Default)]
pub struct Outcome {
    pub report: Report,
    /// Secrets worth looking for in other files.
    pub distinctive: BTreeSet<Vec<u8>>,
}

impl Outcome {
    pub fn absorb(&mut self, mut other: Outcome) {
        self.report.files += other.report.files;
        self.report.binaries += other.report.binaries;
        self.report.redacted.append(&mut other.report.redacted);
        self.report.hidden.append(&mut other.report.hidden);
        self.distinctive.append(&mut other.distinctive);
    }
}

enum Verdict {
    Unscanned,
    Clean,
    Redact(Vec<Span>),
    Hide(Reason),
}

pub struct Worker<'a> {
    shared: &'a Shared<'a>,
    buffer: Vec<u8>,
    pub outcome: Outcome,
}

impl<'a> Worker<'a> {
    pub fn new(shared: &'a Shared<'a>) -> Worker<'a> {
        Worker {
            shared,
            buffer: Vec::new(),
            outcome: Outcome::default(),
        }
    }

    /// Fails only if the snapshot cannot be written; a file that cannot be read is hidden.
    pub fn scan(&mut self, entry: &Entry) -> io::Result<()> {
        self.outcome.report.files += 1;
        let (file, stat) = match self.shared.project.open_file(&entry.path) {
            Ok(opened) => opened,
            Err(error) => {
                self.hide(entry, reason_for(error));
                return Ok(());
            }
        };
        if stat.st_size as usize > LARGE {
            let mut buffer = self
                .shared
                .large_buffer
                .lock()
                .unwrap_or_else(PoisonError::into_inner);
            return self.scan_open(entry, &file, &stat, &mut buffer);
        }
        let mut buffer = std::mem::take(&mut self.buffer);
        let scanned = self.scan_open(entry, &file, &stat, &mut buffer);
        self.buffer = buffer;
        scanned
    }

    fn scan_open(
        &mut self,
        entry: &Entry,
        file: &File,
        stat: &Stat,
        text: &mut Vec<u8>,
    ) -> io::Result<()> {
        let snapshot = self.shared.snapshot;
        let path = &entry.path;
        match self.judge(entry, file, stat.st_size as usize, text) {
            Ok(Verdict::Unscanned) => {
                self.outcome.report.binaries += usize::from(!entry.allowed);
                snapshot.map_or(Ok(()), |snapshot| snapshot.unscanned(path, file, stat))
            }
            Ok(Verdict::Clean) => {
                snapshot.map_or(Ok(()), |snapshot| snapshot.scanned(path, file, text, stat))
            }
            Ok(Verdict::Redact(spans)) => {
                if entry.format.care == Care::Eager && !format::is_template(path) {
                    let secrets = spans.iter().map(|span| &text[span.range.clone()]);
                    let distinctive = secrets.filter(|secret| {
                        known::LENGTHS.contains(&secret.len()) && values::could_be_password(secret)
                    });
                    self.outcome
                        .distinctive
                        .extend(distinctive.map(<[u8]>::to_vec));
                }
                let (redacted, secrets) = self.shared.masker.redact(text, &spans);
                self.outcome.report.redacted.push(RedactedFile {
                    path: path.into(),
                    secrets,
                });
                snapshot.map_or(Ok(()), |snapshot| snapshot.redacted(path, &redacted, stat))
            }
            Ok(Verdict::Hide(reason)) => {
                self.hide(entry, Some(reason));
                Ok(())
            }
            Err(error) => {
                self.hide(entry, reason_for(error));
                Ok(())
            }
        }
    }

    /// Leaves the file's contents in `text`, if the verdict needs them.
    fn judge(
        &self,
        entry: &Entry,
        file: &File,
        size: usize,
        text: &mut Vec<u8>,
    ) -> io::Result<Verdict> {
        if entry.allowed {
            return Ok(Verdict::Unscanned);
        }
        if format::is_key_store(&entry.path) {
            return Ok(Verdict::Hide(Reason::KeyStore));
        }
        text.clear();
        let mut sniffed;
        let head = if size <= SMALL {
            read_up_to(file, size, text)?;
            &text[..text.len().min(SNIFFED)]
        } else {
            sniffed = [0; SNIFFED];
            file.read_exact_at(&mut sniffed, 0)?;
            &sniffed
        };
        let is_utf16 = matches!(head, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]);
        let is_binary = !is_utf16 && memchr(0, head).is_some();
        if is_binary && (entry.format.care == Care::Eager || entry.format.syntax == Syntax::Bare) {
            return Ok(Verdict::Hide(Reason::NotText));
        }
        if is_binary && entry.format.syntax == Syntax::Text {
            return Ok(Verdict::Unscanned);
        }
        if size > MAX_TEXT_BYTES {
            return Ok(Verdict::Hide(Reason::TooLarge));
        }
        read_up_to(file, size, text)?;

        let find = |text: &[u8]| detect::in_file(text, entry.format, self.shared.known.as_ref());
        let spans = if is_utf16 {
            // Without its NULs, the ASCII in UTF-16 reads as ASCII.
            find(
                &text[2..]
                    .iter()
                    .copied()
                    .filter(|&byte| byte != 0)
                    .collect::<Vec<_>>(),
            )
        } else {
            find(text)
        };
        Ok(match spans {
            None => Verdict::Hide(Reason::TooManySecrets),
            Some(spans) if spans.is_empty() => Verdict::Clean,
            Some(_) if is_utf16 || is_binary => Verdict::Hide(Reason::NotText),
            Some(spans) => Verdict::Redact(spans),
        })
    }

    fn hide(&mut self, entry: &Entry, reason: Option<Reason>) {
        let hidden = reason.map(|reason| HiddenFile {
            path: entry.path.clone().into(),
            reason,
        });
        self.outcome.report.hidden.extend(hidden);
    }
}

/// Reads on until `text` has at least `length` bytes, or the file ends.
fn read_up_to(file: &File, length: usize, text: &mut Vec<u8>) -> io::Result<()> {
    text.reserve_exact(length.saturating_sub(text.len()));
    while text.len() < length && rustix::io::read(file, spare_capacity(text))? > 0 {}
    Ok(())
}
