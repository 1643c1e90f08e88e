use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use chrono::{DateTime, Utc};
use serde::Serialize;

use crate::cli::options::Global;
use crate::runtime::state::{Container, Missing, Status};

#[derive(clap::Args)]
pub struct Args {
    /// The container's id
    id: String,
}

/// The OCI state, with runc's additions and in its order.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    oci_version: String,
    pub id: String,
    pub pid: i32,
    pub status: Status,
    pub bundle: PathBuf,
    rootfs: PathBuf,
    pub created: DateTime<Utc>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    annotations: BTreeMap<String, String>,
    pub owner: String,
}

impl Summary {
    pub fn of(container: Container) -> Result<Self> {
        let (status, state) = (container.status()?, container.state);
        // As in runc, a container exists once `create` has finished.
        ensure!(status != Status::Creating, Missing);
        Ok(Self {
            oci_version: state.oci_version,
            id: state.id,
            pid: match state.init {
                Some(init) if status != Status::Stopped => init.pid,
                _ => 0,
            },
            status,
            bundle: state.bundle,
            rootfs: state.rootfs,
            created: state.created,
            annotations: state.annotations.into_iter().collect(),
            owner: String::new(),
        })
    }
}

pub fn run(args: Args, global: &Global) -> Result<ExitCode> {
    let summary = Summary::of(Container::open(&global.root(), &args.id)?)?;
    super::print(serde_json::to_string_pretty(&summary)?)
}
