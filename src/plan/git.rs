//! Git's control files, as they were when the container started.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// All paths are the host's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GitScan {
    pub boundary: PathBuf,
    pub starts: Vec<PathBuf>,
    /// Directories of hooks that a config beyond the boundary names.
    pub hooks: Vec<PathBuf>,
    /// Where the container may make new repositories.
    pub project: Option<PathBuf>,
    /// The files and directories from which git on the host runs code or learns what to run.
    pub controls: BTreeSet<PathBuf>,
    /// The directories and links on the way to them.
    pub approaches: BTreeSet<PathBuf>,
    /// A mark for each control file and hook, which differs once the file has changed.
    pub fingerprints: BTreeMap<String, String>,
}
