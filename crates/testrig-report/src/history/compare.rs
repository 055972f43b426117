//! What has changed since the baseline.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use serde::Serialize;
use testrig_core::outcome::Case;

use super::snapshot::Sample;
use super::{About, Id, Ids, Mark, Past, Role, Snapshot, Stats, Subject};
use crate::model::Report;
use crate::text::{self, one_line};

const VALUE_BYTES: usize = 200;

/// In the order in which reports show them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Change {
    NewFailure,
    Missing,
    StillFailing,
    Flaky,
    Slower,
    Fixed,
    New,
}

impl Change {
    /// As people read it.
    pub fn word(self) -> &'static str {
        match self {
            Self::NewFailure => "new failure",
            Self::Missing => "missing",
            Self::StillFailing => "still failing",
            Self::Flaky => "flaky",
            Self::Slower => "slower",
            Self::Fixed => "fixed",
            Self::New => "new",
        }
    }

    /// `2 new failures`, `2 fixed`.
    pub fn count(self, number: usize) -> String {
        match self {
            Self::NewFailure => text::count(number, self.word()),
            _ => format!("{number} {}", self.word()),
        }
    }
}

/// One change of one test or case.
#[derive(Clone, Debug)]
pub struct Finding {
    pub change: Change,
    pub id: Id,
    pub subject: Subject,
    /// Such as `since x5cwv8gz`. It may be empty.
    pub note: String,
}

impl Finding {
    /// `still failing: since x5cwv8gz`.
    pub(crate) fn describe(&self) -> String {
        let separator = if self.note.is_empty() { "" } else { ": " };
        format!("{}{separator}{}", self.change.word(), self.note)
    }
}

/// A run, the runs before it, and what has changed.
#[derive(Debug)]
pub struct Comparison {
    pub(crate) past: Past,
    pub(crate) now: Snapshot,
    /// The positions in `past` of the runs that may be a baseline, and of the one that reports name.
    candidates: std::ops::Range<usize>,
    baseline: usize,
    findings: Vec<Finding>,
    positions: HashMap<Id, Vec<usize>>,
}

impl Comparison {
    /// `past` must have read `now`. Nothing if it has no run.
    pub fn new(past: Past, now: Snapshot) -> Option<Self> {
        let chosen = past.runs().position(|it| Some(&it.report_id) == past.baseline.as_ref());
        let candidates = chosen.map_or(0..past.runs.len(), |it| it..it + 1);
        let baseline = candidates.clone().next_back()?;
        let (findings, positions) = Default::default();
        let mut this = Self { past, now, candidates, baseline, findings, positions };

        let asked = this.now.samples.iter().filter(|it| it.mark != Mark::LeftOut);
        let baselines =
            asked.filter_map(|it| this.baseline_of(it.id, this.past.subjects.get(&it.id)?));
        this.baseline = baselines.max().unwrap_or(baseline);
        let all = this.past.subjects.iter().flat_map(|(&id, subject)| this.judge(id, subject));
        this.findings = all.collect();
        this.findings.sort_by_cached_key(|it| {
            (it.change, it.subject.role.is_case(), it.subject.full_name(), it.id)
        });
        for (position, finding) in this.findings.iter().enumerate() {
            this.positions.entry(finding.id).or_default().push(position);
        }
        Some(this)
    }

    /// The latest run that is the baseline of any test.
    pub fn baseline(&self) -> &About {
        &self.past.runs[self.baseline].about
    }

    /// The run that is judged.
    pub fn current(&self) -> &About {
        &self.now.about
    }

    /// By kind, each with Tests before cases.
    pub fn findings(&self) -> impl Iterator<Item = (Change, &[Finding])> {
        self.findings.chunk_by(|a, b| a.change == b.change).map(|all| (all[0].change, all))
    }

    /// How many findings are of this kind.
    pub fn count(&self, change: Change) -> usize {
        self.findings().find(|it| it.0 == change).map_or(0, |it| it.1.len())
    }

    pub(crate) fn findings_of(&self, id: Id) -> impl Iterator<Item = &Finding> {
        self.positions.get(&id).into_iter().flatten().map(|&at| &self.findings[at])
    }

    /// Each parameter that differs, with its value in the baseline and now.
    pub fn changed_params(&self) -> Vec<(&str, Option<&str>, Option<&str>)> {
        let both = [&self.baseline().params, &self.now.about.params];
        let keys = BTreeSet::from_iter(both.into_iter().flat_map(|params| params.keys()));
        let values = keys.into_iter().map(|key| {
            let [then, now] = both.map(|params| params.get(key).map(String::as_str));
            (key.as_str(), then, now)
        });
        values.filter(|(_, then, now)| then != now).collect()
    }

    /// `x5cwv8gz of 2031-03-15 09:30 UTC (tag: v1 → v2)`.
    pub fn describe_baseline(&self) -> String {
        let shown = |text: Option<&str>| text.map_or("none".into(), |it| one_line(it, VALUE_BYTES));
        let params = self.changed_params().into_iter();
        let params = Vec::from_iter(params.map(|(key, then, now)| {
            format!("{}: {} → {}", shown(Some(key)), shown(then), shown(now))
        }));
        let params =
            if params.is_empty() { String::new() } else { format!(" ({})", params.join(", ")) };
        self.baseline().describe() + &params
    }

    /// How many of the past's runs had been when the baseline that reports name had.
    pub(super) fn runs_to_baseline(&self) -> usize {
        self.baseline + 1
    }

    fn baseline_of(&self, id: Id, subject: &Subject) -> Option<usize> {
        self.candidates.clone().rfind(|&at| !self.past.runs[at].leaves_out(id, subject))
    }

