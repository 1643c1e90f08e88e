//! Combines the profile, the config file, `--set` and a container's annotations.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};

use super::{ConfigFile, Settings, Value};

const ANNOTATION_PREFIX: &str = "construct.";

/// What the host asked for on the command line.
#[derive(Default)]
pub struct Choice<'a> {
    pub profile: Option<&'a str>,
    /// Each is `KEY=VALUE`.
    pub assignments: &'a [String],
}

/// The settings of one container, or `None` under the profile `off`.
pub fn resolve(
    config: &ConfigFile,
    choice: &Choice,
    annotations: &HashMap<String, String>,
) -> Result<Option<Settings>> {
    let name = choice
        .profile
        .or(config.profile.as_deref())
        .unwrap_or("agent");
    let host = with_assignments(config, name, choice.assignments)?;
    let mut requests = requests(annotations);
    if requests.is_empty() {
        return Ok(host);
    }
    let mut wanted = host.clone();
    for (_, name) in requests.extract_if(.., |(key, _)| key == "profile") {
        let chosen = with_assignments(config, name, choice.assignments)
            .context("annotation construct.profile")?;
        ensure!(
            chosen.is_some() || host.is_none(),
            "annotation construct.profile: no annotation selects the profile off; \
             register a runtime with --profile off"
        );
        wanted = chosen;
        // `service` maps no owners, and that alone should not bar the tighter profiles.
        if let (Some(wanted), Some(host)) = (
            &mut wanted,
            host.as_ref().filter(|host| !host.trust_annotations),
        ) && wanted.map_owner > host.map_owner
        {
            wanted.map_owner = host.map_owner;
        }
    }
    let Some(mut wanted) = wanted else {
        for (key, _) in requests {
            log::warn!("the profile off ignores the annotation {ANNOTATION_PREFIX}{key}");
        }
        return Ok(None);
    };
    for (key, text) in requests {
        let context = || format!("annotation {ANNOTATION_PREFIX}{key}");
        ensure!(
            key != "trust_annotations",
            "{}: only the host can set this",
            context()
        );
        wanted
            .set(&key, &Value::Text(text.into()))
            .with_context(context)?;
    }
    match host {
        Some(host) if !host.trust_annotations => only_tighter(wanted, host).map(Some),
        _ => Ok(Some(wanted)),
    }
}

fn with_assignments(
    config: &ConfigFile,
    profile: &str,
    assignments: &[String],
) -> Result<Option<Settings>> {
    let mut settings = config.settings_of(&profile.trim().to_ascii_lowercase())?;
    // Under `off` they change nothing, but a mistake is still a mistake.
    let mut unused = Settings::default();
    for assignment in assignments {
        let (key, text) = assignment
            .split_once('=')
            .with_context(|| format!("--set {assignment}: expected KEY=VALUE"))?;
        let key = key.trim().to_ascii_lowercase();
        if settings.is_none() {
            log::warn!("the profile off ignores --set {key}");
        }
        let target = settings.as_mut().unwrap_or(&mut unused);
        target
            .set(&key, &Value::Text(text.into()))
            .with_context(|| format!("--set {key}"))?;
    }
    Ok(settings)
}

/// Our annotations without their prefix, in an order that does not depend on hashing.
fn requests(annotations: &HashMap<String, String>) -> Vec<(String, &str)> {
    let mut requests: Vec<_> = annotations
        .iter()
        .filter_map(|(name, text)| {
            let name = name.trim().to_ascii_lowercase();
            Some((
                name.strip_prefix(ANNOTATION_PREFIX)?.to_owned(),
                text.as_str(),
            ))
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
