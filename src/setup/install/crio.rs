//! A drop-in file for crio.conf.

use anyhow::Result;

use super::drop_in::{self, HEADER, Layers, effective, quoted};
use super::{Config, Edits, Runtime, Site};

pub struct Crio(Layers);

impl Crio {
    pub fn load(site: &Site) -> Result<Self> {
        Layers::load(site, &[], None).map(Self)
    }

    /// CRI-O's own packages keep conmon outside PATH, and name it for each runtime.
    fn monitor(&self) -> Option<&str> {
        let default = self.default_runtime().map(|(_, name)| name);
        let others = self.0.before_own();
        let names = default.as_deref().into_iter().chain(["crun", "runc"]);
        names
            .filter_map(|name| {
                effective(
                    others,
                    &["crio", "runtime", "runtimes", name, "monitor_path"],
                )?
                .as_str()
            })
            .find(|path| !path.is_empty())
    }
}

impl Config for Crio {
    fn registered(&self) -> Result<Vec<Runtime>> {
        Ok(drop_in::runtimes(
            &self.0.files,
            &["crio", "runtime", "runtimes"],
            |entry| entry.get("runtime_path")?.as_str(),
        ))
    }

    fn default_runtime(&self) -> Option<(&'static str, String)> {
        const KEY: &str = "default_runtime";
        Some((
            KEY,
            effective(&self.0.files, &["crio", "runtime", KEY])?
                .as_str()?
                .into(),
        ))
    }

    fn register(&self, runtimes: &[Runtime], plan: &mut Edits) -> Result<()> {
        let mut text = HEADER.to_owned();
        for Runtime { name, path } in runtimes {
            text += &format!(
                "\n[crio.runtime.runtimes.{name}]\nruntime_path = {}\nruntime_type = \"oci\"\nruntime_root = \"/run/construct-runc\"\n",
                quoted(path)
            );
            if let Some(monitor) = self.monitor() {
                text += &format!("monitor_path = {}\n", quoted(monitor));
            }
        }
        self.0.own().file.update(Some(text), plan);
        Ok(())
    }

    fn unregister(&self, plan: &mut Edits) -> Result<()> {
        self.0.own().file.update(None, plan);
        Ok(())
    }
}
