use std::io::{self, BufWriter, ErrorKind, Write};
use std::process::ExitCode;

use anyhow::Result;

use crate::cli::options::Global;
use crate::protect::ephemeral::Store;
use crate::support::logging;

#[derive(clap::Args)]
pub struct Args {
    /// Do not escape control characters: for `git apply`, never for a terminal
    #[arg(long)]
    raw: bool,
    /// The container's id, or its beginning
    id: String,
}

pub fn run(args: Args, _: &Global) -> Result<ExitCode> {
    let review = Store::of_caller().find(&args.id)?.review()?;
    let mut out = BufWriter::new(io::stdout().lock());
    let written = review
        .write_patch(&mut out, args.raw)
        .and_then(|()| Ok(out.flush()?));
    let reader_left = |failure: &anyhow::Error| {
        failure
            .downcast_ref::<io::Error>()
            .is_some_and(|cause| cause.kind() == ErrorKind::BrokenPipe)
    };
    written.or_else(|failure| {
        if reader_left(&failure) {
            Ok(())
        } else {
            Err(failure)
        }
    })?;
    for line in review.lines() {
        if line.obstacle.is_some() {
            logging::tell(&format!("will not be applied: {line}"));
        } else if line.is_history {
            logging::tell(&format!("not shown: {line}"));
        }
    }
    Ok(ExitCode::SUCCESS)
}
