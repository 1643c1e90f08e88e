//! Why a change is not applied.

use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Obstacle {
    ChangedOnHost,
    DeletedOnHost,
    /// The container never saw the values that would be lost.
    DeletesSecrets,
    /// The host's file is not the one that was redacted, so its values cannot be found.
    SecretsChanged,
    /// On this line.
    UnknownPlaceholder(usize),
    /// The container wrote where the host has something that was hidden from it.
    Hidden,
    GitControl,
    /// Part of a repository's history, which is applied whole or not at all.
    RestOfHistory,
    Special,
    /// The directory holds something that is not being deleted.
    NotEmpty,
    NoDirectory,
    Failed(String),
}

impl Obstacle {
    pub fn yields_to_force(&self) -> bool {
        matches!(
            self,
            Obstacle::ChangedOnHost | Obstacle::DeletedOnHost | Obstacle::DeletesSecrets
        )
    }

    /// Left out by rule, and not because something went wrong.
    pub fn is_by_design(&self) -> bool {
        matches!(self, Obstacle::GitControl | Obstacle::Special)
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Obstacle::ChangedOnHost => "changed on the host too",
            Obstacle::DeletedOnHost => "deleted on the host",
            Obstacle::DeletesSecrets => "holds secrets that the container never saw",
            Obstacle::SecretsChanged => "holds secrets and changed on the host too; make the edit by hand",
            Obstacle::UnknownPlaceholder(line) => {
                return write!(f, "the placeholder on line {line} stands for no one secret of this file; make the edit by hand");
            }
            Obstacle::Hidden => "the host has a file here that was hidden from the container",
            Obstacle::GitControl => "controls what git runs, so it is never applied",
            Obstacle::RestOfHistory => "other parts of this repository's history cannot be applied",
            Obstacle::Special => "a socket, pipe or device, so it is never applied",
            Obstacle::NotEmpty => "the directory still holds files on the host",
            Obstacle::NoDirectory => "its directory is not there on the host",
            Obstacle::Failed(cause) => cause,
        })
    }
}
