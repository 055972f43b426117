//! The things that happen in a run.

use serde::{Deserialize, Serialize};

use super::{History, Outcome};
use crate::duration::Period;
use crate::outcome::{Action, Millis, Verdict};
use crate::state::State;

/// One line of a journal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Event {
    Object {
        name: String,
        #[serde(flatten)]
        event: ObjectEvent,
    },
    Run(RunEvent),
}

impl Event {
    /// Adds it to `lines`. That is done here, in a crate that every build optimizes.
    pub fn write_line(&self, lines: &mut Vec<u8>) -> serde_json::Result<()> {
        lines.extend(serde_json::to_vec(self)?);
        lines.push(b'\n');
        Ok(())
    }
}

/// What happens to one Test or Resource.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "camelCase")]
pub enum ObjectEvent {
    /// The intent to run a step. For a create, this is the debt.
    Started {
        at: Millis,
        action: Action,
    },
    /// With `handle` the step's executor can find it again.
    Launched {
        at: Millis,
        handle: String,
    },
    Finished {
        at: Millis,
        outcome: Outcome,
    },
    /// A test gets its verdict without running (again).
    Settled {
        at: Millis,
        verdict: Verdict,
    },
    Abandoned {
        at: Millis,
    },
    /// So many of the failures that concern a resource want no further diagnose.
    Covered {
        failures: u32,
    },
    /// From then on the resource may be reaped.
    Expires {
        then: Millis,
    },
    /// It is to be destroyed, whatever has kept it.
    Expired {
        at: Millis,
    },
    /// A borrowed resource is no longer needed.
    Returned {
        at: Millis,
    },
    /// A resource's state, taken over from a driver whose journal is out of reach.
    Restored {
        at: Millis,
        state: State,
    },
    /// Its whole past, as the controller has it.
    Copied {
        history: Box<History>,
    },
}

/// What happens to a run as a whole.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "camelCase")]
pub enum RunEvent {
    /// It is cut short. [`Stop::Deleted`] may also come after its end.
    Stopped { at: Millis, reason: Stop },
    /// It had ended, and has resources to reap.
    Reopened { at: Millis },
    /// The driver has done all that it could. `kept` is what it left in the cluster on purpose,
    /// and `leftover` why it could not remove the rest.
    Ended {
        at: Millis,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        kept: Vec<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        leftover: Option<String>,
    },
}

impl ObjectEvent {
    /// As it has happened to the object with this `name`.
    pub fn of(self, name: impl Into<String>) -> Event {
        Event::Object { name: name.into(), event: self }
    }
}

impl From<RunEvent> for Event {
    fn from(event: RunEvent) -> Self {
        Self::Run(event)
    }
}

/// Why a run was cut short.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Stop {
    Interrupted,
    TimedOut(Period),
    /// testrig itself cannot go on, for this reason.
    Broken(String),
    Deleted,
}

impl Stop {
    /// Of a run whose driver died, as its reaper finds it.
    pub fn abandoned() -> Self {
        Self::Broken("the run's driver was lost".into())
    }

    /// The verdict of the tests that it kept from running.
    pub fn verdict(&self) -> Verdict {
        Verdict::other(match self {
            Self::Interrupted => "Cancelled: the run was interrupted".into(),
            Self::TimedOut(limit) => {
                format!("Cancelled: the run exceeded its --timeout of {limit}")
            }
            Self::Broken(reason) => format!("Cancelled: {reason}"),
            Self::Deleted => "Cancelled: the run was deleted".into(),
        })
    }
}
