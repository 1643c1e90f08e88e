use std::collections::HashMap;
use std::io::IsTerminal;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use crate::cli::options::Global;
use crate::plan::Key;
use crate::plan::network::Port;
use crate::protect::network::{Refusal, refusals};
use crate::runtime::parent::{self, Attachment, CreateOptions, Created, Job};
use crate::runtime::state::report;
use crate::settings::{ConfigFile, Settings};
use crate::setup::sandbox::{CannotRun, Network, Request, Sandbox};
use crate::support::logging;

#[derive(clap::Args)]
pub struct Args {
    /// Show one more directory or file at its own path, read-only without :rw
    #[arg(long = "mount", value_name = "PATH[:rw]")]
    mounts: Vec<String>,
    /// Set a variable. With only a name it has your value, which no process list shows
    #[arg(short, long, value_name = "NAME[=VALUE]")]
    env: Vec<String>,
    /// Keep this project's home for its next sandbox; see `homes`
    #[arg(long)]
    keep_home: bool,
    /// Let the command reach this name, address or range, and no other
    #[arg(long = "allow", value_name = "HOST")]
    allowed: Vec<String>,
    /// What the command can reach [default: its preset's hosts, or else none]
    #[arg(long, value_enum, ignore_case = true)]
    network: Option<Network>,
    /// Let the host's loopback reach a server inside
    #[arg(short, long, value_name = "[HOST_PORT:]PORT")]
    publish: Vec<Port>,
    /// Let the command reach a server on the host's loopback
    #[arg(long = "host-port", value_name = "PORT[:INNER_PORT]")]
    host_ports: Vec<Port>,
    /// Let your SSH agent list its keys and sign for the command
    #[arg(long)]
    ssh_agent: bool,
    /// Give what this agent needs, whatever the command is called
    #[arg(long = "preset", value_name = "NAME")]
    presets: Vec<String>,
    /// Pick no preset by the command's name
    #[arg(long)]
    no_preset: bool,
    /// The command [default: your shell]
    #[arg(trailing_var_arg = true)]
    command: Vec<String>,
    #[command(flatten, next_help_heading = "Global options")]
    pub global: Global,
}

impl Args {
    fn add_to(&self, settings: &mut Settings) {
        settings.mounts.extend_from_slice(&self.mounts);
        settings.env.extend_from_slice(&self.env);
        settings.publish.extend(&self.publish);
        settings.host_ports.extend(&self.host_ports);
        settings.presets.extend(
            self.presets
                .iter()
                .map(|name| name.trim().to_ascii_lowercase()),
        );
        settings.keep_home = self.keep_home.then_some(true).or(settings.keep_home);
        settings.ssh_agent |= self.ssh_agent;
    }

    fn needs_rules(&self) -> bool {
        let lists = [
            self.allowed.len(),
            self.publish.len(),
            self.host_ports.len(),
            self.presets.len(),
        ];
        self.network == Some(Network::Public) || lists != [0; 4]
    }
}

pub fn run(args: Args, global: &Global) -> Result<ExitCode> {
    parent::seal::ensure()?;
    let config = ConfigFile::load(global.config.as_deref())?;
    let hardened = global.settings_from(&config, &HashMap::new())?;
    let is_hardened = hardened.is_some();
    ensure!(
        is_hardened || !args.needs_rules(),
        "the profile off has no network rules, ports or presets; choose another profile, or use --network host"
    );
    let mut settings = hardened.unwrap_or_else(Settings::unconfined);
    args.add_to(&mut settings);
    let request = Request {
        command: args.command,
        network: args.network,
        allowed: &args.allowed,
        picks_preset: is_hardened && !args.no_preset,
        config: &config,
        root: &global.root(),
    };
    let (mut sandbox, spec) = match Sandbox::prepare(request, &mut settings) {
        Ok(prepared) => prepared,
        Err(failure) => {
            let cannot: CannotRun = failure.downcast()?;
            logging::tell(&cannot.to_string());
            return Ok(cannot.status.into());
        }
    };
    let (plan, first) = global.plan(spec, is_hardened.then_some(settings), None)?;
    let (id, attachment) = (sandbox.id().to_owned(), Attachment::default());
    let options = CreateOptions {
        systemd_cgroup: false,
        is_sandbox: true,
        ..global.create_options(&id, &attachment, false)
    };
    let Created {
        container,
        init,
        job,
        ..
    } = parent::create(&options, &plan, first)?;
    let attend = |job: Option<Job>, sandbox: &mut Sandbox| {
        sandbox.serve(&init)?;
        job.context("a sandbox is a job")?
            .attend(&init, || parent::start(&container, &init))
    };
    let conclusion = attend(job, &mut sandbox);

    let mut refused = refusals(&report::refusal_log(&container.directory)).unwrap_or_default();
    refused.retain(|refusal| !sandbox.needless_hosts.contains(&refusal.what));
    let overlay = container.state.overlay.clone();
    let destroyed = parent::lock_and_destroy(container);
    sandbox.finish();
    let conclusion = conclusion?;
    if !conclusion.is_success() || std::io::stderr().is_terminal() {
        tell_of(&refused);
    }
    if overlay.is_some_and(|overlay| overlay.is_kept()) {
        logging::tell(&format!(
            "the changes are kept; see `construct-runc diff {id}`, then `apply {id}` or `discard {id}`"
        ));
    }
    destroyed.map(|()| conclusion.imitate())
}

fn tell_of(refused: &[Refusal]) {
    const MOST_NAMED: usize = 4;
    let remedies = refused.iter().filter_map(|refusal| refusal.remedy.as_ref());
    let hosts = remedies.filter(|it| matches!(it.key, Key::AllowedDomains | Key::AllowedIps));
    let mut flags: Vec<String> = hosts
        .map(|remedy| format!("--allow {}", remedy.value))
        .collect();
    flags.dedup();
    if flags.len() > MOST_NAMED {
        let more = format!("(and {} more)", flags.len() - MOST_NAMED);
        flags.splice(MOST_NAMED.., [more]);
    }
    if !flags.is_empty() {
        logging::tell(&format!(
            "some hosts were refused; if the command needs one, add its flag: {}",
            flags.join(" ")
        ));
    }
}
