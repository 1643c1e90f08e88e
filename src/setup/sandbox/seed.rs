//! Copies the user's own settings and skills for an agent into a sandbox's home, without their secrets.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::Value;

use super::home::Home;
use super::view::View;
use crate::policy::entry::is_in_a_credential_store;
use crate::protect::secrets::{Format, in_file, is_key_store};
use crate::settings::InnerSandbox;
use crate::support::{files, logging};

const MOST_ENTRIES: usize = 5_000;
const LARGEST_FILE: u64 = 16 << 20;

pub struct Seeder<'a> {
    pub view: &'a mut View,
    pub home: &'a Home<'a>,
    pub inner_sandbox: Option<&'a InnerSandbox>,
}

fn parse_json(text: &[u8]) -> Option<Value> {
    let text = str::from_utf8(files::without_bom(text)).ok()?;
    Some(
        jsonc_parser::parse_to_ast(text, &Default::default(), &Default::default())
            .ok()?
            .value?
            .into(),
    )
}

/// Whether the user's own settings turn the agent's sandbox on. Those in a kept home have no say,
/// since the agent can write them.
pub fn uses_inner_sandbox(inner: &InnerSandbox, view: &mut View, home: &Path) -> bool {
    let Some(file) = &inner.file else {
        return true;
    };
    let text = view.reach(&home.join(file)).and_then(|it| read(&it.path));
    text.and_then(|text| parse_json(&text)?.pointer(&inner.when)?.as_bool()) == Some(true)
}

fn read(path: &Path) -> Option<Vec<u8>> {
    files::read_handle(files::handle(path).ok()?, LARGEST_FILE).ok()
}

impl Seeder<'_> {
    pub fn copy(&mut self, top: &Path) -> Result<()> {
        let (mut pending, mut left) = (vec![top.to_owned()], MOST_ENTRIES);
        while let Some(path) = pending.pop() {
            let source = self.home.user.home.join(&path);
            let Some(fewer) = left.checked_sub(1) else {
                logging::tell(&format!(
                    "~/{} has more than {MOST_ENTRIES} files, and the rest is not copied",
                    top.display()
                ));
                break;
            };
            left = fewer;
            match self.view.reach(&source) {
                Some(found)
                    if found.is_directory() && !self.home.user.home.starts_with(&found.path) =>
                {
                    let names = fs::read_dir(&found.path)
                        .into_iter()
                        .flatten()
                        .flatten()
                        .map(|it| it.file_name());
                    let is_wanted = |name: &std::ffi::OsString| {
                        !name.as_encoded_bytes().starts_with(b".") && name != "node_modules"
                    };
                    pending.extend(names.filter(is_wanted).map(|name| path.join(name)));
                }
                Some(found) if !is_key_store(&path) && !is_in_a_credential_store(&path) => {
                    self.copy_file(&found.path, &path)?
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// The agent rewrites such a file all the time, so it is copied only once.
    pub fn copy_members(&mut self, path: &Path, names: &[String]) -> Result<()> {
        if self.home.find(path).is_some() {
            return Ok(());
        }
        let source = self.view.reach(&self.home.user.home.join(path));
        if let Some(Value::Object(mut members)) = source.and_then(|it| parse_json(&read(&it.path)?))
        {
            members.retain(|name, _| names.contains(name));
            self.home
                .write(path, &serde_json::to_vec(&members)?, 0o600)?;
        }
        Ok(())
    }

    /// A copy gets its original's time, which is before its own birth. So one that has been changed
    /// inside can be told, and is left alone.
    fn copy_file(&self, source: &Path, path: &Path) -> Result<()> {
        let original =
            fs::metadata(source).with_context(|| format!("read {}", source.display()))?;
        if let Some(copy) = self.home.find(path) {
            let copy = copy.metadata()?;
            let is_untouched = copy
                .created()
                .is_ok_and(|born| copy.modified().is_ok_and(|it| it < born));
            if !is_untouched || copy.modified()? == original.modified()? {
                return Ok(());
            }
        }
        let Some(content) = read(source).and_then(|content| self.without_secrets(content, path))
        else {
            return Ok(());
        };
        let copy = self
            .home
            .write(path, &content, original.mode() & 0o100 | 0o600)?;
        Ok(copy.set_modified(original.modified()?)?)
    }

    /// A placeholder in a setting would outrank a login, so there the whole setting goes.
    fn without_secrets(&self, mut content: Vec<u8>, path: &Path) -> Option<Vec<u8>> {
        let spans = in_file(&content, Format::of(path), None)?;
        let inner = self
            .inner_sandbox
            .filter(|inner| inner.file.as_deref() == Some(path));
        let switch = inner.and_then(|inner| inner.set.as_deref()?.rsplit_once('/'));
        if spans.is_empty() && switch.is_none() {
            return Some(content);
        }
        const MARK: &str = "[removed by construct-runc]";
        for span in spans.into_iter().rev() {
            let quote = if span.needs_quotes { "\"" } else { "" };
            content.splice(span.range, format!("{quote}{MARK}{quote}").into_bytes());
        }
        fn prune(value: &mut Value) {
            let is_clean = |value: &Value| value.as_str().is_none_or(|text| !text.contains(MARK));
            match value {
                Value::Object(members) => {
                    members.retain(|_, member| (prune(member), is_clean(member)).1)
                }
                Value::Array(items) => items.iter_mut().for_each(prune),
                _ => {}
            }
        }
        match path.extension().and_then(|it| it.to_str()) {
            Some("json" | "jsonc") => {
                let mut settings = parse_json(&content)?;
                prune(&mut settings);
                if let Some((holder, name)) = switch
                    && let Some(Value::Object(members)) = settings.pointer_mut(holder)
                {
                    members.insert(name.into(), true.into());
                }
                serde_json::to_vec_pretty(&settings).ok()
            }
            Some("toml") => {
                let mut settings: Value = toml::from_slice(files::without_bom(&content)).ok()?;
                prune(&mut settings);
                toml::to_string(&settings).ok().map(String::into_bytes)
            }
            _ => Some(content),
        }
    }
}
