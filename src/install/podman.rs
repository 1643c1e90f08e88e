//! A drop-in file for containers.conf.

use anyhow::Result;
use toml_edit::{Array, Item};

use super::drop_in::{self, HEADER, Layers, effective, quoted};
use super::{Config, NAMES, Plan, Runtime, Site};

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

    fn register(&self, runtimes: &[Runtime], plan: &mut Plan) -> Result<()> {
        let earlier = effective(self.0.before_own(), &JSON_LOGS);
        let mut others = earlier.map_or(DEFAULT_JSON_LOGS.into(), strings);
        others.retain(|name| !NAMES.contains(name));
        let json_logs = Array::from_iter(others.into_iter().chain(NAMES));
        let mut text = format!(
            "{HEADER}\n[engine]\nruntime_supports_json = {json_logs}\n\n[engine.runtimes]\n"
        );
        for Runtime { name, path } in runtimes {
            text += &format!("{name} = [{}]\n", quoted(path));
        }
        self.0.own().file.update(Some(text), plan);

        let later = self
            .0
            .after_own()
            .iter()
            .rev()
            .find_map(|layer| Some((layer, layer.get(&JSON_LOGS)?)));
        if let Some((layer, _)) = later.filter(|(_, list)| !strings(list).contains(&NAMES[0])) {
            plan.notes.push(format!(
                "{} replaces runtime_supports_json; add {} there, or Podman shows our errors less clearly",
                layer.file.name.display(),
                NAMES.join(", ")
            ));
        }
        Ok(())
    }

    fn unregister(&self, plan: &mut Plan) -> Result<()> {
        self.0.own().file.update(None, plan);
        Ok(())
    }
}
