use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};

use crate::spec;

#[derive(clap::Args)]
pub struct Args {
    /// Directory to write config.json to
    #[arg(short, long, value_name = "DIR", default_value = ".")]
    bundle: PathBuf,
    /// For a container that an ordinary user runs
    #[arg(long)]
    rootless: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let path = args.bundle.join(spec::FILE_NAME);
    let json = serde_json::to_string_pretty(&spec::example(args.rootless))? + "\n";
    File::create_new(&path)
        .and_then(|mut file| file.write_all(json.as_bytes()))
        .with_context(|| format!("create {}", path.display()))?;
    Ok(ExitCode::SUCCESS)
}
