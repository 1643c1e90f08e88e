//! The user's command: where it runs, how it is found, and the `execve`.

use std::convert::Infallible;
use std::ffi::{CString, OsStr};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use oci_spec::runtime::Process;
use rustix::fs::{Access, AtFlags, CWD, FileType};
use rustix::io::Errno;

use super::rootfs::Root;
use crate::spec::items;
use crate::spec::process::{environment, variable};
use crate::support::elf::{self, Architecture};
use crate::support::{files, passwd};

pub struct Command<'a> {
    process: &'a Process,
    arguments: Vec<CString>,
    env: Vec<CString>,
    is_in_cwd: bool,
}

#[derive(Debug)]
pub struct NotExecuted(PathBuf);

impl std::fmt::Display for NotExecuted {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "exec {}", self.0.display())
    }
}

impl<'a> Command<'a> {
    /// While the process is still root.
    pub fn prepare(process: &'a Process, root: &Root) -> Result<Self> {
        let mut env: Vec<String> = environment(process)
            .into_iter()
            .filter(|entry| *entry != "HOME=")
            .map(Into::into)
            .collect();
        if variable(process, "HOME").is_none_or(str::is_empty) {
            let users =
                passwd::read(files::in_root(root, Path::new("/etc/passwd"))).unwrap_or_default();
            let home = passwd::find(&users, process.user().uid()).map(|user| user.home);
            env.push(format!(
                "HOME={}",
                home.filter(|home| !home.contains('\0')).unwrap_or("/")
            ));
        }
        let to_c = |texts: &[String]| {
            texts
                .iter()
                .map(|text| CString::new(text.as_str()))
                .collect::<Result<Vec<_>, _>>()
        };
        Ok(Self {
            process,
            arguments: to_c(items(process.args())).context("process.args")?,
            env: to_c(&env)?,
            // Root may be let in where the user is not, or the other way round.
            is_in_cwd: enter(process.cwd()).is_ok(),
        })
    }

    pub fn environment(&self) -> Vec<&str> {
        self.env
            .iter()
            .filter_map(|entry| entry.to_str().ok())
            .collect()
    }

    /// Once the process is the user. The wording is what engines turn into exit status 126 and 127.
    pub fn locate(&self) -> Result<CString> {
        let cwd = self.process.cwd();
        if !self.is_in_cwd {
            enter(cwd)
                .with_context(|| format!("chdir to cwd ({cwd:?}) set in config.json failed"))?;
        }
        let name = items(self.process.args())
            .first()
            .context("process.args must not be empty")?;
        let program = if name.contains('/') {
            check_executable(Path::new(name)).with_context(|| format!("exec: {name:?}"))?;
            name.into()
        } else {
            let directories = variable(self.process, "PATH")
                .unwrap_or_default()
                .split(':');
            // As in runc, an entry that depends on the working directory finds nothing.
            let mut candidates = directories
                .map(|directory| Path::new(directory).join(name))
                .filter(|path| path.is_absolute());
            let found = candidates.find(|path| check_executable(path).is_ok());
            found.with_context(|| format!("exec: {name:?}: executable file not found in $PATH"))?
        };
        Ok(CString::new(program.into_os_string().into_vec())?)
    }

    pub fn execute(&self, program: &CString) -> Result<Infallible> {
        nix::unistd::execve(program, &self.arguments, &self.env)
            .with_context(|| NotExecuted(program.to_string_lossy().as_ref().into()))
    }
}

pub fn is_32bit(program: &CString) -> bool {
    let open = |path: &Path| {
        let is_regular = files::kind(&rustix::fs::stat(path).ok()?) == FileType::RegularFile;
        is_regular.then(|| files::open_without_waiting(path).ok())?
    };
    let program = Path::new(OsStr::from_bytes(program.as_bytes()));
    elf::architecture(program, open) == Some(Architecture::Compat)
}

fn enter(cwd: &Path) -> Result<()> {
    // Not through a magic link, such as /proc/self/fd/N, which could lead out of the root
    // (CVE-2024-21626).
    let directory = files::in_root(files::handle("/")?, cwd)?;
    nix::unistd::fchdir(directory)?;
    let reached = rustix::process::getcwd(Vec::new())?;
    ensure!(
        reached.as_bytes().starts_with(b"/"),
        "it is outside the container's root"
    );
    Ok(())
}

fn check_executable(path: &Path) -> Result<()> {
    if files::kind(&rustix::fs::stat(path)?) == FileType::Directory {
        bail!(anyhow::Error::new(Errno::ACCESS).context("is a directory"));
    }
    Ok(rustix::fs::accessat(
        CWD,
        path,
        Access::EXEC_OK,
        AtFlags::EACCESS,
    )?)
}
