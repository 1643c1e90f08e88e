//! Finds secrets in a project's files and in the environment, and replaces them with placeholders.

mod detect;
mod findings;
mod flow;
mod format;
mod inline;
mod known;
mod lines;
mod names;
mod progress;
mod report;
pub mod rule;
mod scan;
mod snapshot;
pub mod summary;
mod tokens;
mod values;

use std::hash::Hasher;

use anyhow::{Context, Result};
use globset::{Glob, GlobSet, GlobSetBuilder};
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use rustix::rand::{GetRandomFlags, getrandom};
use siphasher::sip::SipHasher24;

use findings::Span;
use names::Strength;
use values::Care;

pub use crate::plan::secrets::{MaskStyle, Masker, Options};
pub use detect::in_file;
pub use format::{Format, is_key_store};
pub use report::{Reason, Redaction, Report};
pub use scan::{MAX_TEXT_BYTES, Scan};

/// How every placeholder begins.
pub const PLACEHOLDER: &str = "CONSTRUCT_REDACTED";

impl Masker {
    pub fn new(options: Options) -> Result<Masker> {
        let mut key = [0; 16];
        getrandom(&mut key, GetRandomFlags::empty()).context("make a key for hiding secrets")?;
        let masker = Masker { options, key };
        masker.denied()?;
        masker.allowed()?;
        masker.passthrough()?;
        Ok(masker)
    }

    /// Masks the secrets in `NAME=VALUE` entries, and returns the names of those that had any.
    pub fn mask_env(&self, env: &mut [String]) -> Vec<String> {
        // `new` has checked the globs; a damaged copy lets nothing through.
        let passthrough = self.passthrough().unwrap_or_default();
        let mut masked = Vec::new();
        for entry in env {
            let Some((name, value)) = entry.split_once('=') else {
                continue;
            };
            if passthrough.is_match(name) {
                continue;
            }
            let value = value.as_bytes();
            let strength = Strength::of(name.as_bytes());
            let spans = (!values::is_secret(strength, Care::Eager, value))
                .then(|| detect::in_variable(value))
                .flatten()
                .unwrap_or_else(|| vec![Span::new(0..value.len(), "")]);
            if !spans.is_empty() {
                let (text, _) = self.redact(value, &spans);
                masked.push(name.to_owned());
                *entry = format!("{name}={}", String::from_utf8_lossy(&text));
            }
        }
        masked
    }

    /// `text` with each of `spans`, which are in order and apart, replaced.
    pub fn redact(&self, text: &[u8], spans: &[Span]) -> (Vec<u8>, Vec<Redaction>) {
        let redactions: Vec<_> = spans
            .iter()
            .map(|span| Redaction {
                range: span.range.clone(),
                placeholder: self.placeholder(&text[span.range.clone()]),
                quoted: span.needs_quotes,
                label: span.label(text, spans),
            })
            .collect();
        let redacted = Redaction::apply_all(&redactions, text).unwrap_or_default();
        (redacted, redactions)
    }

    fn placeholder(&self, secret: &[u8]) -> String {
        match self.options.mask_style {
            MaskStyle::Fixed => PLACEHOLDER.to_owned(),
            MaskStyle::Hash => {
                let mut hasher = SipHasher24::new_with_key(&self.key);
                hasher.write(secret);
                format!("{PLACEHOLDER}_{:016X}", hasher.finish())
            }
        }
    }

    fn denied(&self) -> Result<Gitignore> {
        path_patterns(&self.options.deny_paths).context("hide_secrets_deny_paths")
    }

    fn allowed(&self) -> Result<Gitignore> {
        path_patterns(&self.options.allow_paths).context("hide_secrets_allow_paths")
    }

    fn passthrough(&self) -> Result<GlobSet> {
        let mut set = GlobSetBuilder::new();
        for name in &self.options.passthrough_vars {
            set.add(Glob::new(name).context("hide_secrets_passthrough_vars")?);
        }
        set.build().context("hide_secrets_passthrough_vars")
    }
}

fn path_patterns(patterns: &[String]) -> Result<Gitignore> {
    let mut builder = GitignoreBuilder::new(".");
    builder.allow_unclosed_class(false);
    for pattern in patterns {
        // `.gitignore` spells `./a` as `/a`, and takes `#a#` for a comment.
        let line = match pattern.as_bytes() {
            [b'.', b'/', ..] => pattern[1..].to_owned(),
            [b'#', ..] => format!("\\{pattern}"),
            _ => pattern.clone(),
        };
        builder.add_line(None, &line)?;
    }
    Ok(builder.build()?)
}
