//! The record of a hardened container that outlives it.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::audit::Mark;
use crate::plan::{CarriedOut, migrate};
use crate::protect::git::report::GitChanges;
use crate::protect::network;
use crate::protect::secrets::summary::Secrets;
use crate::runtime::state::Container;
use crate::support::{dirs, files};

pub const FORMAT: u32 = 2;
/// One record a line. When the file is full it replaces the older one.
const FILE: &str = "reports.jsonl";
const OLDER_FILE: &str = "reports.old.jsonl";
const FULL: u64 = 8 * 1024 * 1024;
/// How much of the project `delete` searches for new repositories. `report` searches on.
const ENTRIES_AT_DELETE: usize = 256;

#[derive(Serialize, Deserialize)]
pub struct Record {
    pub format: u32,
    pub id: String,
    pub created: DateTime<Utc>,
    pub deleted: Option<DateTime<Utc>>,
    /// A [`crate::plan::Confinement`], which `delete` copies without parsing it.
    pub plan: Box<RawValue>,
    pub carried_out: Option<CarriedOut>,
    /// The settings that annotations gave, which neither a flag nor the config file overrides.
    pub annotated: Vec<String>,
    pub git: GitChanges,
    pub refused_network: Vec<network::Refusal>,
    pub hidden_secrets: Secrets,
    pub audit: Vec<Mark>,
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

impl Record {
    /// `None` for a container under the profile `off`.
    pub fn of(container: &Container) -> Result<Option<Self>> {
        let state = &container.state;
        let Some(plan) = container.confinement_json()? else {
            return Ok(None);
        };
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
            plan,
            carried_out: state.carried_out.clone(),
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
            latest.format <= FORMAT,
            "the report of {} is in format {}, which this version cannot read; upgrade construct-runc",
            latest.id,
            latest.format
        );
        let record =
            Self::parse(latest, line).with_context(|| format!("read the report of {}", latest.id));
        record.map(Some)
    }

    fn parse(heading: &Heading, line: &str) -> Result<Self> {
        if heading.format != 1 {
            return Ok(serde_json::from_str(line)?);
        }
        let mut old: Value = serde_json::from_str(line)?;
        let plan = migrate::confinement(
            &old["policy"],
            &old["granted_capabilities"],
            &old["first_process"],
            &Value::Null,
        )?;
        old["plan"] = serde_json::to_value(plan)?;
        Ok(serde_json::from_value(old)?)
    }

    /// The last `most` records that this version can read, the oldest first.
    pub fn latest(most: usize) -> Result<Vec<Self>> {
        let text = read_stored()?;
        let known = headings(&text)
            .rev()
            .filter(|(heading, _)| heading.format <= FORMAT);
        let mut records: Vec<Self> = known
            .flat_map(|(heading, line)| Self::parse(&heading, line))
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
    record.git.warn();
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
