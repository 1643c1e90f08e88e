//! A sandbox's scratch directory. Its runtime holds a lock on it, so one without is a leftover.

use std::fs::{self, File};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::runtime::parent;
use crate::runtime::state::Container;
use crate::support::{dirs, error, files, logging};

/// No container's id has an `@`.
const PREFIX: &str = "@sandbox-";

pub struct Bundle {
    pub id: String,
    /// Without links.
    pub path: PathBuf,
    pub handle: File,
}

impl Bundle {
    /// Also removes what killed sandboxes left, under `root` or any other.
    pub fn create(root: &Path) -> Result<Self> {
        files::private_directory(&dirs::runtime())?;
        let (_, runtime) = files::real(&dirs::runtime())?;
        let mut random = [0; 6];
        rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty())?;
        let id: String = random.iter().map(|byte| format!("{byte:02x}")).collect();
        let path = runtime.join(format!("{PREFIX}{id}"));

        // Otherwise a bundle could be taken for a leftover between its making and its locking.
        let all = File::open(&runtime)?;
        all.lock()?;
        let others = fs::read_dir(&runtime)?.flatten().filter_map(|entry| {
            let id = entry.file_name().to_str()?.strip_prefix(PREFIX)?.to_owned();
            Self::claim(id, entry.path()).ok()
        });
        let leftovers: Vec<Self> = others.collect();
        fs::DirBuilder::new().mode(0o700).create(&path)?;
        let bundle = Self::claim(id, path)?;
        drop(all);

        for leftover in leftovers {
            if let Err(failure) = leftover.remove_container(root) {
                log::warn!(
                    "remove the killed sandbox {}: {}",
                    leftover.id,
                    error::describe(&failure)
                );
            }
        }
        fs::create_dir(bundle.rootfs())?;
        fs::set_permissions(bundle.rootfs(), fs::Permissions::from_mode(0o755))?;
        Ok(bundle)
    }

    fn claim(id: String, path: PathBuf) -> Result<Self> {
        let handle = File::open(&path)?;
        handle.try_lock()?;
        Ok(Self { id, path, handle })
    }

    fn remove_container(&self, root: &Path) -> Result<()> {
        let Ok(container) = Container::find(root, &self.id) else {
            // It may have been killed before it saved any state.
            return Container::unread(root, &self.id).map_or(Ok(()), Container::remove);
        };
        let overlay = container.state.overlay.clone();
        parent::lock_and_destroy(container)?;
        if overlay.is_some_and(|overlay| overlay.is_kept()) {
            logging::tell(&format!(
                "a sandbox was killed, and its changes are kept; see `construct-runc diff {}`",
                self.id
            ));
        }
        Ok(())
    }

    pub fn rootfs(&self) -> PathBuf {
        self.path.join("rootfs")
    }

    /// Writes a file that anyone may read, to be mounted.
    pub fn write(&self, name: impl AsRef<Path>, content: &[u8]) -> Result<PathBuf> {
        let path = self.path.join(name);
        let write = || {
            fs::write(&path, content)?;
            fs::set_permissions(&path, fs::Permissions::from_mode(0o644))
        };
        write().with_context(|| format!("write {}", path.display()))?;
        Ok(path)
    }

    /// Makes a directory that anyone may read, to be mounted.
    pub fn directory(&self, name: &str) -> Result<PathBuf> {
        let path = self.path.join(name);
        fs::create_dir(&path)?;
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755))?;
        Ok(path)
    }
}

impl Drop for Bundle {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.path);
    }
}
