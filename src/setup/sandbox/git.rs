//! The part of the user's git config that says who commits, and what.

use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::thread::{self, JoinHandle};

use super::user::User;
use super::view::View;
use crate::support::{caller, files, logging};

/// A name that ends with a dot stands for its whole section. Helpers, URLs and headers can hold
/// credentials, and signing needs a key, so none of those is here.
#[rustfmt::skip]
const CARRIED: [&str; 36] = [
    "user.name", "user.email", "user.useconfigonly", "author.", "committer.", "init.defaultbranch", "i18n.",
    "core.autocrlf", "core.eol", "core.safecrlf", "core.filemode", "core.ignorecase", "core.symlinks", "core.whitespace",
    "core.commentchar", "core.quotepath", "core.editor", "commit.cleanup", "commit.verbose", "format.signoff", "filter.",
    "apply.", "pull.", "push.default", "push.autosetupremote", "rebase.", "rerere.", "merge.ff", "merge.conflictstyle",
    "diff.algorithm", "diff.renames", "branch.autosetuprebase", "color.", "status.", "safe.directory", "alias.",
];
/// Each key that names a file, with the name of our copy, which is git's default where it has one.
const FILES: [(&str, &str); 3] = [
    ("core.excludesfile", "ignore"),
    ("core.attributesfile", "attributes"),
    ("commit.template", "template"),
];
/// `git gc` would fail on the logs of other work trees, which are read-only.
const OURS: &str = "[gc]\n\treflogExpire = never\n\treflogExpireUnreachable = never\n";
const DIRECTORY: &str = ".config/git";

/// Git itself reads the config, since only it knows which conditional includes apply to the project.
pub struct Reading {
    git: Option<JoinHandle<io::Result<Output>>>,
    directory: PathBuf,
}

impl Reading {
    pub fn begin(git: impl FnOnce() -> Option<PathBuf>, user: &User) -> Self {
        let base =
            caller::path_from_env("XDG_CONFIG_HOME").unwrap_or_else(|| user.home.join(".config"));
        let directory = base.join("git");
        let configs = [user.home.join(".gitconfig"), directory.join("config")];
        let has_config =
            std::env::var_os("GIT_CONFIG_GLOBAL").is_some() || configs.iter().any(|it| it.exists());
        let start = |git| {
            let mut command = Command::new(git);
            command.env("HOME", &user.spelt_home);
            command.args(["config", "--list", "--null", "--show-scope"]);
            thread::Builder::new().spawn(move || command.output()).ok()
        };
        let git = has_config.then(git).flatten().and_then(start);
        Self { git, directory }
    }

    /// The files for the sandbox's home. They leave its ~/.gitconfig free for its own use.
    pub fn finish(self, view: &mut View, user: &User) -> Vec<(PathBuf, Vec<u8>)> {
        let output = self.git.and_then(|git| git.join().ok()?.ok());
        if output.as_ref().is_some_and(|it| !it.status.success()) {
            logging::tell(
                "git cannot read its config, so yours does not apply; `git config --list` says why",
            );
        }
        let listing = output
            .map(|it| String::from_utf8_lossy(&it.stdout).into_owned())
            .unwrap_or_default();
        let fields: Vec<&str> = listing.split('\0').collect();
        let global = fields
            .as_chunks()
            .0
            .iter()
            .filter(|[scope, _]| *scope == "global");
        let entries: Vec<(&str, &str)> = global
            .map(|[_, entry]| entry.split_once('\n').unwrap_or((entry, "true")))
            .collect();

        let mut config: String = entries
            .iter()
            .filter(|(key, value)| is_carried(key, value))
            .map(|(key, value)| line(key, value))
            .collect();
        let mut copies = Vec::new();
        for (key, name) in FILES {
            let named = entries.iter().rfind(|(known, _)| *known == key);
            let source = match named {
                Some((_, value)) => value
                    .strip_prefix("~/")
                    .map_or_else(|| value.into(), |rest| user.home.join(rest)),
                None => self.directory.join(name),
            };
            let copy = Path::new(DIRECTORY).join(name);
            match (source.is_absolute(), named) {
                (true, _) => {
                    let reached = view.reach(&source);
                    if reached.is_none() && source.exists() {
                        logging::tell(&format!(
                            "{} does not apply, as a container could have written a link on the way to it",
                            source.display()
                        ));
                    }
                    let content = reached.and_then(|it| {
                        files::read_handle(files::handle(it.path).ok()?, 1 << 20).ok()
                    });
                    if let Some(content) = content {
                        config.extend(named.map(|_| line(key, &format!("~/{}", copy.display()))));
                        copies.push((copy, content));
                    }
                }
                (false, named) => config.extend(named.map(|(_, value)| line(key, value))),
            }
        }
        copies.push((
            Path::new(DIRECTORY).join("config"),
            (config + OURS).into_bytes(),
        ));
        copies
    }
}

fn is_carried(key: &str, value: &str) -> bool {
    let matches = |known: &&str| {
        if known.ends_with('.') {
            key.starts_with(known)
        } else {
            key == *known
        }
    };
    // An alias that runs a shell, or reaches a server, may have a token in it.
    let may_hold_a_token = key.starts_with("alias.")
        && (value.starts_with('!') || value.contains("://") || value.contains("-c "));
    CARRIED.iter().any(matches) && !may_hold_a_token
}

fn line(key: &str, value: &str) -> String {
    let quoted = |text: &str| {
        format!(
            "\"{}\"",
            text.replace('\\', "\\\\")
                .replace('"', "\\\"")
                .replace('\n', "\\n")
        )
    };
    let (section, name) = key.rsplit_once('.').unwrap_or_default();
    let header = match section.split_once('.') {
        Some((section, subsection)) => format!("{section} {}", quoted(subsection)),
        None => section.into(),
    };
    format!("[{header}]\n\t{name} = {}\n", quoted(value))
}
