//! A TOML config that is read in layers, each overriding those before it, with one file of ours.

use std::path::{Path, PathBuf};

use anyhow::Result;
use toml_edit::Item;

use super::text::TomlFile;
use super::{NAMES, Runtime, Site};

pub const HEADER: &str =
    "# Written by `construct-runc install`, and removed by `construct-runc uninstall`.\n";

pub struct Layers {
    /// In the order of reading, ours among them even if it does not exist yet.
    pub files: Vec<TomlFile>,
    own: usize,
}

impl Layers {
    /// Reads `earlier`, then the site's main file and its drop-ins. Only those with `extension` count.
    pub fn load(site: &Site, earlier: &[&str], extension: Option<&str>) -> Result<Self> {
        let own = site
            .config
            .with_added_extension("d")
            .join("99-construct-runc.conf");
        let with_drop_ins = |main: &Path| -> Result<Vec<PathBuf>> {
            let mut names = site.list(&main.with_added_extension("d"))?;
            names.retain(|name| {
                extension.is_none_or(|wanted| name.extension() == Some(wanted.as_ref()))
                    && site.locate(name).is_ok_and(|real| real.is_file())
            });
            if main == site.config && !names.contains(&own) {
                names.push(own.clone());
                names.sort();
            }
            names.insert(0, main.into());
            Ok(names)
        };
        let earlier = earlier
            .iter()
            .map(Path::new)
            .filter(|main| *main != site.config);
        let mut files = Vec::new();
        for main in earlier.chain([site.config.as_path()]) {
            for name in with_drop_ins(main)? {
                files.push(TomlFile::load(site, &name)?);
            }
        }
        let own = files
            .iter()
            .take_while(|layer| layer.file.name != own)
            .count();
        Ok(Self { files, own })
    }

    pub fn own(&self) -> &TomlFile {
        &self.files[self.own]
    }

    pub fn before_own(&self) -> &[TomlFile] {
        &self.files[..self.own]
    }

    pub fn after_own(&self) -> &[TomlFile] {
        &self.files[self.own + 1..]
    }
}

/// The value in force: that of the last file to set it.
pub fn effective<'a>(files: &'a [TomlFile], keys: &[&str]) -> Option<&'a Item> {
    files.iter().rev().find_map(|file| file.get(keys))
}

/// Our runtimes in the table at `keys`, given how to find the path in an entry.
pub fn runtimes(
    files: &[TomlFile],
    keys: &[&str],
    path: impl Fn(&Item) -> Option<&str>,
) -> Vec<Runtime> {
    let runtime = |name| {
        let path = path(effective(files, &[keys, &[name]].concat())?)?.into();
        Some(Runtime { name, path })
    };
    NAMES.into_iter().filter_map(runtime).collect()
}

/// A TOML string.
pub fn quoted(text: &str) -> toml_edit::Value {
    text.into()
}
