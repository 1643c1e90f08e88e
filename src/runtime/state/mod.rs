//! A container's directory: its state, replaced atomically and changed under a lock.

pub mod audit;
mod index;
pub mod report;

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use chrono::{DateTime, Utc};
use oci_spec::runtime::{self as oci, ContainerState, Hook};
use rustix::fs::{Access, AtFlags};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use crate::plan::git::GitScan;
use crate::plan::{CarriedOut, Plan, migrate};
use crate::protect::ephemeral::Overlay;
use crate::protect::network::Enforcement;
use crate::runtime::cgroup::Cgroup;
use crate::support::files;
use crate::support::process::{Running, Saved};

/// The version of all the files in a container's directory.
pub const FORMAT: u32 = 2;

const STATE: &str = "state.json";
const PLAN: &str = "plan.json";
/// The first process listens here. The socket's name says how far the container has come.
pub const SOCKET_WHILE_CREATING: &str = "creating.sock";
pub const SOCKET_WHEN_CREATED: &str = "start.sock";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct State {
    pub format: u32,
    pub id: String,
    pub oci_version: String,
    pub bundle: PathBuf,
    pub rootfs: PathBuf,
    pub created: DateTime<Utc>,
    pub annotations: HashMap<String, String>,
    pub init: Option<Saved>,
    /// Then the kernel ends every process of the container along with the first.
    pub owns_pid_namespace: bool,
    /// The inodes of the standard streams that began as pipes, which a restore replaces.
    pub pipes: [Option<u64>; 3],
    pub cgroup: Option<Cgroup>,
    pub poststart: Vec<Hook>,
    pub poststop: Vec<Hook>,
    /// The first process has more to say between `start` and `execve`.
    pub start_is_awaited: bool,
    pub seccomp_agent: Option<SeccompAgent>,
    /// The Intel RDT directories to remove, innermost first.
    pub resctrl: Vec<PathBuf>,
    pub overlay: Option<Overlay>,
    pub network: Option<Enforcement>,
    pub git: Option<GitScan>,
    /// How the plan's steps went. Format 1 has no such record.
    pub carried_out: Option<CarriedOut>,
    /// Where the report goes, if there is one. Podman's `delete` lacks the variables that say so.
    pub data_directory: Option<PathBuf>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SeccompAgent {
    pub socket: PathBuf,
    pub metadata: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Creating,
    Created,
    Running,
    Paused,
    Stopped,
}

impl std::fmt::Display for Status {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(formatter)
    }
}

pub struct Container {
    pub directory: PathBuf,
    handle: File,
    pub state: State,
}

/// The error for an id that names no container. Engines look for these words.
#[derive(Debug)]
pub struct Missing;

impl std::fmt::Display for Missing {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("container does not exist")
    }
}

impl std::error::Error for Missing {}

pub fn validate_id(id: &str) -> Result<()> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_+-.".contains(&byte);
    ensure!(
        id.bytes().all(is_allowed) && !matches!(id, "" | "." | "..") && id.len() <= 255,
        "invalid container ID format: {id:?}; use up to 255 letters, digits and _+-."
    );
    Ok(())
}

