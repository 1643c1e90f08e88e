//! What CRIU cannot keep, and the proof that a checkpoint has the hardening that a restore asks for.
//!
//! Restored processes and mounts get their confinement from the checkpoint, and a later `exec`
//! gets it from today's policy. So the two must agree.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::plan::Hardening;
use crate::settings::Settings;
use crate::spec::{Config, items};
use crate::support::files;

const FILE: &str = "construct-runc.json";
const FORMAT: u32 = 1;
const SIZE_LIMIT: u64 = 64 * 1024 * 1024;

/// Names every protection in the way at once, each with the setting that gives it up.
pub fn ensure_keepable(config: &Config, hardening: Option<&Hardening>) -> Result<()> {
    let mut lost = Vec::new();
    if let Some(policy) = hardening.map(|hardening| &hardening.policy) {
        if policy.landlock.files {
            lost.push("its Landlock rules (landlock = off)".into());
        }
        if policy.landlock.abstract_sockets {
            lost.push("Landlock's scope on abstract sockets (a network of its own)".into());
        }
        if policy.settings.is_ephemeral() {
            lost.push("its overlay (ephemeral = false, hide_secrets = false)".into());
        }
        if policy.settings.network_rules()?.is_some() {
            lost.push("its network rules (network = permissive, with no block lists)".into());
        }
    }
    for mount in config.mounts.iter().filter(|mount| mount.id_map.is_some()) {
        let remedy = match mount.terms.owner_mapped {
            true => "map_owner = false",
            false => "a plain bind mount",
        };
        let place = mount.destination.display();
        lost.push(format!("the id mapping of {place} ({remedy})"));
    }
    ensure!(
        lost.is_empty(),
        "CRIU cannot keep these protections of the container: {}. \
         Only a container that was created with what stands in parentheses can be checkpointed and restored",
        lost.join("; ")
    );
    Ok(())
}

/// Kept beside CRIU's images.
#[derive(Serialize, Deserialize)]
pub struct Protections {
    format: u32,
    /// `None` under the profile `off`.
    hardened: Option<Hardened>,
}

#[derive(Serialize, Deserialize)]
struct Hardened {
    settings: Settings,
    /// What the settings came to, by the name that a refusal gives it.
    outcome: BTreeMap<String, Value>,
    /// What the checkpoint's mount table forbade.
    restrictions: BTreeSet<String>,
}

impl Protections {
    pub fn of(config: &Config, hardening: Option<&Hardening>) -> Self {
        let hardened = hardening.map(|hardening| {
            let policy = &hardening.policy;
            let mut capabilities: Vec<_> = policy
                .capabilities
                .iter()
                .map(|it| it.to_string())
                .collect();
            capabilities.sort();
            let linux = &config.linux;
            let general = [
                ("capabilities", json!(capabilities)),
                ("seccomp profile from the engine", json!(linux.seccomp())),
                ("seccomp profile", json!(hardening.custom_seccomp)),
                ("hidden paths", json!(policy.hidden)),
                ("masked paths", json!(sorted(linux.masked_paths()))),
                ("read-only paths", json!(sorted(linux.readonly_paths()))),
                (
                    "image access",
                    json!([config.read_only_root, policy.read_only_image]),
                ),
            ];
            let mounts = config.mounts.iter().map(|mount| {
                let is_read_only = mount.is_read_only() || mount.terms.read_only;
                (
                    format!("mount at {}", mount.destination.display()),
                    json!({"read_only": is_read_only, "protected": mount.terms.protected}),
                )
            });
            let general = general.map(|(name, value)| (name.to_owned(), value));
            Hardened {
                settings: policy.settings.clone(),
                outcome: general.into_iter().chain(mounts).collect(),
                restrictions: BTreeSet::new(),
            }
        });
        Self {
            format: FORMAT,
            hardened,
        }
    }

    pub fn save(mut self, images: &Path, pid: i32) -> Result<()> {
        if let Some(hardened) = &mut self.hardened {
            hardened.restrictions = super::mounts::restrictions(pid)?;
        }
        let path = images.join(FILE);
        files::replace(&path, &serde_json::to_vec(&self)?)
            .with_context(|| format!("write {}", path.display()))
    }

    /// A checkpoint that another runtime made has no such file, and no hardening.
    fn load(images: &Path) -> Result<Option<Hardened>> {
        let path = images.join(FILE);
        let load = || -> Result<Option<Hardened>> {
            let Some(file) = files::if_present(files::open_without_waiting(&path))? else {
                return Ok(None);
            };
            let saved: Value = serde_json::from_slice(&files::read_all(file, SIZE_LIMIT)?)?;
            ensure!(
                saved.get("format") == Some(&FORMAT.into()),
                "this version cannot read its format; upgrade construct-runc"
            );
            Ok(Self::deserialize(saved)?.hardened)
        };
        load().with_context(|| format!("read {}", path.display()))
    }

    /// Returns what the checkpoint's mount table forbade.
    pub fn ensure_same_as_checkpoint(&self, images: &Path) -> Result<BTreeSet<String>> {
        let (then, now) = match (Self::load(images)?, &self.hardened) {
            (None, None) => return Ok(BTreeSet::new()),
            (Some(then), Some(now)) => (then, now),
            (Some(then), None) => bail!(
                "the checkpoint was hardened by the profile {}, and would be restored with less; \
                 restore it under the same profile and settings",
                then.settings.profile
            ),
            (None, Some(now)) => bail!(
                "the checkpoint's processes lack the hardening of the profile {}, and a restore \
                 cannot add it; restore them under --profile off",
                now.settings.profile
            ),
        };
        if let Some(key) = now.settings.loosens(&then.settings) {
            bail!(
                "the setting {key} is looser than at the checkpoint; restore with the same settings"
            );
        }
        if let Some(key) = then.settings.loosens(&now.settings) {
            bail!(
                "the setting {key} is tighter than at the checkpoint, and a restore cannot apply it"
            );
        }
        let mut names = then.outcome.keys().chain(now.outcome.keys());
        match names.find(|name| then.outcome.get(*name) != now.outcome.get(*name)) {
            Some(name) => bail!(
                "the checkpoint and today's policy differ in the {name}; \
                 restore with the same spec and the same project layout"
            ),
            None => Ok(then.restrictions),
        }
    }
}

fn sorted(paths: &Option<Vec<String>>) -> Vec<&String> {
    let mut paths: Vec<_> = items(paths).iter().collect();
    paths.sort();
    paths
}
