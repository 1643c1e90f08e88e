//! The steps that build a container's file tree, and the record of how each went.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Access, Place};
use crate::support::files::FileId;
use crate::support::paths;

/// One thing to do at a path, and what the container may then do beneath it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub action: Action,
    pub place: Place,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    /// Makes the image a mount. A hardened one is `nosuid`, and sends no mount events to the host.
    Root,
    /// Gives a directory of the image a mount of its own, which stays writable when the root does not.
    Unlock {
        creates: bool,
    },
    Mount(MountPlan),
    /// Makes a path in the preceding mount read-only, with all beneath it.
    Protect,
    /// Mounts nothing, as the place's Landlock rule is all that it needs.
    Grant,
    /// Mounts nothing, which keeps a file of the host's out.
    Omit,
    /// Carries out an entry of the spec's `readonlyPaths`.
    MakeReadOnly,
    /// Carries out an entry of the spec's `maskedPaths`.
    Mask,
    /// Covers the path with something that cannot be opened. If it `pins`, the directories above
    /// can no longer be renamed.
    Hide {
        if_absent: IfAbsent,
        pins: bool,
    },
    /// The home of one process, which no other may write.
    Home {
        creates: bool,
    },
}

/// What the plan adds to a mount, beyond what a spec can say.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MountPlan {
    /// Its place among the spec's mounts.
    pub index: usize,
    /// The file that the policy judged. Anything else found at the source is refused.
    pub source: Option<FileId>,
    /// The id map shows the owner as the container's user, and may fail.
    pub owner_mapped: bool,
    /// The notice to give if it does.
    pub unmapped_notice: Option<String>,
    /// The source is the lower layer of the ephemeral overlay.
    pub overlay: bool,
    /// The container does without it if the kernel refuses it.
    #[serde(default)]
    pub is_optional: bool,
    /// Paths within the mount that can be neither renamed nor removed.
    pub pinned: Vec<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum IfAbsent {
    Ignore,
    Tell,
    Fail,
}

/// What the first process did, which it reports once it is confined.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CarriedOut {
    /// One for each of the plan's steps.
    pub steps: Vec<Outcome>,
    pub failed: Vec<Attempt>,
    pub notices: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Done,
    /// A link led the step to this path.
    DoneAt(PathBuf),
    /// Its path did not exist.
    Skipped,
}

/// A convenience that the kernel may refuse, which leaves the container with less and never more.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Attempt {
    OwnerMapping(PathBuf),
    OptionalSysctls,
}

impl Step {
    /// The step with the path at which it takes effect if no link is in the way.
    pub fn as_planned(&self) -> (&Self, &Path) {
        (self, &self.place.path)
    }
}

impl Action {
    pub fn at(self, place: Place) -> Step {
        Step {
            action: self,
            place,
        }
    }

    /// Steps are carried out in this order, and in that of their list where it is equal.
    pub fn stage(&self) -> u8 {
        match self {
            Self::Root => 0,
            Self::Unlock { .. } => 1,
            Self::Mount(_) | Self::Protect => 2,
            Self::Grant | Self::Omit => 3,
            Self::MakeReadOnly | Self::Mask => 4,
            Self::Hide { .. } | Self::Home { .. } => 5,
        }
    }

    /// Whether it undoes all that earlier steps did beneath its path.
    pub fn overrides(&self) -> bool {
        matches!(
            self,
            Self::Mount(_) | Self::Protect | Self::Mask | Self::Hide { .. }
        )
    }

    pub fn mount(&self) -> Option<&MountPlan> {
        match self {
            Self::Mount(mount) => Some(mount),
            _ => None,
        }
    }
}

/// Those of `steps` that no later one overrides, the last first.
pub fn uncovered<'a>(
    steps: impl DoubleEndedIterator<Item = (&'a Step, &'a Path)>,
) -> impl Iterator<Item = &'a Step> {
    let mut overridden = BTreeSet::new();
    steps.rev().filter_map(move |(step, at)| {
        let is_covered = paths::covers(&overridden, at);
        overridden.extend(step.action.overrides().then_some(at));
        (!is_covered).then_some(step)
    })
}

/// The step that decides about `path`, which is free of links. `steps` come in their order, each
/// with the path at which it took effect.
pub fn deciding<'a>(
    steps: impl IntoIterator<Item = (&'a Step, &'a Path)>,
    path: &Path,
) -> Option<(&'a Step, &'a Path)> {
    let above = steps.into_iter().filter(|(_, at)| path.starts_with(at));
    above.reduce(|earlier, later| {
        let refines = later.1.starts_with(earlier.1) && earlier.0.place.access != Access::Hidden;
        if refines || later.0.action.overrides() {
            later
        } else {
            earlier
        }
    })
}