impl Container {
    /// Claims the id. The container comes locked.
    pub fn create(root: &Path, state: State) -> Result<Self> {
        validate_id(&state.id)?;
        files::private_directory(root)?;
        let directory = root.join(&state.id);
        match fs::DirBuilder::new().mode(0o700).create(&directory) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                bail!("container with given ID already exists: {}", state.id)
            }
            made => made.with_context(|| format!("create {}", directory.display()))?,
        }
        let claim = || -> Result<File> {
            let handle = File::open(&directory)?;
            handle.lock()?;
            Ok(handle)
        };
        let handle = claim().inspect_err(|_| drop(fs::remove_dir(&directory)))?;
        let state = State {
            format: FORMAT,
            ..state
        };
        Ok(Self {
            directory,
            handle,
            state,
        })
    }

    /// For reading. The state may change at any time.
    pub fn open(root: &Path, id: &str) -> Result<Self> {
        let mut container = Self::unread(root, id)?;
        container.reload()?;
        Ok(container)
    }

    /// For changing. Waits for any other command that is changing the container.
    pub fn open_locked(root: &Path, id: &str) -> Result<Self> {
        let mut container = Self::unread(root, id)?;
        container.lock()?;
        Ok(container)
    }

    /// Opens a container by the start of its id, under `root` or the root of any engine.
    pub fn find(root: &Path, prefix: &str) -> Result<Self> {
        index::find(root, prefix)
    }

    /// The ids under `root`, in order.
    pub fn ids(root: &Path) -> Result<Vec<String>> {
        let entries = fs::read_dir(root).with_context(|| format!("read {}", root.display()))?;
        let mut ids: Vec<String> = entries
            .flatten()
            .flat_map(|entry| entry.file_name().into_string())
            .collect();
        ids.retain(|id| validate_id(id).is_ok());
        ids.sort();
        Ok(ids)
    }

    /// With an empty state, which is all there is if `create` died at once.
    pub fn unread(root: &Path, id: &str) -> Result<Self> {
        validate_id(id)?;
        let directory = root.join(id);
        let handle = match File::open(&directory) {
            Err(error) if error.kind() == ErrorKind::NotFound => bail!(Missing),
            opened => opened.with_context(|| format!("open {}", directory.display()))?,
        };
        let state = State {
            id: id.into(),
            ..State::default()
        };
        Ok(Self {
            directory,
            handle,
            state,
        })
    }

    /// Takes the lock and reads what its last holder saved.
    pub fn lock(&mut self) -> Result<()> {
        self.handle.lock()?;
        self.reload()
    }

    pub fn unlock(&self) -> Result<()> {
        Ok(self.handle.unlock()?)
    }

    pub fn reload(&mut self) -> Result<()> {
        let state: State = self.load(STATE)?.ok_or(Missing)?;
        ensure!(
            (1..=FORMAT).contains(&state.format),
            "container {} is in state format {}, which this version cannot read; upgrade construct-runc",
            self.state.id,
            state.format
        );
        self.state = state;
        Ok(())
    }

    /// Through the handle, since by now the path may belong to a successor with the same id.
    fn read(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let flags = rustix::fs::OFlags::RDONLY | rustix::fs::OFlags::CLOEXEC;
        let opened = rustix::fs::openat(&self.handle, name, flags, rustix::fs::Mode::empty());
        let file = files::if_present(opened)?;
        file.map(|file| files::read_all(File::from(file), u32::MAX.into()))
            .transpose()
    }

    fn load<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let parse = |bytes: Vec<u8>| Ok(serde_json::from_slice(&bytes)?);
        let loaded = self
            .read(name)
            .and_then(|bytes| bytes.map(parse).transpose());
        loaded.with_context(|| format!("read {}", self.directory.join(name).display()))
    }

    fn store(&self, name: &str, value: &impl Serialize) -> Result<()> {
        let path = self.directory.join(name);
        let write = || files::replace(&path, &serde_json::to_vec(value)?);
        write().with_context(|| format!("write {}", path.display()))
    }

    pub fn save(&self) -> Result<()> {
        self.store(STATE, &self.state)
    }

    /// Also makes the container findable.
    pub fn save_plan(&self, plan: &Plan) -> Result<()> {
        self.store(PLAN, plan)?;
        index::add(&self.directory);
        Ok(())
    }

    /// A lost file is an error, and never reads as "unconfined".
    pub fn plan(&self) -> Result<Plan> {
        match self.load(PLAN)? {
            None if self.state.format == 1 => migrate::plan(
                &self.load("enforced.json")?.ok_or(Missing)?,
                &self.load("policy.json")?.ok_or(Missing)?,
            ),
            plan => Ok(plan.ok_or(Missing)?),
        }
    }

    /// The plan's [`Confinement`](crate::plan::Confinement) as JSON, which `delete` has no need to parse.
    /// `None` under the profile `off`, and if `create` did not get as far as saving it.
    fn confinement_json(&self) -> Result<Option<Box<RawValue>>> {
        #[derive(Deserialize)]
        struct Part {
            confinement: Box<RawValue>,
        }
        if self.state.format == 1 && self.has("enforced.json") {
            let confinement = self.plan()?.confinement;
            let json = confinement
                .is_hardened()
                .then(|| to_raw_value(&confinement));
            return Ok(json.transpose()?);
        }
        match self.state.data_directory {
            Some(_) => Ok(self.load(PLAN)?.map(|part: Part| part.confinement)),
            None => Ok(None),
        }
    }

    pub fn cgroup_mut(&mut self) -> Result<&mut Cgroup> {
        let cgroup = self.state.cgroup.as_mut();
        cgroup.context("the container has no cgroup")
    }

    pub fn cgroup(&self) -> Result<&Cgroup> {
        self.state
            .cgroup
            .as_ref()
            .context("the container has no cgroup")
    }

    /// The first process, unless it has ended.
    pub fn running(&self) -> Result<Option<Running>> {
        Ok(self
            .state
            .init
            .map(|init| init.open())
            .transpose()?
            .flatten())
    }

    /// Derived from the process and the directory, so that no crash can leave it wrong.
    pub fn status(&self) -> Result<Status> {
        Ok(match self.state.init {
            None if File::open(&self.directory)
                .is_ok_and(|other| other.try_lock_shared().is_err()) =>
            {
                Status::Creating
            }
            Some(init) if init.is_alive() => match &self.state.cgroup {
                Some(cgroup) if cgroup.is_frozen()? => Status::Paused,
                _ if self.has(SOCKET_WHILE_CREATING) => Status::Creating,
                _ if self.has(SOCKET_WHEN_CREATED) => Status::Created,
                _ => Status::Running,
            },
            _ => Status::Stopped,
        })
    }

    /// The last step of `create`.
    pub fn mark_created(&self) -> Result<()> {
        Ok(rustix::fs::renameat(
            &self.handle,
            SOCKET_WHILE_CREATING,
            &self.handle,
            SOCKET_WHEN_CREATED,
        )?)
    }

    pub fn mark_started(&self) -> Result<()> {
        Ok(rustix::fs::unlinkat(
            &self.handle,
            SOCKET_WHEN_CREATED,
            AtFlags::empty(),
        )?)
    }

    pub fn has(&self, name: &str) -> bool {
        rustix::fs::accessat(&self.handle, name, Access::EXISTS, AtFlags::empty()).is_ok()
    }

    /// A path to a file in the directory that is short enough for a socket's address.
    pub fn short_path(&self, name: &str) -> PathBuf {
        const LONGEST_ADDRESS: usize = 107;
        let plain = self.directory.join(name);
        if plain.as_os_str().len() <= LONGEST_ADDRESS {
            return plain;
        }
        format!("/proc/self/fd/{}/{name}", self.handle.as_raw_fd()).into()
    }

    pub fn is_removed(&self) -> bool {
        self.handle.metadata().is_ok_and(|found| found.nlink() == 0)
    }

    pub fn remove(self) -> Result<()> {
        index::remove(&self.directory).context("remove the container from the index")?;
        fs::remove_dir_all(&self.directory)
            .with_context(|| format!("remove {}", self.directory.display()))
    }
}

impl State {
    /// What hooks and the seccomp agent are told.
    pub fn for_hooks(&self, status: ContainerState) -> oci::State {
        let mut state = oci::State::default();
        state
            .set_version(crate::spec::OCI_VERSION.into())
            .set_id(self.id.clone())
            .set_status(status)
            .set_pid(match status {
                ContainerState::Stopped => None,
                _ => self.init.map(|init| init.pid),
            })
            .set_bundle(self.bundle.clone())
            .set_annotations(Some(self.annotations.clone()).filter(|all| !all.is_empty()));
        state
    }
}
