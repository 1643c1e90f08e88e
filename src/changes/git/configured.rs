//! The files in a work tree that its repository's configuration makes into control files.
//!
//! A linked worktree's configuration lies outside the project, so links are followed anywhere.
//! Whatever is read can only keep more changes from being applied.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::files;
use crate::host::git_config;
use crate::policy::configured_places;

const MAX_CONFIG: u64 = 4 << 20;
/// Includes can form a circle.
const MAX_FILES: usize = 256;

/// Targets of `core.hooksPath`, of includes and of hooks that are links, for the work tree `top`.
/// They and `top` are relative to `project`.
pub fn configured_paths(project: &Path, top: &Path) -> Vec<PathBuf> {
    let work_tree = project.join(top);
    let dot_git = work_tree.join(".git");
    let own = pointer(&dot_git, b"gitdir:").unwrap_or(dot_git);
    let common = pointer(&own.join("commondir"), b"").unwrap_or_else(|| own.clone());

    let mut configs = vec![common.join("config"), own.join("config.worktree")];
    let mut hooks = vec![common.join("hooks")];
    for index in 0..MAX_FILES {
        let Some(config) = configs.get(index).cloned() else {
            break;
        };
        for (section, key, value) in git_config::entries(&String::from_utf8_lossy(&read(&config))) {
            match (section.as_str(), key.as_str()) {
                ("core", "hookspath" | "fsmonitor") => {
                    hooks.extend(configured_places(&work_tree, &value))
                }
                ("include" | "includeif", "path") => {
                    configs.extend(configured_places(&config.with_file_name(""), &value))
                }
                _ => {}
            }
        }
    }
    let listed = hooks.iter().flat_map(fs::read_dir).flatten().flatten();
    let each_hook: Vec<_> = listed.map(|hook| hook.path()).collect();
    let all = configs.into_iter().chain(hooks).chain(each_hook);
    all.flat_map(|path| with_targets(&path))
        .filter_map(|path| Some(path.strip_prefix(project).ok()?.to_owned()))
        // With hooks at the top of the work tree, the whole of it would count.
        .filter(|path| !top.starts_with(path))
        .collect()
}

/// The path, and what it leads to if it is a link: that need not exist yet.
fn with_targets(path: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let beside = |name: &Path| Some(files::clean(path.parent()?.canonicalize().ok()?.join(name)));
    let linked = path.read_link().ok().and_then(|target| beside(&target));
    [Some(files::clean(path)), linked, path.canonicalize().ok()]
        .into_iter()
        .flatten()
}

/// The path that a file holds after `prefix`.
fn pointer(file: &Path, prefix: &[u8]) -> Option<PathBuf> {
    let text = read(file);
    let path = text.strip_prefix(prefix)?.trim_ascii();
    (!path.is_empty()).then(|| file.with_file_name("").join(OsStr::from_bytes(path)))
}

/// Nothing, unless it is a regular file. Those of /proc, which can block, have no size.
fn read(path: &Path) -> Vec<u8> {
    let has_size = |file: &_| rustix::fs::fstat(file).is_ok_and(|stat| stat.st_size > 0);
    let file = files::handle(path).ok().filter(has_size);
    file.and_then(|file| files::read_handle(file, MAX_CONFIG).ok())
        .unwrap_or_default()
}
