//! Runtime handlers for containerd's CRI plugin.
//!
//! Before containerd 2, an imported file replaces a plugin's whole section. So a drop-in is safe only
//! from config version 3. Otherwise the handlers go into the file whose section is in force, and
//! into the main one.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use globset::Glob;
use toml_edit::{Array, DocumentMut, Item, Table, TableLike, value};

use super::drop_in::{self, HEADER, effective};
use super::text::TomlFile;
use super::{Config, Edits, NAMES, Runtime, Site};

const SHIM: &str = "io.containerd.runc.v2";
const DROP_IN: &str = "99-construct-runc.toml";
const SYSTEMD: &str = "SystemdCgroup";
const RUNC_COMMENT: &str =
    "\n# Added by `construct-runc install`: listing any runtime removes the built-in runc.\n";
const MOST_FILES: usize = 256;

pub struct Containerd<'a> {
    site: &'a Site,
    /// The main file and all that it imports, in the order of reading.
    files: Vec<TomlFile>,
    version: i64,
}

fn plugin(version: i64) -> &'static str {
    match version {
        1 => "cri",
        2 => "io.containerd.grpc.v1.cri",
        _ => "io.containerd.cri.v1.runtime",
    }
}

fn runtimes_keys(version: i64) -> [&'static str; 4] {
    ["plugins", plugin(version), "containerd", "runtimes"]
}

fn main_version(main: &TomlFile) -> Result<i64> {
    let Some(version) = main.get(&["version"]) else {
        let plugins = main.get(&["plugins"]).and_then(Item::as_table_like);
        ensure!(
            !plugins.is_some_and(|plugins| plugins
                .iter()
                .any(|(name, _)| name.starts_with("io.containerd."))),
            "it names plugins in full but has no version, so containerd 1 ignores them; put `version = 2` first"
        );
        return Ok(if main.document.is_empty() { 2 } else { 1 });
    };
    match version.as_integer() {
        Some(known @ 1..=4) => Ok(known),
        _ => bail!(
            "version {} is not one of 1 to 4",
            version.to_string().trim()
        ),
    }
}

/// A file's `imports`, as absolute patterns.
fn imports(file: &TomlFile) -> impl Iterator<Item = PathBuf> {
    let listed = file
        .get(&["imports"])
        .and_then(Item::as_array)
        .into_iter()
        .flatten();
    listed.filter_map(|pattern| {
        Some(crate::support::files::clean(
            file.file.name.parent()?.join(pattern.as_str()?),
        ))
    })
}

fn expand(site: &Site, pattern: &Path) -> Result<Vec<PathBuf>> {
    let has_wildcard = pattern.to_string_lossy().contains('*');
    let (true, Some((parent, name))) = (has_wildcard, pattern.parent().zip(pattern.file_name()))
    else {
        return Ok(vec![pattern.into()]);
    };
    let matcher = Glob::new(&name.to_string_lossy())?.compile_matcher();
    let mut found = Vec::new();
    for directory in expand(site, parent)? {
        found.extend(site.list(&directory)?);
    }
    found.retain(|path| path.file_name().is_some_and(|name| matcher.is_match(name)));
    Ok(found)
}

/// containerd takes the keys of `options` in any case.
fn option<'a>(runtime: &'a Item, name: &str) -> Option<(&'a str, &'a Item)> {
    let mut options = runtime.get("options")?.as_table_like()?.iter();
    options.find(|(key, _)| key.eq_ignore_ascii_case(name))
}

/// The table at `keys`, made if need be.
fn table<'a>(mut table: &'a mut dyn TableLike, keys: &[&str]) -> Result<&'a mut dyn TableLike> {
    for key in keys {
        if !table.contains_key(key) {
            let mut new = Table::new();
            new.set_implicit(true);
            table.insert(key, Item::Table(new));
        }
        let next = table.get_mut(key).and_then(Item::as_table_like_mut);
        table = next.with_context(|| format!("`{key}` is not a table"))?;
    }
    Ok(table)
}

