//! Recognises a person's home, wherever it is and whichever system keeps it.

use std::cell::OnceCell;
use std::fs;
use std::path::Path;

use rustix::fs::Stat;

use super::lookup::{Lookup, id_of};
use crate::passwd;
use crate::policy::facts::Source;

/// Below this, a uid belongs to a service whose home is no person's.
const FIRST_PERSON: u32 = 1000;
/// What logging in and working leave in a home on Linux, macOS and Windows.
const TRACES_OF_A_LOGIN: [&str; 11] = [
    ".ssh",
    ".gnupg",
    ".bash_history",
    ".zsh_history",
    ".bashrc",
    ".zshrc",
    ".profile",
    "Library/Keychains",
    "Library/Preferences",
    "NTUSER.DAT",
    "AppData",
];
/// What systems call the directory in which they keep homes.
const KEEPS_HOMES: [&str; 4] = ["home", "homes", "Users", "users"];
/// How many entries of such a directory are looked at.
const MOST_ENTRIES: usize = 64;

#[derive(Default)]
pub struct Homes {
    passwd: OnceCell<String>,
}

fn stat(path: &Path) -> Option<Stat> {
    rustix::fs::stat(path).found()
}

fn traces_of_a_login(directory: &Path) -> impl Iterator<Item = &'static str> {
    let has = |name: &&str| rustix::fs::lstat(directory.join(name)).is_ok();
    TRACES_OF_A_LOGIN.into_iter().filter(has)
}

fn has_traces_of_a_login(directory: &Path) -> bool {
    traces_of_a_login(directory).next().is_some()
}

fn is_named_for_homes(directory: &Path) -> bool {
    KEEPS_HOMES.iter().any(|name| directory.ends_with(name))
}

impl Homes {
    pub fn is_home(&self, directory: &Source) -> bool {
        let Some(parent) = directory.path.parent() else {
            return false;
        };
        // A directory service's users live in /home/DOMAIN/NAME.
        let is_in_a_domain = || {
            parent.parent().is_some_and(is_named_for_homes)
                && stat(parent).is_some_and(|domain| domain.st_uid == 0)
        };
        self.belongs_to_an_account(directory)
            || id_of(parent).is_some_and(|parent| Some(parent) == id_of("/home"))
            || ((is_named_for_homes(parent) || is_in_a_domain())
                && has_traces_of_a_login(&directory.path)
                && !has_traces_of_a_login(parent))
    }

    fn belongs_to_an_account(&self, directory: &Source) -> bool {
        let is_this = |home: &Path| id_of(home) == Some(directory.id);
        // The caller may be known only to a directory service, or be root in a user namespace.
        if std::env::var_os("HOME").is_some_and(|home| is_this(Path::new(&home))) {
            return true;
        }
        let read = || super::read_passwd(crate::files::handle("/etc/passwd").found());
        directory.uid >= FIRST_PERSON
            && passwd::find(self.passwd.get_or_init(read), directory.uid)
                .is_some_and(|owner| is_this(Path::new(owner.home)))
    }
}

/// A home is handed to its user inside a directory of somebody else's, where a project is made
/// among the user's own. A repository of dotfiles has the same traces, and is no home.
pub fn resembles_a_home(directory: &Source) -> bool {
    let parent = directory.path.parent().and_then(stat);
    if parent.is_none_or(|parent| parent.st_uid == directory.uid)
        || directory.path.join(".git").exists()
    {
        return false;
    }
    // A project can have any other one of them for reasons of its own.
    let traces: Vec<&str> = traces_of_a_login(&directory.path).collect();
    traces.len() > 1 || traces == [".ssh"]
}

/// Such as `/Users`, or the Windows drive that has it.
pub fn holds_homes(directory: &Path) -> bool {
    let has_a_home = |directory: &Path| {
        let entries = fs::read_dir(directory).into_iter().flatten().flatten();
        entries
            .take(MOST_ENTRIES)
            .any(|entry| has_traces_of_a_login(&entry.path()))
    };
    (is_named_for_homes(directory) && has_a_home(directory)) || has_a_home(&directory.join("Users"))
}
