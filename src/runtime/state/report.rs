//! The record of a hardened container that outlives it.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use chrono::{DateTime, Utc};
use log::Level;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::inspect::audit::Mark;
use crate::policy::facts::GitScan;
use crate::policy::{ProcessTerms, host};
use crate::protect::{network, secrets};
use crate::runtime::state::Container;
use crate::support::{dirs, error, files, logging};

pub const FORMAT: u32 = 1;
/// One record a line. When the file is full it replaces the older one.
const FILE: &str = "reports.jsonl";
const OLDER_FILE: &str = "reports.old.jsonl";
const FULL: u64 = 8 * 1024 * 1024;
/// How much of the project `delete` searches for new repositories. `report` searches on.
const ENTRIES_AT_DELETE: usize = 256;
/// The container decides how many files there are, and must not crowd other records out.
const MOST_NAMES: usize = 1000;

#[derive(Serialize, Deserialize)]
pub struct Record {
    pub format: u32,
    pub id: String,
    pub created: DateTime<Utc>,
    pub deleted: Option<DateTime<Utc>>,
    /// A [`crate::policy::Policy`], which `delete` copies without parsing it.
    pub policy: Box<RawValue>,
    pub granted_capabilities: Box<RawValue>,
    pub first_process: ProcessTerms,
    /// The settings that annotations gave, which neither a flag nor the config file overrides.
    pub annotated: Vec<String>,
    pub git: GitChanges,
    pub refused_network: Vec<network::Refusal>,
    pub hidden_secrets: Secrets,
    pub audit: Vec<Mark>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct GitChanges {
    /// The host's paths of the control files that appeared or changed.
    pub changed: Vec<String>,
    pub more: usize,
    /// Why the project could not be searched.
    pub failure: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Secrets {
    pub files: Vec<SecretFile>,
    pub more: usize,
}

#[derive(Serialize, Deserialize)]
pub struct SecretFile {
    /// Within the project.
    pub path: String,
    /// The names of the values that were redacted.
    pub redacted: Vec<String>,
    /// Why the whole file was left out.
    pub hidden: Option<String>,
}

/// What a record keeps of a [`crate::plan::Hardening`]: not the masker's key, nor a seccomp file.
#[derive(Deserialize)]
struct Kept {
    policy: Box<RawValue>,
    granted: Box<RawValue>,
    #[serde(default)]
    first_process: ProcessTerms,
}

/// What every format has.
#[derive(Deserialize)]
struct Heading {
    format: u32,
    id: String,
}

pub fn refusal_log(container_directory: &Path) -> PathBuf {
    container_directory.join("network.log")
}

impl GitChanges {
    /// Looks for new repositories among `most_entries` of the project.
    pub fn find(before: Option<&GitScan>, since: DateTime<Utc>, most_entries: usize) -> Self {
        // The project may have been removed, and then nothing in it can run.
        let Some(before) = before.filter(|before| before.boundary.exists()) else {
            return Self::default();
        };
        let since = since.timestamp_nanos_opt().unwrap_or(0);
        match host::changed_control_files(before, since, most_entries) {
            Ok(mut changed) => Self {
                more: cut(&mut changed),
                changed,
                failure: None,
            },
            Err(failure) => Self {
                failure: Some(error::describe(&failure)),
                ..Self::default()
            },
        }
    }
}

fn cut<T>(names: &mut Vec<T>) -> usize {
    names.drain(names.len().min(MOST_NAMES)..).count()
}

impl From<secrets::Report> for Secrets {
    fn from(report: secrets::Report) -> Self {
        const NAMES_IN_A_FILE: usize = 50;
        let redacted = report.redacted.into_iter().map(|file| {
            let mut names: Vec<String> = file.secrets.into_iter().map(|one| one.label).collect();
            names.dedup();
            if names.len() > NAMES_IN_A_FILE {
                let more = names.drain(NAMES_IN_A_FILE..).count();
                names.push(format!("{more} more"));
            }
            SecretFile {
                path: file.path.to_string_lossy().into(),
                redacted: names,
                hidden: None,
            }
        });
        let hidden = report.hidden.into_iter().map(|file| SecretFile {
            path: file.path.to_string_lossy().into(),
            redacted: Vec::new(),
            hidden: Some(file.reason.to_string()),
        });
        let mut files = redacted.chain(hidden).collect();
        Self {
            more: cut(&mut files),
            files,
        }
    }
}

impl Record {
    /// `None` for a container under the profile `off`.
    pub fn of(container: &Container) -> Result<Option<Self>> {
        let state = &container.state;
        let Some(hardening) = container.hardening_json()? else {
            return Ok(None);
        };
        let kept: Kept = serde_json::from_slice(&hardening)?;
        let annotated = state.annotations.keys().filter_map(|name| {
            let name = name.trim().to_ascii_lowercase();
            name.strip_prefix("construct.").map(String::from)
        });
        let refused = state
            .network
            .as_ref()
            .map(|_| network::refusals(&refusal_log(&container.directory)));
        let secrets = state.overlay.as_ref().and_then(|overlay| overlay.hidden());
        Ok(Some(Self {
            format: FORMAT,
            id: state.id.clone(),
            created: state.created,
            deleted: None,
            policy: kept.policy,
            granted_capabilities: kept.granted,
            first_process: kept.first_process,
            annotated: annotated.collect(),
            git: GitChanges::default(),
            refused_network: refused.transpose()?.unwrap_or_default(),
            hidden_secrets: secrets.map(Into::into).unwrap_or_default(),
            audit: Mark::all(&container.directory),
        }))
    }

    /// The latest deleted container with this id, or with the only id that starts so.
    pub fn find(prefix: &str) -> Result<Option<Self>> {
        let text = read_stored()?;
        let all: Vec<_> = headings(&text).collect();
        let id = crate::support::id::complete(prefix, all.iter().map(|(heading, _)| &*heading.id))?;
        let Some((latest, line)) = all.iter().rfind(|(heading, _)| Some(&*heading.id) == id) else {
            return Ok(None);
        };
        ensure!(
            latest.format == FORMAT,
            "the report of {} is in format {}, which this version cannot read; upgrade construct-runc",
            latest.id,
            latest.format
        );
        serde_json::from_str(line).with_context(|| format!("read the report of {}", latest.id))
    }

    /// The last `most` records that this version can read, the oldest first.
    pub fn latest(most: usize) -> Result<Vec<Self>> {
        let text = read_stored()?;
        let known = headings(&text)
            .rev()
            .filter(|(heading, _)| heading.format == FORMAT);
        let mut records: Vec<Self> = known
            .flat_map(|(_, line)| serde_json::from_str(line))
            .take(most)
            .collect();
        records.reverse();
        Ok(records)
    }
}

/// A full disk may have cut a line short.
fn headings(text: &str) -> impl DoubleEndedIterator<Item = (Heading, &str)> {
    text.lines()
        .filter_map(|line| Some((serde_json::from_str(line).ok()?, line)))
}

fn read_stored() -> Result<String> {
    let mut text = String::new();
    for path in [OLDER_FILE, FILE].map(|name| dirs::data().join(name)) {
        match fs::read(&path) {
            Ok(bytes) => text.extend([&String::from_utf8_lossy(&bytes), "\n"]),
            Err(failure) if failure.kind() == ErrorKind::NotFound => {}
            Err(failure) => {
                bail!(anyhow::Error::new(failure).context(format!("read {}", path.display())))
            }
        }
    }
    Ok(text)
}

fn warn_of(git: &GitChanges) {
    const NAMED: usize = 10;
    let warn = |text: String| logging::announce(Level::Warn, &text);
    for path in git.changed.iter().take(NAMED) {
        warn(format!(
            "{path} appeared or changed while the container ran; read it before you run git there"
        ));
    }
    if git.changed.len() > NAMED {
        warn("so did more of git's control files, which `construct-runc report` lists".into());
    }
    if let Some(failure) = &git.failure {
        warn(format!("git's control files may have changed: {failure}"));
    }
}

/// Writes the last word on a container that is being deleted.
pub fn close(container: &Container) -> Result<()> {
    let Some(mut record) = Record::of(container)? else {
        return Ok(());
    };
    record.git = GitChanges::find(
        container.state.git.as_ref(),
        record.created,
        ENTRIES_AT_DELETE,
    );
    record.deleted = Some(Utc::now());
    warn_of(&record.git);
    let saved = container.state.data_directory.clone();
    let directory = saved.unwrap_or_else(dirs::data);
    files::private_directory(&directory)?;
    let mut file = File::options()
        .create(true)
        .append(true)
        .mode(0o600)
        .open(directory.join(FILE))?;
    let mut line = serde_json::to_vec(&record)?;
    line.push(b'\n');
    // One write, so that the records of two containers never mix.
    file.write_all(&line)?;
    if file.metadata()?.len() > FULL {
        file.lock()?;
        // Another may have moved it while we waited.
        if fs::metadata(directory.join(FILE)).is_ok_and(|current| current.len() > FULL) {
            fs::rename(directory.join(FILE), directory.join(OLDER_FILE))?;
        }
    }
    Ok(())
}
