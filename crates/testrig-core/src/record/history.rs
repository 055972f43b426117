//! One object's steps, and how each ended.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ObjectEvent;
use crate::manifest::{is_default, open_map};
use crate::object::Object;
use crate::outcome::{Action, Millis, Status, Verdict};
use crate::sparse::Sparse;
use crate::state::{Phase, State};
use crate::template::Outputs;

/// How a step ended. Its text has no secret in it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    pub verdict: Verdict,
    /// How long its process ran, by the clock beside it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub duration_ms: Option<u64>,
    /// Its process is known never to have started, so a create has made nothing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unstarted: bool,
    /// Over this attempt and those before it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cases: CaseCounts,
    /// It ended by itself with every report that it promised, so a retry may narrow to failures.
    #[serde(default, skip_serializing_if = "is_default")]
    pub complete_report: bool,
    /// It failed, and is `skipped` because its `knownFailure` covers that.
    #[serde(default, skip_serializing_if = "is_default")]
    pub known_failure: bool,
    /// As many of a test's outputs as fit in 16 KiB. A secret one reads `***`.
    #[serde(default, skip_serializing_if = "Outputs::is_empty")]
    #[schemars(schema_with = "open_map")]
    pub outputs: Sparse<Outputs>,
    /// stderr is mixed into stdout.
    #[serde(default, skip_serializing_if = "is_default")]
    pub merged_streams: bool,
    /// Remarks on the evidence, such as gaps in it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Sparse<Vec<String>>,
    /// The node that its pod was on; for a gang, that of each rank.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nodes: Sparse<Vec<String>>,
}

impl From<Verdict> for Outcome {
    fn from(verdict: Verdict) -> Self {
        Self {
            verdict,
            duration_ms: None,
            unstarted: false,
            cases: CaseCounts::default(),
            complete_report: false,
            known_failure: false,
            outputs: Sparse::default(),
            merged_streams: false,
            notes: Sparse::default(),
            nodes: Sparse::default(),
        }
    }
}

/// How many have each status.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CaseCounts {
    pub passed: u32,
    pub failed: u32,
    pub skipped: u32,
    pub other: u32,
}

impl FromIterator<Status> for CaseCounts {
    fn from_iter<I: IntoIterator<Item = Status>>(statuses: I) -> Self {
        let mut counts = Self::default();
        for status in statuses {
            *match status {
                Status::Passed => &mut counts.passed,
                Status::Failed => &mut counts.failed,
                Status::Skipped => &mut counts.skipped,
                Status::Other => &mut counts.other,
            } += 1;
        }
        counts
    }
}

/// One step, from its intent on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StepRecord {
    pub action: Action,
    pub attempt: u32,
    pub started: Millis,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub handle: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stopped: Option<Millis>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Outcome>,
}

impl StepRecord {
    /// When its process started and stopped, by the driver's clock, so never backwards.
    pub fn span(&self) -> Option<(Millis, Millis)> {
        let stop = self.stopped?.max(self.started);
        let duration = self.outcome.as_ref()?.duration_ms.unwrap_or(0);
        Some((stop.saturating_sub(duration).max(self.started), stop))
    }
}

/// One object's past.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct History {
    pub state: State,
    pub steps: Vec<StepRecord>,
    /// The verdict of a test that never ran.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub settled: Option<Box<Verdict>>,
}

