//! Writes CTRF, the Common Test Report Format.

use std::io::{self, Read, Write};
use std::path::Path;

use serde_json::{Value, json};
use testrig_core::outcome::{Action, Case, Status};

use crate::digest::{Counts, KNOWN_FAILURE};
use crate::history::{Comparison, Id, Ids, file_times, insights, report_id};
use crate::model::{Artifact, Entry, Report, Step};
use crate::surroundings::is_test_case;
use crate::text::{self, plain};

/// Messages keep this much however tight the budget is.
const MIN_MESSAGE_BYTES: usize = 200;
/// Of a tight budget, how much a case or an attachment counts for against a stream's bytes.
const ITEM_BYTES: usize = 32;
/// A diagnosis, or a service's output, is repeated for every failure that it may explain.
const WITNESS_BYTES: usize = 8192;
/// How every report starts.
const OPENING: &str = r#"{"reportFormat":"CTRF","specVersion":"0.0.1","generatedBy":"testrig","#;

/// Whether a file is one that [`write`] made.
pub fn is_ours(mut file: impl Read) -> bool {
    let mut start = [0; OPENING.len()];
    file.read_exact(&mut start).is_ok() && start == OPENING.as_bytes()
}

/// The report as CTRF JSON.
pub fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    Document::new(report, &Ids::of(report), &Vec::from_iter(0..report.entries.len())).write(out)
}

/// Only as much of the report as history reads.
pub fn write_results(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let (ids, entries) = (Ids::of(report), Vec::from_iter(0..report.entries.len()));
    Document { has_evidence: false, comparison: None, ..Document::new(report, &ids, &entries) }
        .write(out)
}

/// Writes at most `max_bytes`, with only the entries whose outermost suite is `suite`, if given.
///
/// Output, messages and the lists of cases and attachments shrink together, bad cases last. Each
/// entry says what it lost, and the summary still counts everything.
pub fn write_within(
    report: &Report,
    suite: Option<&str>,
    max_bytes: usize,
    out: &mut dyn Write,
) -> io::Result<()> {
    let outermost = |position: usize| report.entries[position].suite.first().map(String::as_str);
    let wanted = |&position: &usize| suite.is_none() || outermost(position) == suite;
    let (ids, entries) =
        (Ids::of(report), Vec::from_iter((0..report.entries.len()).filter(wanted)));
    let whole = Document { comparison: None, ..Document::new(report, &ids, &entries) };
    let mut buffer = vec![0; max_bytes];
    let shrinking = std::iter::successors(Some(max_bytes), |&cap| (cap > 0).then_some(cap * 3 / 4));
    for cap in shrinking {
        let mut room = buffer.as_mut_slice();
        if (Document { cap, ..whole }).write(&mut room).is_ok() {
            let length = max_bytes - room.len();
            return out.write_all(&buffer[..length]);
        }
    }
    let tests = text::count(entries.len(), "test");
    Err(io::Error::other(format!("a report of {tests} does not fit in {max_bytes} bytes")))
}

struct Document<'a> {
    report: &'a Report,
    ids: &'a Ids,
    /// The positions of those to write.
    entries: &'a [usize],
    has_evidence: bool,
    comparison: Option<&'a Comparison>,
    /// The most bytes of each stream, message and list.
    cap: usize,
}

impl<'a> Document<'a> {
    fn new(report: &'a Report, ids: &'a Ids, entries: &'a [usize]) -> Self {
        let comparison = report.comparison.as_deref();
        Self { report, ids, entries, has_evidence: true, comparison, cap: usize::MAX }
    }

