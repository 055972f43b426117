//! What happened in a run: its events, and the state that they add up to.
//!
//! These types are the stored format of journals. A new field needs a default; any other change
//! needs a new [`FORMAT_VERSION`] and a migration.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::duration::Period;
use crate::engine::{self, Engine};
use crate::manifest::is_default;
use crate::outcome::{Action, Millis, Status, Verdict};
use crate::plan::{Index, Plan};
use crate::state::{Phase, State};

pub const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Backend {
    #[default]
    Local,
    Kubernetes,
    Controller,
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Local => "local",
            Self::Kubernetes => "kubernetes",
            Self::Controller => "controller",
        })
    }
}

/// What is settled when a run starts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Header {
    pub id: String,
    /// What was run, for people: the paths as given.
    pub title: String,
    pub started: Millis,
    pub backend: Backend,
    pub cluster: Option<Cluster>,
    /// A validation also owns RBAC objects, ConfigMaps and whatever its validators made.
    pub validation: bool,
    pub rerun_of: Option<String>,
    pub options: engine::Options,
    pub timeout: Option<Period>,
    pub settings: Settings,
}

/// Where a run's Jobs are, so that later commands cannot hit another cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Cluster {
    pub server: String,
    /// A digest of the cluster's certificate authority: local clusters often share an address.
    pub authority: Option<String>,
    pub namespace: String,
    pub kubeconfig: Vec<PathBuf>,
    pub context: Option<String>,
}

/// How steps are run. A destroy gets what its create got, however much later it runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Settings {
    pub default_image: String,
    pub testrig_image: String,
    pub start_timeout: Period,
    /// Bytes of artifacts kept for one step.
    pub artifact_limit: u64,
    pub secrets_dir: Option<PathBuf>,
    pub no_containers: bool,
}

impl Settings {
    pub const DEFAULT_IMAGE: &str = "docker.io/library/busybox:1.35";
    pub const TESTRIG_IMAGE: &str = "localhost/testrig:dev";
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            default_image: Self::DEFAULT_IMAGE.into(),
            testrig_image: Self::TESTRIG_IMAGE.into(),
            start_timeout: Period::from_secs(300),
            artifact_limit: 1 << 30,
            secrets_dir: None,
            no_containers: false,
        }
    }
}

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
    /// stderr is mixed into stdout.
    #[serde(default, skip_serializing_if = "is_default")]
    pub merged_streams: bool,
    /// Remarks on the evidence, such as gaps in it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

impl From<Verdict> for Outcome {
    fn from(verdict: Verdict) -> Self {
        Self {
            verdict,
            duration_ms: None,
            unstarted: false,
            cases: CaseCounts::default(),
            complete_report: false,
            merged_streams: false,
            notes: Vec::new(),
        }
    }
}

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
    pub settled: Option<Verdict>,
}

impl History {
    /// Applies an event that concerns this object. `retries` is the object's own.
    pub fn apply(&mut self, event: &Event, retries: u32) {
        let running = self.state.running().and(self.steps.last_mut());
        match (event, running) {
            (&Event::Started { at, action, .. }, _) => {
                self.enter(self.state.started(action), at);
            }
            (&Event::Restored { at, state, .. }, _) => self.enter(state, at),
            (Event::Copied { history, .. }, _) => self.clone_from(history),
            (Event::Launched { handle, .. }, Some(step)) => step.handle = Some(handle.clone()),
            (Event::Finished { at, outcome, .. }, Some(step)) => {
                self.state = self.state.finished(outcome.verdict.status, retries);
                if outcome.unstarted && step.action == Action::Create {
                    self.state.phase = Phase::Destroyed;
                }
                step.stopped = Some(*at);
                step.outcome = Some(outcome.clone());
            }
            (Event::Settled { verdict, .. }, _) => {
                self.state = self.state.settled(verdict.status);
                self.settled = self.steps.is_empty().then(|| verdict.clone());
            }
            (Event::Abandoned { .. }, _) => self.state = self.state.abandoned(),
            _ => {}
        }
    }

    fn enter(&mut self, state: State, started: Millis) {
        self.state = state;
        if let Some((action, attempt)) = state.running() {
            let (handle, stopped, outcome) = (None, None, None);
            self.steps.push(StepRecord { action, attempt, started, handle, stopped, outcome });
        }
    }

    /// How the last step of this `action` that has ended did.
    pub fn last_outcome(&self, action: Action) -> Option<&Outcome> {
        self.steps.iter().rev().filter(|it| it.action == action).find_map(|it| it.outcome.as_ref())
    }

    /// A test's final verdict.
    pub fn verdict(&self) -> Option<&Verdict> {
        let last_attempt = self.last_outcome(Action::Test).map(|outcome| &outcome.verdict);
        last_attempt.or(self.settled.as_ref()).filter(|_| self.state.phase == Phase::Finished)
    }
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
                    // Each deletion gets its own tries.
                    self.histories.iter_mut().for_each(|it| it.state.failed_destroys = 0);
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

    /// The resources that deleting the run would destroy.
    pub fn debts(&self) -> Vec<Index> {
        let mut deleted = self.clone();
        deleted.apply(&Event::Stopped { at: 0, reason: Stop::Deleted });
        deleted.existing().into_iter().filter(|(_, kept)| kept.is_none()).map(|it| it.0).collect()
    }
}
