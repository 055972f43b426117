//! Several runs together.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use testrig_core::outcome::Millis;

use super::snapshot::Sample;
use super::{About, Id, Mark, Role, Snapshot, Stats, Subject};

/// Runs, and the names of all that they list.
#[derive(Clone, Debug, Default)]
pub struct Past {
    /// Oldest first.
    pub(crate) runs: Vec<Arc<Snapshot>>,
    pub(super) subjects: HashMap<Id, Subject>,
    /// From another tool's `testId` to the name under which it was first met.
    pub(super) aliases: HashMap<Id, Id>,
    /// The report id of the run that was chosen as the baseline.
    pub(super) baseline: Option<String>,
}

/// How a test or a case has fared.
pub struct Standing<'a> {
    pub id: Id,
    pub subject: &'a Subject,
    pub stats: Stats,
    /// One for each run, if that lists it.
    pub marks: Vec<Option<Mark>>,
}

impl Past {
    /// Adds a run that it has read. Another copy of a run counts once.
    pub fn add(&mut self, run: Snapshot) {
        self.runs.retain(|it| it.about.report_id != run.about.report_id);
        let position = self.runs.partition_point(|it| it.about.start <= run.about.start);
        self.runs.insert(position, Arc::new(run));
    }

    /// The same, and makes it the baseline of every test.
    pub fn add_baseline(&mut self, run: Snapshot) {
        self.baseline = Some(run.about.report_id.clone());
        self.add(run);
    }

    /// Keeps the runs that are `wanted`.
    pub fn retain(&mut self, wanted: impl Fn(&About) -> bool) {
        self.runs.retain(|run| wanted(&run.about));
    }

    /// Oldest first.
    pub fn runs(&self) -> impl DoubleEndedIterator<Item = &About> + ExactSizeIterator {
        self.runs.iter().map(|run| &run.about)
    }

    /// Its result in each run that lists it, oldest first.
    pub(crate) fn track(&self, id: Id) -> impl DoubleEndedIterator<Item = (&Snapshot, Sample)> {
        self.runs.iter().filter_map(move |run| Some((&**run, run.find(id)?)))
    }

    /// The median duration of each Test that has passed, by its name.
    pub fn usual_durations(&self) -> HashMap<String, Millis> {
        let tests = self
            .subjects
            .iter()
            .filter(|(_, it)| matches!(it.role, Role::Test | Role::Shard | Role::Node));
        let usual = |(&id, subject): (&Id, &Subject)| {
            let stats = Stats::of(self.track(id).filter(|(_, it)| it.mark == Mark::Passed));
            (stats.runs > 0).then(|| (subject.name.clone(), stats.percentile(50)))
        };
        tests.filter_map(usual).collect()
    }

    /// Of every test and case that its runs list: the lowest pass rate first, then the flakiest,
    /// then the slowest.
    pub fn standings(&self) -> Vec<Standing<'_>> {
        let ids =
            HashSet::<Id>::from_iter(self.runs.iter().flat_map(|run| &run.samples).map(|it| it.id));
        let standing = |id: Id| {
            let subject = self.subjects.get(&id).filter(|it| it.role.is_regular())?;
            let marks = self.runs.iter().map(|run| run.find(id).map(|it| it.mark)).collect();
            Some(Standing { id, subject, stats: Stats::of(self.track(id)), marks })
        };
        let mut standings = Vec::from_iter(ids.into_iter().filter_map(standing));
        standings.sort_by_cached_key(|Standing { id, subject, stats, .. }| {
            let failures = (stats.rate(stats.runs - stats.passed) * 1e6) as u32;
            let badness = (failures, stats.retried + stats.changes, stats.percentile(50));
            (std::cmp::Reverse(badness), subject.full_name(), *id)
        });
        standings
    }
}
