//! The command line: runc's, and our settings.

mod commands;
pub mod options;

use std::env;
use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use clap::error::{ContextKind, ErrorKind};
use clap::{CommandFactory, FromArgMatches, Parser};
use log::Level;

use crate::cli::commands::Command;
use crate::cli::options::{Global, program_name};
use crate::support::{error, logging};
use crate::{NAME, spec};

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

pub fn main() -> ExitCode {
    let arguments: Vec<OsString> = env::args_os().collect();
    let grammar = Cli::command().mut_subcommands(|verb| {
        let name = format!("{} {}", program_name(), verb.get_name());
        verb.help_template(HELP).display_name(name)
    });
    let parsed = grammar.try_get_matches_from(&arguments);
    let Cli {
        mut global,
        version,
        command,
    } = match parsed.and_then(|mut matches| Cli::from_arg_matches_mut(&mut matches)) {
        Ok(cli) => cli,
        Err(mistake) => return report_usage(&mistake, &arguments),
    };
    if let Some(Command::Sandbox(args)) = &command {
        global.add(args.global.clone());
    }
    if let Err(error) = logging::start(global.log.clone(), global.log_format, global.debug) {
        logging::tell(&error::describe(&error));
        return ExitCode::FAILURE;
    }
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
    crate::cli::commands::print(format_args!(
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
    // Podman and CRI-O test for a flag by leaving out its value and looking for these words.
    let value = mistake.get(ContextKind::InvalidValue);
    if value.is_some_and(|value| value.to_string().is_empty()) {
        logging::tell("the flag requires an argument");
    }
    let lenient = Cli::command()
        .ignore_errors(true)
        .try_get_matches_from(arguments);
    if let Ok(global) = lenient.and_then(|matches| Global::from_arg_matches(&matches))
        && logging::start(global.log, global.log_format, false).is_ok()
    {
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
