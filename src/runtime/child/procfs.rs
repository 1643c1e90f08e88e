//! Writes to procfs through a verified handle, so that no mount or link can redirect them
//! (CVE-2025-52881).

use std::cell::OnceCell;
use std::io::Write;
use std::path::Path;

use anyhow::Result;
use pathrs::flags::OpenFlags;
use pathrs::procfs::{ProcfsBase, ProcfsHandle};

use super::rootfs::Root;
use crate::support::files;

pub struct Procfs<'a> {
    root: &'a Root,
    handle: OnceCell<ProcfsHandle>,
}

impl<'a> Procfs<'a> {
    pub fn new(root: &'a Root) -> Self {
        Self {
            root,
            handle: OnceCell::new(),
        }
    }

    fn write(&self, base: ProcfsBase, path: &str, text: &str) -> Result<()> {
        let handle = match self.handle.get() {
            Some(handle) => handle,
            None => {
                // Using the container's own procfs spares pathrs from mounting a new one.
                let own = files::in_root_literally(self.root, Path::new("/proc")).ok();
                let own = own.and_then(|proc| ProcfsHandle::try_from_fd(proc).ok());
                let handle = own.map_or_else(ProcfsHandle::new, Ok)?;
                self.handle.get_or_init(|| handle)
            }
        };
        Ok(handle
            .open(base, path, OpenFlags::O_WRONLY)?
            .write_all(text.as_bytes())?)
    }

    /// As in sysctl(8), a name whose first separator is a slash is already a path.
    pub fn set_sysctl(&self, name: &str, value: &str) -> Result<()> {
        let is_path = name.chars().find(|c| matches!(c, '.' | '/')) == Some('/');
        let swap = |c| match c {
            '.' if !is_path => '/',
            '/' if !is_path => '.',
            other => other,
        };
        let path: String = name.chars().map(swap).collect();
        anyhow::ensure!(
            !path.split('/').any(|step| step == ".."),
            "the name leads out of its namespace"
        );
        self.write(ProcfsBase::ProcRoot, &format!("sys/{path}"), value)
    }

    /// Sets one of the security attributes under `/proc/thread-self/attr`.
    pub fn set_attribute(&self, name: &str, value: &str) -> Result<()> {
        self.write(ProcfsBase::ProcThreadSelf, &format!("attr/{name}"), value)
    }
}
