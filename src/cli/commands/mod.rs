//! One file for each verb.

mod apply;
mod changes;
mod checkpoint;
mod create;
mod delete;
mod denials;
mod diff;
mod discard;
mod doctor;
mod events;
mod exec;
mod explain;
mod features;
mod generate;
mod homes;
mod install;
mod kill;
mod list;
mod network_helper;
mod pause;
mod ps;
mod report;
mod restore;
mod resume;
mod run;
mod sandbox;
mod scan;
mod spec;
mod start;
mod state;
mod uninstall;
mod update;
mod why;

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;

use crate::cli::options::Global;

// Deferred, so that a start builds only its own verb's flags. A doc comment on a struct of flags
// would then replace the verb's description.
#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Run a command in a hardened container made from this machine and the current project
    Sandbox(Box<sandbox::Args>),
    /// List the homes that sandbox keeps for projects, or remove one
    Homes(homes::Args),
    /// Create a container, which then waits for `start`
    Create(create::Args),
    /// Start a created container
    Start(start::Args),
    /// Create and start a container
    Run(run::Args),
    /// Run another process in a container
    Exec(exec::Args),
    /// Send a signal to a container
    Kill(kill::Args),
    /// Remove a container and all that was made for it
    Delete(delete::Args),
    /// Print the state of a container
    State(state::Args),
    /// List the containers under --root
    List(list::Args),
    /// List the processes of a container
    Ps(ps::Args),
    /// Freeze every process of a container
    Pause(pause::Args),
    /// Thaw a paused container
    Resume(resume::Args),
    /// Change a container's resource limits
    Update(update::Args),
    /// Print a container's resource use and out-of-memory events
    Events(events::Args),
    /// Write a config.json to start from
    Spec(spec::Args),
    /// Print what this runtime supports, as JSON
    Features,
    /// Save a running container to disk, through CRIU
    Checkpoint(checkpoint::Args),
    /// Start a container from a checkpoint
    Restore(restore::Args),
    /// Register this runtime with an engine, or with AppArmor
    Install(install::Args),
    /// Remove this runtime from an engine's config
    Uninstall(uninstall::Args),
    /// Check that this machine can run hardened containers
    Doctor(doctor::Args),
    /// Show what the engine asked for, what is enforced, and why
    Explain(explain::Args),
    /// Tell whether a path, system call, capability, host or browser's sandbox is allowed
    Why(why::Args),
    /// List what was refused to a container, with the settings that would allow it
    Denials(denials::Args),
    /// Show the record of a container, also after it was deleted
    Report(report::Args),
    /// Write shell completions or man pages
    Generate(generate::Args),
    /// List the changes that ephemeral containers left
    Changes(changes::Args),
    /// Show an ephemeral container's changes as a patch
    Diff(diff::Args),
    /// Write an ephemeral container's changes to the real project
    Apply(apply::Args),
    /// Drop an ephemeral container's changes
    Discard(discard::Args),
    /// Preview what hide_secrets would hide in a directory
    Scan(scan::Args),
    #[command(hide = true)]
    NetworkHelper,
}

impl Command {
    pub fn run(self, global: &Global) -> Result<ExitCode> {
        match self {
            Self::Sandbox(args) => sandbox::run(*args, global),
            Self::Homes(args) => homes::run(args),
            Self::Create(args) => create::run(args, global),
            Self::Start(args) => start::run(args, global),
            Self::Run(args) => run::run(args, global),
            Self::Exec(args) => exec::run(args, global),
            Self::Kill(args) => kill::run(args, global),
            Self::Delete(args) => delete::run(args, global),
            Self::State(args) => state::run(args, global),
            Self::List(args) => list::run(args, global),
            Self::Ps(args) => ps::run(args, global),
            Self::Pause(args) => pause::run(args, global),
            Self::Resume(args) => resume::run(args, global),
            Self::Update(args) => update::run(args, global),
            Self::Events(args) => events::run(args, global),
            Self::Spec(args) => spec::run(args),
            Self::Features => features::run(),
            Self::Checkpoint(args) => checkpoint::run(args, global),
            Self::Restore(args) => restore::run(args, global),
            Self::Install(args) => install::run(args, global),
            Self::Uninstall(args) => uninstall::run(args, global),
            Self::Doctor(args) => doctor::run(args, global),
            Self::Explain(args) => explain::run(args, global),
            Self::Why(args) => why::run(args, global),
            Self::Denials(args) => denials::run(args, global),
            Self::Report(args) => report::run(args, global),
            Self::Generate(args) => generate::run(args, global),
            Self::Changes(args) => changes::run(args, global),
            Self::Diff(args) => diff::run(args, global),
            Self::Apply(args) => apply::run(args, global),
            Self::Discard(args) => discard::run(args, global),
            Self::Scan(args) => scan::run(args, global),
            Self::NetworkHelper => network_helper::run(),
        }
    }
}

/// Prints a command's result. Unlike `println!`, it does not panic when the reader has left.
pub fn print(text: impl Display) -> Result<ExitCode> {
    match io::stdout().write_all(format!("{text}\n").as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(ExitCode::SUCCESS),
    }
}
