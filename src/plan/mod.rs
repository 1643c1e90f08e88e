//! Everything that is decided before the clone: the container's hardening, and each process's share of it.

pub mod seccomp;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use oci_spec::runtime::{Capability, Process};
use serde::{Deserialize, Serialize};

use crate::plan::seccomp::{BrowserDenials, Filter, Profile, Verdict};
use crate::policy::host::{self, Machine};
use crate::policy::{self, HIDDEN_VARIABLE, Host, Policy, ProcessTerms};
use crate::protect::secrets::Masker;
use crate::settings::{self, Settings};
use crate::spec::process::variable;
use crate::spec::{Config, items};
use crate::support::apparmor::StandIn;
use crate::support::files;

/// Saved at `create`. It is all that `exec` and `explain` know about the policy.
#[derive(Serialize, Deserialize)]
pub struct Hardening {
    pub policy: Policy,
    /// The `seccomp` setting's file, as it was at `create`.
    pub custom_seccomp: Option<Profile>,
    /// The engine derives its stock seccomp profile from these.
    granted: Vec<Capability>,
    pub masker: Option<Masker>,
    /// For `explain`: the container may since have changed what these were derived from.
    #[serde(default)]
    pub first_process: ProcessTerms,
}

pub struct ProcessPlan {
    pub process: Process,
    pub filter: Option<Filter>,
    pub terms: ProcessTerms,
    browser: BrowserDenials,
}

fn names(capabilities: &[Capability]) -> Vec<String> {
    capabilities
        .iter()
        .map(|capability| format!("CAP_{capability}"))
        .collect()
}

fn builtin_seccomp(name: &str) -> Result<Profile> {
    Profile::builtin(name).with_context(|| format!("unknown seccomp profile {name}"))
}

fn load_seccomp(path: &Path) -> Result<Profile> {
    let load = || Profile::parse(&settings::read_trusted(files::open_without_waiting(path)?)?);
    load().with_context(|| format!("the `seccomp` setting's file {}", path.display()))
}

impl Hardening {
    /// Hardens `config`. Also returns the view of the machine that the policy had.
    pub fn decide(
        config: &mut Config,
        settings: Settings,
        own_directories: Vec<PathBuf>,
    ) -> Result<(Self, Machine)> {
        let path = Path::new(&settings.seccomp);
        let custom_seccomp = path.is_absolute().then(|| load_seccomp(path)).transpose()?;
        let admits_netfilter = settings.capabilities.contains(&Capability::NetAdmin) && {
            let profile = custom_seccomp
                .clone()
                .map_or_else(|| builtin_seccomp(&settings.seccomp), Ok)?;
            seccomp::admits_netfilter(&seccomp::Hardening {
                capabilities: &names(&settings.capabilities),
                allowed_calls: &settings.allow_syscalls,
                ..seccomp::Hardening::new(&profile)
            })
        };
        let masker = settings
            .hide_secrets
            .then(|| Masker::new(settings.secrets_options()))
            .transpose()?;
        if let Some(masker) = &masker {
            mask_environment(&mut config.process, masker);
        }

        let image = if settings.system_mounts.is_empty() {
            &config.rootfs
        } else {
            Path::new("/")
        };
        let image = files::handle(image).with_context(|| format!("rootfs {}", image.display()))?;
        let passwd = config
            .mounts
            .iter()
            .rfind(|mount| mount.destination == Path::new("/etc/passwd"));
        let machine = Machine::for_create(
            image,
            passwd.map(|mount| mount.source.clone()),
            own_directories,
            admits_netfilter,
        );
        let granted = policy::granted_capabilities(&config.process);
        let policy = host::certain(|| policy::decide(config, settings, &machine))?;
        Ok((
            Self {
                policy,
                custom_seccomp,
                granted,
                masker,
                first_process: ProcessTerms::default(),
            },
            machine,
        ))
    }

    /// Loads the AppArmor profile that the policy chose, if it is one of ours.
    pub fn load_apparmor(&self) -> Result<()> {
        self.policy.apparmor.map_or(Ok(()), StandIn::load)
    }

