//! A drop-in file for containers.conf.

use anyhow::Result;
use toml_edit::{Array, Item};

use super::drop_in::{self, HEADER, Layers, effective, quoted};
use super::text::TomlFile;
use super::{Config, Edits, NAMES, Runtime, Site};

const SYSTEM_FILES: [&str; 2] = [
    "/usr/share/containers/containers.conf",
    "/etc/containers/containers.conf",
];
const JSON_LOGS: [&str; 2] = ["engine", "runtime_supports_json"];
/// Setting the list replaces Podman's own.
const DEFAULT_JSON_LOGS: [&str; 7] = ["crun", "runc", "kata", "runsc", "youki", "krun", "ocijail"];

pub struct Podman(Layers);

impl Podman {
    pub fn load(site: &Site) -> Result<Self> {
        Layers::load(site, &SYSTEM_FILES, Some("conf")).map(Self)
    }
}

fn strings(list: &Item) -> Vec<&str> {
    let values = list.as_array().into_iter().flatten();
    values.filter_map(|value| value.as_str()).collect()
}

/// The list of runtimes with JSON logs, once `layers` are read. Each replaces it, unless that one
/// or an earlier one has the item `{append = true}`.
fn json_logs<'a>(mut names: Vec<&'a str>, layers: &'a [TomlFile]) -> Vec<&'a str> {
    let mut appends = false;
    for list in layers.iter().filter_map(|layer| layer.get(&JSON_LOGS)) {
        let mut items = list.as_array().into_iter().flatten();
        let asked = items.find_map(|item| item.as_inline_table()?.get("append")?.as_bool());
        appends = asked.unwrap_or(appends);
        if !appends {
            names.clear();
        }
        names.extend(strings(list));
    }
    names
}

impl Config for Podman {
    fn registered(&self) -> Result<Vec<Runtime>> {
        Ok(drop_in::runtimes(
            &self.0.files,
            &["engine", "runtimes"],
            |paths| strings(paths).first().copied(),
        ))
    }

    fn default_runtime(&self) -> Option<(&'static str, String)> {
        let name = effective(&self.0.files, &["engine", "runtime"])?.as_str()?;
        Some(("runtime", name.into()))
    }

    fn register(&self, runtimes: &[Runtime], plan: &mut Edits) -> Result<()> {
        let mut others = json_logs(DEFAULT_JSON_LOGS.into(), self.0.before_own());
        others.retain(|name| !NAMES.contains(name));
        let listed = Array::from_iter(others.into_iter().chain(NAMES));
        let mut text =
            format!("{HEADER}\n[engine]\nruntime_supports_json = {listed}\n\n[engine.runtimes]\n");
        for Runtime { name, path } in runtimes {
            text += &format!("{name} = [{}]\n", quoted(path));
        }
        self.0.own().file.update(Some(text), plan);

        let later = self.0.after_own();
        let last = later.iter().rfind(|layer| layer.get(&JSON_LOGS).is_some());
        if let Some(layer) = last
            && !json_logs(NAMES.into(), later).contains(&NAMES[0])
        {
            plan.notes.push(format!(
                "{} replaces runtime_supports_json; add {} there, or Podman shows our errors less clearly",
                layer.file.name.display(),
                NAMES.join(", ")
            ));
        }
        Ok(())
    }

    fn unregister(&self, plan: &mut Edits) -> Result<()> {
        self.0.own().file.update(None, plan);
        Ok(())
    }
}
