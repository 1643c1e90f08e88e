//! Recognises the directories that are too much of the host to hand over, however they are spelt.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use super::homes::Homes;
use super::listing::Listing;
use crate::policy::facts::Source;
use crate::support::files::FileId;
use crate::support::lookups::Lookups;

const SYSTEM: [&str; 12] = [
    "/",
    "/boot",
    "/dev",
    "/etc",
    "/home",
    "/proc",
    "/root",
    "/run",
    "/run/user",
    "/sys",
    "/var",
    "/var/lib",
];

#[derive(Default)]
pub struct BroadDirectories {
    own: Vec<PathBuf>,
    own_ids: OnceCell<Vec<FileId>>,
    system: OnceCell<[Option<FileId>; SYSTEM.len()]>,
    homes: Homes,
}

impl BroadDirectories {
    pub fn with_own(own: Vec<PathBuf>) -> Self {
        Self {
            own,
            ..Self::default()
        }
    }

    /// Says in `source`, a directory, what it is, if it is broad.
    pub fn mark(&self, source: &mut Source, listing: &Listing, lookups: &Lookups) {
        source.broad = self.describe(source, lookups);
        if source.broad.is_none()
            && let Some((what, evidence)) = self.homes.recognise(source, listing, lookups)
        {
            (source.broad, source.evidence) = (Some(what), evidence);
        }
    }

    fn describe(&self, directory: &Source, lookups: &Lookups) -> Option<String> {
        let system = self
            .system
            .get_or_init(|| SYSTEM.map(|path| lookups.id_of(path)));
        let own = self.own_ids.get_or_init(|| {
            self.own
                .iter()
                .filter_map(|path| lookups.id_of(path))
                .collect()
        });
        if let Some(index) = system.iter().position(|id| *id == Some(directory.id)) {
            return Some(format!("the host's {}", SYSTEM[index]));
        }
        let what = if own.contains(&directory.id) {
            "construct-runc's own directory"
        } else if directory.path.starts_with("/proc") {
            "part of the host's /proc"
        } else if directory.path.parent() == Some(Path::new("/run/user")) {
            "a user's runtime directory"
        } else {
            return None;
        };
        Some(what.into())
    }
}
