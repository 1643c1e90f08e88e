//! What is on the caller's `PATH`, and what those programs link to or run with.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Mode, OFlags};

use super::toolchains::{add_installation, is_installation, suggests_a_secret};
use super::view::{Reached, TOOL, View};
use crate::policy::Host;
use crate::policy::host::Machine;
use crate::support::{elf, files};

/// The distribution's links stay within the system, and are too many to read at each start.
const OF_THE_DISTRIBUTION: [&str; 5] = ["/usr/bin", "/usr/sbin", "/bin", "/sbin", "/nix"];
/// Beside a `bin`, these hold what its programs load.
const LIBRARIES: [&str; 4] = ["lib", "lib64", "libexec", "include"];
/// Within a directory of programs, only these directories and these kinds of file belong to them.
const SUPPORT: [&str; 6] = [
    "lib",
    "libexec",
    "node_modules",
    "resources",
    "share",
    "_internal",
];
const CODE: [&str; 16] = [
    "sh", "bash", "zsh", "fish", "py", "js", "mjs", "cjs", "rb", "pl", "pm", "so", "jar", "node",
    "dll", "wasm",
];
/// A wrapper names its program within this many bytes.
const WRAPPER: usize = 2048;

pub struct Programs<'a> {
    pub view: &'a mut View,
    pub home: &'a Path,
    pub machine: &'a Machine,
    pub seen: HashSet<PathBuf>,
}

