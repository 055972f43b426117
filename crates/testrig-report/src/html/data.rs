//! The run as the page's scripts read it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde::Serialize;
use testrig_core::engine::destroy_backoff;
use testrig_core::outcome::{self, Action, Millis, Status};
use testrig_core::template::as_text;

use super::trends::{Overview, Trend, Trends};
use crate::digest::Counts;
use crate::grid::{Grid, grids};
use crate::history::Id;
use crate::model::{self, Entry, Kind, Node, Report};
use crate::tail::Allowance;
use crate::text::{plain, qualified, shorten};
use crate::timeline::{Timing, timings};

const TRACE_BYTES: usize = 64 * 1024;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Run<'a> {
    id: &'a str,
    title: String,
    params: String,
    borrowed: &'a BTreeMap<String, String>,
    notes: Vec<String>,
    grids: Vec<Grid<'a>>,
    history: Option<Overview<'a>>,
    backend: &'a str,
    version: &'a str,
    start: Millis,
    duration: Millis,
    conclusion: String,
    exit_code: Option<u8>,
    tallies: Vec<(&'a str, Counts)>,
    problems: Vec<String>,
    leftovers: Vec<(&'a str, String)>,
    delete_command: &'a str,
    rerun_command: &'a str,
    has_files_beside: bool,
    objects: Vec<Object<'a>>,
    steps: Vec<Step<'a>>,
}

/// A Test, or a Resource with all its creates and destroys.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Object<'a> {
    name: &'a str,
    /// The other names that mean it: without its shard, and as it was written.
    families: Vec<&'a str>,
    resource: bool,
    suite: &'a [String],
    status: Status,
    flaky: bool,
    warning: bool,
    known: bool,
    has_new_failure: bool,
    trend: Option<Trend<'a>>,
    remarks: &'a [String],
    /// Labels, matrix values and outputs, each list under its caption.
    lists: Vec<(&'a str, Vec<String>)>,
    message: String,
    facts: BTreeMap<&'a str, String>,
    logs_command: String,
    needs: &'a [Arc<str>],
    /// Positions in [`Run::steps`].
    steps: Vec<usize>,
    witnesses: &'a [usize],
    cases: Cases<'a>,
}

/// They are put into shape one at a time, as they are written.
struct Cases<'a>(&'a [outcome::Case], Option<(&'a Trends<'a>, &'a [Id])>);

impl Serialize for Cases<'_> {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let trend = |at: usize| self.1.and_then(|(trends, ids)| trends.of_case(ids[at]));
        out.collect_seq(self.0.iter().enumerate().map(|(at, case)| Case::new(case, trend(at))))
    }
}

#[derive(Serialize)]
struct Case<'a> {
    name: String,
    status: Status,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    flaky: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    known: bool,
    duration: Millis,
    #[serde(skip_serializing_if = "String::is_empty")]
    message: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    trace: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    trend: Option<Trend<'a>>,
}

/// Times count from the run's start, and are in order.
#[derive(Serialize)]
struct Step<'a> {
    action: Action,
    attempt: u32,
    ready: Millis,
    /// How much of its wait was the pause after a destroy that failed.
    pause: Millis,
    start: Millis,
    stop: Millis,
    started: bool,
    critical: bool,
    status: Status,
    message: String,
    /// How many lines are cut, and the rest.
    stdout: (u64, String),
    stderr: (u64, String),
    merged: bool,
    nodes: &'a [String],
    cases: Cases<'a>,
    notes: Vec<String>,
    artifacts: Vec<File<'a>>,
    logs: Vec<File<'a>>,
}

/// Name, path and size.
type File<'a> = (&'a str, &'a str, u64);

fn files(files: &[model::Artifact]) -> Vec<File<'_>> {
    files.iter().map(|it| (&*it.name, &*it.path, it.size)).collect()
}

impl<'a> Run<'a> {
    pub(super) fn new(
        report: &'a Report,
        trends: Option<&'a Trends<'a>>,
        output_bytes: usize,
    ) -> Self {
        let allowance = Allowance::new(report, output_bytes);
        let mut failed_destroys = HashMap::new();
        let steps = report.steps.iter().zip(timings(report)).map(|(step, timing)| {
            let mut shown = Step::new(step, timing, report.start, &allowance);
            if step.action == Action::Destroy {
                let failures = failed_destroys.entry(&step.object).or_insert(0);
                let pause = if *failures > 0 { destroy_backoff(*failures).as_millis() } else { 0 };
                shown.pause = (shown.start - shown.ready).min(pause as Millis);
                *failures = if step.verdict.status == Status::Passed { 0 } else { *failures + 1 };
            }
            shown
        });
        Self {
            id: &report.run_id,
            title: plain(&report.title),
            params: plain(&report.params_line()),
            borrowed: &report.borrowed,
            notes: report
                .resource_notes()
                .map(|(step, note)| plain(&format!("{step}: {note}")))
                .collect(),
            grids: grids(report),
            history: trends.map(|it| it.overview(report)),
            backend: &report.backend,
            version: env!("CARGO_PKG_VERSION"),
            start: report.start,
            duration: report.duration(),
            conclusion: report.conclusion.to_string(),
            exit_code: report.exit_code,
            tallies: report.tallies(),
            problems: report.problems.iter().map(|problem| plain(problem)).collect(),
            leftovers: report.leftovers.iter().map(|it| (&*it.name, plain(&it.reason))).collect(),
            delete_command: &report.delete_command,
            rerun_command: &report.rerun_command,
            has_files_beside: report.has_files_beside,
            objects: objects(report, trends),
            steps: steps.collect(),
        }
    }
}

