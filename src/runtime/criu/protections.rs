//! What CRIU cannot keep, and the proof that a checkpoint has the hardening that a restore asks for.
//!
//! Restored processes and mounts get their confinement from the checkpoint, and a later `exec`
//! gets it from today's policy. So the two must agree.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::plan::{Access, Action, CarriedOut, Confinement, Place, Plan};
use crate::runtime::state::Container;
use crate::spec::items;
use crate::support::files;

const FILE: &str = "construct-runc.json";
const FORMAT: u32 = 1;
const SIZE_LIMIT: u64 = 64 * 1024 * 1024;

/// Names every protection in the way at once, each with the setting that gives it up.
pub fn ensure_keepable(plan: &Plan) -> Result<()> {
    let Confinement {
        landlock, network, ..
    } = &plan.confinement;
    let has_overlay = plan.mounts().any(|(_, planned, _)| planned.overlay);
    let general = [
        (landlock.files, "its Landlock rules (landlock = off)"),
        (
            landlock.abstract_sockets,
            "Landlock's scope on abstract sockets (a network of its own)",
        ),
        (
            has_overlay,
            "its overlay (ephemeral = false, hide_secrets = false)",
        ),
        (
            network.is_some(),
            "its network rules (network = permissive, with no block lists)",
        ),
    ];
    let mut lost: Vec<String> = general
        .iter()
        .filter(|it| it.0)
        .map(|it| it.1.into())
        .collect();
    for (mount, planned, _) in plan.mounts().filter(|(mount, ..)| mount.id_map.is_some()) {
        let remedy = match planned.owner_mapped {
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
struct Protections {
    format: u32,
    /// `None` under the profile `off`.
    hardened: Option<Hardened>,
}

#[derive(Serialize, Deserialize)]
pub struct Hardened {
    pub settings: Box<RawValue>,
    /// The parts of the plan that must stay the same, by the name that a refusal gives each.
    outcome: BTreeMap<String, Value>,
    /// What the checkpoint's mount table forbade.
    pub restrictions: BTreeSet<String>,
    /// How each step went, with its path.
    #[serde(default)]
    carried_out: Option<(Vec<PathBuf>, CarriedOut)>,
}

fn parts_of(plan: &Plan) -> BTreeMap<String, Value> {
    let (confinement, linux) = (&plan.confinement, &plan.spec.linux);
    let paths = |is_wanted: fn(&Action) -> bool| {
        let steps = confinement
            .steps
            .iter()
            .filter(|step| is_wanted(&step.action));
        Vec::from_iter(steps.map(|step| step.place.path.as_path()))
    };
    let capabilities: BTreeSet<String> = confinement
        .capabilities
        .iter()
        .map(ToString::to_string)
        .collect();
    let general = [
        ("capabilities", json!(capabilities)),
        ("seccomp profile from the engine", json!(linux.seccomp())),
        ("seccomp profile", json!(plan.seccomp_file)),
        (
            "hidden paths",
            json!(paths(|it| matches!(it, Action::Hide { pins: false, .. }))),
        ),
        ("masked paths", json!(sorted(linux.masked_paths()))),
        ("read-only paths", json!(sorted(linux.readonly_paths()))),
        (
            "image access",
            json!([plan.spec.read_only_root, confinement.root_is_read_only()]),
        ),
    ];
    let protected = paths(|it| *it == Action::Protect);
    let mounts = plan.mounts().map(|(_, _, Place { path, access, .. })| {
        let within = protected.iter().flat_map(|it| it.strip_prefix(path));
        let part =
            json!({"read_only": *access != Access::Writable, "protected": Vec::from_iter(within)});
        (format!("mount at {}", path.display()), part)
    });
    let general = general.map(|(name, value)| (name.to_owned(), value));
    general.into_iter().chain(mounts).collect()
}

fn paths_of(plan: &Plan) -> Vec<PathBuf> {
    plan.confinement
        .steps
        .iter()
        .map(|step| step.place.path.clone())
        .collect()
}

pub fn save(plan: &Plan, container: &Container, images: &Path, pid: i32) -> Result<()> {
    let restrictions = super::mounts::restrictions(pid)?;
    let hardened = plan.confinement.settings.clone().map(|settings| Hardened {
        settings,
        outcome: parts_of(plan),
        restrictions,
        carried_out: container
            .state
            .carried_out
            .clone()
            .map(|it| (paths_of(plan), it)),
    });
    let (path, format) = (images.join(FILE), FORMAT);
    files::replace(
        &path,
        &serde_json::to_vec(&Protections { format, hardened })?,
    )
    .with_context(|| format!("write {}", path.display()))
}

/// A checkpoint that another runtime made has no such file, and no hardening.
pub fn load(images: &Path) -> Result<Option<Hardened>> {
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
        Ok(serde_json::from_value::<Protections>(saved)?.hardened)
    };
    load().with_context(|| format!("read {}", path.display()))
}

impl Hardened {
    /// Compares the checkpoint's plan with today's, and returns the record of the steps if it fits.
    pub fn ensure_same_as(&self, plan: &Plan) -> Result<Option<CarriedOut>> {
        let (then, now) = (&self.outcome, &parts_of(plan));
        if let Some(name) = then
            .keys()
            .chain(now.keys())
            .find(|name| then.get(*name) != now.get(*name))
        {
            bail!(
                "the checkpoint and today's policy differ in the {name}; \
                 restore with the same spec and the same project layout"
            );
        }
        let fitting = self
            .carried_out
            .clone()
            .filter(|(paths, _)| *paths == paths_of(plan));
        Ok(fitting.map(|(_, record)| record))
    }
}

fn sorted(paths: &Option<Vec<String>>) -> Vec<&String> {
    let mut paths: Vec<_> = items(paths).iter().collect();
    paths.sort();
    paths
}