impl Programs<'_> {
    /// Whether it holds far more than software, as a home does.
    fn is_broad(&self, directory: &Path) -> bool {
        let holds_settings = [
            ".config",
            ".local",
            ".local/share",
            ".local/state",
            ".cache",
        ];
        self.home.starts_with(directory)
            || holds_settings
                .iter()
                .any(|it| directory == self.home.join(it))
            || ["/tmp", "/var/tmp", "/opt"]
                .iter()
                .any(|it| directory == Path::new(it))
            || self
                .machine
                .source(directory)
                .map_or(true, |found| found.broad.is_some())
    }

    /// One entry of `PATH`.
    pub fn add_directory(&mut self, spelt: &Path) {
        let Some(directory) = self.view.reach(spelt).filter(Reached::is_directory) else {
            return;
        };
        let path = &directory.path;
        if self.view.shows(path) {
            self.view.keep_links(&directory);
        }
        if self.view.is_writable(path)
            || OF_THE_DISTRIBUTION.iter().any(|it| path.starts_with(it))
            || !self.seen.insert(path.clone())
        {
            return;
        }
        if !self.view.shows(path) {
            if self.is_broad(path) {
                return;
            }
            self.add_surroundings(path);
        }
        // A toolchain's own directory has hundreds of programs, and only its links can lead out.
        let is_own = self.view.show(&directory, TOOL);
        let may_follow = self.view.trust.holds(path);
        let is_system = self.view.is_system(path);
        for entry in fs::read_dir(path).into_iter().flatten().flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_symlink()) {
                let leaves = |target: PathBuf| {
                    target.components().count() > 1
                        && !self.view.shows(&files::clean(path.join(target)))
                };
                if may_follow && fs::read_link(entry.path()).is_ok_and(leaves) {
                    self.add_program(&entry.path());
                }
            } else if !is_system && (is_own || is_odd(&entry.file_name())) {
                match entry.metadata() {
                    Ok(found) if !belongs(&entry.file_name(), &found) => {
                        self.view.cover(&entry.path())
                    }
                    Ok(found) if found.is_file() && may_follow => {
                        self.add_named_by(&entry.path(), found.size())
                    }
                    _ => {}
                }
            }
        }
    }

    /// Returns where it really is, unless it is no program or the way there cannot be trusted.
    pub fn add_program(&mut self, spelt: &Path) -> Option<PathBuf> {
        let program = self.view.reach(spelt).filter(Reached::is_program)?;
        self.view.keep_links(&program);
        let directory = program.path.parent()?;
        if !self.seen.insert(program.path.clone())
            || self.view.is_system(&program.path)
            || self.view.is_writable(&program.path)
        {
            return Some(program.path);
        }
        if !self.view.shows(&program.path) {
            self.add_surroundings(directory);
            self.view.show(&program, TOOL);
        }
        if self.view.trust.holds(directory) {
            self.add_named_by(&program.path, program.stat.st_size as u64);
        }
        Some(program.path)
    }

    /// Shows what the programs in `directory` were installed with.
    fn add_surroundings(&mut self, directory: &Path) {
        // npm and its kind put a package's dependencies beside it.
        if let Some(packages) = directory
            .ancestors()
            .filter(|it| it.ends_with("node_modules"))
            .last()
        {
            return self.add_library(packages);
        }
        let is_bin = ["bin", "sbin", "condabin", "libexec"]
            .iter()
            .any(|name| directory.ends_with(name));
        let (true, Some(prefix)) = (is_bin, directory.parent()) else {
            return;
        };
        if is_installation(prefix) && !self.is_broad(prefix) {
            self.view
                .reach(prefix)
                .inspect(|root| add_installation(self.view, root));
            self.add_program(&directory.join("python"));
        } else if prefix.parent().is_some() && self.view.trust.holds(prefix) {
            LIBRARIES
                .iter()
                .for_each(|name| self.add_library(&prefix.join(name)));
            // That of ~/.local holds every program's data.
            if prefix.join("share").exists() && !self.is_broad(prefix) {
                self.add_library(&prefix.join("share"));
            }
        }
    }

    fn add_library(&mut self, path: &Path) {
        if let Some(library) = self.view.reach(path)
            && library.is_directory()
            && (library.path == path || !self.is_broad(&library.path))
            && self.view.show(&library, TOOL)
        {
            let entries = fs::read_dir(&library.path).into_iter().flatten().flatten();
            let is_suspect = |entry: &fs::DirEntry| {
                let name = entry.file_name();
                name == ".git"
                    || (is_odd(&name)
                        && entry
                            .metadata()
                            .is_ok_and(|it| it.is_file() && !belongs(&name, &it)))
            };
            entries
                .filter(is_suspect)
                .for_each(|entry| self.view.cover(&entry.path()));
            for packages in [library.path.clone(), library.path.join("node_modules")] {
                self.view.cover(&packages.join("npm/npmrc"));
            }
        }
    }

    /// Shows what a program needs in order to start.
    fn add_named_by(&mut self, program: &Path, size: u64) {
        let mut start = [0; WRAPPER];
        let Some((file, length)) = read_start(program, &mut start) else {
            return;
        };
        if let Some(text) = start[..length].strip_prefix(b"#!") {
            self.add_run_by(text, size);
        } else if start.starts_with(elf::MAGIC) {
            let origin = program.parent().unwrap_or(program);
            let places = elf::own_libraries(file, origin).unwrap_or_default();
            places
                .iter()
                .for_each(|place| self.add_shared_library(place));
        }
    }

    fn add_shared_library(&mut self, place: &Path) {
        let mut start = [0; elf::MAGIC.len()];
        if let Some(library) = self
            .view
            .reach(place)
            .filter(|it| it.kind() == FileType::RegularFile)
            && read_start(&library.path, &mut start).is_some()
            && start == elf::MAGIC
            && self.view.show(&library, TOOL)
            && library
                .path
                .parent()
                .is_some_and(|it| self.view.trust.holds(it))
        {
            self.add_named_by(&library.path, 0);
        }
    }

    /// Shows a script's interpreter, and the programs that a short wrapper names by their whole path.
    fn add_run_by(&mut self, text: &[u8], size: u64) {
        let runs_something = |(number, line): &(usize, &[u8])| {
            let is_exec = || {
                line.split(|byte| !byte.is_ascii_alphabetic())
                    .any(|word| word == b"exec")
            };
            *number == 0 || (size <= WRAPPER as u64 && is_exec())
        };
        let lines = text
            .split(|byte| *byte == b'\n')
            .enumerate()
            .filter(runs_something);
        for word in lines.flat_map(|(_, line)| line.split(|byte| b" \t\r\"'".contains(byte))) {
            let in_home = ["$HOME/", "${HOME}/", "~/"]
                .iter()
                .find_map(|home| word.strip_prefix(home.as_bytes()));
            let path = match in_home {
                Some(rest) => self.home.join(OsStr::from_bytes(rest)),
                None => OsStr::from_bytes(word).into(),
            };
            if path.is_absolute() && !OF_THE_DISTRIBUTION.iter().any(|it| path.starts_with(it)) {
                self.add_program(&path);
            }
        }
    }
}

fn read_start(path: &Path, start: &mut [u8]) -> Option<(fs::File, usize)> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let file = rustix::fs::open(path, flags, Mode::empty()).ok()?;
    let length = rustix::io::read(&file, start).ok()?;
    Some((file.into(), length))
}

fn is_odd(name: &OsStr) -> bool {
    name.as_bytes().starts_with(b".") || suggests_a_secret(name)
}

/// Whether an entry of a directory of programs is one, or is code that one may load.
fn belongs(name: &OsStr, found: &fs::Metadata) -> bool {
    if found.is_dir() {
        return SUPPORT.iter().any(|it| name == *it);
    }
    let mut extensions = name.as_bytes().split(|byte| *byte == b'.').skip(1);
    let is_code = extensions.any(|extension| CODE.iter().any(|it| extension == it.as_bytes()));
    let is_program = found.mode() & 0o111 != 0;
    found.is_file()
        && !name.as_bytes().starts_with(b".")
        && (is_program || (is_code && found.mode() & 0o004 != 0 && !suggests_a_secret(name)))
}