/// Leaves an option that is already right as it was written.
fn set_option(options: &mut dyn TableLike, name: &str, new: toml_edit::Value) {
    let known = options
        .iter()
        .find(|(key, _)| key.eq_ignore_ascii_case(name));
    let is_same = |old: &Item| (old.as_str(), old.as_bool()) == (new.as_str(), new.as_bool());
    if !known.is_some_and(|(_, old)| is_same(old)) {
        let key = known.map_or(name, |(key, _)| key).to_owned();
        options.insert(&key, Item::Value(new));
    }
}

impl<'a> Containerd<'a> {
    pub fn load(site: &'a Site) -> Result<Self> {
        let main = TomlFile::load(site, &site.config)?;
        let version = main_version(&main).with_context(|| main.file.is_invalid())?;
        let mut files: Vec<TomlFile> = Vec::new();
        let mut pending = VecDeque::from([site.config.clone()]);
        while let Some(name) = pending.pop_front() {
            if files.iter().any(|known| known.file.name == name) {
                continue;
            }
            ensure!(
                files.len() < MOST_FILES,
                "containerd's config imports more than the limit of {MOST_FILES} files"
            );
            let file = TomlFile::load(site, &name)?;
            for pattern in imports(&file) {
                pending.extend(
                    expand(site, &pattern)
                        .with_context(|| format!("import {}", pattern.display()))?,
                );
            }
            files.push(file);
        }
        Ok(Self {
            site,
            files,
            version,
        })
    }

    /// Only containerd 2 reads version 3, and it converts each older import by that file's own version.
    fn version_of(&self, file: &TomlFile) -> i64 {
        let own = file.get(&["version"]).and_then(Item::as_integer);
        match own {
            Some(own) if self.version >= 3 => own,
            _ => self.version,
        }
    }

    /// What each file has at `keys` in the plugin's `containerd` table, the last file first.
    fn settings(&self, keys: &[&str]) -> impl Iterator<Item = &Item> {
        self.files.iter().rev().filter_map(move |file| {
            file.get(
                &[
                    &["plugins", plugin(self.version_of(file)), "containerd"],
                    keys,
                ]
                .concat(),
            )
        })
    }

    /// The file whose section containerd 1 uses.
    fn in_force(&self) -> usize {
        let has_section = |file: &TomlFile| file.get(&["plugins", plugin(self.version)]).is_some();
        self.files.iter().rposition(has_section).unwrap_or(0)
    }

    /// The file to hold the handlers.
    fn target(&self) -> Result<TomlFile> {
        let has_ours = |file: &&TomlFile| {
            let runtimes = file.get(&runtimes_keys(self.version_of(file)));
            runtimes.is_some_and(|runtimes| NAMES.iter().any(|name| runtimes.get(name).is_some()))
        };
        let drop_in = |pattern: PathBuf| {
            let is_plain = !pattern.parent()?.to_string_lossy().contains('*');
            (is_plain && pattern.ends_with("*.toml")).then(|| pattern.with_file_name(DROP_IN))
        };
        let name = if self.version < 3 {
            Some(self.files[self.in_force()].file.name.clone())
        } else {
            let holder = self
                .files
                .iter()
                .rfind(has_ours)
                .map(|file| file.file.name.clone());
            holder.or_else(|| imports(&self.files[0]).find_map(drop_in))
        };
        if let Some(service) = self.site.generating_service() {
            ensure!(
                self.version >= 3 && name.as_ref().is_some_and(|name| *name != self.site.config),
                "{service} writes {0} anew at every start, and this release imports no drop-ins; upgrade it, \
                 or add to its template what `install containerd --dry-run --file COPY` prints for a copy of {0}",
                self.site.config.display()
            );
        }
        TomlFile::load(self.site, name.as_ref().unwrap_or(&self.site.config))
    }

    /// kubelet has one cgroup driver, so every handler must agree with the default one.
    fn uses_systemd(&self) -> bool {
        let default = self.default_runtime().map(|(_, name)| name);
        let others = default.as_deref().filter(|name| !NAMES.contains(name));
        let setting = |name| {
            let keys = ["runtimes", name];
            self.settings(&keys)
                .find_map(|runtime| option(runtime, SYSTEMD)?.1.as_bool())
        };
        others
            .into_iter()
            .chain(["runc", NAMES[0]])
            .find_map(setting)
            .unwrap_or(false)
    }

