//! The command line: runc's, and our settings.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::LazyLock;

use anyhow::Result;
use clap::error::{ContextKind, ErrorKind};
use clap::{CommandFactory, FromArgMatches, Parser};
use log::Level;

use crate::commands::Command;
use crate::host::Machine;
use crate::launch::seal;
use crate::plan::Hardening;
use crate::settings::{self, Choice, ConfigFile, Settings};
use crate::spec::Config;
use crate::{caller, dirs, error, logging, spec};

pub const NAME: &str = "construct-runc";

/// Laid out as runc's.
const HELP: &str =
    "NAME:\n   {name} - {about}\n\n{usage-heading} {usage}\n\n{all-args}{after-help}";

#[derive(Parser)]
#[command(
    name = NAME,
    about = "Open Container Initiative runtime that hardens every container",
    help_template = HELP,
    disable_version_flag = true,
    arg_required_else_help = true,
    // As in Go, the last of a repeated flag counts. Podman gives `--leave-running` twice.
    args_override_self = true
)]
pub struct Cli {
    #[command(flatten)]
    global: Global,
    /// Print the version
    #[arg(short, long)]
    version: bool,
    #[command(subcommand)]
    command: Option<Command>,
}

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
    pub fn settings(
        &self,
        annotations: &std::collections::HashMap<String, String>,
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
        settings::resolve(
            &ConfigFile::load(self.config.as_deref())?,
            &choice,
            annotations,
        )
    }

    /// Applies the policy to `config`.
    pub fn harden(
        &self,
        config: &mut Config,
        settings: Option<Settings>,
    ) -> Result<Option<(Hardening, Machine)>> {
        let own_directories = || {
            let configs = dirs::config_files().filter_map(|file| file.parent().map(Path::to_owned));
            configs
                .chain([self.root(), dirs::runtime(), dirs::data()])
                .collect()
        };
        settings
            .map(|settings| Hardening::decide(config, settings, own_directories()))
            .transpose()
    }
}

fn program_name() -> &'static str {
    static PROGRAM: LazyLock<String> = LazyLock::new(|| {
        let path = env::args_os().next().map(PathBuf::from).unwrap_or_default();
        path.file_name()
            .map_or(NAME.into(), |name| name.to_string_lossy().into())
    });
    &PROGRAM
}

pub fn main() -> ExitCode {
    let arguments: Vec<OsString> = env::args_os().collect();
    // Sealing starts the program over, so the less that is done before it, the better.
    // This is a guess; the launch asks again, and reports a failure.
    if arguments
        .iter()
        .any(|word| matches!(word.to_str(), Some("create" | "run" | "exec" | "sandbox")))
    {
        let _ = seal::ensure();
    }
    let mut grammar = Cli::command().mut_subcommands(|verb| {
        let name = format!("{} {}", program_name(), verb.get_name());
        verb.help_template(HELP).display_name(name)
    });
    let parsed = grammar.try_get_matches_from_mut(&arguments);
    // Freeing the grammar would only cost time.
    std::mem::forget(grammar);
    let Cli {
        global,
        version,
        command,
    } = match parsed.and_then(|mut matches| Cli::from_arg_matches_mut(&mut matches)) {
        Ok(cli) => cli,
        Err(mistake) => return report_usage(&mistake, &arguments),
    };
    logging::start(global.log.clone(), global.log_format, global.debug);
    let failure = if matches!(command, Some(Command::Exec(_))) {
        255
    } else {
        1
    };
    let result = match command {
        _ if version => print_version(),
        Some(command) => command.run(&global),
        None => Cli::command()
            .print_help()
            .map(|()| ExitCode::SUCCESS)
            .map_err(Into::into),
    };
    result.unwrap_or_else(|error| {
        logging::announce(Level::Error, &error::describe(&error));
        ExitCode::from(failure)
    })
}

/// Docker reads the first two lines.
fn print_version() -> Result<ExitCode> {
    let (version, commit) = (
        env!("CARGO_PKG_VERSION"),
        option_env!("CONSTRUCT_RUNC_COMMIT").unwrap_or("unknown"),
    );
    crate::commands::print(format_args!(
        "{NAME} version {version}\ncommit: {commit}\nspec: {}",
        spec::OCI_VERSION
    ))
}

/// An engine that finds no new entry in the log shows an old one.
fn report_usage(mistake: &clap::Error, arguments: &[OsString]) -> ExitCode {
    let _ = mistake.print();
    if matches!(
        mistake.kind(),
        ErrorKind::DisplayHelp | ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand
    ) {
        return ExitCode::SUCCESS;
    }
    if let Some(verb) = mistake.get(ContextKind::InvalidSubcommand)
        && arguments
            .iter()
            .any(|word| word == "-h" || word == "--help")
    {
        logging::tell(&format!("No help topic for '{verb}'"));
    }
    // Podman and CRI-O test for a flag by leaving out its value and looking for these words.
    let value = mistake.get(ContextKind::InvalidValue);
    if value.is_some_and(|value| value.to_string().is_empty()) {
        logging::tell("the flag requires an argument");
    }
    let lenient = Cli::command()
        .ignore_errors(true)
        .try_get_matches_from(arguments);
    if let Ok(global) = lenient.and_then(|matches| Global::from_arg_matches(&matches)) {
        logging::start(global.log, global.log_format, false);
        let text = mistake.to_string();
        logging::record(
            Level::Error,
            text.split("\n\n")
                .next()
                .unwrap_or_default()
                .trim_start_matches("error: "),
        );
    }
    ExitCode::FAILURE
}
