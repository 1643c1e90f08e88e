use std::process::ExitCode;

use anyhow::Result;

use super::print;
use crate::cli::options::Global;
use crate::inspect::{Subject, json, why};

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// The container's id, or its start
    id: String,
    /// Such as /etc/passwd, ptrace, NET_RAW, example.com:443 or browser
    #[arg(value_name = "PATH|SYSCALL|CAPABILITY|HOST|browser")]
    question: String,
}

pub fn run(args: Args, global: &Global) -> Result<ExitCode> {
    let subject = Subject::find(&global.root(), &args.id)?;
    let answer = why::answer(&args.question, &subject)?;
    print(if args.json {
        json(&answer.json(&subject))?
    } else {
        answer.text(&subject)
    })
}
