//! The part of a report that names git's control files which appeared or changed.

use chrono::{DateTime, Utc};
use log::Level;
use serde::{Deserialize, Serialize};

use super::scan;
use crate::plan::git::GitScan;
use crate::support::{error, logging};

/// The container decides how many files there are, and must not crowd other records out.
const MOST_NAMES: usize = 1000;

#[derive(Default, Serialize, Deserialize)]
pub struct GitChanges {
    /// The host's paths of the control files that appeared or changed.
    pub changed: Vec<String>,
    pub more: usize,
    /// Why the project could not be searched.
    pub failure: Option<String>,
}

impl GitChanges {
    /// Looks for new repositories among `most_entries` of the project.
    pub fn find(before: Option<&GitScan>, since: DateTime<Utc>, most_entries: usize) -> Self {
        // The project may have been removed, and then nothing in it can run.
        let Some(before) = before.filter(|before| before.boundary.exists()) else {
            return Self::default();
        };
        let since = since.timestamp_nanos_opt().unwrap_or(0);
        match scan::changed_control_files(before, since, most_entries) {
            Ok(mut changed) => Self {
                more: changed.split_off(changed.len().min(MOST_NAMES)).len(),
                changed,
                failure: None,
            },
            Err(failure) => Self {
                failure: Some(error::describe(&failure)),
                ..Self::default()
            },
        }
    }

    pub fn warn(&self) {
        const NAMED: usize = 10;
        let warn = |text: String| logging::announce(Level::Warn, &text);
        for path in self.changed.iter().take(NAMED) {
            warn(format!(
                "{path} appeared or changed while the container ran; read it before you run git there"
            ));
        }
        if self.changed.len() > NAMED {
            warn("so did more of git's control files, which `construct-runc report` lists".into());
        }
        if let Some(failure) = &self.failure {
            warn(format!("git's control files may have changed: {failure}"));
        }
    }
}
