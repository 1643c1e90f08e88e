use std::io::{self, Write};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};

use super::print;
use crate::cli::options::Global;
use crate::inspect::audit::{History, Listener, Tally};
use crate::inspect::denials::{self, Denial};
use crate::inspect::{Subject, json};
use crate::protect::network;
use crate::runtime::state::audit::Mark;
use crate::runtime::state::{Status, report};
use crate::settings::ConfigFile;
use crate::support::logging;

/// How often `--follow` looks at what sends no event: the network's log, and the container's end.
const PAUSE: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Args {
    /// Print each new denial until the container ends, and then the whole list
    #[arg(short, long)]
    follow: bool,
    /// Print a profile that would allow them, for the config file
    #[arg(long, conflicts_with = "json")]
    suggest: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// The container's id, or its start
    id: String,
}

pub fn run(args: Args, global: &Global) -> Result<ExitCode> {
    let mut subject = Subject::find(&global.root(), &args.id)?;
    let record = &subject.record;
    let mut tally = Tally::new(
        record.audit.clone(),
        record.deleted.map(|end| end.timestamp()),
    );
    let silence = denials::kernel_is_silent(&subject);
    let hears_kernel = silence.is_none();
    // Before the logs are read, so that no record falls between the two.
    let listener = (args.follow && hears_kernel)
        .then(|| Listener::open(PAUSE))
        .transpose()?;
    let mut caveats = match silence {
        Some(cause) if subject.plan.network.is_none() => {
            bail!("{cause}; `why` tells what is allowed")
        }
        Some(cause) => vec![cause],
        None => {
            let history = History::read(record.created.timestamp() - 1, &mut tally);
            ensure!(
                args.follow || history.is_readable(),
                "no log of audit records can be read; use --follow, or run auditd"
            );
            let caveat = match history.caveat() {
                Some(caveat) if !args.follow => Some(caveat.to_owned()),
                _ => None,
            };
            denials::blind_spots(&subject)
                .into_iter()
                .chain(caveat)
                .collect()
        }
    };
    if args.follow {
        caveats.iter().for_each(|caveat| logging::tell(caveat));
        follow(
            &mut subject,
            listener.as_ref(),
            &mut tally,
            args.json || args.suggest,
        )?;
    }
    if tally.uncounted > 0 {
        caveats.push(format!("{} more denials are not listed", tally.uncounted));
    }

    let mut all = denials::of_kernel(&tally.counts, &subject)?;
    all.extend(denials::of_network(
        &subject.record.refused_network,
        &subject,
    ));
    if args.json {
        return print(json(
            &serde_json::json!({"denials": all, "caveats": caveats}),
        )?);
    }
    if all.is_empty() {
        let kind = if hears_kernel {
            "denial"
        } else {
            "network refusal"
        };
        logging::tell(&format!("no {kind} is on record"));
    } else if args.suggest {
        print(denials::suggestion(
            &all,
            &subject,
            &ConfigFile::load(global.config.as_deref())?,
        ))?;
    } else {
        let parts = [
            denials::table_of(&all),
            denials::instructions(&all, &subject),
        ];
        print(parts.join("\n\n").trim_end())?;
    }
    if !args.follow {
        caveats.iter().for_each(|caveat| logging::tell(caveat));
    }
    Ok(ExitCode::SUCCESS)
}

/// Returns when the container has ended. If `keeps_stdout`, the lines go to stderr.
fn follow(
    subject: &mut Subject,
    listener: Option<&Listener>,
    tally: &mut Tally,
    keeps_stdout: bool,
) -> Result<()> {
    let show = |new: &[Denial]| {
        new.iter().try_for_each(|denial| match keeps_stdout {
            true => writeln!(io::stderr(), "{}", denial.line()),
            false => writeln!(io::stdout(), "{}", denial.line()),
        })
    };
    show(&denials::of_kernel(&tally.counts, subject)?)?;
    let mut shown_of_network = 0;
    let mut has_ended = false;
    while !has_ended && let Some(container) = &subject.container {
        // One more round follows the end, for the records that are still on their way.
        has_ended = container.is_removed()
            || container
                .status()
                .map_or(true, |now| now == Status::Stopped);
        let mut records = Vec::new();
        let start = Instant::now();
        match listener {
            Some(listener) => {
                while start.elapsed() < PAUSE {
                    records.extend(listener.receive()?);
                }
            }
            None => std::thread::sleep(PAUSE),
        }
        // After the records, so that the mark of each `exec` among them is there.
        let marks = Mark::all(&container.directory);
        if !marks.is_empty() {
            tally.marks = marks;
        }
        let first = records
            .into_iter()
            .filter_map(|record| Some((tally.add(record)?, 1)));
        show(&denials::of_kernel(&first.collect(), subject)?)?;

        let mut refusals = network::refusals(&report::refusal_log(&container.directory))?;
        if refusals.is_empty() && container.is_removed() {
            let last = report::Record::find(&subject.record.id)?;
            refusals = last
                .map(|record| record.refused_network)
                .unwrap_or_default();
        }
        if refusals.len() >= shown_of_network {
            show(&denials::of_network(&refusals[shown_of_network..], subject))?;
            shown_of_network = refusals.len();
            subject.record.refused_network = refusals;
        }
    }
    Ok(())
}
