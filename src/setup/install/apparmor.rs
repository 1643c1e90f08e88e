//! The AppArmor profile that lets the installed program use user namespaces.

use std::path::Path;

use anyhow::Result;

use super::text::TextFile;
use super::{Change, Edits, Site};
use crate::support::apparmor::{self, program};

pub const FILE: &str = "/etc/apparmor.d/construct-runc";
/// An older AppArmor restricts no user namespaces, and fails on a profile in this version.
const ABI: &str = "/etc/apparmor.d/abi/4.0";

pub fn is_supported(site: &Site) -> Result<bool> {
    Ok(site.user.is_none() && site.locate(Path::new(ABI))?.exists())
}

/// A file that is there stays as it is, since an administrator may have changed it.
pub fn plan_install(site: &Site, plan: &mut Edits) -> Result<()> {
    let file = TextFile::load(site, Path::new(FILE))?;
    let text = if file.exists() {
        file.text
    } else {
        let path = site.locate(Path::new(FILE))?;
        plan.changes.push(Change::CreateProfile { path });
        program::PROFILE.into()
    };
    if site.is_this_machine && apparmor::is_enabled() && !program::is_loaded() {
        plan.changes.push(Change::LoadProfile { text });
    }
    Ok(())
}

pub fn plan_uninstall(site: &Site, plan: &mut Edits) -> Result<()> {
    let file = TextFile::load(site, Path::new(FILE))?;
    if file.exists() && file.text != program::PROFILE {
        plan.notes.push(format!(
            "{FILE} was edited, so it stays; remove it yourself"
        ));
        return Ok(());
    }
    if file.exists() {
        let path = site.locate_link(Path::new(FILE))?;
        plan.changes.push(Change::RemoveProfile { path });
    }
    if site.is_this_machine && program::is_loaded() {
        plan.changes.push(Change::UnloadProfile);
    }
    Ok(())
}
