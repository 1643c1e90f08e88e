//! Recognises a person's home, wherever it is and whichever system keeps it.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, Stat};

use super::listing::Listing;
use crate::policy::facts::{Evidence, Source};
use crate::support::files::{self, FileId};
use crate::support::lookups::Lookups;
use crate::support::passwd;

/// Below this, a uid belongs to a service whose home is no person's.
const FIRST_PERSON: u32 = 1000;
/// What only a login leaves in a home on Linux, macOS or Windows, and nobody commits.
const PRIVATE_TRACES: [&str; 5] = [
    ".gnupg",
    ".bash_history",
    ".zsh_history",
    "Library/Keychains",
    "NTUSER.DAT",
];
/// What a home has, and a repository of dotfiles too.
const SETTINGS: [&str; 6] = [
    ".ssh",
    ".bashrc",
    ".zshrc",
    ".profile",
    "Library/Preferences",
    "AppData",
];
/// What systems call the directory in which they keep homes.
const KEEPS_HOMES: [&str; 4] = ["home", "homes", "Users", "users"];

#[derive(Default)]
pub struct Homes {
    passwd: OnceCell<String>,
    slash_home: OnceCell<Option<FileId>>,
    callers_home: OnceCell<Option<FileId>>,
}

fn traces_of_a_login(directory: &Path) -> Vec<&'static str> {
    traces_among(directory, &Listing::default())
}

fn traces_among(directory: &Path, listing: &Listing) -> Vec<&'static str> {
    let has =
        |name: &&str| listing.may_have(name) && rustix::fs::lstat(directory.join(name)).is_ok();
    let mut traces: Vec<_> = PRIVATE_TRACES.into_iter().filter(has).collect();
    let settings: Vec<_> = SETTINGS.into_iter().filter(has).collect();
    let is_committed = || directory.ancestors().any(|top| top.join(".git").exists());
    if !settings.is_empty() && (!traces.is_empty() || !is_committed()) {
        traces.extend(settings);
    }
    traces
}

/// A project can have any other one of them for reasons of its own.
fn are_telling(traces: &[&str]) -> bool {
    traces.len() > 1 || traces == [".ssh"]
}

fn is_named_for_homes(directory: &Path) -> bool {
    KEEPS_HOMES.iter().any(|name| directory.ends_with(name))
}

impl Homes {
    /// What `directory` is and how that is known, if it is a home or a directory of homes.
    pub fn recognise(
        &self,
        directory: &Source,
        listing: &Listing,
        lookups: &Lookups,
    ) -> Option<(String, Evidence)> {
        let parent = lookups.found(rustix::fs::stat(directory.path.parent()?))?;
        let slash_home = *self.slash_home.get_or_init(|| lookups.id_of("/home"));
        if self.belongs_to_an_account(directory, lookups) || slash_home == Some((&parent).into()) {
            return Some(("a user's whole home".into(), Evidence::Identity));
        }
        by_traces(directory, listing, &parent).or_else(|| {
            holds_homes(directory, listing)
                .then(|| ("a directory of homes".into(), Evidence::Place))
        })
    }

    fn belongs_to_an_account(&self, directory: &Source, lookups: &Lookups) -> bool {
        let is_this = |home: &Path| lookups.id_of(home) == Some(directory.id);
        // The caller may be known only to a directory service, or be root in a user namespace.
        let callers = self
            .callers_home
            .get_or_init(|| lookups.id_of(std::env::var_os("HOME")?));
        if *callers == Some(directory.id) {
            return true;
        }
        let read = || {
            lookups
                .found(passwd::read(files::handle("/etc/passwd")))
                .unwrap_or_default()
        };
        directory.uid >= FIRST_PERSON
            && passwd::find(self.passwd.get_or_init(read), directory.uid)
                .is_some_and(|owner| is_this(Path::new(owner.home)))
    }
}

fn by_traces(directory: &Source, listing: &Listing, parent: &Stat) -> Option<(String, Evidence)> {
    let above = directory.path.parent()?;
    // A directory service's users live in /home/DOMAIN/NAME.
    let is_in_a_domain = parent.st_uid == 0 && above.parent().is_some_and(is_named_for_homes);
    let is_among_homes = is_named_for_homes(above) || is_in_a_domain;
    // A home is handed to its user inside a directory of somebody else's, whereas a project is
    // made among the user's own.
    let was_handed_out = parent.st_uid != directory.uid;
    if !is_among_homes && !was_handed_out {
        return None;
    }
    let traces = traces_among(&directory.path, listing);
    let evidence = if is_among_homes && !traces.is_empty() && traces_of_a_login(above).is_empty() {
        // A Windows drive shows one owner for everything.
        let is_the_systems = was_handed_out || parent.st_uid == 0 || traces.contains(&"AppData");
        if is_the_systems {
            Evidence::Place
        } else {
            Evidence::Contents
        }
    } else {
        // Anyone can unpack an archive of dotfiles in /tmp.
        let was_unpacked = Mode::from_raw_mode(parent.st_mode).contains(Mode::SVTX)
            && traces
                .iter()
                .all(|it| SETTINGS.contains(it) && *it != ".ssh");
        (was_handed_out && are_telling(&traces) && !was_unpacked).then_some(Evidence::Contents)?
    };
    let what = format!("a user's whole home, by its {}", traces.join(" and "));
    Some((what, evidence))
}

/// Such as `/Users`, the Windows drive that has it, or root's directory with several people's homes.
fn holds_homes(directory: &Source, listing: &Listing) -> bool {
    let path = &directory.path;
    let own = || listing.subdirectories().map(|name| path.join(name));
    let those_in = |name: &str| -> Vec<PathBuf> {
        if !listing.may_have(name) {
            return Vec::new();
        }
        let inner = path.join(name);
        let listing = Listing::of(&inner);
        listing.subdirectories().map(|it| inner.join(it)).collect()
    };
    let has_traces = |path: PathBuf| !traces_of_a_login(&path).is_empty();
    let is_a_persons = |path: &PathBuf| {
        rustix::fs::lstat(path).is_ok_and(|it| it.st_uid >= FIRST_PERSON)
            && are_telling(&traces_of_a_login(path))
    };
    let is_the_systems = directory.uid == 0 && directory.mode & Mode::SVTX.bits() == 0;
    (is_named_for_homes(path) && own().any(has_traces))
        || those_in("Users").into_iter().any(has_traces)
        || (is_the_systems
            && (own().filter(is_a_persons).count() > 1
                || those_in("home").iter().any(is_a_persons)))
}
