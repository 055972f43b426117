//! Figures over one test's results.

use testrig_core::outcome::Millis;

use super::snapshot::Sample;
use super::{Mark, Snapshot};
use crate::text::count;

/// Fewer runs say too little about how long a test takes.
const FEWEST_FOR_SPREAD: usize = 5;
/// Three standard deviations of a normal distribution, in its median absolute deviations.
const SPREAD: f64 = 3.0 * 1.4826;
const LEAST_SLOWDOWN: Millis = 1000;

/// Of the runs in which a test ran.
#[derive(Clone, Debug, Default)]
pub struct Stats {
    pub runs: usize,
    pub passed: usize,
    /// How often it passed only on a retry.
    pub retried: usize,
    /// How often it went from passing to not, or back. A rerun does not count: it may follow a fix.
    pub changes: usize,
    /// Sorted.
    durations: Vec<Millis>,
}

impl Stats {
    /// `track` is oldest first.
    pub(crate) fn of<'a>(track: impl IntoIterator<Item = (&'a Snapshot, Sample)>) -> Self {
        let (mut stats, mut last) = (Self::default(), None);
        for (run, Sample { mark, duration, .. }) in
            track.into_iter().filter(|it| it.1.mark.has_run())
        {
            let has_passed = mark.has_passed();
            stats.runs += 1;
            stats.passed += usize::from(has_passed);
            stats.retried += usize::from(mark == Mark::Flaky);
            stats.changes +=
                usize::from(last.replace(has_passed) == Some(!has_passed) && !run.about.is_rerun);
            stats.durations.push(duration.into());
        }
        stats.durations.sort_unstable();
        stats
    }

    /// `part` as a share of its runs, from 0 to 1.
    pub fn rate(&self, part: usize) -> f64 {
        part as f64 / self.runs.max(1) as f64
    }

    /// How often it was flaky, in words, if ever. One change is a break or a fix.
    pub fn flakiness(&self) -> Option<String> {
        let retried = (self.retried > 0)
            .then(|| format!("passed on a retry {}", count(self.retried, "time")));
        let changed =
            (self.changes > 1).then(|| format!("changed its result {} times", self.changes));
        let ways = Vec::from_iter(retried.into_iter().chain(changed));
        (!ways.is_empty()).then(|| format!("{} in {}", ways.join(" and "), count(self.runs, "run")))
    }

    /// The duration that this many percent of its runs stayed within.
    pub fn percentile(&self, percent: usize) -> Millis {
        percentile(&self.durations, percent)
    }

    pub(super) fn mean(&self) -> Millis {
        self.durations.iter().sum::<Millis>() / self.runs.max(1) as Millis
    }

    /// Whether `duration` lies beyond the usual spread of its own.
    pub(super) fn is_exceeded_by(&self, duration: Millis) -> bool {
        let median = self.percentile(50);
        if self.runs < FEWEST_FOR_SPREAD
            || duration <= self.percentile(95).max(median + LEAST_SLOWDOWN)
        {
            return false;
        }
        let mut deviations = Vec::from_iter(self.durations.iter().map(|it| it.abs_diff(median)));
        deviations.sort_unstable();
        (duration - median) as f64 > SPREAD * percentile(&deviations, 50) as f64
    }
}

/// By nearest rank.
pub(super) fn percentile(sorted: &[Millis], percent: usize) -> Millis {
    sorted.get((sorted.len() * percent).div_ceil(100).saturating_sub(1)).copied().unwrap_or(0)
}
