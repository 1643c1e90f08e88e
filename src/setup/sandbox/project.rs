//! The project: where it is, and what beyond it belongs to it.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::view::{Item, View};
use crate::plan::{Access, Origin};
use crate::policy::facts::Source;
use crate::policy::host::Machine;
use crate::policy::system::is_system_directory;
use crate::policy::{self, Host, project};
use crate::protect::git::rule::Repositories;
use crate::settings::Provided;
use crate::support::escape::shell_word;
use crate::support::{files, logging};

/// The mode bits of /tmp and its like: anyone may write there, and remove only their own.
pub const SHARED: u32 = 0o1002;

/// The policy opens it if it points back at the project.
const GIT_DIRECTORY: Provided = Provided {
    origin: Origin::Host,
    access: Access::Hidden,
    reason: "the project's .git file names it, but it does not name the project",
};
const OTHER_WORK_TREE: Provided = Provided {
    origin: Origin::Image,
    access: Access::ReadOnly,
    reason: "it belongs to another git work tree, which `git worktree prune` would take for deleted",
};
const STRANDED_ENVIRONMENT: Provided = Provided {
    origin: Origin::Image,
    access: Access::ReadOnly,
    reason: "its Python is not in the sandbox, and uv would replace it for that",
};

/// The git work tree around `cwd`, or else `cwd`.
pub fn find(cwd: &Path, machine: &Machine) -> Result<Source> {
    let root = machine.source(Path::new("/"))?;
    let work_tree = project::outermost_work_tree(&root, cwd.strip_prefix("/")?, machine);
    let project = machine.source(&work_tree.map_or_else(|| cwd.into(), files::clean))?;
    let is_system = is_system_directory(&project.path).then(|| "a system directory".to_owned());
    // A repository of dotfiles is worked on like any other, but a store of credentials never is.
    let is_settings = || {
        let is_hidden = project
            .path
            .file_name()?
            .as_encoded_bytes()
            .starts_with(b".");
        let is_in_a_home =
            is_hidden && machine.source(project.path.parent()?).ok()?.broad.is_some();
        (is_in_a_home && work_tree.is_none())
            .then(|| "where programs keep their settings".to_owned())
    };
    let has_credentials = policy::entry::is_in_a_credential_store(&project.path)
        .then(|| "where credentials are kept".to_owned());
    let is_shared = (project.mode & SHARED == SHARED)
        .then(|| "where other programs keep their sockets and files".to_owned());
    if let Some(what) = project
        .broad
        .clone()
        .or(is_system)
        .or(is_shared)
        .or(has_credentials)
        .or_else(is_settings)
    {
        bail!(
            "the project would be {}, which is {what}; run sandbox in a project directory",
            project.path.display()
        );
    }
    anyhow::ensure!(
        cwd.to_str().is_some(),
        "the path of the working directory is not UTF-8, which a spec cannot hold"
    );
    Ok(project)
}

/// Adds the git directory of a linked work tree, and keeps `git worktree prune` from the other ones.
pub fn add_git(view: &mut View, project: &Source, machine: &Machine) {
    let own = machine
        .first_line(project, Path::new(".git"))
        .and_then(|line| {
            Some(files::clean(
                project.path.join(line.strip_prefix("gitdir:")?.trim()),
            ))
        });
    let holder = own
        .as_deref()
        .and_then(Path::parent)
        .filter(|it| it.ends_with("worktrees"));
    let holder = holder.map_or_else(|| project.path.join(".git/worktrees"), Path::to_owned);
    // The project may have chosen this path, so it counts only if no link is in it.
    let Some(holder) = machine
        .source(&holder)
        .ok()
        .filter(|found| found.path == holder)
    else {
        return;
    };
    let work_tree_of = |state: &Path| {
        let line = machine.first_line(&holder, &Path::new(state.file_name()?).join("gitdir"))?;
        Some(files::clean(state.join(line)))
    };
    if let (Some(own), Some(common)) = (&own, holder.path.parent()) {
        let is_a_repository = !own.starts_with(&project.path) && common.join("objects").is_dir();
        if !is_a_repository || work_tree_of(own) != Some(project.path.join(".git")) {
            return;
        }
        view.distrust(common);
        view.add(common, Item::writable(common, GIT_DIRECTORY));
    }
    let states = fs::read_dir(&holder.path).into_iter().flatten().flatten();
    for state in states.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir())) {
        let state = state.path();
        if work_tree_of(&state).is_some_and(|it| !it.starts_with(&project.path)) {
            view.add(&state, Item::read_only(&state, OTHER_WORK_TREE));
        }
    }
}

/// Call it once all tools are in the view. The environment's own links are never followed to add one.
pub fn guard_virtual_environment(view: &mut View, project: &Path) {
    let environment: PathBuf = project.join(".venv");
    if fs::symlink_metadata(&environment).is_ok_and(|found| found.is_dir())
        && let Ok(python) = fs::canonicalize(environment.join("bin/python"))
        && !view.leads_inside(&environment.join("bin/python"))
    {
        view.add(
            &environment,
            Item::read_only(&environment, STRANDED_ENVIRONMENT),
        );
        let prefix = python
            .ancestors()
            .nth(2)
            .unwrap_or(&python)
            .to_string_lossy();
        logging::tell(&format!(
            ".venv is read-only, as its Python is not in the sandbox; if you trust the link .venv/bin/python, add --mount {}",
            shell_word(&prefix)
        ));
    }
}

/// What is written to `..` would look saved, and go with the sandbox's home. So that fails instead,
/// unless programs need to write there.
pub fn close_parent(view: &mut View, project: &Path, home: &Path) {
    if let Some(parent) = project.parent()
        && let Ok(within) = parent.strip_prefix(home)
        && within.file_name().is_some()
        && !within.as_os_str().as_encoded_bytes().starts_with(b".")
        && within != Path::new("go")
        && !view.shows(parent)
    {
        view.add(parent, Item::MOUNT_POINTS);
    }
}
