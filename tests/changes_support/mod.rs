//! A project under a real overlay, without a container.
#![allow(dead_code)]

use std::collections::BTreeMap;
use std::fs;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use construct_runc::tested::ephemeral::{
    Applied, Obstacle, Overlay, OverlayOptions, Review, Selection, Set, Store,
};
use construct_runc::tested::secrets::{Masker, Options};
use tempfile::TempDir;

const INSIDE: &str = "CONSTRUCT_TEST_NAMESPACE";
pub const ID: &str = "0123abcd";
pub const TREE: &str =
    "mkdir -p src/deep; echo one > a; echo two > b; echo main > src/main; echo x > src/deep/x";

/// Runs the calling test again where it can mount: in a user namespace and, for root, also without
/// one. Overlayfs keeps different records in each.
pub fn with_mounts(test: impl FnOnce()) {
    if std::env::var_os(INSIDE).is_some() {
        return test();
    }
    let name = std::thread::current().name().unwrap().to_owned();
    let is_root = rustix::process::geteuid().is_root();
    for flags in if is_root {
        &["-Urm", "-m"][..]
    } else {
        &["-Urm"]
    } {
        let mut command = Command::new("unshare");
        command.arg(flags).arg(std::env::current_exe().unwrap());
        let output = command
            .args(["--exact", &name])
            .env(INSIDE, flags)
            .output()
            .unwrap();
        let stdout = String::from_utf8_lossy(&output.stdout);
        assert!(
            stdout.contains("1 passed"),
            "under unshare {flags}:\n{stdout}{}",
            String::from_utf8_lossy(&output.stderr)
        );
    }
}

pub struct World {
    pub directory: TempDir,
    pub project: PathBuf,
    pub store: Store,
    pub secrets: Option<Options>,
    pub hide_git_dir: bool,
}

impl World {
    /// `setup` is a script that fills the project.
    pub fn new(setup: &str) -> World {
        let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let root = directory.path().canonicalize().unwrap();
        let project = root.join("project");
        fs::create_dir(&project).unwrap();
        shell(&project, setup);
        let store = Store::at(&root.join("data"));
        World {
            directory,
            project,
            store,
            secrets: None,
            hide_git_dir: false,
        }
    }

    pub fn hiding(setup: &str, options: Options) -> World {
        World {
            secrets: Some(options),
            hide_git_dir: true,
            ..World::new(setup)
        }
    }

    /// A path beside the project.
    pub fn beside(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn prepare(&self, id: &str) -> anyhow::Result<Overlay> {
        // Before Linux 6.13, what was written in the same clock tick counts as written meanwhile.
        std::thread::sleep(Duration::from_millis(11));
        let masker = self
            .secrets
            .clone()
            .map(|options| Masker::new(options).unwrap());
        let request = OverlayOptions {
            id,
            project: &self.project,
            masker: masker.as_ref(),
            hide_git_dir: self.hide_git_dir,
        };
        Overlay::prepare_in(&self.store, &request)
    }

    /// One container's life. `act` gets the path of its view of the project.
    pub fn container<T>(&self, act: impl FnOnce(&Path) -> T) -> T {
        let overlay = self.prepare(ID).unwrap();
        let is_nested = construct_runc::tested::support::in_user_namespace();
        overlay
            .record_holder(std::process::id() as i32, is_nested)
            .unwrap();
        let project = fs::File::open(&self.project).unwrap();
        let open = |path: &Path| Ok(construct_runc::tested::support::handle(path)?);
        let mount = overlay
            .mount(project.as_fd(), is_nested, None, open)
            .unwrap();
        let view = self.beside("view");
        fs::create_dir_all(&view).unwrap();
        let flags = rustix::mount::MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH;
        rustix::mount::move_mount(mount.as_fd(), "", rustix::fs::CWD, &view, flags).unwrap();
        drop(mount);
        let outcome = act(&view);
        nix::mount::umount(&view).unwrap();
        overlay.release().unwrap();
        outcome
    }

    pub fn inside(&self, script: &str) -> String {
        self.container(|view| shell(view, script))
    }

    pub fn host(&self, script: &str) -> String {
        shell(&self.project, script)
    }

    pub fn set(&self) -> Set {
        self.store.find(ID).unwrap()
    }

    pub fn is_kept(&self) -> bool {
        !self.store.ids().unwrap().is_empty()
    }

    pub fn apply(&self) -> Applied {
        self.apply_some(&[], false)
    }

    pub fn apply_some(&self, paths: &[&str], force: bool) -> Applied {
        let paths: Vec<_> = paths.iter().map(PathBuf::from).collect();
        self.set()
            .apply(&Selection {
                paths: &paths,
                force,
            })
            .unwrap()
    }

    pub fn listing(&self) -> Vec<String> {
        let review = self.set().review().unwrap();
        review.lines().into_iter().map(|line| line.text).collect()
    }

    pub fn patch(&self, raw: bool) -> Vec<u8> {
        let mut patch = Vec::new();
        self.set()
            .review()
            .unwrap()
            .write_patch(&mut patch, raw)
            .unwrap();
        patch
    }
}

pub fn obstacles(review: &Review) -> Vec<(&str, Obstacle)> {
    let named = review
        .items()
        .map(|item| Some((item.path().to_str().unwrap(), item.obstacle.clone()?)));
    named.flatten().collect()
}

pub fn shell(directory: &Path, script: &str) -> String {
    let mut command = Command::new("sh");
    command.args(["-ec", script]).current_dir(directory);
    for (name, value) in [("NAME", "test"), ("EMAIL", "test@example.org")] {
        command
            .env(format!("GIT_AUTHOR_{name}"), value)
            .env(format!("GIT_COMMITTER_{name}"), value);
    }
    let output = command
        .env("GIT_CONFIG_GLOBAL", "/dev/null")
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{script}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8_lossy(&output.stdout)
        .trim_end()
        .to_owned()
}

/// Every path with its type, mode and contents.
pub fn contents(root: &Path) -> BTreeMap<PathBuf, (u32, Vec<u8>)> {
    let entries = ignore::WalkBuilder::new(root)
        .standard_filters(false)
        .build()
        .skip(1);
    entries
        .map(|entry| {
            let path = entry.unwrap().into_path();
            let metadata = path.symlink_metadata().unwrap();
            let bytes = match fs::read_link(&path) {
                Ok(target) => target.into_os_string().into_encoded_bytes(),
                Err(_) if metadata.is_file() => fs::read(&path).unwrap(),
                Err(_) => Vec::new(),
            };
            (
                path.strip_prefix(root).unwrap().to_owned(),
                (metadata.mode(), bytes),
            )
        })
        .collect()
}
