use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;

use super::print;
use crate::NAME;
use crate::cli::Cli;
use crate::cli::options::Global;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    what: What,
}

#[derive(clap::Subcommand)]
enum What {
    /// Print the completion script for a shell
    Completions {
        #[arg(ignore_case = true)]
        shell: Shell,
    },
    /// Write a man page for each command into DIRECTORY
    Man { directory: PathBuf },
}

pub fn run(args: Args, _: &Global) -> Result<ExitCode> {
    let mut command = Cli::command();
    match args.what {
        What::Completions { shell } => {
            // The generator panics when a write fails, so it gets a buffer.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command, NAME, &mut script);
            print(String::from_utf8(script)?.trim_end())
        }
        What::Man { directory } => {
            fs::create_dir_all(&directory)
                .and_then(|()| clap_mangen::generate_to(command, &directory))
                .with_context(|| format!("write man pages to {}", directory.display()))?;
            Ok(ExitCode::SUCCESS)
        }
    }
}
