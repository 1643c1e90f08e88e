//! Combines the profile, the config file, `--set` and a container's annotations.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};

use super::{ConfigFile, NetworkMode, Preset, Setting, Settings, Value};

const ANNOTATION_PREFIX: &str = "construct.";

/// What the host asked for on the command line.
#[derive(Default)]
pub struct Choice<'a> {
    pub profile: Option<&'a str>,
    /// Each is `KEY=VALUE`.
    pub assignments: &'a [String],
}

/// One setting from the command line or from an annotation.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Assignment<'a> {
    key: String,
    text: &'a str,
    is_annotation: bool,
}

impl Assignment<'_> {
    fn source(&self) -> String {
        if self.is_annotation {
            format!("annotation {ANNOTATION_PREFIX}{}", self.key)
        } else {
            format!("--set {}", self.key)
        }
    }

    fn apply(&self, settings: &mut Settings) -> Result<()> {
        ensure!(
            !(self.is_annotation && self.key == "trust_annotations"),
            "{}: only the host can set this",
            self.source()
        );
        settings
            .set(&self.key, &Value::Text(self.text.into()))
            .with_context(|| self.source())
    }
}

/// The settings of one container, or `None` under the profile `off`.
pub fn resolve(
    config: &ConfigFile,
    choice: &Choice,
    annotations: &HashMap<String, String>,
) -> Result<Option<Settings>> {
    let flags = flags(choice.assignments)?;
    let with_flags = |profile: &str| -> Result<Option<Settings>> {
        let mut settings = config.settings_of(&profile.trim().to_ascii_lowercase())?;
        if let Some(settings) = &mut settings {
            flags.iter().try_for_each(|flag| flag.apply(settings))?;
        }
        Ok(settings)
    };
    let name = choice.profile.or(config.profile.as_deref());
    let host = with_flags(name.unwrap_or("agent"))?;
    let mut annotations = ours(annotations);
    let untrusting = host
        .as_ref()
        .filter(|host| !host.trust_annotations && !annotations.is_empty())
        .cloned();

    let is_hardened = host.is_some();
    let mut wanted = host;
    for profile in annotations.extract_if(.., |request| request.key == "profile") {
        wanted = with_flags(profile.text).with_context(|| profile.source())?;
        ensure!(
            wanted.is_some() || !is_hardened,
            "annotation construct.profile: no annotation selects the profile off; \
             register a runtime with --profile off"
        );
        // `service` maps no owners, and that alone should not bar the tighter profiles.
        if let (Some(wanted), Some(host)) = (&mut wanted, &untrusting)
            && wanted.map_owner > host.map_owner
        {
            wanted.map_owner = host.map_owner;
        }
    }
    let requests = || flags.iter().chain(&annotations);
    let Some(mut wanted) = wanted else {
        return requests()
            .try_for_each(refuse_if_restricting)
            .map(|()| None);
    };
    annotations
        .iter()
        .try_for_each(|annotation| annotation.apply(&mut wanted))?;
    if let Some(host) = untrusting {
        wanted = only_tighter(wanted, host)?;
    }
    refuse_idle_allow_list(&wanted, config, requests())?;
    let chooses = |key| config.sets(key) || requests().any(|request| request.key == key);
    wanted.has_chosen_confinement = chooses("seccomp") || chooses("landlock");
    for name in wanted.presets.clone() {
        let preset = Preset::named(&name, config)?;
        preset.allow_hosts(&mut wanted);
        if preset
            .inner_sandbox
            .is_some_and(|inner| inner.file.is_none())
        {
            Preset::allow_inner_sandbox(&mut wanted);
        }
    }
    Ok(Some(wanted))
}

/// The profile `off` enforces no setting, so it takes only those that ask for no protection.
fn refuse_if_restricting(request: &Assignment) -> Result<()> {
    let mut asked = Settings::unconfined();
    request.apply(&mut asked)?;
    ensure!(
        (Setting::named(&request.key)?.has_value_when_off)()
            && Settings::unconfined().loosens(&asked).is_none(),
        "{}: the profile off cannot enforce it; choose another profile, or remove the setting",
        request.source()
    );
    Ok(())
}

/// Whoever writes an allow list and no mode expects a closed network, and would get an open one.
fn refuse_idle_allow_list<'a>(
    settings: &Settings,
    config: &ConfigFile,
    requests: impl Iterator<Item = &'a Assignment<'a>> + Clone,
) -> Result<()> {
    let is_requested = |key: &str| requests.clone().any(|request| request.key == key);
    for (key, list) in [
        ("allowed_domains", &settings.allowed_domains),
        ("allowed_ips", &settings.allowed_ips),
    ] {
        ensure!(
            list.is_empty()
                || settings.network != NetworkMode::Permissive
                || is_requested("network")
                || (!is_requested(key) && config.sets("network")),
            "{key} limits nothing while network is permissive; set network = \"strict\" beside it, \
             or \"permissive\" if the list is for other containers"
        );
    }
    Ok(())
}

fn flags(assignments: &[String]) -> Result<Vec<Assignment<'_>>> {
    let requests = assignments.iter().map(|assignment| {
        let (key, text) = assignment
            .split_once('=')
            .with_context(|| format!("--set {assignment}: expected KEY=VALUE"))?;
        Ok(Assignment {
            key: key.trim().to_ascii_lowercase(),
            text,
            is_annotation: false,
        })
    });
    requests.collect()
}

/// Our annotations without their prefix, in an order that does not depend on hashing.
fn ours(annotations: &HashMap<String, String>) -> Vec<Assignment<'_>> {
    let mut requests: Vec<Assignment> = annotations
        .iter()
        .filter_map(|(name, text)| {
            let name = name.trim().to_ascii_lowercase();
            Some(Assignment {
                key: name.strip_prefix(ANNOTATION_PREFIX)?.into(),
                text,
                is_annotation: true,
            })
        })
        .collect();
    requests.sort();
    requests
}

/// Some engines copy annotations from the image, so without the host's word they may only tighten.
fn only_tighter(mut wanted: Settings, host: Settings) -> Result<Settings> {
    if let Some(key) = wanted.loosens(&host) {
        let cause = if wanted.profile == host.profile {
            format!("annotation {ANNOTATION_PREFIX}{key} loosens the policy")
        } else {
            format!(
                "annotation construct.profile={} loosens `{key}`",
                wanted.profile
            )
        };
        bail!("{cause}; set it in the host's config file, or set trust_annotations = true there");
    }
    if wanted.project != host.project {
        wanted.narrowed_project = std::mem::replace(&mut wanted.project, host.project);
    }
    Ok(wanted)
}
