//! What the writers agree on: the counts, the order of trouble, and what to show of each.

use std::collections::HashSet;

use testrig_core::outcome::{Action, Case, Millis, Status};

use crate::model::{Entry, Report, Step, Tail};
use crate::text;

pub(crate) const KNOWN_FAILURE: &str = "known failure";

impl Step {
    /// How long its process ran.
    pub(crate) fn duration(&self) -> Millis {
        self.start.map_or(0, |start| self.stop.saturating_sub(start))
    }

    /// By stream, but for one that is empty or whose end is `quoted` already.
    pub(crate) fn last_lines(&self, most: usize, quoted: &str) -> Vec<(&'static str, Vec<String>)> {
        let stdout = if self.merged_streams { "stdout and stderr" } else { "stdout" };
        [(stdout, &self.stdout), ("stderr", &self.stderr)]
            .into_iter()
            .map(|(name, tail)| (name, end_of(tail, most)))
            .filter(|(_, lines)| !lines.iter().all(|line| quoted.contains(line.trim())))
            .collect()
    }

    /// What it is to a failure that it may explain, before its object's name.
    pub(crate) fn role(&self) -> &'static str {
        if self.action == Action::Diagnose { "Diagnosis of" } else { "Output of the service" }
    }

    /// `3 artifacts: a, b, c`, or nothing.
    pub(crate) fn artifacts_line(&self) -> Option<String> {
        let names = Vec::from_iter(self.artifacts.iter().take(10).map(|it| it.name.as_str()));
        let count = text::count(self.artifacts.len(), "artifact");
        (!names.is_empty()).then(|| format!("{count}: {}", names.join(", ")))
    }
}

impl Entry {
    /// Its status, or what is more exact.
    pub(crate) fn word(&self) -> String {
        match self.verdict.status {
            _ if self.warning => "warning".into(),
            _ if self.known_failure => KNOWN_FAILURE.into(),
            _ if self.flaky => "flaky".into(),
            status => status.to_string(),
        }
    }

    /// Its cases that failed or were inconclusive.
    pub(crate) fn bad_cases(&self) -> Vec<&Case> {
        self.cases.iter().filter(|case| case.status.is_bad()).collect()
    }
}

impl Report {
    pub(crate) fn entries(&self) -> impl Iterator<Item = &Entry> + Clone {
        self.entries.iter().map(Box::as_ref)
    }

    pub(crate) fn duration(&self) -> Millis {
        self.stop.saturating_sub(self.start)
    }

    pub(crate) fn attempts(&self, entry: &Entry) -> impl Iterator<Item = &Step> {
        entry.attempts.iter().filter_map(|&position| self.steps.get(position))
    }

    /// Empty if the entry has no logs.
    pub(crate) fn command_for_logs(&self, entry: &Entry) -> String {
        let is_destroy = self.attempts(entry).any(|step| step.action == Action::Destroy);
        let flag = if is_destroy { " --action destroy" } else { "" };
        let command = |name| format!("{} {name}{flag}", self.logs_command);
        entry.logs_of.as_ref().map(command).unwrap_or_default()
    }

    pub(crate) fn witnesses(&self, entry: &Entry) -> impl Iterator<Item = &Step> {
        entry.witnesses.iter().filter_map(|&position| self.steps.get(position))
    }

    /// The cases that went wrong in its earlier attempts and are good by now, each with its attempt.
    pub(crate) fn mended_cases(&self, entry: &Entry) -> Vec<(u32, &Case)> {
        let mut listed = HashSet::<_>::from_iter(entry.bad_cases().into_iter().map(Case::key));
        let steps = entry.attempts.iter().filter_map(|&position| self.steps.get(position));
        let cases = steps.flat_map(|step| step.cases.iter().map(|case| (step.attempt, case)));
        cases.filter(|(_, case)| listed.insert(case.key())).collect()
    }

    /// `tag=1.2, arch=arm64`, or nothing.
    pub(crate) fn params_line(&self) -> String {
        Vec::from_iter(self.params.iter().map(|(key, value)| format!("{key}={value}"))).join(", ")
    }

    /// `db (run x5cwv8gz)`, or nothing.
    pub(crate) fn borrowed_line(&self) -> String {
        let loans = self.borrowed.iter().map(|(name, run)| format!("{name} (run {run})"));
        Vec::from_iter(loans).join(", ")
    }

    /// The notes of resources' steps that passed, and so have no entry, each with its step.
    pub(crate) fn resource_notes(&self) -> impl Iterator<Item = (String, &String)> {
        let steps = self
            .steps
            .iter()
            .filter(|it| it.action != Action::Test && it.verdict.status == Status::Passed);
        steps.flat_map(|step| {
            step.notes.iter().map(move |note| (format!("{} {}", step.action, step.object), note))
        })
    }

    /// What a reader should know of things that went well, each with the name of its test or step.
    pub(crate) fn remarks(&self) -> Vec<(String, &String)> {
        let of_tests = self
            .entries
            .iter()
            .flat_map(|it| it.remarks.iter().map(move |remark| (it.name.to_string(), remark)));
        self.resource_notes().chain(of_tests).collect()
    }

    /// How long the entry's attempts ran, together.
    pub(crate) fn running_time(&self, entry: &Entry) -> Millis {
        self.attempts(entry).map(Step::duration).sum()
    }

