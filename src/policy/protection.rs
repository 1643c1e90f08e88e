//! The points at which the rule of a protection in `protect/` has its say.

use std::path::Path;

use anyhow::Result;
use oci_spec::runtime::Process;

use super::entry::Entry;
use super::project::Found;
use super::{Host, Policy};
use crate::plan::{Place, Plan};
use crate::spec::Config;

/// The engine's mounts, and the project among them.
pub struct Survey<'a> {
    pub entries: &'a [Entry],
    pub project: Option<&'a Found>,
    pub cwd: &'a Path,
    pub host: &'a dyn Host,
}

/// The methods are called in this order.
pub trait Protection {
    fn begin(&self, _: &mut Config, _: &mut Policy, _: &dyn Host) -> Result<()> {
        Ok(())
    }

    /// A part of the entry with the index given, to be mounted on terms of its own.
    fn part(&self, _: &Survey, _: &mut Policy) -> Option<(usize, Entry, Place)> {
        None
    }

    /// A verdict on a mount that is not the project, which takes the place of the policy's own.
    fn judge(&self, _: &Entry, _: &mut Policy) -> Option<Place> {
        None
    }

    /// Sees every mount with its verdict, and may allow less.
    fn tighten(&self, _: &Survey, _: &mut [(Entry, Place)], _: &mut Policy) -> Result<()> {
        Ok(())
    }

    fn on_exec(&self, _: &mut Process, _: &Plan) {}
}
