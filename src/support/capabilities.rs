//! Drops the calling thread's capabilities.

use anyhow::{Context, Result};
use caps::{CapSet, CapsHashSet};
use rustix::io::Errno;
use rustix::thread::{CapabilitySet, remove_capability_from_bounding_set};

/// This takes CAP_SETPCAP, so it comes before any change of user.
pub fn limit_bounding_set(kept: &CapsHashSet) -> Result<()> {
    let known = caps::all();
    let limit = || -> Result<()> {
        for unwanted in known.difference(kept) {
            caps::drop(None, CapSet::Bounding, *unwanted)?;
        }
        // A newer kernel may have capabilities for which the library has no name.
        for index in known.len()..u64::BITS as usize {
            let unnamed = CapabilitySet::from_bits_retain(1 << index);
            match remove_capability_from_bounding_set(unnamed) {
                Err(Errno::INVAL) => break,
                dropped => dropped?,
            }
        }
        Ok(())
    };
    limit().context("drop capabilities from the bounding set")
}

pub struct Sets<'a> {
    pub permitted: &'a CapsHashSet,
    pub effective: &'a CapsHashSet,
    pub inheritable: &'a CapsHashSet,
    pub ambient: &'a CapsHashSet,
}

/// Leaves the thread with exactly these.
pub fn set(sets: &Sets) -> Result<()> {
    let apply = || {
        // The kernel checks the first two against the permitted set, so that shrinks after them.
        caps::set(None, CapSet::Inheritable, sets.inheritable)?;
        caps::set(None, CapSet::Effective, sets.effective)?;
        caps::set(None, CapSet::Permitted, sets.permitted)?;
        caps::clear(None, CapSet::Ambient)?;
        let mut ambient = sets.ambient.iter();
        ambient.try_for_each(|one| caps::raise(None, CapSet::Ambient, *one))
    };
    apply().context("set capabilities")
}