    /// One test at a time, each on a line, so that a large run is never in memory twice.
    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let version = env!("CARGO_PKG_VERSION");
        let Report { run_id, start, stop, entries, .. } = self.report;
        let head = without_empty(json!({
            "reportId": (self.entries.len() == entries.len()).then(|| report_id(run_id, *start)),
            "runId": run_id,
            "timestamp": text::timestamp(*stop).to_string(),
            "baseline": self.comparison.map(insights::baseline),
            "insights": self.comparison.map(insights::of_run),
        }));
        write!(out, "{OPENING}")?;
        for (name, value) in head.as_object().into_iter().flatten() {
            write!(out, r#""{name}":{value},"#)?;
        }
        write!(
            out,
            r#""results":{{"extra":{},"tool":{},"summary":{},"tests":["#,
            prefixed(self.run()),
            json!({"name": "testrig", "version": version}),
            self.summary(),
        )?;
        let mut line = Vec::from("\n");
        for &position in self.entries {
            let (entry, (id, of_cases)) = (&entries[position], self.ids.at(position));
            let kept = self.kept_cases(&entry.cases);
            let test = self.identified(self.test(entry, entry.cases.len() - kept.len()), id, false);
            let case =
                |at: usize| self.identified(self.case(entry, &entry.cases[at]), of_cases[at], true);
            for test in [test].into_iter().chain(kept.into_iter().map(case)) {
                serde_json::to_writer(&mut line, &test)?;
                out.write_all(&line)?;
                line.splice(.., *b",\n");
            }
        }
        writeln!(out, "\n]}}}}")
    }

    fn identified(&self, mut test: Value, id: Id, is_case: bool) -> Value {
        test["testId"] = id.to_string().into();
        if let Some(comparison) = self.comparison {
            test["insights"] = insights::of_test(comparison, id, is_case);
        }
        test
    }

    fn run(&self) -> Value {
        let report = self.report;
        let note = |(step, note): (String, &String)| self.message(&format!("{step}: {note}"));
        let leftovers = report.leftovers.iter();
        let leftovers = leftovers.map(|it| json!({"name": it.name, "reason": plain(&it.reason)}));
        json!({
            "runId": report.run_id,
            "title": report.title,
            "params": report.params,
            "rerunOf": report.rerun_of,
            "phasesLeftOut": report.phases_left_out,
            "backend": report.backend,
            "conclusion": report.conclusion.to_string(),
            "exitCode": report.exit_code,
            "problems": report.problems,
            "notes": Value::from_iter(report.resource_notes().map(note)),
            "borrowed": report.borrowed,
            "leftovers": leftovers.collect::<Value>(),
            "deleteCommand": (!report.leftovers.is_empty()).then_some(&report.delete_command),
        })
    }

    fn summary(&self) -> Value {
        let mut counts = Counts::default();
        for entry in self.entries.iter().map(|&position| &self.report.entries[position]) {
            counts.add_entry(entry);
            entry.cases.iter().for_each(|case| counts.add_case(case));
        }
        let Counts { passed, failed, skipped, other, flaky, known } = counts;
        let mut summary = json!({
            "passed": passed, "failed": failed, "skipped": skipped, "other": other, "flaky": flaky,
        });
        if known > 0 {
            summary["extra"] = prefixed(json!({"knownFailures": known}));
        }
        summary["tests"] = counts.total().into();
        summary["pending"] = 0.into();
        summary["start"] = self.report.start.into();
        summary["stop"] = self.report.stop.max(self.report.start).into();
        summary["duration"] = self.report.duration().into();
        summary
    }

    /// The positions of those that fit.
    fn kept_cases(&self, all: &[Case]) -> Vec<usize> {
        let mut cases = Vec::from_iter(0..all.len());
        if cases.len() > self.cap / ITEM_BYTES {
            cases.sort_by_key(|&at| (!all[at].status.is_bad(), all[at].status == Status::Skipped));
            cases.truncate(self.cap / ITEM_BYTES);
        }
        cases
    }

