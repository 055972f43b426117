//! What the writers agree on: the counts, the order of trouble, and what to show of each.

use testrig_core::outcome::{Case, Millis, Status};

use crate::model::{Entry, Report, Step, Tail};
use crate::text;

impl Step {
    /// How long its process ran.
    pub(crate) fn duration(&self) -> Millis {
        self.start.map_or(0, |start| self.stop.saturating_sub(start))
    }
}

impl Entry {
    /// Its cases that failed or were inconclusive.
    pub(crate) fn bad_cases(&self) -> Vec<&Case> {
        self.cases.iter().filter(|case| case.status.is_bad()).collect()
    }
}

impl Report {
    pub(crate) fn duration(&self) -> Millis {
        self.stop.saturating_sub(self.start)
    }

    pub(crate) fn attempts(&self, entry: &Entry) -> impl Iterator<Item = &Step> {
        entry.attempts.iter().filter_map(|&position| self.steps.get(position))
    }

    /// How long the entry's attempts ran, together.
    pub(crate) fn running_time(&self, entry: &Entry) -> Millis {
        self.attempts(entry).map(Step::duration).sum()
    }

    /// `4.2s`, `4.2s, 3 attempts`, or nothing for an entry that never ran.
    pub(crate) fn effort(&self, entry: &Entry) -> Option<String> {
        let time = text::duration(self.running_time(entry));
        match entry.attempts.len() {
            0 => None,
            1 => Some(time),
            attempts => Some(format!("{time}, {attempts} attempts")),
        }
    }

    /// The entries that failed or were inconclusive: at most `detailed` that have evidence to show,
    /// and the rest, which are mostly their consequences.
    pub(crate) fn trouble(&self, detailed: usize) -> (Vec<&Entry>, Vec<&Entry>) {
        let has_evidence = |entry: &Entry| !entry.attempts.is_empty() || !entry.extra.is_empty();
        let mut entries: Vec<&Entry> =
            self.entries.iter().filter(|entry| entry.verdict.status.is_bad()).collect();
        entries.sort_by_key(|entry| (!has_evidence(entry), entry.verdict.status != Status::Failed));
        let rest = entries.split_off(entries.partition_point(|it| has_evidence(it)).min(detailed));
        (entries, rest)
    }

    /// A label and counts for tests, for their cases and for resources' steps, where there are any.
    pub(crate) fn tallies(&self) -> Vec<(&'static str, Counts)> {
        let (mut tests, mut cases, mut steps) = <(Counts, Counts, Counts)>::default();
        for entry in &self.entries {
            let counts = if entry.resource.is_none() { &mut tests } else { &mut steps };
            counts.add(entry.verdict.status, entry.flaky);
            entry.cases.iter().for_each(|case| cases.add(case.status, case.flaky));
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
        let message = text::plain(&entry.verdict.message);
        let stdout = if step.merged_streams { "stdout and stderr" } else { "stdout" };
        [(stdout, &step.stdout), ("stderr", &step.stderr)]
            .into_iter()
            .map(|(name, tail)| (name, end_of(tail, most)))
            .filter(|(_, lines)| !lines.iter().all(|line| message.contains(line.trim())))
            .collect()
    }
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
}

impl Counts {
    pub(crate) fn add(&mut self, status: Status, flaky: bool) {
        *match status {
            Status::Passed => &mut self.passed,
            Status::Failed => &mut self.failed,
            Status::Skipped => &mut self.skipped,
            Status::Other => &mut self.other,
        } += 1;
        self.flaky += usize::from(flaky);
    }

    pub(crate) fn total(&self) -> usize {
        self.passed + self.failed + self.skipped + self.other
    }

    /// The counts that are not zero, worst first.
    fn parts(&self) -> impl Iterator<Item = (Status, usize)> {
        [
            (Status::Failed, self.failed),
            (Status::Other, self.other),
            (Status::Skipped, self.skipped),
            (Status::Passed, self.passed),
        ]
        .into_iter()
        .filter(|&(_, count)| count > 0)
    }

    /// `2 failed, 9 passed (1 flaky)`, with each part passed through `paint`.
    pub(crate) fn describe(&self, paint: impl Fn(Status, String) -> String) -> String {
        let parts = self.parts().map(|(status, count)| paint(status, format!("{count} {status}")));
        let parts = parts.collect::<Vec<_>>().join(", ");
        if self.flaky == 0 { parts } else { format!("{parts} ({} flaky)", self.flaky) }
    }
}
