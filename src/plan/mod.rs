//! The plan: plain data, and the only thing that crosses from deciding to doing.
//!
//! `create` saves it. `exec`, `explain` and CRIU read that copy, never the bundle or today's config file.

pub mod browser;
pub mod git;
pub mod migrate;
pub mod network;
mod place;
mod process;
mod remedy;
pub mod seccomp;
pub mod secrets;
mod step;

use std::path::{Path, PathBuf};

use oci_spec::runtime::Capability;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

pub use place::{Access, Grant, Origin, Place};
pub use process::{Landlock, LandlockRule, ProcessPlan, Seccomp};
pub use remedy::{Key, Remedy};
pub use step::{
    Action, Attempt, CarriedOut, IfAbsent, MountPlan, Outcome, Step, deciding, uncovered,
};

use crate::spec::{Config, Mount, items};
use crate::support::apparmor::StandIn;
use crate::support::files;

/// Where a container finds the socket that stands in for systemd's.
pub const NOTIFY_DIRECTORY: &str = "/run/notify";

#[derive(Clone, Serialize, Deserialize)]
pub struct Plan {
    /// The spec as the policy left it: namespaces, mounts, limits, hooks and the first command.
    pub spec: Config,
    pub confinement: Confinement,
    pub masker: Option<secrets::Masker>,
    /// The `seccomp` setting's file, as it was at `create`.
    pub seccomp_file: Option<seccomp::Profile>,
}

/// The part of a plan that a report keeps, and which therefore holds no command, variable or key.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Confinement {
    /// What it was decided from, which is nothing under the profile `off`. The runtime cannot read it.
    pub settings: Option<Box<RawValue>>,
    pub project: Option<Project>,
    pub steps: Vec<Step>,
    pub landlock: Landlock,
    /// The most that any process of the container may hold.
    pub capabilities: Vec<Capability>,
    /// The engine derives its stock seccomp profile from these.
    pub granted_capabilities: Vec<Capability>,
    pub seccomp: Seccomp,
    /// The AppArmor profile to load, which has replaced the engine's.
    pub apparmor: Option<StandIn>,
    /// Where a process that needs a scratch home gets it.
    pub scratch_homes: PathBuf,
    /// Set where the kernel lets us, as the namespace may be another's.
    pub optional_sysctls: Vec<(String, String)>,
    pub network: Option<network::Rules>,
    #[serde(default)]
    pub ports: network::Ports,
    /// What `delete` compares to find git control files that appeared or changed.
    pub git: Option<git::GitScan>,
    pub hides_git_dir: bool,
    /// Some engines copy annotations from the image, so none may name a program to run on the host.
    pub distrusts_annotations: bool,
    /// Release 0.1.0 did not record these.
    pub browser_obstacles: Option<Vec<browser::Obstacle>>,
    pub decisions: Vec<Decision>,
    pub notices: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Project {
    pub path: PathBuf,
    /// Where it is on the host, unless it is in the image.
    pub source: Option<PathBuf>,
}

/// Something other than a path that the policy ruled on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    pub subject: String,
    pub asked: String,
    pub enforced: String,
    pub reason: String,
    pub remedy: Option<Remedy>,
    /// It is not in force if this failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rests_on: Option<Attempt>,
}

impl Plan {
    /// The plan of the profile `off`, which does what the spec says and no more.
    pub fn unconfined(spec: Config) -> Self {
        let as_asked = |path: &Path, origin, is_read_only| {
            Place::new(
                path,
                origin,
                Access::unless_read_only(is_read_only),
                "the spec",
            )
        };
        let root = as_asked(Path::new("/"), Origin::Image, spec.read_only_root);
        let mut steps = vec![Action::Root.at(root)];
        steps.extend(spec.mounts.iter().enumerate().map(|(index, mount)| {
            let place = as_asked(&mount.destination, Origin::Engine, mount.is_read_only());
            Action::Mount(MountPlan {
                index,
                ..MountPlan::default()
            })
            .at(place)
        }));
        steps.extend(masks_of(&spec));
        let confinement = Confinement {
            steps,
            ..Confinement::default()
        };
        Self {
            spec,
            confinement,
            masker: None,
            seccomp_file: None,
        }
    }

    /// Each of the spec's mounts, with what the plan adds and the verdict on it.
    pub fn mounts(&self) -> impl DoubleEndedIterator<Item = (&Mount, &MountPlan, &Place)> {
        self.confinement.steps.iter().filter_map(|step| {
            let planned = step.action.mount()?;
            Some((self.spec.mounts.get(planned.index)?, planned, &step.place))
        })
    }
}

/// The steps for the spec's `readonlyPaths` and `maskedPaths`.
pub fn masks_of(spec: &Config) -> impl Iterator<Item = Step> {
    let lists = [
        (
            spec.linux.readonly_paths(),
            Action::MakeReadOnly,
            Access::ReadOnly,
            "it is in the spec's readonlyPaths",
        ),
        (
            spec.linux.masked_paths(),
            Action::Mask,
            Access::Hidden,
            "it is in the spec's maskedPaths",
        ),
    ];
    lists
        .into_iter()
        .flat_map(|(paths, action, access, reason)| {
            let place = move |path| Place::new(&files::clean(path), Origin::Kernel, access, reason);
            items(paths)
                .iter()
                .map(move |path| action.clone().at(place(path)))
        })
}

impl Confinement {
    pub fn is_hardened(&self) -> bool {
        self.settings.is_some()
    }

    pub fn note(
        &mut self,
        subject: &str,
        asked: impl ToString,
        enforced: impl ToString,
        reason: impl ToString,
    ) -> &mut Decision {
        self.decisions.push_mut(Decision {
            subject: subject.into(),
            asked: asked.to_string(),
            enforced: enforced.to_string(),
            reason: reason.to_string(),
            remedy: None,
            rests_on: None,
        })
    }

    /// The steps that hold for every process, which the first one's home does not.
    pub fn shared_steps(&self) -> impl Iterator<Item = &Step> {
        self.steps
            .iter()
            .filter(|step| !matches!(step.action, Action::Home { .. }))
    }

    /// The step that will decide about `path`, if no link is in the way.
    pub fn step_for(&self, path: &Path) -> Option<&Step> {
        Some(deciding(self.shared_steps().map(Step::as_planned), path)?.0)
    }

    pub fn root_is_read_only(&self) -> bool {
        self.root()
            .is_none_or(|root| root.access != Access::Writable)
    }

    /// The verdict on the image.
    pub fn root(&self) -> Option<&Place> {
        Some(&self.steps.first()?.place)
    }
}