    /// Calls `use_it` with our side of a process's seccomp filter.
    pub fn with_seccomp<T>(
        &self,
        terms: &ProcessTerms,
        use_it: impl FnOnce(&seccomp::Hardening) -> Result<T>,
    ) -> Result<T> {
        let builtin;
        let profile = match &self.custom_seccomp {
            Some(custom) => custom,
            None => {
                builtin = builtin_seccomp(&self.policy.settings.seccomp)?;
                &builtin
            }
        };
        use_it(&seccomp::Hardening {
            capabilities: &names(&self.policy.capabilities),
            granted_capabilities: &names(&self.granted),
            allowed_calls: &self.policy.settings.allow_syscalls,
            allow_32bit: self.policy.settings.allow_32bit,
            deny_setuid_files: !self.policy.settings.setuid_files,
            writes_clear_setuid: self.policy.writes_clear_setuid,
            owns_roots_files: self.policy.maps_host_root,
            root_without_setfcap: terms.is_root_without_setfcap,
            engine_profile_is_custom: self.policy.custom_engine_seccomp,
            log_denials: crate::inspect::audit::is_on(),
            ..seccomp::Hardening::new(profile)
        })
    }
}

pub fn mask_environment(process: &mut Process, masker: &Masker) {
    let mut env = items(process.env()).to_vec();
    masker.mask_env(&mut env);
    process.set_env(Some(env));
}

impl ProcessPlan {
    /// The first process's plan, and the hardening with what that adds to the policy.
    pub fn first(
        process: Process,
        config: &Config,
        hardening: Option<(Hardening, Machine)>,
    ) -> Result<(Self, Option<Hardening>)> {
        let Some((mut hardening, machine)) = hardening else {
            return Ok((Self::new(process, config, None)?, None));
        };
        let mut plan = Self::new(process, config, Some((&hardening, &machine)))?;
        let policy = &mut hardening.policy;
        policy.judge_browser(config, &plan.process, std::mem::take(&mut plan.browser));
        if let Some(filter) = &plan.filter {
            let mut calls = policy.settings.allow_syscalls.clone();
            calls.retain(|call| filter.verdict(call, [0; 6]).is_some_and(Verdict::denies));
            if let Some(first) = calls.first() {
                policy.notices.push(format!(
                    "allow_syscalls names {}, which another rule still denies, most likely the \
                     engine's; `construct-runc why ID {first}` names it until the container is deleted",
                    calls.join(", ")
                ));
            }
        }
        hardening.first_process = plan.terms.clone();
        Ok((plan, Some(hardening)))
    }

    /// The one way by which the first process and every `exec` get their confinement.
    pub fn new(
        mut process: Process,
        config: &Config,
        hardening: Option<(&Hardening, &dyn Host)>,
    ) -> Result<Self> {
        let engine = config.linux.seccomp().as_ref();
        let mut browser = BrowserDenials::default();
        let (terms, filter) = match hardening {
            Some((hardening, host)) => {
                let terms = host::certain(|| hardening.policy.confine(&mut process, host))?;
                let filter = hardening.with_seccomp(&terms, |ours| {
                    let filter = Filter::compile(engine, Some(ours))?;
                    if let Some(filter) = &filter {
                        browser = BrowserDenials::find(filter, engine, ours)?;
                    }
                    Ok(filter)
                });
                (terms, filter)
            }
            None => {
                ensure!(
                    variable(&process, HIDDEN_VARIABLE).is_none_or(str::is_empty),
                    "the profile off cannot enforce {HIDDEN_VARIABLE}; unset it, or choose another profile"
                );
                (ProcessTerms::default(), Filter::compile(engine, None))
            }
        };
        let filter = filter.context("seccomp")?;
        if let Some(filter) = &filter {
            log::debug!("seccomp filter flags: {}", filter.flags());
        }
        Ok(Self {
            process,
            filter,
            terms,
            browser,
        })
    }
}
