//! The status of a Test or Resource. A stored format: a new field needs a default.

use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use testrig_core::format::Format;
use testrig_core::outcome::{Millis, Status};
use testrig_core::record::{CaseCounts, History, Record, Stop};
use testrig_core::state::Phase;
use testrig_core::template::Outputs;
pub use testrig_step::memory::bounded_outputs;

use crate::excerpt::Excerpt;

pub(crate) const FORMAT: Format = Format { name: "status", newest: 1 };
/// The latest steps, whose messages are kept at length.
const RECENT_STEPS: usize = 4;
const LONG_TEXT: usize = 8 << 10;
/// The most bytes of a message or a progress line.
pub const SHORT_TEXT: usize = 1000;

/// Written only by the controller.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ObjectStatus {
    /// The version of this status's format.
    pub version: u32,
    pub observed_generation: Option<i64>,
    pub phase: Phase,
    /// A Test's final verdict.
    pub verdict: Option<Status>,
    /// The reason for the verdict, or what it waits for, or why it is kept.
    pub message: String,
    /// The last line of the running step's progress file.
    pub progress: String,
    /// Test attempts or creates started.
    pub attempts: u32,
    /// The cases in a Test's reports.
    pub cases: Option<CaseCounts>,
    /// As many outputs as fit in 16 KiB. A secret one reads `***`.
    #[schemars(schema_with = "open_map")]
    pub outputs: Outputs,
    /// A Resource's `TESTRIG_ID`.
    pub id: Option<String>,
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// Its latest steps.
    pub history: History,
    /// What is kept of the latest steps' evidence, by action and attempt.
    pub excerpts: BTreeMap<String, Excerpt>,
    /// On the first object of a run, the state of the run.
    pub run: Option<RunStatus>,
}

/// As `kubectl wait --for=condition` reads it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    pub r#type: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub last_transition_time: String,
    pub observed_generation: Option<i64>,
}

/// The state of a run as a whole.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RunStatus {
    /// When its last object arrived, in milliseconds since 1970.
    pub began: Millis,
    /// Why it was cut short.
    #[schemars(schema_with = "anything")]
    pub stop: Option<Stop>,
    /// The last request to delete it that was taken up.
    pub deletion: Option<String>,
    /// When it first ended.
    pub ended: Option<Millis>,
    /// The run, or its last deletion, has been seen through.
    pub at_rest: bool,
    /// It is deleted and owes nothing, so its objects may go.
    pub released: bool,
    /// The Jobs kept on request.
    pub kept: Vec<String>,
    /// Why other Jobs could not be removed.
    pub leftover: Option<String>,
}

impl RunStatus {
    /// Replaces the record's own state. Its histories stay as they are.
    pub fn copy_into(&self, record: &mut Record) {
        record.stop.clone_from(&self.stop);
        record.deleted = self.deletion.is_some();
        record.ended = self.ended;
        record.at_rest = self.at_rest;
        record.kept.clone_from(&self.kept);
        record.leftover.clone_from(&self.leftover);
    }
}

fn open_map(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

fn anything(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"x-kubernetes-preserve-unknown-fields": true})
}

/// At most `limit` bytes of `text`, ending in `…` if it was cut.
pub fn clip(text: &str, limit: usize) -> String {
    match text.len() <= limit {
        true => text.to_owned(),
        false => format!("{}…", &text[..text.floor_char_boundary(limit - '…'.len_utf8())]),
    }
}

/// Keeps a history small however long its messages are.
pub fn bound(history: &mut History) {
    for (age, step) in history.steps.iter_mut().rev().enumerate() {
        let Some(outcome) = &mut step.outcome else { continue };
        let limit = if age < RECENT_STEPS { LONG_TEXT } else { SHORT_TEXT };
        outcome.verdict.message = clip(&outcome.verdict.message, limit);
        outcome.notes.iter_mut().for_each(|note| *note = clip(note, limit / 8));
        if age > 1 {
            outcome.outputs.clear();
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use testrig_core::outcome::{Action, Verdict};
    use testrig_core::record::{ObjectEvent, Outcome};

    use super::*;

    #[test]
    fn a_destroy_that_fails_for_ever_leaves_a_small_history_with_its_create() {
        let mut history = History::default();
        let (verdict, notes) = (Verdict::failed("é".repeat(50_000)), vec!["x".repeat(5000); 10]);
        let outcome = Outcome { notes: notes.into(), ..verdict.into() };
        for action in std::iter::once(Action::Create).chain([Action::Destroy; 100]) {
            let (at, outcome) = (0, outcome.clone());
            for event in
                [ObjectEvent::Started { at, action }, ObjectEvent::Finished { at, outcome }]
            {
                history.apply(&event, 0);
                history.keep_last(32);
                bound(&mut history);
            }
        }
        assert_eq!((history.steps.len(), history.steps[0].action), (32, Action::Create));
        assert_eq!(history.steps.last().unwrap().attempt, 100);
        assert!(json!(history).to_string().len() < 160 << 10);
    }
}
