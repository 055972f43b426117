use std::collections::HashSet;
use std::io::Write;
use std::process::ExitCode;

use serde_json::{Value, json};
use testrig_core::record::Header;
use testrig_report::history::{Mark, Past, Standing};
use testrig_report::inert::Syntax;
use testrig_report::text;

use super::status::table;
use crate::cli::Globals;
use crate::exit::{Exit, Failure};
use crate::history::{Sources, files, runs};
use crate::terminal;

const RESULTS_SHOWN: usize = 20;
const LEGEND: &str =
    ". passed  R passed on a retry  F failed  O other  K known failure  s skipped  - not there";

/// List tests with their pass rate, flakiness and durations, worst first
#[derive(clap::Args)]
#[command(after_help = "Example:\n  testrig history api")]
pub struct Args {
    /// A Test, to list with all its cases; a case; or a suite [default: the latest run's suite]
    name: Option<String>,
    #[command(flatten)]
    sources: Sources,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn main(args: &Args, globals: &Globals) -> Exit {
    let name = args.name.as_deref();
    let past = suites(args, globals).find(|past| !chosen(past, name).is_empty());
    if let (None, Some(name)) = (&past, name) {
        return Err(Failure::bad_input(format!(
            "no finished run has `{name}`; `testrig history` lists the tests"
        )));
    }
    let past = past.unwrap_or_default();
    let standings = chosen(&past, name);
    if args.json {
        writeln!(terminal::stdout(Syntax::Json), "{:#}", as_json(&past, &standings))?;
    } else {
        writeln!(terminal::stdout(Syntax::Text), "{}", as_text(&past, &standings))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Each suite's past, the one that ran last first.
fn suites<'a>(args: &'a Args, globals: &'a Globals) -> Box<dyn Iterator<Item = Past> + 'a> {
    let (paths, mut seen) = (args.sources.paths(), HashSet::new());
    if paths.is_empty() {
        let headers = runs::headers(globals).into_iter().map(|(header, _)| header);
        return Box::new(headers.filter(move |it| seen.insert(it.suite().to_owned())).map(
            |header| {
                let mut past = Past::default();
                runs::add_before(globals, &Header { started: u64::MAX, ..header }, &mut past);
                past
            },
        ));
    }
    let mut all = Past::default();
    files::add(&paths, &mut all);
    let titles = Vec::from_iter(
        all.runs().rev().map(|run| run.title.clone()).filter(|it| seen.insert(it.clone())),
    );
    Box::new(titles.into_iter().map(move |title| {
        let mut past = all.clone();
        files::keep_suite(&mut past, &title);
        past
    }))
}

/// Of a whole suite's cases, only those that have ever gone wrong are listed.
fn chosen<'a>(past: &'a Past, name: Option<&str>) -> Vec<Standing<'a>> {
    let name = name.filter(|&name| !past.runs().any(|run| run.title == name));
    let mut standings = past.standings();
    standings.retain(|Standing { subject, stats, .. }| match name {
        None => !subject.role.is_case() || stats.passed < stats.runs || stats.retried > 0,
        Some(name) => {
            [&subject.name, &subject.family].into_iter().chain(&subject.suite).any(|it| it == name)
        }
    });
    standings
}

fn as_text(past: &Past, standings: &[Standing]) -> String {
    let Some(last) = past.runs().next_back() else { return "No finished runs.".into() };
    let row = |Standing { subject, stats, marks, .. }: &Standing| {
        let marks = &marks[marks.len().saturating_sub(RESULTS_SHOWN)..];
        let if_run = |text: String| if stats.runs > 0 { text } else { String::new() };
        [
            if_run(format!(
                "{}% ({}/{})",
                100 * stats.passed / stats.runs.max(1),
                stats.passed,
                stats.runs
            )),
            stats.retried.to_string(),
            stats.changes.to_string(),
            if_run(text::duration(stats.percentile(50))),
            if_run(text::duration(stats.percentile(95))),
            marks.iter().map(|mark| mark.unwrap_or(Mark::LeftOut).letter()).collect(),
            subject.full_name(),
        ]
    };
    let header = ["PASSED", "RETRIED", "CHANGES", "MEDIAN", "P95", "RESULTS", "NAME"];
    let suite = if last.title.is_empty() {
        String::new()
    } else {
        format!(" of {}", text::plain(&last.title))
    };
    let (runs, table) =
        (text::count(past.runs().len(), "run"), table(header, standings.iter().map(row)));
    format!("{runs}{suite}, up to {}\n\n{table}\n\n{LEGEND}", last.describe())
}

fn as_json(past: &Past, standings: &[Standing]) -> Value {
    let test = |Standing { id, subject, stats, marks }: &Standing| {
        let has_run = stats.runs > 0;
        json!({
            "testId": id.to_string(),
            "suite": subject.suite,
            "name": subject.name,
            "runs": stats.runs,
            "passRate": has_run.then(|| stats.rate(stats.passed)),
            "flaky": stats.flakiness().is_some(),
            "retried": stats.retried,
            "changes": stats.changes,
            "medianMs": has_run.then(|| stats.percentile(50)),
            "p95Ms": has_run.then(|| stats.percentile(95)),
            "results": marks,
        })
    };
    json!({
        "runs": Value::from_iter(past.runs().map(|it| json!({"name": it.name, "title": it.title, "start": it.start}))),
        "tests": Value::from_iter(standings.iter().map(test)),
    })
}
