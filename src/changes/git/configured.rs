//! The files in a work tree that its repository's configuration makes into control files.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::changes::tree::Tree;
use crate::files;
use crate::host::git_config;

const MAX_CONFIG: usize = 4 << 20;
/// Includes can form a circle.
const MAX_FILES: usize = 32;

/// Targets of `core.hooksPath`, of includes and of hooks that are links, for the work tree `top`.
/// `project` is where `host` is; all other paths are relative to it.
pub fn configured_paths(project: &Path, host: &Tree, top: &Path) -> Vec<PathBuf> {
    let within = |base: &Path, path: &Path| {
        files::clean(project.join(base).join(path))
            .strip_prefix(project)
            .ok()
            .map(Path::to_owned)
    };
    let read = |path: &Path| {
        host.read(path, MAX_CONFIG)
            .ok()
            .flatten()
            .unwrap_or_default()
    };
    let dot_git = top.join(".git");
    let pointer = read(&dot_git);
    let git_directory = pointer
        .strip_prefix(b"gitdir:")
        .and_then(|path| within(top, OsStr::from_bytes(path.trim_ascii()).as_ref()));
    let git_directory = git_directory.unwrap_or(dot_git);

    let mut configs = vec![
        git_directory.join("config"),
        git_directory.join("config.worktree"),
    ];
    let mut hooks = vec![git_directory.join("hooks")];
    // Each name, and what it leads to if it is a link.
    let follow = |path: &Path| {
        let real = project.join(path).canonicalize().ok();
        let linked = host
            .read_link(path)
            .ok()
            .and_then(|target| within(path.parent()?, &target));
        [
            Some(path.to_owned()),
            linked,
            real.and_then(|real| within(Path::new(""), &real)),
        ]
        .into_iter()
        .flatten()
    };
    for index in 0..MAX_FILES {
        let Some(config) = configs.get(index).cloned() else {
            break;
        };
        let text = read(&follow(&config).last().unwrap_or_default());
        for (section, key, value) in git_config::entries(&String::from_utf8_lossy(&text)) {
            match (section.as_str(), key.as_str()) {
                ("core", "hookspath" | "fsmonitor") => hooks.extend(within(top, value.as_ref())),
                ("include" | "includeif", "path") => {
                    configs.extend(within(config.parent().unwrap_or(top), value.as_ref()))
                }
                _ => {}
            }
        }
    }
    let hooks: Vec<_> = hooks
        .iter()
        .flat_map(|directory| follow(directory))
        .collect();
    let each_hook = hooks.iter().flat_map(|directory| {
        let names = host.names(directory).unwrap_or_default();
        names.into_iter().map(|name| directory.join(name))
    });
    let mut paths: Vec<_> = configs
        .into_iter()
        .chain(each_hook)
        .flat_map(|path| follow(&path))
        .collect();
    paths.extend(hooks);
    // With hooks at the top of the work tree, the whole of it would count.
    paths.retain(|path| !top.starts_with(path));
    paths
}
