//! Finds the command as the caller's shell would.

use std::path::{Path, PathBuf};
use std::{env, fmt};

use anyhow::Result;
use rustix::fs::Access;

use super::view::View;
use crate::spec::process::STANDARD_PATH;
use crate::support::escape::shell_word;
use crate::support::logging;

/// The error for which a shell's exit status is 126 or 127.
#[derive(Debug)]
pub struct CannotRun {
    pub status: u8,
    message: String,
}

impl fmt::Display for CannotRun {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for CannotRun {}

/// The caller's `PATH`, then the standard directories. An entry that is not absolute finds nothing.
pub fn search_path() -> Vec<PathBuf> {
    let callers = env::var("PATH").unwrap_or_default();
    let mut all: Vec<PathBuf> = Vec::new();
    for directory in callers
        .split(':')
        .chain(STANDARD_PATH.split(':'))
        .map(PathBuf::from)
    {
        if directory.is_absolute() && !all.contains(&directory) {
            all.push(directory);
        }
    }
    all
}

fn can_run(path: &Path) -> bool {
    rustix::fs::access(path, Access::EXEC_OK).is_ok() && path.is_file()
}

/// Each program that `name` could mean, the one that a shell would take first.
pub fn candidates<'a>(
    name: &'a str,
    directories: &'a [PathBuf],
) -> impl Iterator<Item = PathBuf> + 'a {
    let direct = name
        .contains('/')
        .then(|| std::path::absolute(name).ok())
        .flatten();
    let directories = if name.contains('/') { &[] } else { directories };
    let all = direct.into_iter().chain(
        directories
            .iter()
            .map(move |directory| directory.join(name)),
    );
    all.filter(|path| can_run(path))
}

pub fn on_host(name: &str, directories: &[PathBuf]) -> Result<PathBuf> {
    let (status, cause) = match candidates(name, directories).next() {
        Some(program) => return Ok(program),
        None if name
            .split('/')
            .next()
            .is_some_and(|start| start.contains('=')) =>
        {
            let variable = name.split('=').next().unwrap_or_default();
            let message = format!("to set {variable}, write --env before it");
            return Err(CannotRun {
                status: 127,
                message,
            }
            .into());
        }
        None if name.contains('/') && Path::new(name).exists() => {
            (126, "it is not an executable file")
        }
        None if name.contains('/') => (127, "no such file or directory"),
        None => (127, "executable file not found in $PATH"),
    };
    let message = format!("{}: {cause}", shell_word(name));
    Err(CannotRun { status, message }.into())
}

/// Says so if `name` means another program inside than `meant`, or none.
pub fn check(
    name: &str,
    meant: &Path,
    directories: &[PathBuf],
    view: &View,
    shows_home: bool,
) -> Result<()> {
    if view.leads_inside(meant) {
        return Ok(());
    }
    let real = std::fs::canonicalize(meant)?;
    let place = real.parent().unwrap_or(&real).to_string_lossy();
    let cause = match shows_home {
        true => "a container could have written a link on the way to it",
        false => "this profile shows nothing of your home",
    };
    let message = format!(
        "{} is not in the sandbox, as {cause}; to have it, add --mount {}",
        meant.display(),
        shell_word(&place)
    );
    match candidates(name, directories).find(|other| view.leads_inside(other)) {
        Some(other) => logging::tell(&format!("running {}: {message}", other.display())),
        None => {
            return Err(CannotRun {
                status: 127,
                message,
            }
            .into());
        }
    }
    Ok(())
}
