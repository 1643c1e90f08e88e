//! The flags that come before the verb, and the settings that they select.

use std::collections::HashMap;
use std::env;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::Result;

use crate::plan::{Plan, ProcessPlan};
use crate::policy::host::Machine;
use crate::runtime::parent::{Attachment, CreateOptions, notify};
use crate::settings::{self, Choice, ConfigFile, Settings};
use crate::spec::Config;
use crate::support::{caller, dirs, logging};
use crate::{NAME, policy, protect};

#[derive(Clone, Default, clap::Args)]
pub struct Global {
    /// Directory for the state of containers [default: /run/construct-runc]
    #[arg(long, value_name = "DIR")]
    pub root: Option<PathBuf>,
    /// File to log to, instead of stderr
    #[arg(long, value_name = "FILE")]
    pub log: Option<PathBuf>,
    /// Format of the log
    #[arg(long, value_name = "FORMAT", value_enum, default_value_t)]
    pub log_format: logging::Format,
    /// Log the steps as well
    #[arg(long)]
    pub debug: bool,
    /// Have systemd make the cgroup; cgroupsPath is then slice:prefix:name
    #[arg(long)]
    pub systemd_cgroup: bool,
    /// Whether to go without a cgroup that may not be made
    #[arg(long, value_parser = ["true", "false", "auto"], ignore_case = true)]
    pub rootless: Option<String>,
    /// Ignored: criu is looked up in PATH
    #[arg(long, hide = true)]
    pub criu: Option<PathBuf>,
    /// agent, strict, service, nested, off, or one from the config file
    #[arg(long, value_name = "NAME")]
    pub profile: Option<String>,
    /// Config file [default: /etc/construct-runc/config.toml]
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Change one setting
    #[arg(long = "set", value_name = "KEY=VALUE")]
    pub assignments: Vec<String>,
}

impl Global {
    /// Adds the flags that came after the verb.
    pub fn add(&mut self, later: Self) {
        self.root = later.root.or(self.root.take());
        self.log = later.log.or(self.log.take());
        self.profile = later.profile.or(self.profile.take());
        self.config = later.config.or(self.config.take());
        self.debug |= later.debug;
        self.assignments.extend(later.assignments);
        if later.log_format != logging::Format::default() {
            self.log_format = later.log_format;
        }
    }

    pub fn root(&self) -> PathBuf {
        let given = self
            .root
            .as_ref()
            .and_then(|root| std::path::absolute(root).ok());
        given.unwrap_or_else(dirs::runtime)
    }

    pub fn rootless_cgroup(&self) -> bool {
        match self
            .rootless
            .as_deref()
            .map(str::to_ascii_lowercase)
            .as_deref()
        {
            Some("true") => true,
            Some("false") => false,
            _ if self.systemd_cgroup => caller::is_rootless(),
            _ => !caller::is_root() || caller::in_user_namespace(),
        }
    }

    /// The settings for a container with these annotations, or `None` under the profile `off`.
    pub fn settings(&self, annotations: &HashMap<String, String>) -> Result<Option<Settings>> {
        self.settings_from(&ConfigFile::load(self.config.as_deref())?, annotations)
    }

    pub fn settings_from(
        &self,
        config: &ConfigFile,
        annotations: &HashMap<String, String>,
    ) -> Result<Option<Settings>> {
        // containerd can name only a binary, so a link's name picks the profile too.
        let program = program_name();
        let by_name = program
            .strip_prefix(NAME)
            .and_then(|rest| rest.strip_prefix('-'));
        let choice = Choice {
            profile: self.profile.as_deref().or(by_name),
            assignments: &self.assignments,
        };
        settings::resolve(config, &choice, annotations)
    }

    /// The plans of the container in `bundle` and of its first process. `id` is that of a container
    /// which may tell systemd of its readiness.
    pub fn plan_bundle(&self, bundle: &Path, id: Option<&str>) -> Result<(Plan, ProcessPlan)> {
        let spec = Config::load(bundle)?;
        let settings = self.settings(&spec.annotations)?;
        self.plan(spec, settings, id)
    }

    pub fn plan(
        &self,
        spec: Config,
        settings: Option<Settings>,
        id: Option<&str>,
    ) -> Result<(Plan, ProcessPlan)> {
        let name = settings.as_ref().map_or("off", |it| &it.profile);
        log::debug!("the profile is {name}");
        let machine = match &settings {
            Some(settings) => {
                let configs =
                    dirs::config_files().filter_map(|file| file.parent().map(Path::to_owned));
                let own = configs.chain([self.root(), dirs::runtime(), dirs::data()]);
                Machine::for_create(&spec, settings, own.collect())?
            }
            None => Machine::default(),
        };
        let notify = id.and_then(|id| notify::directory(&self.root(), id));
        policy::decide(
            spec,
            settings,
            notify.as_deref(),
            &protect::rules(&machine),
            &machine,
        )
    }

    /// Those that the global flags give. Each verb adds its own.
    pub fn create_options<'a>(
        &self,
        id: &'a str,
        attachment: &'a Attachment,
        detach: bool,
    ) -> CreateOptions<'a> {
        CreateOptions {
            id,
            root: self.root(),
            attachment,
            detach,
            systemd_cgroup: self.systemd_cgroup,
            rootless_cgroup: self.rootless_cgroup(),
            no_pivot: false,
            no_new_keyring: false,
            is_sandbox: false,
        }
    }
}

pub fn program_name() -> &'static str {
    static PROGRAM: LazyLock<String> = LazyLock::new(|| {
        let path = env::args_os().next().map(PathBuf::from).unwrap_or_default();
        path.file_name()
            .map_or(NAME.into(), |name| name.to_string_lossy().into())
    });
    &PROGRAM
}
