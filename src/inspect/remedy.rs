//! The change of settings that would allow something, spelt so that it works as printed.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;

use super::Subject;
use crate::plan::{Key, Remedy};
use crate::settings::{BUILTIN_PROFILES, Settings, Value};
use crate::support::dirs;
use crate::support::escape::shell_word;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Remedies {
    /// For each key its new value, or the entries to add to its list.
    changes: BTreeMap<Key, Vec<String>>,
    /// What no setting does.
    advice: Vec<String>,
}

/// A remedy for one container, with the entries that its lists must keep.
#[derive(Default, Serialize)]
pub struct Assignments {
    /// Each is `KEY=VALUE`, for `--set`. Empty if that cannot spell one of them.
    pub set: Vec<String>,
    /// The same, as lines of the config file.
    pub config: Vec<String>,
    pub advice: Vec<String>,
}

fn add_new(list: &mut Vec<String>, more: &[String]) {
    for entry in more {
        if !list.contains(entry) {
            list.push(entry.clone());
        }
    }
}

/// Only one config file is read, so a user's new one must start from the system's.
fn config_file() -> String {
    let system = Path::new(dirs::SYSTEM_CONFIG);
    let file = dirs::config_files().next().unwrap_or_else(|| system.into());
    if !file.exists() && system.exists() {
        return format!(
            "{} (first copy {} there, whose place it takes)",
            file.display(),
            system.display()
        );
    }
    file.display().to_string()
}

impl Remedies {
    pub fn set(key: Key, value: impl ToString) -> Self {
        Self::of(Some(key.to(value)))
    }

    pub fn writable(path: &Path) -> Self {
        Self::of(Some(Remedy::writable(path)))
    }

    pub fn of(remedy: Option<Remedy>) -> Self {
        let Some(Remedy { key, value }) = remedy else {
            return Self::default();
        };
        if value.trim() != value || value.contains(|c: char| c.is_control() || c == '\u{fffd}') {
            return Self::advice(format!(
                "no value of `{key}` can spell this name; rename it"
            ));
        }
        Self {
            changes: [(key, vec![value])].into(),
            ..Self::default()
        }
    }

    pub fn advice(text: impl Into<String>) -> Self {
        Self {
            advice: vec![text.into()],
            ..Self::default()
        }
    }

    pub fn and(mut self, other: &Self) -> Self {
        for (key, values) in &other.changes {
            add_new(self.changes.entry(*key).or_default(), values);
        }
        add_new(&mut self.advice, &other.advice);
        self
    }

    pub fn has_advice(&self) -> bool {
        !self.advice.is_empty()
    }

