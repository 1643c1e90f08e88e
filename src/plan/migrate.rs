//! Reads format 1, which stored a policy and left the steps to be worked out from it.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::network::Rules;
use super::{Access, Action, Confinement, IfAbsent, Origin, Place, Plan, Step, masks_of};
use crate::spec::Config;

/// The first builds did not write every field.
fn read<T: DeserializeOwned + Default>(value: &Value) -> Result<T> {
    Ok(Option::deserialize(value)?.unwrap_or_default())
}

/// From a container's `enforced.json` and `policy.json`.
pub fn plan(spec: &Value, saved: &Value) -> Result<Plan> {
    let config = Config::deserialize(spec)?;
    if saved.is_null() {
        return Ok(Plan::unconfined(config));
    }
    let mut confinement = confinement(
        &saved["policy"],
        &saved["granted"],
        &saved["first_process"],
        &spec["mounts"],
    )?;
    confinement.steps.extend(masks_of(&config));
    confinement.steps.sort_by_key(|step| step.action.stage());
    Ok(Plan {
        spec: config,
        confinement,
        masker: read(&saved["masker"])?,
        seccomp_file: read(&saved["custom_seccomp"])?,
    })
}

/// A report has no `mounts`.
pub fn confinement(
    policy: &Value,
    granted: &Value,
    first_process: &Value,
    mounts: &Value,
) -> Result<Confinement> {
    let settings = &policy["settings"];
    let list = |key: &str| read::<Vec<String>>(&settings[key]);
    let added = json!({
        "steps": steps(policy, first_process, mounts)?,
        "granted_capabilities": granted,
        "seccomp": {
            "profile": settings["seccomp"],
            "allowed_calls": list("allow_syscalls")?,
            "allow_32bit": settings["allow_32bit"] == true,
            "deny_setuid_files": settings["setuid_files"] != true,
            "writes_clear_setuid": policy["writes_clear_setuid"] == true,
            "owns_roots_files": policy["maps_host_root"] == true,
            "engine_profile_is_custom": policy["custom_engine_seccomp"] == true,
            "root_without_setfcap": first_process["is_root_without_setfcap"] == true,
        },
        "network": Rules::parse(
            read(&settings["network"])?,
            &list("allowed_domains")?,
            &list("allowed_ips")?,
            &list("blocked_domains")?,
            &list("blocked_ips")?,
        )?,
        "hides_git_dir": settings["hide_git_dir"].as_bool().unwrap_or(settings["hide_secrets"] == true),
        "distrusts_annotations": settings["trust_annotations"] != true,
    });
    let fields = [policy, &added]
        .into_iter()
        .flat_map(Value::as_object)
        .flatten();
    Ok(serde_json::from_value(
        fields.map(|(key, value)| (key, value.clone())).collect(),
    )?)
}

fn steps(policy: &Value, first_process: &Value, mounts: &Value) -> Result<Vec<Step>> {
    let mut places = Vec::<Place>::deserialize(&policy["places"])?;
    let mut steps = Vec::new();
    // Where the old policy has no place for a step, it gets one with this access and no rule.
    let mut add = |action: Action, path: &Path, access| {
        let is_its = |place: &Place| {
            place.path == path && (access != Access::Hidden || place.access == access)
        };
        let known = places.iter().rposition(is_its);
        let unknown = || Place {
            grant: None,
            ..Place::new(
                path,
                Origin::Image,
                access,
                "an earlier release kept no reason",
            )
        };
        steps.push(action.at(known.map_or_else(unknown, |index| places.remove(index))));
    };
    add(Action::Root, Path::new("/"), Access::ReadOnly);
    for (list, pins) in [(&policy["hidden"], false), (&first_process["hidden"], true)] {
        for path in read::<Vec<PathBuf>>(list)? {
            add(
                Action::Hide {
                    if_absent: IfAbsent::Tell,
                    pins,
                },
                &path,
                Access::Hidden,
            );
        }
    }
    for (index, mut mount) in read::<Vec<Value>>(mounts)?.into_iter().enumerate() {
        let destination = PathBuf::deserialize(&mount["destination"])?;
        let protected: Vec<PathBuf> = read(&mount["terms"]["protected"])?;
        let access = Access::unless_read_only(mount["terms"]["read_only"] == true);
        if let Some(terms) = mount["terms"].as_object_mut() {
            terms.insert("index".into(), index.into());
        }
        add(
            Action::Mount(Deserialize::deserialize(&mount["terms"])?),
            &destination,
            access,
        );
        for path in protected {
            add(Action::Protect, &destination.join(path), Access::ReadOnly);
        }
    }
    let for_homes = Access::unless_read_only(policy["landlock"]["files"] == true);
    for path in read::<Vec<PathBuf>>(&policy["unlocked"])? {
        add(Action::Unlock { creates: false }, &path, for_homes);
    }
    steps.extend(places.into_iter().map(|place| Action::Grant.at(place)));
    if let Some(home) = read::<Option<PathBuf>>(&first_process["home"])? {
        let place = Place::new(&home, Origin::Image, Access::Writable, "the process's home");
        steps.push(Action::Home { creates: false }.at(place));
    }
    steps.sort_by_key(|step| step.action.stage());
    Ok(steps)
}
