//! Whose engine is set up, and under which root directory.

use std::fs;
use std::io::ErrorKind;
use std::os::fd::OwnedFd;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::io::Errno;

use super::Engine;
use crate::support::caller::{self, path_from_env};
use crate::support::files;

/// Paths here are as the engine sees them. [`Site::locate`] finds them on this machine.
pub struct Site {
    root: OwnedFd,
    /// Set for a rootless engine.
    pub user: Option<User>,
    /// The engine's main config file.
    pub config: PathBuf,
    /// It is not an image or another host under `--prefix`.
    pub is_this_machine: bool,
}

/// Distributions of Kubernetes that bring their own containerd, and write its config at every start.
const RANCHER: [(&str, &str); 2] = [
    (
        "/var/lib/rancher/k3s/agent/etc/containerd/config.toml",
        "k3s",
    ),
    (
        "/var/lib/rancher/rke2/agent/etc/containerd/config.toml",
        "rke2-server",
    ),
];

pub struct User {
    pub home: PathBuf,
    config_home: PathBuf,
}

impl User {
    fn current() -> Result<Self> {
        let home = path_from_env("HOME").or_else(caller::home);
        let home = home.context("find your home directory: set HOME")?;
        let config_home = path_from_env("XDG_CONFIG_HOME").unwrap_or_else(|| home.join(".config"));
        Ok(Self { home, config_home })
    }

    /// Most users of Docker use root's, and have only left out sudo.
    fn has_rootless_docker(&self) -> bool {
        let own = ["docker/daemon.json", "systemd/user/docker.service"];
        own.iter().any(|file| self.config_home.join(file).exists())
            || path_from_env("XDG_RUNTIME_DIR").is_some_and(|run| run.join("docker.sock").exists())
    }
}

impl Site {
    /// Without an engine, it is the site of the AppArmor profile.
    pub fn new(
        engine: Option<Engine>,
        prefix: Option<&Path>,
        config: Option<&Path>,
    ) -> Result<Self> {
        let root = prefix.unwrap_or(Path::new("/"));
        ensure!(
            root.is_dir(),
            "--prefix {}: no such directory",
            root.display()
        );
        let may_be_rootless = prefix.is_none() && !caller::is_root();
        let user = match engine {
            Some(Engine::Podman) if may_be_rootless => Some(User::current()?),
            Some(Engine::Docker) if may_be_rootless => {
                Some(User::current()?).filter(|user| config.is_some() || user.has_rootless_docker())
            }
            _ => None,
        };
        let base = user
            .as_ref()
            .map_or(Path::new("/etc"), |user| &user.config_home);
        let root = files::handle(root).with_context(|| format!("open {}", root.display()))?;
        // Only root may look into their directories.
        let is_there = |config: &str| {
            matches!(
                files::in_root(&root, config.as_ref()),
                Ok(_) | Err(Errno::ACCESS)
            )
        };
        let config = match (config, engine) {
            (Some(path), _) if prefix.is_some() => files::clean(path),
            (Some(path), _) => path::absolute(path)?,
            (None, Some(Engine::Docker)) => base.join("docker/daemon.json"),
            (None, Some(Engine::Podman)) => base.join("containers/containers.conf"),
            (None, Some(Engine::Crio)) => base.join("crio/crio.conf"),
            (None, Some(Engine::Containerd)) => {
                match RANCHER.iter().find(|(path, _)| is_there(path)) {
                    Some((path, _)) => path.into(),
                    None => base.join("containerd/config.toml"),
                }
            }
            (None, None) => super::apparmor::FILE.into(),
        };
        Ok(Self {
            root,
            user,
            config,
            is_this_machine: prefix.is_none(),
        })
    }

    /// The service that generates the config and runs containerd, if that is k3s or RKE2.
    pub fn generating_service(&self) -> Option<&'static str> {
        let mut known = RANCHER.into_iter();
        known.find_map(|(path, service)| (self.config == Path::new(path)).then_some(service))
    }

    /// The real file behind `path`, which need not exist. No link leads out of the prefix.
    pub fn locate(&self, path: &Path) -> Result<PathBuf> {
        let found = files::if_present(files::in_root(&self.root, path));
        if let Some(handle) = found.with_context(|| format!("open {}", path.display()))? {
            return Ok(files::path_of(handle)?);
        }
        let missing = self.locate_link(path)?;
        ensure!(
            !missing.is_symlink(),
            "{} is a link to a file that does not exist; create that, or remove the link",
            missing.display()
        );
        Ok(missing)
    }

    /// As [`Site::locate`], but a link at the end is not followed.
    pub fn locate_link(&self, path: &Path) -> Result<PathBuf> {
        let parts = path.parent().zip(path.file_name());
        let (parent, name) = parts.with_context(|| format!("{} names no file", path.display()))?;
        Ok(self.locate(parent)?.join(name))
    }

    /// What `directory` holds, in the order in which engines read it.
    pub fn list(&self, directory: &Path) -> Result<Vec<PathBuf>> {
        let real = self.locate(directory)?;
        let entries = match fs::read_dir(&real) {
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                return Ok(Vec::new());
            }
            other => other.with_context(|| format!("list {}", real.display()))?,
        };
        let paths = entries.map(|entry| Ok(directory.join(entry?.file_name())));
        let mut paths = paths.collect::<Result<Vec<_>>>()?;
        paths.sort();
        Ok(paths)
    }
}
