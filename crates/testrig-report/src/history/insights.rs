//! CTRF's `insights` and `baseline`.
//!
//! A metric's `current` is over all runs, and its `baseline` over those up to the baseline.

use serde_json::{Value, json};
use testrig_core::outcome::Millis;

use super::stats::percentile;
use super::{Change, Comparison, Finding, Id, Mark, Snapshot, Stats};
use crate::text;

fn delta(current: f64, baseline: Option<f64>) -> Value {
    let rounded = |value: f64| match (value * 1e4).round() / 1e4 {
        whole if whole.fract() == 0.0 => json!(whole as i64),
        value => json!(value),
    };
    let mut delta = json!({"current": rounded(current)});
    if let Some(baseline) = baseline {
        (delta["baseline"], delta["change"]) = (rounded(baseline), rounded(current - baseline));
    }
    delta
}

/// A case leaves out the metrics that say least, since there may be very many.
pub(crate) fn of_test(comparison: &Comparison, id: Id, is_case: bool) -> Value {
    let Comparison { past, now, .. } = comparison;
    let track = Vec::from_iter(
        past.runs.iter().map(|run| &**run).chain([now]).map(|run| Some((run, run.find(id)?))),
    );
    let all = Stats::of(track.iter().copied().flatten());
    let then = Stats::of(track[..comparison.runs_to_baseline()].iter().copied().flatten());
    let mut insights = json!({"executedInRuns": all.runs});
    let mut add = |name: &str, is_wanted: bool, metric: fn(&Stats) -> f64| {
        if is_wanted && all.runs > 0 {
            insights[name] = delta(metric(&all), (then.runs > 0).then(|| metric(&then)));
        }
    };
    add("passRate", true, |it| it.rate(it.passed));
    add("failRate", !is_case || all.passed < all.runs, |it| it.rate(it.runs - it.passed));
    add("flakyRate", !is_case || all.retried > 0, |it| it.rate(it.retried));
    add("averageTestDuration", true, |it| it.mean() as f64);
    add("p95TestDuration", !is_case, |it| it.percentile(95) as f64);
    let change = |it: &Finding| json!({"change": it.change, "note": it.note});
    let changes = Vec::from_iter(comparison.findings_of(id).map(change));
    if !changes.is_empty() {
        insights["extra"] = json!({"testrigChanges": changes});
    }
    insights
}

/// The metrics of [`of_run`], in its order.
fn totals<'a>(runs: impl Iterator<Item = &'a Snapshot> + Clone) -> [f64; 6] {
    let (mut ran, mut passed, mut flaky, mut time) = (0_u64, 0, 0, 0);
    for sample in runs.clone().flat_map(|run| &run.samples).filter(|it| it.mark.has_run()) {
        ran += 1;
        passed += u64::from(sample.mark.has_passed());
        flaky += u64::from(sample.mark == Mark::Flaky);
        time += Millis::from(sample.duration);
    }
    let mut durations = Vec::from_iter(runs.map(|run| run.about.duration));
    durations.sort_unstable();
    let share = |part: u64| part as f64 / ran.max(1) as f64;
    let mean = durations.iter().map(|&it| it as f64).sum::<f64>() / durations.len() as f64;
    let p95 = percentile(&durations, 95) as f64;
    [share(passed), share(ran - passed), share(flaky), share(time).round(), mean.round(), p95]
}

pub(crate) fn of_run(comparison: &Comparison) -> Value {
    const METRICS: [&str; 6] = [
        "passRate",
        "failRate",
        "flakyRate",
        "averageTestDuration",
        "averageRunDuration",
        "p95RunDuration",
    ];
    let earlier = comparison.past.runs.iter().map(|run| &**run);
    let all = totals(earlier.clone().chain([&comparison.now]));
    let then = totals(earlier.take(comparison.runs_to_baseline()));
    let deltas = all.into_iter().zip(then).map(|(all, then)| delta(all, Some(then)));
    let mut insights = Value::from_iter(METRICS.into_iter().zip(deltas));
    insights["runsAnalyzed"] = (comparison.past.runs.len() + 1).into();
    let counts = comparison
        .findings()
        .map(|(change, all)| (json!(change).as_str().unwrap_or_default().to_owned(), all.len()));
    let missing = comparison.findings().filter(|it| it.0 == Change::Missing).flat_map(|it| it.1);
    insights["extra"] = json!({
        "testrigChanges": Value::from_iter(counts),
        "testrigMissing": Value::from_iter(missing.map(Finding::to_json)),
    });
    insights
}

pub(crate) fn baseline(comparison: &Comparison) -> Value {
    let about = comparison.baseline();
    json!({
        "reportId": about.report_id,
        "timestamp": text::timestamp(about.start.saturating_add(about.duration)).to_string(),
        "source": about.name,
        "extra": {"testrigChangedParams": comparison.changed_params_json()},
    })
}

impl Finding {
    /// As CTRF and `diff --json` list it.
    pub fn to_json(&self) -> Value {
        let Self { id, subject, note, .. } = self;
        json!({"testId": id.to_string(), "suite": subject.suite, "name": subject.name, "note": note})
    }
}

impl Comparison {
    /// From each parameter that differs to its two values.
    pub fn changed_params_json(&self) -> Value {
        let params = self.changed_params().into_iter();
        params.map(|(key, then, now)| (key, json!({"baseline": then, "current": now}))).collect()
    }
}
