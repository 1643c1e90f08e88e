use std::collections::HashMap;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};

use super::print;
use crate::cli::options::Global;
use crate::protect::secrets::{Masker, Scan};

#[derive(clap::Args)]
pub struct Args {
    /// The project
    #[arg(value_name = "DIR", default_value = ".")]
    directory: PathBuf,
}

pub fn run(args: Args, global: &Global) -> Result<ExitCode> {
    let settings = global.settings(&HashMap::new())?;
    let mut settings = settings.context("the profile off hides nothing; choose another")?;
    settings.hide_secrets = true;
    let project = args.directory.canonicalize();
    let scan = Scan {
        project: &project.with_context(|| format!("open {}", args.directory.display()))?,
        masker: &Masker::new(settings.secrets_options())?,
        hide_git_dir: settings.hides_git_dir(),
    };
    let report = scan.preview()?;
    let mut lines = report.lines();
    lines.push(format!(
        "files: {}, redacted: {}, hidden: {}, binary and not scanned: {}",
        report.files,
        report.redacted.len(),
        report.hidden.len(),
        report.binaries
    ));
    print(lines.join("\n"))
}
