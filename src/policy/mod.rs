//! Decides what a container may do. A pure function of the spec, the settings and
//! the answers of a [`Host`], with a reason for each decision.

pub mod browser;
mod engine;
mod entry;
pub mod facts;
mod git;
mod home;
pub mod host;
mod image;
mod judge;
pub mod kernel;
mod mounts;
mod origin;
mod owner;
pub mod paths;
mod privileges;
mod process;
pub mod project;
pub mod sockets;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use oci_spec::runtime::Capability;
use serde::{Deserialize, Serialize};

use crate::settings::{Landlock, Settings};
use crate::spec::Config;
use crate::support::apparmor::StandIn;
use crate::support::elf::Architecture;
use crate::support::escape::quoted;
use crate::support::kernel::KernelVersion;

pub use entry::is_in_a_credential_store;
pub use facts::Host;
pub use git::configured_places;
pub use privileges::granted as granted_capabilities;
pub use process::{HIDDEN_VARIABLE, ProcessTerms};

/// Before this ABI, Landlock refuses every rename from one directory to another.
pub const OLDEST_LANDLOCK: i32 = 2;
/// From this ABI on, Landlock can keep a process from abstract sockets outside it.
pub const SOCKET_SCOPE_LANDLOCK: i32 = 6;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Policy {
    pub settings: Settings,
    pub project: Option<Project>,
    /// The deepest place that holds a path decides about it.
    pub places: Vec<Place>,
    pub decisions: Vec<Decision>,
    pub notices: Vec<String>,
    /// The most that any process of the container may hold.
    pub capabilities: Vec<Capability>,
    pub landlock: LandlockUse,
    /// The engine said that the user wrote its seccomp profile.
    pub custom_engine_seccomp: bool,
    /// The container cannot give a file content without clearing its set-uid bit.
    #[serde(default)]
    pub writes_clear_setuid: bool,
    /// The engine asked for the host's IPC namespace, and the container gets a private one.
    #[serde(default)]
    pub replaces_hosts_ipc: bool,
    /// The AppArmor profile to load, which has replaced the engine's.
    pub apparmor: Option<StandIn>,
    /// What keeps a browser from its sandbox. `None` for a container of release 0.1.0.
    pub browser_obstacles: Option<Vec<browser::Obstacle>>,
    pub read_only_image: bool,
    /// Directories that stay writable in the mount table when the image is not.
    pub unlocked: Vec<PathBuf>,
    /// Where a process that needs a scratch home gets it.
    pub scratch_homes: PathBuf,
    /// Paths to cover, where they exist, with something that cannot be opened.
    pub hidden: Vec<PathBuf>,
    /// Set where the kernel lets us: the namespace may be another's.
    pub optional_sysctls: Vec<(String, String)>,
    /// The uid for which owners are mapped, if any are.
    pub mapped_uid: Option<u32>,
    /// One of those owners is the host's root.
    #[serde(default)]
    pub maps_host_root: bool,
    /// What `delete` compares to find git control files that appeared or changed.
    pub git: Option<facts::GitScan>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Project {
    pub path: PathBuf,
    /// Where it is on the host, unless it is in the image.
    pub source: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LandlockUse {
    pub abi: i32,
    pub files: bool,
    pub abstract_sockets: bool,
    /// The file rules leave reading and executing to the mounts alone.
    #[serde(default)]
    pub ignores_reading: bool,
}

/// Something other than a path that the policy ruled on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    pub subject: String,
    pub asked: String,
    pub enforced: String,
    pub reason: String,
}

/// A path in the container and what may be done beneath it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Place {
    pub path: PathBuf,
    pub origin: Origin,
    pub asked: Access,
    pub access: Access,
    /// Landlock's rule here, beyond reading and executing.
    pub grant: Option<Grant>,
    pub reason: String,
    /// The narrowest `KEY=VALUE` that gives what was asked.
    pub remedy: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Origin {
    Image,
    Kernel,
    Tmpfs,
    Engine,
    Volume,
    Host,
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Access {
    Hidden,
    ReadOnly,
    Writable,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Grant {
    /// Connect to sockets.
    Connect,
    /// Write to the files and devices that are there, but make and remove none.
    Use,
    /// Everything but making devices.
    Write,
}

impl Place {
    fn new(path: &Path, origin: Origin, asked: Access, reason: impl Into<String>) -> Self {
        Self {
            path: path.into(),
            origin,
            asked,
            access: asked,
            grant: (asked == Access::Writable).then_some(Grant::Write),
            reason: reason.into(),
            remedy: None,
        }
    }

    fn limited_to(self, access: Access, remedy: impl Into<Option<String>>) -> Self {
        if access >= self.asked {
            return self;
        }
        Self {
            access,
            grant: None,
            remedy: remedy.into(),
            ..self
        }
    }
}

impl Access {
    fn unless_read_only(read_only: bool) -> Self {
        if read_only {
            Self::ReadOnly
        } else {
            Self::Writable
        }
    }
}

/// Rewrites `config` into the hardened one and returns the rest of what is to be enforced.
///
/// Every process still has to pass through [`Policy::confine`].
pub fn decide(config: &mut Config, settings: Settings, host: &dyn Host) -> Result<Policy> {
    let mut policy = Policy {
        settings,
        custom_engine_seccomp: engine::says_seccomp_is_custom(config),
        ..Policy::default()
    };
    if !policy.settings.trust_annotations {
        engine::refuse_foreign_unit_properties(config)?;
    }
    privileges::decide(config, &mut policy, host)?;
    browser::decide_apparmor(config, &mut policy, host);
    decide_landlock(config, &mut policy, host)?;
    kernel::decide(config, &mut policy, host)?;
    mounts::decide(config, &mut policy, host)?;
    image::decide(config, &mut policy, host)?;
    Ok(policy)
}

fn decide_landlock(config: &Config, policy: &mut Policy, host: &dyn Host) -> Result<()> {
    let abi = host.landlock_abi();
    let wanted = policy.settings.landlock;
    let lack = match abi {
        OLDEST_LANDLOCK.. => None,
        1 => Some("this kernel's Landlock is too old (ABI 1)"),
        _ => Some("Landlock is not available"),
    };
    policy.landlock.abi = abi;
    policy.landlock.files = lack.is_none() && wanted != Landlock::Off;
    match lack {
        _ if wanted == Landlock::Off => {
            policy.note(
                "Landlock",
                "none",
                "no file rules",
                "landlock = off: mounts alone confine",
            );
        }
        Some(lack) => {
            ensure!(
                wanted == Landlock::BestEffort,
                "{lack}; boot Linux 5.19 or later with landlock in its lsm= list, \
                 or set landlock = \"best-effort\" to confine by mounts alone"
            );
            policy
                .notices
                .push(format!("{lack}; only mounts confine this container"));
            policy.note("Landlock", "none", "no file rules", lack);
        }
        // These kernels open the host's emulator anew at each `execve`, and no rule can name it.
        None if host.kernel() < KernelVersion(6, 9) && needs_emulator(config, host) => {
            policy.landlock.ignores_reading = true;
            policy.note(
                "Landlock",
                "none",
                format!("ABI {abi}, on writing only"),
                "before Linux 6.9, rules on reading would deny the emulator of a foreign image",
            );
        }
        None => policy.note(
            "Landlock",
            "none",
            format!("ABI {abi}"),
            "a second layer behind the mounts",
        ),
    }
    Ok(())
}

fn needs_emulator(config: &Config, host: &dyn Host) -> bool {
    let command = crate::spec::items(config.process.args()).iter();
    // An engine's init is native and comes first, and the command may be in a mount.
    let mut programs = command
        .take(3)
        .flat_map(|word| image::candidates(word, config));
    let is_foreign = |path: &Path| host.image_architecture(path) == Some(Architecture::Foreign);
    is_foreign(Path::new("/bin/sh")) || programs.any(|path| is_foreign(&path))
}

impl Policy {
    /// The place that decides about `path`, which must be absolute and free of links.
    pub fn place_of(&self, path: &Path) -> Option<&Place> {
        let holders = self
            .places
            .iter()
            .filter(|place| path.starts_with(&place.path));
        holders.max_by_key(|place| place.path.as_os_str().len())
    }

    /// The paths of the `hidden` setting that lie in none of those that were `covered`.
    pub fn uncovered<'a>(&'a self, covered: &BTreeSet<PathBuf>) -> BTreeSet<&'a PathBuf> {
        let hidden = self.settings.hidden.iter();
        hidden
            .filter(|path| !paths::covers(covered, path))
            .collect()
    }

    pub fn notice_of_uncovered(&self, covered: &BTreeSet<PathBuf>) -> Option<String> {
        const MOST_NAMED: usize = 5;
        let uncovered = self.uncovered(covered);
        let mut names: Vec<String> = uncovered.iter().take(MOST_NAMED).map(quoted).collect();
        if uncovered.len() > MOST_NAMED {
            names.push(format!("and {} more", uncovered.len() - MOST_NAMED));
        }
        (!names.is_empty()).then(|| {
            format!(
                "not hidden: {}; the `hidden` setting covers only what exists when the container starts",
                names.join(", ")
            )
        })
    }

    fn note(
        &mut self,
        subject: &str,
        asked: impl Into<String>,
        enforced: impl Into<String>,
        reason: impl Into<String>,
    ) {
        self.decisions.push(Decision {
            subject: subject.into(),
            asked: asked.into(),
            enforced: enforced.into(),
            reason: reason.into(),
        });
    }
}
