use std::io::{IsTerminal, Write};

use serde_json::{Value, json};
use testrig_report::history::{About, Change, Comparison, Finding, Past};
use testrig_report::inert::Syntax;
use testrig_report::{summary, text};

use crate::cli::{Globals, Scope};
use crate::exit::{self, Exit, Failure};
use crate::{history, terminal};

/// Show what has changed from one run to another; exit 1 if there is a new failure
#[derive(clap::Args)]
#[command(after_help = "Example:\n  testrig diff last-release.json latest --fail-on-missing")]
pub struct Args {
    /// The baseline: a run, or a CTRF file of any tool
    #[arg(value_name = "A")]
    baseline: String,
    /// The run or file to judge
    #[arg(value_name = "B")]
    current: String,
    #[command(flatten)]
    scope: Scope,
    /// Also exit 1 if a test or case that ran in A is absent or skipped in B
    #[arg(long)]
    fail_on_missing: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn main(args: Args, globals: &Globals) -> Exit {
    let mut past = Past::default();
    let baseline = history::read(globals, args.scope, &args.baseline, &mut past).await?;
    let current = history::read(globals, args.scope, &args.current, &mut past).await?;
    past.add(baseline);
    let comparison = Comparison::new(past, current).ok_or(Failure::bad_input("A is no run"))?;
    if args.json {
        writeln!(terminal::stdout(Syntax::Json), "{:#}", as_json(&comparison))?;
    } else {
        let mut colored = Vec::new();
        summary::write_changes(&comparison, usize::MAX, &mut colored)?;
        let colored = String::from_utf8_lossy(&colored);
        let has_color = std::io::stdout().is_terminal() && terminal::has_color();
        let shown = if has_color { colored.into() } else { text::plain(&colored) };
        write!(terminal::stdout(Syntax::Text), "{shown}")?;
    }
    let has = |change| comparison.count(change) > 0;
    let fails = has(Change::NewFailure) || args.fail_on_missing && has(Change::Missing);
    Ok(if fails { exit::FAILED } else { exit::PASSED }.into())
}

fn as_json(comparison: &Comparison) -> Value {
    let run = |it: &About| json!({"name": it.name, "start": it.start});
    let all = |change| {
        let findings = comparison.findings().filter(|it| it.0 == change).flat_map(|it| it.1);
        Value::from_iter(findings.map(Finding::to_json))
    };
    json!({
        "baseline": run(comparison.baseline()),
        "current": run(comparison.current()),
        "changedParams": comparison.changed_params_json(),
        "newFailures": all(Change::NewFailure),
        "missing": all(Change::Missing),
        "stillFailing": all(Change::StillFailing),
        "flaky": all(Change::Flaky),
        "fixed": all(Change::Fixed),
        "new": all(Change::New),
    })
}
