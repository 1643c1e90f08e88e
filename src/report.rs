//! The record of a hardened container that outlives it.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use chrono::{DateTime, Utc};
use log::Level;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::state::Container;
use crate::{dirs, files, host, logging, network, secrets};

pub const FORMAT: u32 = 1;
/// One record a line. When the file is full it replaces the older one.
const FILE: &str = "reports.jsonl";
const OLDER_FILE: &str = "reports.old.jsonl";
const FULL: u64 = 8 * 1024 * 1024;
/// How much of the project `delete` searches for new repositories. `report` searches all of it.
const ENTRIES_AT_DELETE: usize = 256;

#[derive(Serialize, Deserialize)]
pub struct Record {
    pub format: u32,
    pub id: String,
    pub created: DateTime<Utc>,
    pub deleted: Option<DateTime<Utc>>,
    /// A [`crate::plan::Hardening`].
    pub hardening: Box<RawValue>,
    pub changed_git_files: Vec<String>,
    pub refused_network: Vec<network::Refusal>,
    pub hidden_secrets: Option<secrets::Report>,
}

pub fn refusal_log(container_directory: &Path) -> PathBuf {
    container_directory.join("network.log")
}

impl Record {
    /// `None` for a container under the profile `off`.
    pub fn of(container: &Container, most_entries: usize) -> Result<Option<Self>> {
        let state = &container.state;
        let Some(hardening) = container.hardening_json()? else {
            return Ok(None);
        };
        let since = state.created.timestamp_nanos_opt().unwrap_or(0);
        // The project may have been removed, and then nothing in it can run.
        let git = state.git.as_ref().filter(|git| git.boundary.exists());
        let changed = git.map(|git| host::changed_control_files(git, since, most_entries));
        let refused = state
            .network
            .as_ref()
            .map(|_| network::refusals(&refusal_log(&container.directory)));
        Ok(Some(Self {
            format: FORMAT,
            id: state.id.clone(),
            created: state.created,
            deleted: None,
            hardening: RawValue::from_string(String::from_utf8(hardening)?)?,
            changed_git_files: changed.transpose()?.unwrap_or_default(),
            refused_network: refused.transpose()?.unwrap_or_default(),
            hidden_secrets: state.overlay.as_ref().and_then(|overlay| overlay.hidden()),
        }))
    }
}

/// Writes the last word on a container that is being deleted.
pub fn close(container: &Container) -> Result<()> {
    let Some(mut record) = Record::of(container, ENTRIES_AT_DELETE)? else {
        return Ok(());
    };
    record.deleted = Some(Utc::now());
    for path in &record.changed_git_files {
        let warning = format!(
            "{path} appeared or changed while the container ran; read it before you run git there"
        );
        logging::announce(Level::Warn, &warning);
    }
    let directory = dirs::data();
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
