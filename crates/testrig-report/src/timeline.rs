//! What each step waited for, and the chain of steps that set the run's length.

use std::collections::HashMap;

use testrig_core::outcome::{Action, Millis};

use crate::model::Report;

/// The driver takes a moment between one step's end and the next one's start. Within it, an
/// unrelated step that happens to end is not what the next one waited for.
const REACTION_MS: Millis = 50;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Timing {
    /// When all that it depends on was done.
    pub ready: Millis,
    pub critical: bool,
}

/// One timing for each of the report's steps.
pub(crate) fn timings(report: &Report) -> Vec<Timing> {
    let steps = &report.steps;
    let prerequisites = last_prerequisites(report);
    let ready = |before: &Option<usize>| before.map_or(report.start, |before| steps[before].stop);
    let mut timings: Vec<Timing> = prerequisites
        .iter()
        .map(|before| Timing { ready: ready(before), critical: false })
        .collect();

    let mut by_stop: Vec<usize> = (0..steps.len()).collect();
    by_stop.sort_by_key(|&step| steps[step].stop);
    let mut current = by_stop.last().copied();
    while let Some(step) = current {
        timings[step].critical = true;
        // A step that was ready but not queued waited for its turn, which the last to end gave it.
        let ended = by_stop.partition_point(|&other| steps[other].stop <= steps[step].queued);
        let gave_turn = by_stop[..ended].iter().rev().copied().find(|&other| other < step);
        let gave_turn = gave_turn.filter(|&other| {
            prerequisites[step].is_none_or(|before| {
                let is_retry = steps[step].attempt > 1;
                !is_retry && steps[other].stop > steps[before].stop + REACTION_MS
            })
        });
        current = gave_turn.or(prerequisites[step]);
    }
    timings
}

/// For each step, the one that ended last among those that had to end before it.
fn last_prerequisites(report: &Report) -> Vec<Option<usize>> {
    let mut needs: HashMap<&str, Vec<&str>> = HashMap::new();
    let mut needed_by: HashMap<&str, Vec<&str>> = HashMap::new();
    for node in &report.graph {
        for need in &node.needs {
            needs.entry(&node.name).or_default().push(need);
            needed_by.entry(need).or_default().push(&node.name);
        }
    }
    let mut latest: HashMap<&str, usize> = HashMap::new();
    let mut prerequisites = Vec::new();
    for (position, step) in report.steps.iter().enumerate() {
        let object = &*step.object;
        let related = match step.action {
            Action::Destroy | Action::Diagnose => &needed_by,
            Action::Test | Action::Create => &needs,
        };
        let before = (related.get(object).into_iter().flatten().chain([&object]))
            .filter_map(|name| latest.get(name).copied())
            .filter(|&other| report.steps[other].stop <= step.queued)
            .max_by_key(|&other| report.steps[other].stop);
        prerequisites.push(before);
        latest.insert(object, position);
    }
    prerequisites
}
