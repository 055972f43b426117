//! A run's history as the page's scripts read it.

use std::collections::HashMap;

use serde::Serialize;
use testrig_core::outcome::Millis;

use crate::history::{Change, Comparison, Finding, Id, Ids, Mark, Snapshot};
use crate::model::{Entry, Report};
use crate::text::plain;

/// The most runs in a strip, with the report's own.
const RUNS: usize = 30;
/// Of each kind.
const FINDINGS: usize = 1000;

/// What has changed, and the runs that strips and plots go through.
#[derive(Serialize)]
pub(super) struct Overview<'a> {
    baseline: String,
    runs: Vec<String>,
    kinds: Vec<Kind<'a>>,
}

#[derive(Serialize)]
struct Kind<'a> {
    change: Change,
    caption: String,
    /// Each one's name, its note, and the object that has it.
    findings: Vec<(String, String, Option<&'a str>)>,
    unlisted: usize,
}

/// Each list has an item for each of [`Overview::runs`].
#[derive(Serialize)]
pub(super) struct Trend<'a> {
    /// Of [`Mark::letter`]s.
    marks: String,
    changes: Vec<(Change, &'static str, String)>,
    durations: Vec<Option<Millis>>,
    measures: Vec<(&'a str, Vec<Option<f64>>)>,
}

pub(super) struct Trends<'a> {
    comparison: &'a Comparison,
    runs: Vec<&'a Snapshot>,
    pub ids: Ids,
}

impl<'a> Trends<'a> {
    pub fn of(report: &'a Report) -> Option<Self> {
        let comparison = report.comparison.as_deref()?;
        let all = &comparison.past.runs;
        let earlier = all[all.len().saturating_sub(RUNS - 1)..].iter().map(|run| &**run);
        Some(Self {
            comparison,
            runs: earlier.chain([&comparison.now]).collect(),
            ids: Ids::of(report),
        })
    }

    pub fn overview(&self, report: &'a Report) -> Overview<'a> {
        let mut owners = HashMap::new();
        for (position, entry) in report.entries.iter().enumerate() {
            let (id, of_cases) = self.ids.at(position);
            let changed = of_cases.iter().chain([&id]).filter(|&&it| self.has_changed(it));
            owners
                .extend(changed.map(|&it| (it, entry.resource.as_deref().unwrap_or(&entry.name))));
        }
        let shown = |it: &Finding| {
            (plain(&it.subject.full_name()), plain(&it.note), owners.get(&it.id).copied())
        };
        let kind = |(change, all): (Change, &[Finding])| Kind {
            change,
            caption: change.count(all.len()),
            findings: all.iter().take(FINDINGS).map(shown).collect(),
            unlisted: all.len().saturating_sub(FINDINGS),
        };
        Overview {
            baseline: self.comparison.describe_baseline(),
            runs: self.runs.iter().map(|run| run.about.describe()).collect(),
            kinds: self.comparison.findings().map(kind).collect(),
        }
    }

    pub fn of_entry(&self, entry: &'a Entry, id: Id) -> Trend<'a> {
        let duration = |run: &&Snapshot| {
            run.find(id).filter(|it| it.mark < Mark::Skipped).map(|it| it.duration.into())
        };
        let values = |key: &'a String| {
            (key.as_str(), self.runs.iter().map(|run| run.measure(id, key)).collect())
        };
        Trend {
            durations: self.runs.iter().map(duration).collect(),
            measures: entry.measures.keys().map(values).collect(),
            ..self.strip(id)
        }
    }

    /// Only a case that has changed gets one.
    pub fn of_case(&self, id: Id) -> Option<Trend<'a>> {
        self.has_changed(id).then(|| self.strip(id))
    }

    fn has_changed(&self, id: Id) -> bool {
        self.comparison.findings_of(id).next().is_some()
    }

    fn strip(&self, id: Id) -> Trend<'a> {
        let mark = |run: &&Snapshot| run.find(id).map_or(Mark::LeftOut, |it| it.mark).letter();
        let change = |it: &Finding| (it.change, it.change.word(), plain(&it.note));
        Trend {
            marks: self.runs.iter().map(mark).collect(),
            changes: self.comparison.findings_of(id).map(change).collect(),
            durations: Vec::new(),
            measures: Vec::new(),
        }
    }
}
