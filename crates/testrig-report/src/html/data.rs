//! The run as the page's scripts read it.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;
use testrig_core::outcome::{self, Action, Millis, Status};

use crate::digest::Counts;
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
    resource: bool,
    suite: &'a [String],
    status: Status,
    flaky: bool,
    warning: bool,
    message: String,
    facts: BTreeMap<&'a str, String>,
    logs_command: &'a str,
    needs: &'a [String],
    /// Positions in [`Run::steps`].
    steps: Vec<usize>,
    cases: Vec<Case>,
}

#[derive(Serialize)]
struct Case {
    name: String,
    status: Status,
    flaky: bool,
    duration: Millis,
    message: String,
    trace: String,
}

/// Times count from the run's start, and are in order.
#[derive(Serialize)]
struct Step<'a> {
    action: Action,
    attempt: u32,
    ready: Millis,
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
    pub(super) fn new(report: &'a Report, output_bytes: usize) -> Self {
        let allowance = Allowance::new(report, output_bytes);
        let steps = report.steps.iter().zip(timings(report));
        Self {
            id: &report.run_id,
            title: plain(&report.title),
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
            objects: objects(report),
            steps: steps.map(|(step, at)| Step::new(step, at, report.start, &allowance)).collect(),
        }
    }
}

fn objects(report: &Report) -> Vec<Object<'_>> {
    let needs: HashMap<&str, &[String]> =
        report.graph.iter().map(|node| (&*node.name, &*node.needs)).collect();
    let mut steps: HashMap<&str, Vec<usize>> = HashMap::new();
    for (position, step) in report.steps.iter().enumerate() {
        steps.entry(&step.object).or_default().push(position);
    }
    let mut objects = Vec::new();
    let mut faults: HashMap<&str, Vec<&Entry>> = HashMap::new();
    for entry in &report.entries {
        match &entry.resource {
            Some(resource) => faults.entry(resource).or_default().push(entry),
            None => objects.push(Object::test(entry, needs.get(&*entry.name).unwrap_or(&&[][..]))),
        }
    }
    for node in report.graph.iter().filter(|node| node.kind == Kind::Resource) {
        let steps = steps.remove(&*node.name).unwrap_or_default();
        objects.push(Object::resource(
            node,
            steps,
            &faults.remove(&*node.name).unwrap_or_default(),
        ));
    }
    objects
}

impl<'a> Object<'a> {
    fn test(entry: &'a Entry, needs: &'a [String]) -> Self {
        Self {
            name: &entry.name,
            resource: false,
            suite: &entry.suite,
            status: entry.verdict.status,
            flaky: entry.flaky,
            warning: entry.warning,
            message: plain(&entry.verdict.message),
            facts: entry.extra.iter().map(|(name, value)| (&**name, plain(value))).collect(),
            logs_command: &entry.logs_command,
            needs,
            steps: entry.attempts.clone(),
            cases: entry.cases.iter().map(Case::new).collect(),
        }
    }

    /// `faults` are the entries of its creates and destroys that failed.
    fn resource(node: &'a Node, steps: Vec<usize>, faults: &[&'a Entry]) -> Self {
        let describe =
            |entry: &&Entry| format!("{}: {}", entry.name, plain(&entry.verdict.message));
        let (status, message) = match faults.first() {
            Some(_) => (Status::Other, faults.iter().map(describe).collect::<Vec<_>>().join("\n")),
            None if steps.is_empty() => (Status::Skipped, "It was not created".into()),
            None => (Status::Passed, String::new()),
        };
        Self {
            name: &node.name,
            resource: true,
            suite: &[],
            status,
            flaky: false,
            warning: false,
            message,
            facts: BTreeMap::new(),
            logs_command: faults.first().map_or("", |entry| &entry.logs_command),
            needs: &node.needs,
            steps,
            cases: Vec::new(),
        }
    }
}

impl Case {
    fn new(case: &outcome::Case) -> Self {
        Self {
            name: plain(&qualified(&case.suite, &case.name)),
            status: case.status,
            flaky: case.flaky,
            duration: case.duration_ms,
            message: shorten(&case.message, TRACE_BYTES),
            trace: shorten(&case.trace, TRACE_BYTES),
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
            start,
            stop,
            started: step.start.is_some(),
            critical: timing.critical,
            status: step.verdict.status,
            message: plain(&step.verdict.message),
            stdout: (stdout.cut, stdout.lines.join("\n")),
            stderr: (stderr.cut, stderr.lines.join("\n")),
            merged: step.merged_streams,
            notes: step.notes.iter().map(|note| plain(note)).collect(),
            artifacts: files(&step.artifacts),
            logs: files(&step.logs),
        }
    }
}