    /// `4.2s`, `4.2s, 3 attempts`, or nothing for an entry that never ran. One that went wrong
    /// also names its node.
    pub(crate) fn effort(&self, entry: &Entry) -> Option<String> {
        let time = text::duration(self.running_time(entry));
        // A gang lists the node of each rank.
        let nodes = std::collections::BTreeSet::from_iter(&self.attempts(entry).last()?.nodes);
        let nodes = match &Vec::from_iter(nodes)[..] {
            [] => String::new(),
            [node] => format!(", on {}", hostname(node)),
            nodes => format!(", on {} nodes", nodes.len()),
        };
        let nodes = if entry.verdict.status.is_bad() { &nodes } else { "" };
        Some(match entry.attempts.len() {
            1 => format!("{time}{nodes}"),
            attempts => format!("{time}, {attempts} attempts{nodes}"),
        })
    }

    /// The entries that failed or were inconclusive: at most `detailed` that have evidence to show,
    /// and the rest, which are mostly their consequences.
    pub(crate) fn trouble(&self, detailed: usize) -> (Vec<&Entry>, Vec<&Entry>) {
        let has_evidence = |entry: &Entry| !entry.attempts.is_empty() || !entry.extra.is_empty();
        let mut entries: Vec<&Entry> =
            self.entries().filter(|entry| entry.verdict.status.is_bad()).collect();
        entries.sort_by_key(|entry| {
            (!has_evidence(entry), !entry.has_new_failure, entry.verdict.status != Status::Failed)
        });
        let rest = entries.split_off(entries.partition_point(|it| has_evidence(it)).min(detailed));
        (entries, rest)
    }

    /// A label and counts for tests, for their cases and for resources' steps, where there are any.
    pub(crate) fn tallies(&self) -> Vec<(&'static str, Counts)> {
        let (mut tests, mut cases, mut steps) = <(Counts, Counts, Counts)>::default();
        for entry in &self.entries {
            let counts = if entry.resource.is_none() { &mut tests } else { &mut steps };
            counts.add_entry(entry);
            entry.cases.iter().for_each(|case| cases.add_case(case));
        }
        let tallies = [("Tests", tests), ("Cases", cases), ("Resources", steps)];
        tallies.into_iter().filter(|(_, counts)| counts.total() > 0).collect()
    }

    /// The last lines of the entry's last attempt, by stream, but for a stream that is empty or
    /// whose end the message already quotes.
    pub(crate) fn last_lines(
        &self,
        entry: &Entry,
        most: usize,
    ) -> Vec<(&'static str, Vec<String>)> {
        let Some(step) = self.attempts(entry).last() else { return Vec::new() };
        step.last_lines(most, &text::plain(&entry.verdict.message))
    }
}

/// Summaries show it as it is, so it keeps only what a node's name can have.
fn hostname(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-' && c != '.', "")
}

/// The most bytes of a line, a name or a one-line message in a summary.
pub(crate) const LINE_BYTES: usize = 300;

fn end_of(tail: &Tail, most: usize) -> Vec<String> {
    let lines = tail.lines.iter().rev().map(|line| text::shorten(line, LINE_BYTES));
    let mut lines: Vec<String> =
        lines.skip_while(|line| line.trim().is_empty()).take(most).collect();
    lines.reverse();
    lines
}

#[derive(Clone, Copy, Debug, Default, serde::Serialize)]
pub(crate) struct Counts {
    pub passed: usize,
    pub failed: usize,
    pub skipped: usize,
    pub other: usize,
    /// These are among the passed ones too.
    pub flaky: usize,
    /// These are among the skipped ones too.
    pub known: usize,
}

impl Counts {
    pub(crate) fn add_entry(&mut self, entry: &Entry) {
        self.add(entry.verdict.status);
        self.flaky += usize::from(entry.flaky);
        self.known += usize::from(entry.known_failure);
    }

    pub(crate) fn add_case(&mut self, case: &Case) {
        self.add(case.status);
        self.flaky += usize::from(case.flaky);
        self.known += usize::from(case.known_failure);
    }

    pub(crate) fn add(&mut self, status: Status) {
        *match status {
            Status::Passed => &mut self.passed,
            Status::Failed => &mut self.failed,
            Status::Skipped => &mut self.skipped,
            Status::Other => &mut self.other,
        } += 1;
    }

    pub(crate) fn total(&self) -> usize {
        self.passed + self.failed + self.skipped + self.other
    }

    /// `2 failed, 9 passed (1 flaky)`, worst first, with each part passed through `paint`.
    pub(crate) fn describe(&self, paint: impl Fn(Status, String) -> String) -> String {
        let part = |status, count| (count > 0).then(|| paint(status, format!("{count} {status}")));
        let parts = [
            part(Status::Failed, self.failed),
            part(Status::Other, self.other),
            (self.known > 0).then(|| text::count(self.known, KNOWN_FAILURE)),
            part(Status::Skipped, self.skipped.saturating_sub(self.known)),
            part(Status::Passed, self.passed),
        ];
        let parts = Vec::from_iter(parts.into_iter().flatten()).join(", ");
        if self.flaky == 0 { parts } else { format!("{parts} ({} flaky)", self.flaky) }
    }
}
