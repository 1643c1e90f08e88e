//! Puts the program and its profile links where an engine can run them.
//!
//! An engine runs them as root, so they must not stay in a download or build directory.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::{Change, Edits, NAMES, Runtime, Site};
use crate::NAME;
use crate::support::files::FileId;

pub const OWN_BINARY: &str = "/proc/self/exe";
const SYSTEM_DIRECTORIES: [&str; 4] =
    ["/usr/bin", "/usr/sbin", "/usr/local/bin", "/usr/local/sbin"];

/// Whether the file is the running program, or a copy of it.
pub fn is_this_program(path: &Path) -> bool {
    let size = |path: &Path| fs::metadata(path).ok().map(|file| file.len());
    let own = Path::new(OWN_BINARY);
    path.is_file()
        && (FileId::of(path) == FileId::of(own)
            || (size(path) == size(own) && fs::read(path).ok() == fs::read(own).ok()))
}

pub fn place(site: &Site, given: Option<&Path>, plan: &mut Edits) -> Result<Vec<Runtime>> {
    let own_directory = match &site.user {
        Some(user) => user.home.join(".local/bin"),
        None => "/usr/local/bin".into(),
    };
    let binary = match given {
        Some(path) => checked(site, path)?,
        None => find_or_copy(site, &own_directory, plan)?,
    };
    let real = site.locate(&binary).ok();
    let mut runtimes = Vec::new();
    for name in NAMES {
        let places = [binary.with_file_name(name), own_directory.join(name)];
        let leads_to_binary = |path: &&PathBuf| real.is_some() && site.locate(path).ok() == real;
        let path = match places.iter().find(leads_to_binary) {
            _ if name == NAME => binary.clone(),
            Some(link) => link.clone(),
            None => link(site, own_directory.join(name), &binary, plan)?,
        };
        let text = path.to_str().map(str::to_owned);
        let path = text.with_context(|| {
            format!(
                "{} is not UTF-8, which a config cannot hold",
                path.display()
            )
        })?;
        runtimes.push(Runtime { name, path });
    }
    Ok(runtimes)
}

/// The AppArmor profile attaches in these places alone.
pub fn is_where_only_root_writes(runtimes: &[Runtime]) -> bool {
    let directory = runtimes.first().and_then(|it| Path::new(&it.path).parent());
    SYSTEM_DIRECTORIES
        .iter()
        .any(|system| directory == Some(Path::new(system)))
}

fn checked(site: &Site, path: &Path) -> Result<PathBuf> {
    let problem = |what| format!("--binary {}: {what}", path.display());
    ensure!(path.is_absolute(), problem("give an absolute path"));
    // Any other name might pick a profile.
    ensure!(
        path.ends_with(NAME),
        problem("the file must be named construct-runc")
    );
    ensure!(site.locate(path)?.is_file(), problem("no such file"));
    Ok(path.into())
}

fn find_or_copy(site: &Site, own_directory: &Path, plan: &mut Edits) -> Result<PathBuf> {
    let directories = SYSTEM_DIRECTORIES
        .map(Path::new)
        .into_iter()
        .chain([own_directory]);
    // A link there may lead back into somebody's home.
    let is_installed = |path: &PathBuf| {
        let found = site.locate_link(path);
        found.is_ok_and(|found| !found.is_symlink() && is_this_program(&found))
    };
    if let Some(found) = directories
        .map(|directory| directory.join(NAME))
        .find(is_installed)
    {
        return Ok(found);
    }
    let binary = own_directory.join(NAME);
    let path = site.locate_link(&binary)?;
    plan.changes.push(Change::CopyThisProgram { path });
    Ok(binary)
}

fn link(site: &Site, name: PathBuf, binary: &Path, plan: &mut Edits) -> Result<PathBuf> {
    let path = site.locate_link(&name)?;
    ensure!(
        path.is_symlink() || !path.exists(),
        "{} is in the way of a link to {}; move it",
        path.display(),
        binary.display()
    );
    let is_beside = name.parent() == binary.parent();
    let target = if is_beside {
        NAME.into()
    } else {
        binary.to_owned()
    };
    if fs::read_link(&path).ok().as_ref() != Some(&target) {
        plan.changes.push(Change::Link { path, target });
    }
    Ok(name)
}
