use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use oci_spec::runtime::{Capabilities, Capability, LinuxCapabilities, Process};

use crate::cli::options::Global;
use crate::policy::host::Machine;
use crate::runtime::parent::{self, Attachment, ExecOptions};
use crate::runtime::state::{Container, Status};
use crate::spec::{self, items};
use crate::{policy, protect};

#[derive(clap::Args)]
pub struct Args {
    /// File with the process as JSON, instead of a command and the options for it
    #[arg(short, long, value_name = "FILE")]
    process: Option<PathBuf>,
    /// Working directory in the container
    #[arg(long, value_name = "DIR")]
    cwd: Option<PathBuf>,
    /// Set an environment variable
    #[arg(short, long, value_name = "NAME=VALUE")]
    env: Vec<String>,
    /// Give the process a terminal
    #[arg(short, long)]
    tty: bool,
    /// Run as this user
    #[arg(short, long, value_name = "UID[:GID]")]
    user: Option<String>,
    /// Add a supplementary group
    #[arg(short = 'g', long, value_name = "GID")]
    additional_gids: Vec<u32>,
    /// Add a capability, as far as the policy keeps it
    #[arg(short, long, value_name = "CAP_NAME")]
    cap: Vec<String>,
    /// Set no-new-privileges
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    no_new_privs: Option<bool>,
    /// SELinux label of the process
    #[arg(long, value_name = "LABEL")]
    process_label: Option<String>,
    /// AppArmor profile of the process
    #[arg(long, value_name = "PROFILE")]
    apparmor: Option<String>,
    /// Run in this existing sub-cgroup
    #[arg(long, value_name = "[CONTROLLERS:]PATH")]
    cgroup: Vec<String>,
    /// Accept a paused container; the process starts when it is resumed
    #[arg(long)]
    ignore_paused: bool,
    /// Return once the process has started
    #[arg(short, long)]
    detach: bool,
    #[command(flatten)]
    attachment: Attachment,
    /// The container's id, then the command
    #[arg(required = true, trailing_var_arg = true, value_name = "ID [COMMAND]")]
    words: Vec<String>,
}

pub fn run(args: Args, global: &Global) -> Result<ExitCode> {
    // Sealing may start the program over, so it comes before any other work.
    parent::seal::ensure()?;
    let (id, command) = args
        .words
        .split_first()
        .context("the container's id is missing")?;
    let container = Container::open(&global.root(), id)?;
    match container.status()? {
        Status::Paused if !args.ignore_paused => {
            bail!("cannot exec in a paused container (use --ignore-paused to override)")
        }
        status @ (Status::Stopped | Status::Creating) => {
            bail!("cannot exec in a {status} container")
        }
        _ => {}
    }
    let plan = container.plan()?;
    let process = match &args.process {
        Some(path) => spec::process::load(path)?,
        None => args.adapt(
            plan.spec.process.clone(),
            command.strip_prefix(&["--".to_owned()]).unwrap_or(command),
        )?,
    };
    log::debug!("exec in {id}");
    let init = container
        .running()?
        .context("cannot exec in a stopped container")?;
    let machine = Machine::with_root(init.root()?);
    let own = policy::plan_exec(&plan, process, &protect::rules(&machine), &machine)?;
    let options = ExecOptions {
        attachment: &args.attachment,
        detach: args.detach,
        sub_cgroups: &args.cgroup,
    };
    match parent::exec(&container, &init, &plan, &own, options)? {
        (process, Some(foreground)) => foreground.attend(&process, || ()).map(ExitCode::from),
        (_, None) => Ok(ExitCode::SUCCESS),
    }
}

impl Args {
    /// The container's own process, with what the command line changes.
    fn adapt(&self, mut process: Process, command: &[String]) -> Result<Process> {
        ensure!(!command.is_empty(), "exec args cannot be empty");
        let mut user = process.user().clone();
        if let Some(ids) = &self.user {
            let parse = |id: &str| {
                id.parse()
                    .with_context(|| format!("--user {ids}: expected numbers, as UID[:GID]"))
            };
            let (uid, gid) = ids
                .split_once(':')
                .map_or((ids.as_str(), None), |(uid, gid)| (uid, Some(gid)));
            user.set_uid(parse(uid)?);
            user.set_gid(gid.map(parse).transpose()?.unwrap_or(user.gid()));
        }
        user.set_additional_gids(Some(
            [items(user.additional_gids()), &self.additional_gids].concat(),
        ));
        process.set_env(Some([items(process.env()), &self.env].concat()));
        process
            .set_args(Some(command.to_vec()))
            .set_terminal(Some(self.tty))
            .set_user(user);
        process.set_cwd(self.cwd.clone().unwrap_or_else(|| process.cwd().clone()));
        process.set_no_new_privileges(self.no_new_privs.or(process.no_new_privileges()));
        process.set_apparmor_profile(
            self.apparmor
                .clone()
                .or_else(|| process.apparmor_profile().clone()),
        );
        process.set_selinux_label(
            self.process_label
                .clone()
                .or_else(|| process.selinux_label().clone()),
        );
        process.set_capabilities(Some(self.with_added(process.capabilities().clone())?));
        Ok(process)
    }

    fn with_added(&self, sets: Option<LinuxCapabilities>) -> Result<LinuxCapabilities> {
        // `LinuxCapabilities::default()` is not empty.
        let mut sets = sets.map_or_else(|| serde_json::from_str("{}"), Ok)?;
        let parse = |name: &String| {
            let parsed = serde_json::from_value::<Capability>(name.as_str().into());
            parsed
                .inspect_err(|_| log::warn!("ignoring the unknown capability {name}"))
                .ok()
        };
        let added: Capabilities = self.cap.iter().filter_map(parse).collect();
        let more = |set: &Option<Capabilities>| {
            Some(set.iter().flatten().chain(&added).copied().collect())
        };
        sets.set_bounding(more(sets.bounding()));
        sets.set_effective(more(sets.effective()));
        sets.set_permitted(more(sets.permitted()));
        // An ambient capability must be inheritable too, and that set is never widened.
        if sets.inheritable().is_some() {
            sets.set_ambient(more(sets.ambient()));
        }
        Ok(sets)
    }
}
