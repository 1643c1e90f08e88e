//! The changes to make: showing them, and making them.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use similar::TextDiff;
use tempfile::NamedTempFile;

use super::binary::OWN_BINARY;
use super::text;
use crate::support::apparmor::program;
use crate::support::escape::printable;

#[derive(Default)]
pub struct Edits {
    /// In order: programs come before the config that names them.
    pub changes: Vec<Change>,
    /// What the user must know or do.
    pub notes: Vec<String>,
    /// The engine would not notice the changes in a reload.
    pub needs_restart: bool,
}

pub enum Change {
    CopyThisProgram {
        path: PathBuf,
    },
    Link {
        path: PathBuf,
        target: PathBuf,
    },
    /// `None` is a file that does not exist.
    Edit {
        path: PathBuf,
        /// The start of the backup's name.
        backup: PathBuf,
        before: Option<String>,
        after: Option<String>,
    },
    /// AppArmor would load a backup as a profile, so these make none.
    CreateProfile {
        path: PathBuf,
    },
    RemoveProfile {
        path: PathBuf,
    },
    LoadProfile {
        text: String,
    },
    UnloadProfile,
}

fn shown(path: &Path) -> String {
    printable(&path.to_string_lossy())
}

impl Change {
    pub fn preview(&self) -> String {
        match self {
            Self::CopyThisProgram { path } => format!("Would copy this program to {}", shown(path)),
            Self::Link { path, target } => {
                format!("Would link {} to {}", shown(path), shown(target))
            }
            Self::CreateProfile { path } => format!("Would create {}", shown(path)),
            Self::RemoveProfile { path } => format!("Would remove {}", shown(path)),
            Self::LoadProfile { .. } => "Would load the AppArmor profile".into(),
            Self::UnloadProfile => "Would unload the AppArmor profile".into(),
            Self::Edit {
                path,
                before,
                after,
                ..
            } => {
                let [old, new] = [before, after].map(|text| text.as_deref().unwrap_or_default());
                let [from, to] = [before, after]
                    .map(|text| text.as_ref().map_or("/dev/null".into(), |_| shown(path)));
                let diff = TextDiff::from_lines(old, new);
                let diff = diff.unified_diff().header(&from, &to).to_string();
                diff.strip_suffix('\n').unwrap_or(&diff).to_owned()
            }
        }
    }

    fn path(&self) -> &Path {
        match self {
            Self::CopyThisProgram { path }
            | Self::Link { path, .. }
            | Self::Edit { path, .. }
            | Self::CreateProfile { path }
            | Self::RemoveProfile { path } => path,
            Self::LoadProfile { .. } | Self::UnloadProfile => Path::new(super::apparmor::FILE),
        }
    }

    /// Fails before anything is written, so that a missing sudo leaves nothing half done.
    pub fn check_access(&self) -> Result<()> {
        let directory = self.path().ancestors().skip(1).find(|path| path.exists());
        let directory = directory.unwrap_or(Path::new("/"));
        let result = rustix::fs::access(directory, rustix::fs::Access::WRITE_OK);
        ensure!(
            result != Err(rustix::io::Errno::ACCESS),
            "you may not write to {}; run this with sudo",
            directory.display()
        );
        result.with_context(|| format!("write to {}", directory.display()))
    }

    /// Makes the change, and says what it did.
    pub fn apply(&self) -> Result<String> {
        let name = shown(self.path());
        let apply = || match self {
            Self::CopyThisProgram { path } => {
                draft(path, File::open(OWN_BINARY)?, Access::New(0o755))?.persist(path)?;
                Ok(format!("Copied this program to {name}"))
            }
            Self::Link { path, target } => {
                let link = drafts().make_in(make_parent(path)?, |draft| symlink(target, draft))?;
                link.persist(path)?;
                Ok(format!("Linked {name} to {}", shown(target)))
            }
            Self::Edit {
                path,
                backup,
                before,
                after,
            } => edit(path, backup, before.as_deref(), after.as_deref()),
            Self::CreateProfile { path } => {
                draft(path, program::PROFILE.as_bytes(), Access::New(0o644))?
                    .persist_noclobber(path)?;
                Ok(format!("Created {name}"))
            }
            Self::RemoveProfile { path } => {
                fs::remove_file(path)?;
                Ok(format!("Removed {name}"))
            }
            Self::LoadProfile { text } => {
                program::load(text).map(|()| "Loaded the AppArmor profile".into())
            }
            Self::UnloadProfile => {
                program::unload().map(|()| "Unloaded the AppArmor profile".into())
            }
        };
        let verb = match self {
            Self::LoadProfile { .. } => "load",
            Self::UnloadProfile => "unload",
            _ => "write",
        };
        apply().with_context(|| format!("{verb} {name}"))
    }
}

fn edit(path: &Path, backup: &Path, before: Option<&str>, after: Option<&str>) -> Result<String> {
    ensure!(
        text::read(path)?.as_deref() == before,
        "another program changed it just now; try again"
    );
    let name = shown(path);
    let Some(before) = before else {
        let text = after.unwrap_or_default().as_bytes();
        draft(path, text, Access::New(0o644))?.persist_noclobber(path)?;
        return Ok(format!("Created {name}"));
    };
    let old = fs::metadata(path)?;
    let backup = shown(&back_up(backup, before, &old).context("make a backup")?);
    match after {
        Some(text) => {
            draft(path, text.as_bytes(), Access::Like(&old))?.persist(path)?;
            Ok(format!("Changed {name} (backup: {backup})"))
        }
        None => {
            fs::remove_file(path)?;
            Ok(format!("Removed {name} (backup: {backup})"))
        }
    }
}

/// No backup replaces another, and none is made twice.
fn back_up(stem: &Path, content: &str, old: &Metadata) -> Result<PathBuf> {
    let mut number = 0_u64;
    loop {
        number += 1;
        let path = stem.with_added_extension(format!("bak{number}"));
        if path.symlink_metadata().is_err() {
            draft(&path, content.as_bytes(), Access::Like(old))?.persist_noclobber(&path)?;
            return Ok(path);
        }
        if text::read(&path).is_ok_and(|text| text.as_deref() == Some(content)) {
            return Ok(path);
        }
    }
}

enum Access<'a> {
    New(u32),
    /// A config can hold a registry's password.
    Like(&'a Metadata),
}

fn drafts() -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(".construct-runc-");
    builder
}

fn make_parent(path: &Path) -> Result<&Path> {
    let parent = path.parent().context("not a file name")?;
    fs::create_dir_all(parent)?;
    Ok(parent)
}

/// A complete file on disk, which a rename turns into `path`.
fn draft(path: &Path, mut content: impl Read, access: Access) -> Result<NamedTempFile> {
    let mut draft = drafts().tempfile_in(make_parent(path)?)?;
    let file = draft.as_file_mut();
    io::copy(&mut content, file)?;
    file.set_permissions(match access {
        Access::New(mode) => Permissions::from_mode(mode),
        Access::Like(old) => {
            fchown(&*file, Some(old.uid()), Some(old.gid())).context("keep its owner")?;
            old.permissions()
        }
    })?;
    file.sync_all()?;
    Ok(draft)
}