fn objects<'a>(report: &'a Report, trends: Option<&'a Trends<'a>>) -> Vec<Object<'a>> {
    let needs: HashMap<&str, &[Arc<str>]> =
        report.graph.iter().map(|node| (&*node.name, &*node.needs)).collect();
    let mut steps: HashMap<&str, Vec<usize>> = HashMap::new();
    for (position, step) in report.steps.iter().enumerate() {
        steps.entry(&step.object).or_default().push(position);
    }
    let mut objects = Vec::new();
    let mut faults: HashMap<&str, Vec<&Entry>> = HashMap::new();
    for (position, entry) in report.entries.iter().enumerate() {
        match &*entry.resource {
            Some(resource) => faults.entry(resource).or_default().push(entry),
            None => objects.push(Object {
                trend: trends.map(|it| it.of_entry(entry, it.ids.at(position).0)),
                cases: Cases(&entry.cases, trends.map(|it| (it, it.ids.at(position).1))),
                ..Object::test(report, entry, needs.get(&*entry.name).unwrap_or(&&[][..]))
            }),
        }
    }
    for node in report.graph.iter().filter(|node| node.kind == Kind::Resource) {
        let steps = steps.remove(&*node.name).unwrap_or_default();
        objects.push(Object::resource(
            report,
            node,
            steps,
            &faults.remove(&*node.name).unwrap_or_default(),
        ));
    }
    objects
}

impl<'a> Object<'a> {
    fn test(report: &Report, entry: &'a Entry, needs: &'a [Arc<str>]) -> Self {
        let pair = |key: &str, value: &str| plain(&format!("{key}={value}"));
        let lists = [
            ("matrix", Vec::from_iter(entry.matrix.iter().map(|(key, it)| pair(key, it)))),
            ("labels", entry.labels.iter().map(|(key, it)| pair(key, it)).collect()),
            ("outputs", entry.outputs.iter().map(|(key, it)| pair(key, &as_text(it))).collect()),
        ];
        Self {
            name: &entry.name,
            families: Vec::from_iter(
                [&*entry.cases_under, &entry.family].into_iter().filter(|&it| it != &*entry.name),
            ),
            resource: false,
            suite: &entry.suite,
            status: entry.verdict.status,
            flaky: entry.flaky,
            warning: entry.warning,
            known: entry.known_failure,
            has_new_failure: entry.has_new_failure,
            trend: None,
            remarks: &entry.remarks,
            lists: lists.into_iter().filter(|(_, list)| !list.is_empty()).collect(),
            message: plain(&entry.verdict.message),
            facts: entry.extra.iter().map(|(name, value)| (&**name, plain(value))).collect(),
            logs_command: report.command_for_logs(entry),
            needs,
            steps: entry.attempts.to_vec(),
            witnesses: &entry.witnesses,
            cases: Cases(&entry.cases, None),
        }
    }

    /// `faults` are the entries of its creates and destroys that failed.
    fn resource(report: &Report, node: &'a Node, steps: Vec<usize>, faults: &[&'a Entry]) -> Self {
        let describe =
            |entry: &&Entry| format!("{}: {}", entry.name, plain(&entry.verdict.message));
        let (status, message) = match faults.first() {
            Some(_) => (Status::Other, faults.iter().map(describe).collect::<Vec<_>>().join("\n")),
            None if steps.is_empty() => (Status::Skipped, "It was not created".into()),
            None => (Status::Passed, String::new()),
        };
        Self {
            name: &node.name,
            families: Vec::new(),
            resource: true,
            suite: &[],
            status,
            flaky: false,
            warning: false,
            known: false,
            has_new_failure: faults.iter().any(|entry| entry.has_new_failure),
            trend: None,
            remarks: &[],
            lists: Vec::new(),
            message,
            facts: BTreeMap::new(),
            logs_command: faults.first().map(|it| report.command_for_logs(it)).unwrap_or_default(),
            needs: &node.needs,
            steps,
            witnesses: faults.first().map_or(&[], |entry| &entry.witnesses),
            cases: Cases(&[], None),
        }
    }
}

impl<'a> Case<'a> {
    fn new(case: &outcome::Case, trend: Option<Trend<'a>>) -> Self {
        Self {
            name: plain(&qualified(&case.suite, &case.name)),
            status: case.status,
            flaky: case.flaky,
            known: case.known_failure,
            duration: case.duration_ms,
            message: shorten(&case.message, TRACE_BYTES),
            trace: shorten(&case.trace, TRACE_BYTES),
            trend,
        }
    }
}

impl<'a> Step<'a> {
    fn new(step: &'a model::Step, timing: Timing, origin: Millis, allowance: &Allowance) -> Self {
        let (stdout, stderr) = allowance.streams(step);
        let stop = step.stop.saturating_sub(origin);
        let start = stop.saturating_sub(step.duration());
        Self {
            action: step.action,
            attempt: step.attempt,
            ready: timing.ready.saturating_sub(origin).min(start),
            pause: 0,
            start,
            stop,
            started: step.start.is_some(),
            critical: timing.critical,
            status: step.verdict.status,
            message: plain(&step.verdict.message),
            stdout: (stdout.cut, stdout.lines.join("\n")),
            stderr: (stderr.cut, stderr.lines.join("\n")),
            merged: step.merged_streams,
            nodes: &step.nodes,
            cases: Cases(&step.cases, None),
            notes: step.notes.iter().map(|note| plain(note)).collect(),
            artifacts: files(&step.artifacts),
            logs: files(&step.logs),
        }
    }
}
