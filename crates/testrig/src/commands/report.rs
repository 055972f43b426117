use std::process::ExitCode;

use crate::cli::{Globals, Scope};
use crate::exit::{self, Exit};
use crate::remote::mirror::{self, Wanted};
use crate::reports::ReportArgs;
use crate::{assemble, runs, terminal};

/// Write the reports of a past run again, and show its summary
#[derive(clap::Args)]
#[command(after_help = "Example:\n  testrig report latest --html report.html")]
pub struct Args {
    /// An id, a unique prefix of one, or `latest`
    run: String,
    #[command(flatten)]
    scope: Scope,
    #[command(flatten)]
    reports: ReportArgs,
}

pub async fn main(args: Args, globals: &Globals) -> Exit {
    args.reports.check()?;
    let mut run = runs::find_with_evidence(globals, args.scope, &args.run).await?;
    mirror::fetch(globals, &mut run, Wanted::everything()).await;
    let report = assemble::report(globals, &run);
    let written = args.reports.write(&report);
    terminal::summarize(&report);
    Ok(if written { ExitCode::SUCCESS } else { exit::INCONCLUSIVE.into() })
}
