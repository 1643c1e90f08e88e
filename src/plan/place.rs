//! The verdict on a path, with its reason and its remedy.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Remedy;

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
    /// The narrowest setting that gives what was asked.
    pub remedy: Option<Remedy>,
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
    pub fn new(path: &Path, origin: Origin, asked: Access, reason: impl Into<String>) -> Self {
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

    /// A hidden path, which would otherwise belong to the place `beneath`.
    pub fn cover(path: &Path, beneath: Option<&Place>, reason: &str) -> Self {
        let (origin, asked) = beneath.map_or((Origin::Image, Access::ReadOnly), |it| {
            (it.origin, it.asked)
        });
        Self::new(path, origin, asked, reason).limited_to(Access::Hidden, None)
    }

    pub fn granting(self, grant: Grant) -> Self {
        let grant = Some(grant);
        Self { grant, ..self }
    }

    pub fn limited_to(self, access: Access, remedy: impl Into<Option<Remedy>>) -> Self {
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
    pub fn unless_read_only(read_only: bool) -> Self {
        if read_only {
            Self::ReadOnly
        } else {
            Self::Writable
        }
    }
}