    fn judge(&self, id: Id, subject: &Subject) -> Vec<Finding> {
        if self.now.leaves_out(id, subject) {
            return Vec::new();
        }
        let (now, position) = (self.now.find(id), self.baseline_of(id, subject));
        let baseline = position.map(|at| &*self.past.runs[at]);
        let mut change = self.against(baseline, id, subject, now.map(|it| it.mark));
        if let (Some((Change::NewFailure | Change::Missing | Change::Fixed, note)), Some(run)) =
            (&mut change, baseline.filter(|_| position != Some(self.baseline)))
        {
            let separator = if note.is_empty() { "" } else { ", " };
            *note = format!("{note}{separator}against {}", run.about.name);
        }
        let trends = now
            .filter(|it| it.mark.has_run() && subject.role.is_regular())
            .map(|it| self.trends(it));
        let finding = |(change, note)| Finding { change, id, subject: subject.clone(), note };
        change.into_iter().chain(trends.into_iter().flatten()).map(finding).collect()
    }

    fn against(
        &self,
        baseline: Option<&Snapshot>,
        id: Id,
        subject: &Subject,
        now: Option<Mark>,
    ) -> Option<(Change, String)> {
        let then = baseline.and_then(|run| run.find(id)).map(|it| it.mark);
        let is_case = subject.role.is_case();
        // When a Test's mark no longer applies, the cases that it names are not the news.
        let was_failing = then.is_some_and(|it| it.is_bad() || is_case && it == Mark::Known);
        Some(match now {
            Some(now) if now.is_bad() && was_failing => {
                (Change::StillFailing, self.since(id, subject))
            }
            Some(now) if now.is_bad() => (Change::NewFailure, String::new()),
            None | Some(Mark::Skipped) if then.is_some_and(Mark::has_run) => {
                let how = if now.is_some() { "skipped" } else { "absent" };
                self.is_missed(subject, now).then(|| (Change::Missing, how.into()))?
            }
            Some(now) if now.has_passed() && then.is_some_and(|it| it <= Mark::Known) => {
                (Change::Fixed, String::new())
            }
            Some(_) if then.is_none() && subject.role.is_regular() => {
                let test_ran = baseline.is_some_and(|run| run.group_has(subject, Mark::has_run));
                (!is_case || test_ran).then(|| (Change::New, String::new()))?
            }
            _ => return None,
        })
    }

    /// Whether it is news that something that ran before has not. A Test stands for its cases.
    fn is_missed(&self, subject: &Subject, now: Option<Mark>) -> bool {
        let group_has = |wanted: fn(Mark) -> bool| self.now.group_has(subject, wanted);
        match subject.role {
            Role::Step | Role::Fixture => false,
            Role::Test => true,
            // A suite that is cut into fewer shards has lost nothing, unless its cases say so.
            Role::Shard => now.is_some() || !group_has(|_| true),
            // The next cluster has other nodes.
            Role::Node => now.is_some() || !self.now.on_nodes.contains(&subject.family),
            Role::Case => group_has(Mark::has_run),
        }
    }

    fn since(&self, id: Id, subject: &Subject) -> String {
        let runs = self.past.runs[..self.candidates.end].iter().rev();
        let mut runs = runs.filter(|run| !run.leaves_out(id, subject)).peekable();
        let mut first = "";
        while let Some(run) =
            runs.next_if(|run| run.find(id).is_some_and(|it| it.mark <= Mark::Known))
        {
            first = &run.about.name;
        }
        format!("since {first}{}", if runs.peek().is_none() { " or before" } else { "" })
    }

    fn trends(&self, now: Sample) -> impl Iterator<Item = (Change, String)> {
        let is_comparable = |run: &Snapshot| run.has_share_of(&self.now, now.id);
        let track = Vec::from_iter(self.past.track(now.id).filter(|(run, _)| is_comparable(run)));
        let flaky = Stats::of(track.iter().copied().chain([(&self.now, now)])).flakiness();
        let usual = Stats::of(track.into_iter().filter(|(_, it)| it.mark == Mark::Passed));
        let slower =
            (now.mark == Mark::Passed && usual.is_exceeded_by(now.duration.into())).then(|| {
                let [took, usual] = [now.duration.into(), usual.percentile(50)].map(text::duration);
                (Change::Slower, format!("{took}, usually {usual}"))
            });
        flaky.map(|note| (Change::Flaky, note)).into_iter().chain(slower)
    }
}

impl Report {
    /// Holds it against `past`, and moves the new failures to the front.
    pub fn compare_with(&mut self, mut past: Past) {
        if past.runs.is_empty() || !self.is_finished() {
            return;
        }
        let now = past.read_report(self);
        let Some(comparison) = Comparison::new(past, now) else { return };
        let is_new = |id: Id| comparison.findings_of(id).any(|it| it.change == Change::NewFailure);
        let ids = Ids::of(self);
        for (position, entry) in self.entries.iter_mut().enumerate() {
            let (id, of_cases) = ids.at(position);
            entry.changes = comparison.findings_of(id).map(Finding::describe).collect();
            entry.has_new_failure = is_new(id);
            if of_cases.iter().copied().any(is_new) {
                entry.has_new_failure = true;
                let (cases, mut ids) = (Arc::make_mut(&mut entry.cases), of_cases.iter());
                let new = cases.extract_if(.., |_| ids.next().copied().is_some_and(is_new));
                let new: Vec<Case> = new.collect();
                cases.splice(..0, new);
            }
        }
        self.entries.sort_by_key(|entry| !entry.has_new_failure);
        self.comparison = Some(Arc::new(comparison));
    }
}
