use std::process::ExitCode;

use anyhow::Result;

use super::print;
use crate::cli::options::Global;
use crate::inspect::summary::{Report, time};
use crate::inspect::{Subject, json};
use crate::plan::Confinement;
use crate::protect::ephemeral::short_id;
use crate::runtime::state::report::Record;
use crate::settings::Settings;
use crate::support::table::table;

const LISTED: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long, requires = "id")]
    json: bool,
    /// The container's id, or its start [default: list the last containers that were deleted]
    id: Option<String>,
}

pub fn run(args: Args, global: &Global) -> Result<ExitCode> {
    let Some(id) = &args.id else {
        return list();
    };
    let subject = Subject::find(&global.root(), id)?;
    let report = Report::of(&subject)?;
    print(if args.json {
        json(&report)?
    } else {
        report.text()
    })
}

fn list() -> Result<ExitCode> {
    let mut rows = vec![["ID", "DELETED", "PROFILE", "PROJECT", "TO LOOK AT"].map(String::from)];
    for record in Record::latest(LISTED)? {
        let plan: Confinement = serde_json::from_str(record.plan.get())?;
        let profile = Settings::of(&plan)?.profile;
        let project = plan
            .project
            .map(|project| project.source.unwrap_or(project.path));
        let of_child = record.carried_out.iter().flat_map(|it| &it.notices);
        let mut notices = plan.notices.iter().chain(of_child);
        let findings = [
            (
                !record.git.changed.is_empty() || record.git.failure.is_some(),
                "git control files",
            ),
            (!record.refused_network.is_empty(), "refused hosts"),
            (notices.next().is_some(), "notices"),
        ];
        let findings: Vec<&str> = findings
            .iter()
            .filter_map(|(has, name)| has.then_some(*name))
            .collect();
        rows.push([
            short_id(&record.id).to_owned(),
            record.deleted.map(time).unwrap_or_default(),
            profile,
            project.unwrap_or_default().display().to_string(),
            findings.join(", "),
        ]);
    }
    print(table(&rows))
}
