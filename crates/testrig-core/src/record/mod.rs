//! What happened in a run: its events, and the state that they add up to.
//!
//! These types are the stored format of journals. A new field needs a default; any other change
//! needs a new [`FORMAT_VERSION`] and a migration.

mod header;
mod history;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::duration::Period;
use crate::engine::Engine;
use crate::object::Object;
use crate::outcome::{Action, Millis, Verdict};
use crate::plan::{Index, Plan};
use crate::state::{Phase, State};
use crate::template::{self, Field};
pub use header::{Backend, Cluster, Header, Settings};
pub use history::{CaseCounts, History, Outcome, StepRecord};

/// The newest version that this release reads.
pub const FORMAT_VERSION: u32 = 2;

/// The lowest version that can express a run with these objects, so that an older release refuses
/// only what it would misread.
pub fn format_version(header: &Header, objects: &[Object]) -> u32 {
    let is_new = |object: &Object| {
        let mut has_pod_template = false;
        template::for_each_reference(object, |_, field, _| has_pod_template |= field == Field::Pod);
        has_pod_template
            || !object.command_scope.is_empty()
            || !object.artifacts_from().is_empty()
            || !object.agent().files.is_empty()
    };
    let settings = &header.settings;
    if settings.programs.is_some() || settings.isolate || objects.iter().any(is_new) {
        2
    } else {
        1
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "camelCase")]
pub enum Event {
    /// The intent to run a step. For a create, this is the debt.
    Started {
        at: Millis,
        name: String,
        action: Action,
    },
    /// The step's process or Job exists. With `handle` its executor can find it again.
    Launched {
        at: Millis,
        name: String,
        handle: String,
    },
    Finished {
        at: Millis,
        name: String,
        outcome: Outcome,
    },
    Settled {
        at: Millis,
        name: String,
        verdict: Verdict,
    },
    Abandoned {
        at: Millis,
        name: String,
    },
    /// A resource's state, taken over from a driver whose journal is out of reach.
    Restored {
        at: Millis,
        name: String,
        state: State,
    },
    /// An object's whole past, as the controller has it.
    Copied {
        name: String,
        history: Box<History>,
    },
    /// The run is cut short. [`Stop::Deleted`] may also come after its end.
    Stopped {
        at: Millis,
        reason: Stop,
    },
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

#[derive(Clone, Debug)]
pub struct Record {
    pub header: Header,
    pub plan: Arc<Plan>,
    /// One for each object of the plan.
    pub histories: Vec<History>,
    /// Why the run was cut short, if it was.
    pub stop: Option<Stop>,
    pub deleted: bool,
    /// When the run first ended; a later `delete` does not move it.
    pub ended: Option<Millis>,
    /// Whether the last driver, of the run or of its deletion, saw its work through.
    pub at_rest: bool,
    pub kept: Vec<String>,
    pub leftover: Option<String>,
}

impl Record {
    pub fn new(header: Header, plan: Arc<Plan>) -> Self {
        let histories = vec![History::default(); plan.objects().len()];
        Self {
            header,
            plan,
            histories,
            stop: None,
            deleted: false,
            ended: None,
            at_rest: false,
            kept: Vec::new(),
            leftover: None,
        }
    }

    /// Returns the object that the event concerns.
    pub fn apply(&mut self, event: &Event) -> Option<Index> {
        match event {
            Event::Stopped { reason, .. } => {
                if self.ended.is_none() {
                    self.stop.get_or_insert_with(|| reason.clone());
                }
                if *reason == Stop::Deleted {
                    (self.deleted, self.at_rest) = (true, false);
                    self.histories.iter_mut().for_each(|it| it.state = it.state.at_deletion());
                }
                None
            }
            Event::Ended { at, kept, leftover } => {
                self.ended.get_or_insert(*at);
                (self.at_rest, self.kept, self.leftover) = (true, kept.clone(), leftover.clone());
                None
            }
            Event::Started { name, .. }
            | Event::Launched { name, .. }
            | Event::Finished { name, .. }
            | Event::Settled { name, .. }
            | Event::Restored { name, .. }
            | Event::Copied { name, .. }
            | Event::Abandoned { name, .. } => {
                let index = self.plan.find(name)?;
                self.histories[index].apply(event, self.plan.object(index).retries());
                Some(index)
            }
        }
    }

    /// An engine that goes on from here.
    pub fn engine(&self) -> Engine {
        let states = self.histories.iter().map(|history| history.state);
        let mut engine = Engine::new(self.plan.clone(), self.header.options.clone(), states);
        if let Some(stop) = &self.stop {
            engine.stop(stop.verdict());
        }
        if self.deleted {
            engine.stop(Stop::Deleted.verdict());
            self.plan.indices().for_each(|index| engine.delete(index));
        }
        engine
    }

    /// The resources that may still be out there, with the reason if that is not an oversight.
    pub fn existing(&self) -> BTreeMap<Index, Option<String>> {
        let mut engine = self.engine();
        engine.decide();
        let reason = |index: Index| match self.histories[index].state {
            State { phase: Phase::Abandoned, .. } => Some(Some("it was abandoned".to_owned())),
            state => state.exists().then(|| engine.why_kept(index)),
        };
        self.plan.indices().filter_map(|index| Some((index, reason(index)?))).collect()
    }

    /// The resources that the run was to leave behind and could not even begin, with the reason.
    pub fn uncreated(&self) -> BTreeMap<Index, String> {
        let mut engine = self.engine();
        engine.decide();
        self.plan.indices().filter_map(|it| Some((it, engine.why_not_created(it)?))).collect()
    }

    /// The events that end the run as deleted, with whatever it still owes abandoned.
    pub fn giving_up(&self, at: Millis) -> Vec<Event> {
        let abandoned = |index| Event::Abandoned { at, name: self.plan.object(index).name.clone() };
        let mut events = vec![Event::Stopped { at, reason: Stop::Deleted }];
        events.extend(self.debts().into_iter().map(abandoned));
        events.push(Event::Ended { at, kept: Vec::new(), leftover: None });
        events
    }

    /// The resources that deleting the run would destroy.
    pub fn debts(&self) -> Vec<Index> {
        let mut deleted = self.clone();
        deleted.apply(&Event::Stopped { at: 0, reason: Stop::Deleted });
        deleted.existing().into_iter().filter(|(_, kept)| kept.is_none()).map(|it| it.0).collect()
    }
}