impl History {
    /// Applies an event that concerns this object. `retries` is the object's own.
    pub fn apply(&mut self, event: &ObjectEvent, retries: u32) {
        let running = self.state.running().and(self.steps.last_mut());
        match (event, running) {
            (&ObjectEvent::Started { at, action, .. }, _) => {
                self.enter(self.state.started(action), at);
            }
            (&ObjectEvent::Restored { at, state, .. }, _) => self.enter(state, at),
            (ObjectEvent::Copied { history, .. }, _) => self.clone_from(history),
            (ObjectEvent::Launched { handle, .. }, Some(step)) => {
                step.handle = Some(handle.clone())
            }
            (ObjectEvent::Finished { at, outcome, .. }, Some(step)) => {
                self.state = self.state.finished(outcome.verdict.status, retries);
                if outcome.unstarted && step.action == Action::Create {
                    self.state = self.state.unmade();
                }
                step.stopped = Some(*at);
                step.outcome = Some(outcome.clone());
            }
            (ObjectEvent::Settled { verdict, .. }, _) => {
                self.state = self.state.settled(verdict.status);
                self.settled = self.steps.is_empty().then(|| Box::new(verdict.clone()));
            }
            (&ObjectEvent::Covered { failures }, _) => self.state.diagnosed = failures,
            (&ObjectEvent::Expires { then }, _) => self.state.expires = Some(then),
            (ObjectEvent::Expired { .. }, _) => {
                self.state = State { expired: true, ..self.state.at_deletion() };
            }
            (ObjectEvent::Returned { .. }, _) => self.state.phase = Phase::Destroyed,
            (ObjectEvent::Abandoned { .. }, _) => self.state = self.state.abandoned(),
            _ => {}
        }
    }

    fn enter(&mut self, state: State, started: Millis) {
        self.state = state;
        if let Some((action, attempt)) = state.running() {
            let (handle, stopped, outcome) = (None, None, None);
            // Most objects have one step, and a first push would make room for four.
            self.steps.reserve_exact(usize::from(self.steps.is_empty()));
            self.steps.push(StepRecord { action, attempt, started, handle, stopped, outcome });
        }
    }

    /// Drops the oldest steps beyond `limit`. The last create always stays.
    pub fn keep_last(&mut self, limit: usize) {
        while self.steps.len() > limit.max(1) {
            let last_create = self.steps.iter().rposition(|step| step.action == Action::Create);
            self.steps.remove(usize::from(last_create == Some(0)));
        }
    }

    /// Whether `step` started a service that still exists, so that its evidence still grows.
    pub fn is_serving(&self, object: &Object, step: &StepRecord) -> bool {
        object.service().is_some()
            && self.state.exists()
            && (step.action, step.attempt) == (Action::Create, self.state.attempts)
    }

    /// How the last step of this `action` that has ended did.
    pub fn last_outcome(&self, action: Action) -> Option<&Outcome> {
        self.steps.iter().rev().filter(|it| it.action == action).find_map(|it| it.outcome.as_ref())
    }

    /// Whether an attempt of a test before its latest failed. Unknown if none that the history
    /// still has did, but it lacks one.
    pub fn failed_before(&self) -> Option<bool> {
        let earlier = self.state.attempts.saturating_sub(1);
        let steps =
            self.steps.iter().filter(|it| it.action == Action::Test && it.attempt <= earlier);
        let mut outcomes = steps.filter_map(|step| step.outcome.as_ref());
        let is_whole = outcomes.clone().count() >= earlier as usize;
        let has_failed = outcomes.any(|outcome| outcome.verdict.status == Status::Failed);
        (has_failed || is_whole).then_some(has_failed)
    }

    /// A test's final verdict.
    pub fn verdict(&self) -> Option<&Verdict> {
        let last_attempt = self.last_outcome(Action::Test).map(|outcome| &outcome.verdict);
        last_attempt.or(self.settled.as_deref()).filter(|_| self.state.phase == Phase::Finished)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lost_attempt_may_have_failed() {
        let failed_before = |verdicts: &[&Verdict], lost| {
            let (mut history, at) = (History::default(), 0);
            let started = ObjectEvent::Started { at, action: Action::Test };
            for &verdict in verdicts {
                history.apply(&started, 9);
                history.apply(&ObjectEvent::Finished { at, outcome: verdict.clone().into() }, 9);
            }
            history.apply(&started, 9);
            history.steps.drain(..lost);
            history.failed_before()
        };
        let (failed, other) = (&Verdict::failed("no"), &Verdict::other("lost"));
        assert_eq!([failed_before(&[], 0), failed_before(&[other, other], 0)], [Some(false); 2]);
        assert_eq!(failed_before(&[failed, other], 0), Some(true));
        assert_eq!(failed_before(&[other, failed], 1), Some(true));
        assert_eq!(failed_before(&[failed, other], 1), None);
    }
}