    pub fn without_advice(self) -> Self {
        Self {
            advice: Vec::new(),
            ..self
        }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The new values alone, for a table's cell.
    pub fn brief(&self) -> String {
        let changes = self
            .changes
            .iter()
            .map(|(key, values)| format!("{key}={}", values.join(",")));
        let parts: Vec<String> = changes.chain(self.advice.iter().cloned()).collect();
        if parts.is_empty() {
            "nothing".into()
        } else {
            parts.join("; ")
        }
    }

    fn values(&self, settings: &Settings) -> BTreeMap<Key, Value> {
        let value = |key: Key, new: &Vec<String>| match settings.entries(&key.to_string()) {
            Some(old) => {
                let mut all = new.clone();
                add_new(&mut all, &old);
                Value::List(all)
            }
            // Only `seccomp` is ever given two values, and `nested` allows all that `chrome` does.
            None => Value::Text(new.iter().max().cloned().unwrap_or_default()),
        };
        self.changes
            .iter()
            .map(|(key, new)| (*key, value(*key, new)))
            .collect()
    }

    pub fn assignments(&self, settings: &Settings) -> Assignments {
        let mut assignments = Assignments {
            advice: self.advice.clone(),
            ..Assignments::default()
        };
        let mut has_comma = false;
        for (key, value) in self.values(settings) {
            let (flag, toml) = match value {
                Value::List(all) => {
                    has_comma |= all.iter().any(|entry| entry.contains(','));
                    (all.join(","), toml::Value::from(all))
                }
                Value::Text(text) => {
                    let toml = text
                        .parse()
                        .map_or_else(|_| text.as_str().into(), toml::Value::Boolean);
                    (text, toml)
                }
            };
            assignments.set.push(format!("{key}={flag}"));
            assignments.config.push(format!("{key} = {toml}"));
        }
        if has_comma {
            assignments.set.clear();
        }
        assignments
    }

    /// These flags add to their lists, so each names only what is new.
    fn sandbox_flags(&self, assignments: &Assignments) -> String {
        let own_flag = |key: &Key| match key {
            Key::AllowedDomains | Key::AllowedIps => Some("--allow"),
            Key::HostPorts => Some("--host-port"),
            Key::Mounts => Some("--mount"),
            _ => None,
        };
        let allows = self
            .changes
            .keys()
            .any(|key| own_flag(key) == Some("--allow"));
        let mut words = Vec::new();
        for ((key, values), assignment) in self.changes.iter().zip(&assignments.set) {
            match own_flag(key) {
                Some(flag) => {
                    words.extend(values.iter().map(|it| format!("{flag} {}", shell_word(it))))
                }
                None if *key == Key::Network && allows => {}
                None => words.push(format!("--set {}", shell_word(assignment))),
            }
        }
        words.join(" ")
    }

    /// What to do and where, as lines.
    pub fn instructions(&self, subject: &Subject) -> Vec<String> {
        let settings = &subject.settings;
        let assignments = self.assignments(settings);
        let indent = |line: &String| format!("    {line}");
        let words = |flag: &str, prefix: &str| {
            let each = assignments
                .set
                .iter()
                .map(|one| format!("{flag} {}", shell_word(&format!("{prefix}{one}"))));
            indent(&each.collect::<Vec<_>>().join(" "))
        };
        let keys = || self.changes.keys().map(Key::to_string);
        let is_annotated = keys().any(|key| subject.record.annotated.contains(&key));

        let mut ways: Vec<(String, Vec<String>)> = Vec::new();
        let takes_annotations = settings.trust_annotations && !settings.is_sandbox();
        if !assignments.set.is_empty() && (is_annotated || takes_annotations) {
            ways.push((
                "give the container".into(),
                vec![words("--annotation", "construct.")],
            ));
        }
        if !assignments.set.is_empty() && !is_annotated {
            ways.push(match settings.is_sandbox() {
                true => (
                    "give sandbox".into(),
                    vec![indent(&self.sandbox_flags(&assignments))],
                ),
                false => ("give the runtime".into(), vec![words("--set", "")]),
            });
        }
        if !assignments.config.is_empty() && (!is_annotated || ways.is_empty()) {
            let place = place_in_config(&settings.profile, keys());
            ways.push((place, assignments.config.iter().map(indent).collect()));
        }

        let mut lines = Vec::new();
        for (index, (way, text)) in ways.into_iter().enumerate() {
            let start = if index == 0 {
                "To allow it in a new container,"
            } else {
                "or"
            };
            lines.push(format!("{start} {way}"));
            lines.extend(text);
        }
        for advice in &assignments.advice {
            lines.push(format!(
                "{} {advice}",
                if lines.is_empty() { "Remedy:" } else { "Also" }
            ));
        }
        lines
    }
}

/// A built-in profile overrides the top of the file in the keys that it sets.
fn place_in_config(profile: &str, mut keys: impl Iterator<Item = String>) -> String {
    let file = config_file();
    let Some((_, text)) = BUILTIN_PROFILES.iter().find(|(name, _)| *name == profile) else {
        return format!("set in {file}, under [profiles.{profile}]");
    };
    let own: toml::Table = text.parse().unwrap_or_default();
    if profile != "agent" && keys.any(|key| own.contains_key(&key)) {
        return format!(
            "set in {file}, in a profile with extends = \"{profile}\" that you then choose"
        );
    }
    format!("set at the top of {file}")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::ConfigFile;

    fn service() -> Settings {
        ConfigFile::default()
            .settings_of("service")
            .unwrap()
            .unwrap()
    }

    #[test]
    fn a_list_that_is_replaced_keeps_its_entries() {
        let assignments = Remedies::set(Key::Capabilities, "MKNOD").assignments(&service());
        assert_eq!(
            assignments.set,
            [
                "capabilities=MKNOD,CHOWN,DAC_OVERRIDE,FOWNER,FSETID,SETUID,SETGID,KILL,NET_BIND_SERVICE"
            ]
        );
    }

    #[test]
    fn a_name_from_the_container_stays_one_value() {
        for path in [
            "/a,/etc",
            "/a\"]\nimage = \"writable",
            "/it's \\ \"so\"",
            "/a ",
        ] {
            let assignments = Remedies::writable(Path::new(path)).assignments(&Settings::default());
            let config = ConfigFile::parse(assignments.config.join("\n").as_bytes()).unwrap();
            let settings = config.settings_of("agent").unwrap().unwrap();
            assert!(!settings.writable_image);
            match assignments.advice[..] {
                [] => assert_eq!(settings.writable, [Path::new(path)]),
                _ => assert!(settings.writable.is_empty()),
            }
            assert!(assignments.set.iter().all(|flag| !flag.contains(',')));
        }
        assert_eq!(shell_word("a'$(b)"), r"'a'\''$(b)'");
    }
}
