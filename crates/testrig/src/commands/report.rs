use std::process::ExitCode;

use crate::cli::{Globals, Scope};
use crate::exit::{self, Exit};
use crate::remote::mirror::{self, Wanted};
use crate::reports::{self, ReportArgs};
use crate::{runs, terminal};

/// Write the reports of a past run again, and show its summary
#[derive(clap::Args)]
#[command(after_help = "Example:\n  testrig report latest --output report --exit-code")]
pub struct Args {
    /// An id, a unique prefix of one, or `latest`
    run: String,
    #[command(flatten)]
    scope: Scope,
    /// Exit as the run did, or with 3 if it has not ended
    #[arg(long)]
    exit_code: bool,
    #[command(flatten)]
    reports: ReportArgs,
}

pub async fn main(args: Args, globals: &Globals) -> Exit {
    args.reports.check()?;
    let mut run = runs::find_with_evidence(globals, args.scope, &args.run).await?;
    let fetched = mirror::fetch(globals, &mut run, Wanted::everything()).await;
    args.reports.history.load(globals, &run.record.header).await?;
    let report = args.reports.assemble(globals, run);
    let written = args.reports.write(&report) && args.reports.can_be_whole(fetched);
    terminal::summarize(&report);
    Ok(match (args.exit_code, written) {
        (true, _) => reports::exit_code(&report, written),
        (false, true) => ExitCode::SUCCESS,
        (false, false) => exit::INCONCLUSIVE.into(),
    })
}