    fn test(&self, entry: &Entry, cases_cut: usize) -> Value {
        let attempts = Vec::from_iter(self.report.attempts(entry).filter(|_| self.has_evidence));
        let (mut test, mut extra) = match attempts.last() {
            Some(step) => self.evidence(step),
            None => (json!({}), json!({})),
        };
        test["name"] = json!(entry.name);
        test["suite"] = json!(entry.suite);
        test["status"] = json!(entry.verdict.status);
        test["message"] = self.message(&entry.verdict.message);
        test["duration"] = self.report.running_time(entry).into();
        if let [first, .., last] = attempts[..] {
            test["start"] = first.start.unwrap_or(first.queued).min(last.stop).into();
            test["retries"] = (attempts.len() - 1).into();
            test["retryAttempts"] = self.attempts(entry, &attempts);
        }
        test["flaky"] = entry.flaky.into();
        test["rawStatus"] = json!(entry.known_failure.then_some(KNOWN_FAILURE));
        test["parameters"] = parameters(entry);
        test["labels"] = json!(entry.labels);
        extra["outputs"] = json!(entry.outputs);
        extra["measures"] = json!(entry.measures);
        extra["node"] = json!(entry.node);
        extra["leftOut"] = entry.left_out.into();
        for (key, name) in [("shardOf", &entry.cases_under), ("instanceOf", &entry.family)] {
            extra[key] = json!((*name != entry.name).then_some(name));
        }
        extra["shardFiles"] = json!(file_times(entry));
        extra["remarks"] = json!(entry.remarks);
        for (name, action) in [("diagnoses", Action::Diagnose), ("services", Action::Create)] {
            let steps = self
                .report
                .witnesses(entry)
                .filter(|step| step.action == action && self.has_evidence);
            extra[name] = steps.map(|step| self.witness(step)).collect();
        }
        for (name, value) in entry.extra.iter().filter(|(name, _)| !entry.given.contains_key(*name))
        {
            extra[name] = self.message(value);
        }
        extra["warning"] = entry.warning.into();
        extra["logsCommand"] = self.report.command_for_logs(entry).into();
        extra["casesCut"] = json!((cases_cut > 0).then_some(cases_cut));
        let mut test = with_extra(test, extra);
        for (name, value) in entry.given.iter().filter(|(name, _)| !name.starts_with("testrig")) {
            test["extra"][name] = value.as_str().map_or(value.clone(), |text| self.message(text));
        }
        test
    }

    fn witness(&self, step: &Step) -> Value {
        let (mut fields, extra) = Self { cap: self.cap.min(WITNESS_BYTES), ..*self }.evidence(step);
        fields["resource"] = json!(step.object);
        fields["status"] = json!(step.verdict.status);
        fields["message"] = self.message(&step.verdict.message);
        with_extra(fields, extra)
    }

    fn attempts(&self, entry: &Entry, steps: &[&Step]) -> Value {
        let attempt = |(step, number): (&&Step, usize)| {
            // The last attempt's evidence is on the test itself.
            let (mut attempt, mut extra) =
                if number < steps.len() { self.evidence(step) } else { (times(step), json!({})) };
            attempt["attempt"] = number.into();
            attempt["status"] = json!(step.verdict.status);
            attempt["message"] = self.message(&step.verdict.message);
            let cases = self.kept_cases(&step.cases).into_iter();
            extra["failedCases"] = cases.map(|at| self.case(entry, &step.cases[at])).collect();
            with_extra(attempt, extra)
        };
        steps.iter().zip(1..).map(attempt).collect()
    }

    /// The fields that a test and an attempt share, and those for their `extra`.
    fn evidence(&self, step: &Step) -> (Value, Value) {
        let stdout = step.stdout.within(self.cap);
        let kept = step.artifacts.len().min(self.cap / ITEM_BYTES);
        let mut fields = times(step);
        fields["stdout"] = stdout.lines.into();
        fields["attachments"] = step.artifacts[..kept].iter().map(attachment).collect();
        let extra = json!({
            "stdoutLinesCut": (stdout.cut > 0).then_some(stdout.cut),
            "attachmentsCut": (kept < step.artifacts.len()).then(|| step.artifacts.len() - kept),
            "logs": Value::from_iter(step.logs.iter().map(|log| (&*log.name, &*log.path))),
            "nodes": step.nodes,
            "mergedStreams": step.merged_streams,
            "notes": step.notes.iter().map(|note| self.message(note)).collect::<Value>(),
        });
        (fields, extra)
    }

