//! The part of a report that names the hidden secrets.

use serde::{Deserialize, Serialize};

use super::Report;

/// The container decides how many files there are, and must not crowd other records out.
const MOST_NAMES: usize = 1000;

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

impl From<Report> for Secrets {
    fn from(report: Report) -> Self {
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
        let mut files: Vec<_> = redacted.chain(hidden).collect();
        Self {
            more: files.split_off(files.len().min(MOST_NAMES)).len(),
            files,
        }
    }
}
