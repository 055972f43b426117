//! What happened in a run: its events, and the state that they add up to.
//!
//! These types are part of every stored [`crate::format::Format`].

mod conclusion;
mod event;
mod expiry;
mod header;
mod history;

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::engine::{Engine, Options};
use crate::object::Object;
use crate::outcome::{Millis, Verdict};
use crate::plan::{Index, Plan};
use crate::state::{Phase, State};
use crate::template::{self, Field};
pub use conclusion::Conclusion;
pub use event::{Event, ObjectEvent, RunEvent, Stop};
pub use header::{Backend, Cluster, Header, OwedNamespace, SecretParams, Settings};
pub use history::{CaseCounts, History, Outcome, StepRecord};

/// The lowest version that can express a run with these objects, so that an older release refuses
/// only what it would misread.
pub fn format_version(header: &Header, objects: &[Object]) -> u32 {
    let is_new = |object: &Object| {
        let mut has_pod_template = false;
        template::for_each_reference(object, |_, field, _| has_pod_template |= field == Field::Pod);
        has_pod_template
            || object.test().is_some_and(|test| test.has_criteria())
            || object.inconclusive_from.is_some()
            || !object.command_scope.is_empty()
            || object.instance().is_some()
            || object.requested
            || !object.artifacts_from().is_empty()
            || !object.agent().files.is_empty()
            || has_new_ways(object)
    };
    let settings = &header.settings;
    let waits_for_a_test = || {
        let resources = objects.iter().filter_map(Object::resource);
        let named = BTreeSet::from_iter(resources.flat_map(|it| &it.depends_on));
        objects.iter().any(|object| object.is_test() && named.contains(&object.name))
    };
    if !settings.secret_env.is_empty()
        || header.options.keep
        || header.expire.is_some()
        || !header.lenders.is_empty()
        || waits_for_a_test()
        || settings.run_as_user.is_some()
        || !settings.job_labels.is_empty()
        || settings.programs.is_some()
        || settings.isolate
        || objects.iter().any(is_new)
    {
        2
    } else {
        1
    }
}

/// Whether its steps are started or scheduled in a way that version 1 lacks.
fn has_new_ways(object: &Object) -> bool {
    let agent = object.agent();
    object.test().is_some_and(|test| !test.locks.is_empty())
        || object.resource().is_some_and(|it| it.retries > 0 || it.service.is_some())
        || object.resource().is_some_and(|it| it.expires_after.is_some())
        || object.diagnoses()
        || object.gang().is_some()
        || agent.shell.is_some()
        || agent.stop_signal.is_some()
        || agent.working_dir.is_some()
        || !agent.path.is_empty()
        || !agent.secret_env.is_empty()
}

/// What a run's events add up to. Every command and report reads this.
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
    /// The resources of which the store has lost track. It is worked out anew, and never stored.
    pub vanished: BTreeSet<Index>,
}

impl Record {
    /// Of a run in which nothing has happened yet.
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
            vanished: BTreeSet::new(),
        }
    }

    /// Returns the object that the event concerns.
    pub fn apply(&mut self, event: &Event) -> Option<Index> {
        match event {
            Event::Object { name, event } => {
                let index = self.plan.find(name)?;
                self.histories[index].apply(event, self.plan.object(index).retries());
                return Some(index);
            }
            Event::Run(RunEvent::Stopped { reason, .. }) => {
                if self.ended.is_none() {
                    self.stop.get_or_insert_with(|| reason.clone());
                }
                if *reason == Stop::Deleted {
                    (self.deleted, self.at_rest) = (true, false);
                    self.histories.iter_mut().for_each(|it| it.state = it.state.at_deletion());
                }
            }
            Event::Run(RunEvent::Reopened { .. }) => self.at_rest = false,
            Event::Run(RunEvent::Ended { at, kept, leftover }) => {
                self.ended.get_or_insert(*at);
                (self.at_rest, self.kept, self.leftover) = (true, kept.clone(), leftover.clone());
            }
        }
        None
    }

    /// An engine that goes on from here.
    pub fn engine(&self) -> Engine {
        self.engine_with(self.header.options.clone(), self.histories.iter().map(|it| it.state))
    }

    pub(crate) fn engine_with(
        &self,
        options: Options,
        states: impl IntoIterator<Item = State>,
    ) -> Engine {
        let mut engine = Engine::new(self.plan.clone(), options, states);
        if let Some(stop) = &self.stop {
            engine.stop(stop.verdict());
            if !matches!(stop, Stop::TimedOut(_)) {
                engine.hurry();
            }
        }
        if self.ended.is_some() && !self.deleted {
            // Reaping must not make room for something that the run never created.
            engine.stop(Verdict::other("The run ended without it"));
            engine.hurry();
        }
        if self.deleted {
            engine.stop(Stop::Deleted.verdict());
            self.plan.indices().for_each(|index| engine.delete(index));
        }
        engine
    }

    /// The resources that may still be out there, with the reason if that is not an oversight.
    pub fn existing(&self) -> BTreeMap<Index, Option<String>> {
        let engine = LazyCell::new(|| self.engine_for_reasons());
        let reason = |index: Index| match self.histories[index].state {
            State { phase: Phase::Abandoned, .. } => Some(Some("it was abandoned".to_owned())),
            state => state.exists().then(|| engine.why_kept(index)),
        };
        let own = self.plan.indices().filter(|&index| self.plan.object(index).loan.is_none());
        own.filter_map(|index| Some((index, reason(index)?))).collect()
    }

    /// The resources that the run was to leave behind and could not even begin, with the reason.
    pub fn uncreated(&self) -> BTreeMap<Index, String> {
        let engine = LazyCell::new(|| self.engine_for_reasons());
        let resources = self.plan.indices().filter(|&it| !self.plan.object(it).is_test());
        let unbegun = resources.filter(|&it| self.histories[it].state.attempts == 0);
        unbegun.filter_map(|it| Some((it, engine.why_not_created(it)?))).collect()
    }

    /// It is as large as the plan, so it is made only once there is something to explain.
    fn engine_for_reasons(&self) -> Engine {
        let mut engine = self.engine();
        engine.decide();
        engine
    }

    /// The events that end the run as deleted, with whatever it still owes abandoned.
    pub fn giving_up(&self, at: Millis) -> Vec<Event> {
        let abandoned = |index| ObjectEvent::Abandoned { at }.of(&self.plan.object(index).name);
        let mut events = vec![RunEvent::Stopped { at, reason: Stop::Deleted }.into()];
        events.extend(self.debts().into_iter().map(abandoned));
        events.push(RunEvent::Ended { at, kept: Vec::new(), leftover: None }.into());
        events
    }

    /// Whether it is deleted, and owes nothing.
    pub fn is_paid_off(&self) -> bool {
        self.deleted && self.at_rest && self.debts().is_empty()
    }

    /// The resources that deleting the run would destroy.
    pub fn debts(&self) -> Vec<Index> {
        if !self.histories.iter().any(|history| history.state.exists()) {
            return Vec::new();
        }
        let bare = |it: &History| History { state: it.state, ..History::default() };
        let mut deleted = Self {
            histories: self.histories.iter().map(bare).collect(),
            stop: self.stop.clone(),
            ended: self.ended,
            ..Self::new(self.header.clone(), self.plan.clone())
        };
        deleted.apply(&RunEvent::Stopped { at: 0, reason: Stop::Deleted }.into());
        deleted.existing().into_iter().filter(|(_, kept)| kept.is_none()).map(|it| it.0).collect()
    }
}