    fn write(&self, target: &TomlFile, runtimes: &[Runtime], plan: &mut Edits) -> Result<()> {
        let mut document = target.document.clone();
        let added = self.add(&mut document, self.version_of(target), runtimes);
        added.with_context(|| target.file.is_invalid())?;
        let header = if !target.file.exists() && target.file.name.ends_with(DROP_IN) {
            HEADER
        } else {
            ""
        };
        if document.to_string() != target.document.to_string() {
            target
                .file
                .update(Some(format!("{header}{document}")), plan);
        }
        Ok(())
    }

    fn add(&self, document: &mut DocumentMut, version: i64, runtimes: &[Runtime]) -> Result<()> {
        if document.is_empty() {
            document.insert("version", value(version));
        }
        let listed = table(document.as_table_mut(), &runtimes_keys(version))?;
        if listed.is_empty() && self.version < 3 {
            let mut runc = Table::from_iter([("runtime_type", SHIM)]);
            runc.decor_mut().set_prefix(RUNC_COMMENT);
            listed.insert("runc", Item::Table(runc));
        }
        for Runtime { name, path } in runtimes {
            let handler = table(listed, &[name])?;
            if handler.is_empty() {
                handler.insert("runtime_type", value(SHIM));
                for key in ["pod_annotations", "container_annotations"] {
                    handler.insert(key, value(Array::from_iter(["construct.*"])));
                }
            }
            let options = table(handler, &["options"])?;
            set_option(options, "BinaryName", path.into());
            set_option(options, SYSTEMD, self.uses_systemd().into());
        }
        Ok(())
    }
}

/// Returns whether there was anything to remove.
fn remove(listed: &mut dyn TableLike) -> bool {
    let removed = NAMES
        .into_iter()
        .filter_map(|name| listed.remove(name))
        .count();
    let is_as_we_added = |runc: &Table| {
        let comment = runc.decor().prefix().and_then(|prefix| prefix.as_str());
        runc.len() == 1 && comment == Some(RUNC_COMMENT)
    };
    if listed.len() == 1
        && listed
            .get("runc")
            .and_then(Item::as_table)
            .is_some_and(is_as_we_added)
    {
        listed.remove("runc");
    }
    removed > 0
}

impl Config for Containerd<'_> {
    fn registered(&self) -> Result<Vec<Runtime>> {
        let target = [self.target()?];
        let keys = runtimes_keys(self.version_of(&target[0]));
        Ok(drop_in::runtimes(&target, &keys, |handler| {
            option(handler, "BinaryName")?.1.as_str()
        }))
    }

    fn default_runtime(&self) -> Option<(&'static str, String)> {
        const KEY: &str = "default_runtime_name";
        Some((KEY, self.settings(&[KEY]).find_map(Item::as_str)?.into()))
    }

    fn register(&self, runtimes: &[Runtime], plan: &mut Edits) -> Result<()> {
        let target = self.target()?;
        self.write(&target, runtimes, plan)?;
        // A tool such as NVIDIA's makes its import anew, from the section in the rest of the config.
        if self.version < 3 && target.file.name != self.site.config {
            self.write(&self.files[0], runtimes, plan)?;
        }
        let disabled = effective(&self.files, &["disabled_plugins"]).and_then(Item::as_array);
        let mut disabled = disabled
            .into_iter()
            .flatten()
            .filter_map(|name| name.as_str());
        if let Some(name) = disabled.find(|name| (1..=3).any(|version| plugin(version) == *name)) {
            plan.notes.push(format!(
                "disabled_plugins lists \"{name}\", so Kubernetes cannot use this containerd; remove it from that list"
            ));
        }
        Ok(())
    }

    fn unregister(&self, plan: &mut Edits) -> Result<()> {
        for file in &self.files {
            let keys = runtimes_keys(self.version_of(file));
            if file.get(&keys).is_none() {
                continue;
            }
            let mut document = file.document.clone();
            if remove(
                table(document.as_table_mut(), &keys).with_context(|| file.file.is_invalid())?,
            ) {
                let text = document.to_string();
                let is_spent = text == format!("{HEADER}version = {}\n", self.version_of(file));
                file.file.update((!is_spent).then_some(text), plan);
            }
        }
        Ok(())
    }
}
