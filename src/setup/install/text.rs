//! A config file as its owner saved it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use toml_edit::{DocumentMut, Item};

use super::{Change, Edits, Site};
use crate::support::files;

const SIZE_LIMIT: u64 = 1024 * 1024;
const BOM: &str = "\u{feff}";

pub struct TextFile {
    /// The path that the engine uses.
    pub name: PathBuf,
    real: PathBuf,
    backup: PathBuf,
    /// `None` if there is no such file.
    saved: Option<String>,
    has_crlf: bool,
    /// Without a byte order mark, and with Unix line ends.
    pub text: String,
}

pub fn read(real: &Path) -> Result<Option<String>> {
    let read = || {
        let Some(handle) = files::if_present(files::handle(real))? else {
            return Ok(None);
        };
        let text = String::from_utf8(files::read_handle(handle, SIZE_LIMIT)?);
        Ok::<_, anyhow::Error>(Some(text.ok().context("it is not UTF-8 text")?))
    };
    read().with_context(|| format!("read {}", real.display()))
}

impl TextFile {
    pub fn load(site: &Site, name: &Path) -> Result<Self> {
        let real = site.locate(name)?;
        let saved = read(&real)?;
        let text = saved.as_deref().unwrap_or_default();
        let text = text.strip_prefix(BOM).unwrap_or(text);
        let has_crlf =
            text.contains('\n') && text.matches("\r\n").count() == text.matches('\n').count();
        // Beside the main file: an engine may read whatever lies among its drop-ins.
        let backup = site
            .config
            .with_file_name(name.file_name().unwrap_or_default());
        Ok(Self {
            name: name.into(),
            real,
            backup: site.locate_link(&backup)?,
            text: if has_crlf {
                text.replace("\r\n", "\n")
            } else {
                text.into()
            },
            has_crlf,
            saved,
        })
    }

    pub fn exists(&self) -> bool {
        self.saved.is_some()
    }

    /// The context of an error in this file.
    pub fn is_invalid(&self) -> String {
        format!(
            "{} needs repair, so nothing was changed",
            self.real.display()
        )
    }

    /// Plans to replace the text, in the file's own style, or with `None` to remove the file.
    pub fn update(&self, text: Option<String>, plan: &mut Edits) {
        if text.as_ref() == self.saved.as_ref().map(|_| &self.text) {
            return;
        }
        let had_bom = self
            .saved
            .as_ref()
            .is_some_and(|saved| saved.starts_with(BOM));
        let in_style = |text: String| {
            let text = if self.has_crlf {
                text.replace('\n', "\r\n")
            } else {
                text
            };
            if had_bom {
                format!("{BOM}{text}")
            } else {
                text
            }
        };
        plan.changes.push(Change::Edit {
            path: self.real.clone(),
            backup: self.backup.clone(),
            before: self.saved.clone(),
            after: text.map(in_style),
        });
    }
}

pub struct TomlFile {
    pub file: TextFile,
    pub document: DocumentMut,
}

impl TomlFile {
    pub fn load(site: &Site, name: &Path) -> Result<Self> {
        let file = TextFile::load(site, name)?;
        let document = file.text.parse().map_err(|error: toml_edit::TomlError| {
            let before = file
                .text
                .bytes()
                .take(error.span().map_or(0, |span| span.start));
            let line = 1 + before.filter(|byte| *byte == b'\n').count();
            anyhow!("line {line}: {}", error.message()).context(file.is_invalid())
        })?;
        Ok(Self { file, document })
    }

    pub fn get(&self, keys: &[&str]) -> Option<&Item> {
        keys.iter()
            .try_fold(self.document.as_item(), |item, key| item.get(key))
    }
}
