//! Docker has no drop-in files, so daemon.json itself is edited.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::text::TextFile;
use super::{Config, Edits, NAMES, Runtime, Site, json};

const RUNTIMES: &str = "runtimes";
/// Docker takes annotations only from the user, never from the image.
const ARGUMENTS: &str = r#"["--set", "trust_annotations=true"]"#;

pub struct Docker {
    file: TextFile,
    text: String,
    settings: Value,
}

impl Docker {
    pub fn load(site: &Site) -> Result<Self> {
        let file = TextFile::load(site, &site.config)?;
        let is_blank = file.text.trim().is_empty();
        let text = if is_blank {
            "{}\n".into()
        } else {
            file.text.clone()
        };
        let settings = serde_json::from_str(&text).with_context(|| file.is_invalid())?;
        json::has(&text, &[], RUNTIMES).with_context(|| file.is_invalid())?;
        Ok(Self {
            file,
            text,
            settings,
        })
    }

    fn with(&self, runtimes: &[Runtime]) -> Result<String> {
        let mut text = self.text.clone();
        if self.settings[RUNTIMES].is_null() {
            json::set(&mut text, &[], RUNTIMES, "{}")?;
        }
        for Runtime { name, path } in runtimes {
            // An entry that is there keeps its arguments, which may tighten the policy.
            let is_new = !json::has(&text, &[RUNTIMES], name)?;
            if is_new {
                json::set(&mut text, &[RUNTIMES], name, "{}")?;
            }
            json::set(
                &mut text,
                &[RUNTIMES, name],
                "path",
                &serde_json::to_string(path)?,
            )?;
            if is_new {
                json::set(&mut text, &[RUNTIMES, name], "runtimeArgs", ARGUMENTS)?;
            }
        }
        Ok(text)
    }

    fn without_ours(&self) -> Result<String> {
        let mut text = self.text.clone();
        for name in NAMES {
            if json::remove(&mut text, &[RUNTIMES], name)? {
                json::remove(&mut text, &[], RUNTIMES)?;
                break;
            }
        }
        Ok(text)
    }
}

impl Config for Docker {
    fn registered(&self) -> Result<Vec<Runtime>> {
        let entry = |name| {
            let path = self.settings[RUNTIMES][name]["path"].as_str()?.into();
            Some(Runtime { name, path })
        };
        Ok(NAMES.into_iter().filter_map(entry).collect())
    }

    fn default_runtime(&self) -> Option<(&'static str, String)> {
        const KEY: &str = "default-runtime";
        Some((KEY, self.settings[KEY].as_str()?.into()))
    }

    fn register(&self, runtimes: &[Runtime], plan: &mut Edits) -> Result<()> {
        let is_plain = |letter: char| letter.is_alphanumeric() || "/._-+@:,".contains(letter);
        for Runtime { path, .. } in runtimes {
            ensure!(
                path.chars().all(is_plain),
                "Docker would put {path} into a shell script without quotes; \
                 move the program and its links to a path without spaces or symbols, and name it with --binary"
            );
        }
        let text = self
            .with(runtimes)
            .with_context(|| self.file.is_invalid())?;
        self.file.update(Some(text), plan);
        Ok(())
    }

    fn unregister(&self, plan: &mut Edits) -> Result<()> {
        if !self.settings[RUNTIMES].is_null() {
            let text = self
                .without_ours()
                .with_context(|| self.file.is_invalid())?;
            if !json::has(&text, &[], RUNTIMES)? {
                plan.needs_restart = true;
                plan.notes.push(
                    "with no `runtimes` left, Docker keeps our names until it restarts, \
                     which stops its containers unless live-restore is on"
                        .into(),
                );
            }
            self.file.update(Some(text), plan);
        }
        Ok(())
    }
}
