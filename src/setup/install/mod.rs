//! Registers the runtime with an engine: first a list of changes, which can be shown, then the writes.

mod apparmor;
mod binary;
mod change;
mod containerd;
mod crio;
mod docker;
mod drop_in;
mod json;
mod podman;
mod site;
mod text;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

pub use binary::{OWN_BINARY, is_this_program};
pub use change::{Change, Edits};
pub use site::Site;

/// The names that engines know us by. Each is also a file name, which picks the profile.
pub const NAMES: [&str; 4] = [
    "construct-runc",
    "construct-runc-strict",
    "construct-runc-service",
    "construct-runc-nested",
];

#[derive(Clone, Copy, PartialEq)]
pub enum Engine {
    Docker,
    Podman,
    Containerd,
    Crio,
}

/// A name in an engine's config, and the program that it stands for.
pub struct Runtime {
    pub name: &'static str,
    pub path: String,
}

/// One engine's configuration, as it is on disk.
trait Config {
    /// Those of [`NAMES`] that it holds.
    fn registered(&self) -> Result<Vec<Runtime>>;
    /// The runtime of containers that name none: the setting, and its value.
    fn default_runtime(&self) -> Option<(&'static str, String)>;
    fn register(&self, runtimes: &[Runtime], plan: &mut Edits) -> Result<()>;
    fn unregister(&self, plan: &mut Edits) -> Result<()>;
}

impl Engine {
    pub const ALL: [Self; 4] = [Self::Docker, Self::Podman, Self::Containerd, Self::Crio];

    pub fn name(self) -> &'static str {
        match self {
            Self::Docker => "docker",
            Self::Podman => "podman",
            Self::Containerd => "containerd",
            Self::Crio => "crio",
        }
    }

    /// The command that makes the engine read its config again. Podman needs none.
    pub fn reload_command(self, site: &Site, needs_restart: bool) -> Option<String> {
        let verb = match self {
            Self::Podman => return None,
            Self::Docker if !needs_restart => "reload",
            _ => "restart",
        };
        let systemctl = match site.user {
            Some(_) => "systemctl --user",
            None => "sudo systemctl",
        };
        Some(match site.generating_service() {
            Some(service) => {
                format!("{systemctl} {verb} {service}  # or on a worker, its agent service")
            }
            None => format!("{systemctl} {verb} {}", self.name()),
        })
    }

    fn load<'a>(self, site: &'a Site) -> Result<Box<dyn Config + 'a>> {
        Ok(match self {
            Self::Docker => Box::new(docker::Docker::load(site)?),
            Self::Podman => Box::new(podman::Podman::load(site)?),
            Self::Containerd => Box::new(containerd::Containerd::load(site)?),
            Self::Crio => Box::new(crio::Crio::load(site)?),
        })
    }

    pub fn registered(self, site: &Site) -> Result<Vec<Runtime>> {
        self.load(site)?.registered()
    }

    /// `binary` is the path to register. Without it, this program is put where engines can run it.
    pub fn plan_install(self, site: &Site, binary: Option<&Path>) -> Result<Edits> {
        let config = self.load(site)?;
        let mut plan = Edits::default();
        let runtimes = binary::place(site, binary, &mut plan)?;
        config.register(&runtimes, &mut plan)?;
        if apparmor::is_supported(site)? && binary::is_where_only_root_writes(&runtimes) {
            apparmor::plan_install(site, &mut plan)?;
        }
        Ok(plan)
    }

    pub fn plan_uninstall(self, site: &Site) -> Result<Edits> {
        let config = self.load(site)?;
        // Removing the setting too would take the hardening from every container, unasked.
        if let Some((setting, name)) = config.default_runtime() {
            ensure!(
                !NAMES.contains(&name.as_str()),
                "{name} is {}'s default runtime, and it would not start without it; change `{setting}` in its config first",
                self.name()
            );
        }
        let mut plan = Edits::default();
        config.unregister(&mut plan)?;
        Ok(plan)
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Subject {
    Docker,
    Podman,
    Containerd,
    #[value(alias = "cri-o")]
    Crio,
    /// The profile that lets `sandbox` use user namespaces on Ubuntu
    Apparmor,
}

// What `install` and `uninstall` both take.
#[derive(clap::Args)]
pub struct Target {
    #[arg(value_enum, ignore_case = true, value_name = "ENGINE")]
    subject: Subject,
    /// Show the changes as a diff, and make none
    #[arg(long)]
    pub dry_run: bool,
    /// Treat DIR as the root directory of the machine to set up
    #[arg(long, value_name = "DIR")]
    pub prefix: Option<PathBuf>,
    /// The engine's main config file, if it is not in the usual place
    #[arg(long, value_name = "FILE")]
    pub file: Option<PathBuf>,
}

impl Target {
    pub fn engine(&self) -> Option<Engine> {
        match self.subject {
            Subject::Docker => Some(Engine::Docker),
            Subject::Podman => Some(Engine::Podman),
            Subject::Containerd => Some(Engine::Containerd),
            Subject::Crio => Some(Engine::Crio),
            Subject::Apparmor => None,
        }
    }

    pub fn name(&self) -> &'static str {
        self.engine().map_or("apparmor", Engine::name)
    }

    pub fn site(&self) -> Result<Site> {
        ensure!(
            self.engine().is_some() || self.file.is_none(),
            "--file names an engine's config, and the AppArmor profile is always {}",
            apparmor::FILE
        );
        Site::new(self.engine(), self.prefix.as_deref(), self.file.as_deref())
    }

    pub fn plan_install(&self, site: &Site, binary: Option<&Path>) -> Result<Edits> {
        if let Some(engine) = self.engine() {
            return engine.plan_install(site, binary);
        }
        ensure!(
            apparmor::is_supported(site)?,
            "this machine has no AppArmor 4, so it restricts no user namespaces and needs no profile"
        );
        let mut plan = Edits::default();
        ensure!(
            binary::is_where_only_root_writes(&binary::place(site, binary, &mut plan)?),
            "the profile attaches only to a program in /usr/bin, /usr/sbin or their /usr/local twins; leave out --binary"
        );
        apparmor::plan_install(site, &mut plan)?;
        Ok(plan)
    }

    pub fn plan_uninstall(&self, site: &Site) -> Result<Edits> {
        if let Some(engine) = self.engine() {
            return engine.plan_uninstall(site);
        }
        let mut plan = Edits::default();
        apparmor::plan_uninstall(site, &mut plan)?;
        Ok(plan)
    }
}
