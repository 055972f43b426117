//! Where one object stands: all that the engine needs to know of its past.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::manifest::is_default;
use crate::outcome::{Action, Millis, Status};

/// What an object is doing, or has last done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Phase {
    /// A test before an attempt, or a resource that was never created.
    #[default]
    Waiting,
    Testing,
    Finished,
    Creating,
    /// A create has ended, well or not, and no destroy has succeeded since.
    Standing,
    /// It stands, and evidence of a failure is being collected.
    Diagnosing,
    Destroying,
    Destroyed,
    /// It may still exist, but the user gave up on destroying it.
    Abandoned,
}

/// All that scheduling needs to know of an object's past.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct State {
    pub phase: Phase,
    /// Of the last test attempt or create that ended.
    pub status: Option<Status>,
    /// Test attempts or creates started.
    pub attempts: u32,
    /// Destroys started.
    pub destroys: u32,
    /// Destroys that failed in a row.
    pub failed_destroys: u32,
    /// Creates that ended without passing.
    #[serde(skip_serializing_if = "is_default")]
    pub failed_creates: u32,
    /// Diagnoses started.
    #[serde(skip_serializing_if = "is_default")]
    pub diagnoses: u32,
    /// How many failures, of its creates and of tests that needed it, want no further diagnose.
    #[serde(skip_serializing_if = "is_default")]
    pub diagnosed: u32,
    /// When a resource may be reaped, in milliseconds since 1970.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires: Option<Millis>,
    /// It is being reaped, or has been.
    #[serde(skip_serializing_if = "is_default")]
    pub expired: bool,
}

impl State {
    /// The action and attempt of the step in progress.
    pub fn running(self) -> Option<(Action, u32)> {
        match self.phase {
            Phase::Testing => Some((Action::Test, self.attempts)),
            Phase::Creating => Some((Action::Create, self.attempts)),
            Phase::Diagnosing => Some((Action::Diagnose, self.diagnoses)),
            Phase::Destroying => Some((Action::Destroy, self.destroys)),
            _ => None,
        }
    }

    /// Whether something of the resource may be out there, and is testrig's to answer for.
    pub fn exists(self) -> bool {
        self.stands() || matches!(self.phase, Phase::Creating | Phase::Destroying)
    }

    /// Whether the resource is between a create and a destroy.
    pub fn stands(self) -> bool {
        matches!(self.phase, Phase::Standing | Phase::Diagnosing)
    }

    /// Whether the resource is whole, so that tests can use it.
    pub fn is_ready(self) -> bool {
        self.stands() && self.status == Some(Status::Passed) && self.failed_destroys == 0
    }

    /// A step of this `action` has begun, and is counted.
    #[must_use]
    pub fn started(self, action: Action) -> Self {
        match action {
            Action::Test => {
                Self { phase: Phase::Testing, attempts: self.attempts.saturating_add(1), ..self }
            }
            Action::Create => Self {
                phase: Phase::Creating,
                status: None,
                attempts: self.attempts.saturating_add(1),
                ..self
            },
            Action::Diagnose => Self {
                phase: Phase::Diagnosing,
                diagnoses: self.diagnoses.saturating_add(1),
                ..self
            },
            Action::Destroy => {
                Self { phase: Phase::Destroying, destroys: self.destroys.saturating_add(1), ..self }
            }
        }
    }

    /// The step in progress ended with `status`. A test has `retries` further attempts in all.
    #[must_use]
    pub fn finished(self, status: Status, retries: u32) -> Self {
        match self.phase {
            Phase::Testing if status.is_bad() && self.attempts <= retries => {
                Self { phase: Phase::Waiting, status: Some(status), ..self }
            }
            Phase::Testing => self.settled(status),
            Phase::Creating => Self {
                phase: Phase::Standing,
                status: Some(status),
                failed_creates: self
                    .failed_creates
                    .saturating_add((status != Status::Passed).into()),
                ..self
            },
            Phase::Diagnosing => Self { phase: Phase::Standing, ..self },
            Phase::Destroying if status == Status::Passed => {
                Self { phase: Phase::Destroyed, failed_destroys: 0, ..self }
            }
            Phase::Destroying => Self {
                phase: Phase::Standing,
                failed_destroys: self.failed_destroys.saturating_add(1),
                ..self
            },
            _ => self,
        }
    }

    /// The create that has just ended never started, so there is nothing to diagnose or destroy.
    #[must_use]
    pub fn unmade(self) -> Self {
        Self { phase: Phase::Destroyed, diagnosed: self.diagnosed.saturating_add(1), ..self }
    }

    /// The test has its final verdict.
    #[must_use]
    pub fn settled(self, status: Status) -> Self {
        Self { phase: Phase::Finished, status: Some(status), ..self }
    }

    /// Each deletion of the run gets its own tries at a destroy.
    #[must_use]
    pub fn at_deletion(self) -> Self {
        Self { failed_destroys: 0, ..self }
    }

    /// As another machine is to know it, which only needs to hear of a create to collect.
    #[must_use]
    pub fn as_debt(self, is_created: bool) -> Self {
        match self.phase {
            Phase::Creating if is_created => self.finished(Status::Passed, 0),
            Phase::Diagnosing | Phase::Destroying => Self { phase: Phase::Standing, ..self },
            _ => self,
        }
    }

    /// Whether its destroy has failed, and it may still be there.
    pub fn is_stuck(self) -> bool {
        self.exists() && self.failed_destroys > 0
    }

    /// The debt is given up.
    #[must_use]
    pub fn abandoned(self) -> Self {
        Self { phase: Phase::Abandoned, ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_from_a_damaged_journal_does_not_overflow() {
        let state = State { attempts: u32::MAX, ..State::default() };
        assert_eq!(state.started(Action::Create).attempts, u32::MAX);
    }
}