    fn case(&self, entry: &Entry, case: &Case) -> Value {
        let (suite, name) = case_path(entry, case);
        without_empty(json!({
            "name": name,
            "suite": suite,
            "status": case.status,
            "duration": case.duration_ms,
            "message": self.message(&case.message),
            "trace": self.message(&case.trace),
            "flaky": case.flaky,
            "filePath": plain(&case.file),
            "rawStatus": case.known_failure.then_some(KNOWN_FAILURE),
            "parameters": parameters(entry),
            "extra": prefixed(json!({
                "fixture": !is_test_case(case),
                "notRunAgain": case.carried,
                "shard": (entry.name != entry.cases_under).then_some(&entry.name),
            })),
        }))
    }

    fn message(&self, text: &str) -> Value {
        json!(self.has_evidence.then(|| text::shorten(text, self.cap.max(MIN_MESSAGE_BYTES))))
    }
}

/// A case's `suite` and `name`.
pub(crate) fn case_path(entry: &Entry, case: &Case) -> (Vec<String>, String) {
    let suite =
        [&*entry.cases_under].into_iter().chain(case.suite.iter().map(String::as_str)).map(plain);
    let name = plain(&case.name);
    (suite.collect(), if name.is_empty() { "(unnamed)".into() } else { name })
}

fn parameters(entry: &Entry) -> Value {
    entry.matrix.iter().map(|(axis, value)| (axis.as_str(), value.as_str())).collect()
}

fn times(step: &Step) -> Value {
    let start = step.start.unwrap_or(step.stop).min(step.stop);
    json!({"start": start, "stop": step.stop, "duration": step.duration()})
}

fn attachment(artifact: &Artifact) -> Value {
    let extension = Path::new(&artifact.name).extension().unwrap_or_default().to_ascii_lowercase();
    let content_type = match extension.to_str().unwrap_or_default() {
        "txt" | "log" => "text/plain",
        "csv" => "text/csv",
        "html" => "text/html",
        "json" => "application/json",
        "xml" => "application/xml",
        "yaml" | "yml" => "application/yaml",
        "gz" | "tgz" => "application/gzip",
        "zip" => "application/zip",
        "png" => "image/png",
        "jpg" | "jpeg" => "image/jpeg",
        "gif" => "image/gif",
        "svg" => "image/svg+xml",
        "webp" => "image/webp",
        _ => "application/octet-stream",
    };
    json!({
        "name": artifact.name,
        "contentType": content_type,
        "path": artifact.path,
        "extra": prefixed(json!({"size": artifact.size})),
    })
}

fn with_extra(mut object: Value, extra: Value) -> Value {
    object["extra"] = prefixed(extra);
    without_empty(object)
}

/// Fields for an `extra`, which other tools share: `runId` becomes `testrigRunId`.
fn prefixed(fields: Value) -> Value {
    let Value::Object(fields) = without_empty(fields) else { return Value::Null };
    let prefix = |(name, value): (String, Value)| {
        let (initial, rest) = name.split_at(name.ceil_char_boundary(1));
        (format!("testrig{}{rest}", initial.to_uppercase()), value)
    };
    fields.into_iter().map(prefix).collect()
}

/// Drops the fields that say nothing. The schema refuses some of them, such as an empty `suite`.
fn without_empty(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| match value {
            Value::Null => false,
            Value::Bool(value) => *value,
            Value::Number(_) => true,
            Value::String(text) => !text.is_empty(),
            Value::Array(items) => !items.is_empty(),
            Value::Object(fields) => !fields.is_empty(),
        });
    }
    object
}
