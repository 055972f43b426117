//! A run's protocol: what is saved before what is done. It is here, and nowhere else.
//!
//! A driver hands the [`RunMachine`] each [`Input`], and carries out each [`Effect`] in order.
//!
//! | This waits | Until this is saved |
//! |---|---|
//! | Preparing a create or a destroy | Its intent |
//! | Go | The step's intent and handle. A create then waits for the lease to be renewed, and a destroy until no run borrows |
//! | Whatever the engine makes of a step's end | Its outcome |
//! | Any decision | The run's stop |
//! | Releasing a step, forgetting a memory | The object's whole history |
//! | Sweeping and closing | Everything |
//!
//! A run that borrows makes itself known to the lender and then reads the lender's memory, while a
//! destroy marks that memory and then looks for borrowers. So one of the two always sees the other.
//!
//! A store that has become unwritable delays neither a cancellation nor a destroy, since those
//! are safe to repeat.

mod course;
mod objects;
mod protocol;
mod reaping;
mod saving;
mod steps;
mod warming;

use std::collections::{BTreeMap, VecDeque};

use crate::engine::{Decision, Engine};
use crate::outcome::{Action, Millis};
use crate::plan::Index;
use crate::record::{History, ObjectEvent, Record, Stop};
use course::Course;
use objects::Slot;
pub use protocol::{
    Changes, Effect, Input, Key, Lifetime, Origin, Remembered, Saved, Seat, Wishes,
};
use saving::Unsaved;
use warming::Warming;

/// One run, as its driver must conduct it. It does no I/O and reads no clock.
pub struct RunMachine {
    record: Record,
    engine: Engine,
    lifetime: Lifetime,
    course: Course,
    /// Why a run that was taken over stops.
    successor: Stop,
    /// Resources that cannot be destroyed are given up.
    abandons: bool,
    /// The objects with the wish to be abandoned.
    given_up: Vec<Key>,
    /// The run is deleted and owes nothing, so its objects may go in any order.
    discharged: bool,
    /// In the order of the plan.
    keys: Vec<Key>,
    /// Boxed, since a map that is filled in order leaves half its room unused.
    slots: BTreeMap<Key, Box<Slot>>,
    /// How many slots are being tidied.
    tidying: usize,
    /// How many services exist, as the engine has it.
    serving: usize,
    unsaved: Unsaved,
    warming: Warming,
    effects: VecDeque<Effect>,
}

impl RunMachine {
    /// Goes on from `record`, adopting the steps that it shows as running. Each object's key is
    /// its index, until the first [`Input::Replan`].
    pub fn new(mut record: Record, lifetime: Lifetime) -> Self {
        let (plan, histories) = (std::mem::take(&mut record.plan), record.histories.split_off(0));
        let seats = histories.into_iter().enumerate().map(|(index, history)| {
            let is_live = history.state.exists() || history.state.running().is_some();
            let memory = if is_live { Remembered::Something } else { Remembered::Nothing };
            let past = (history != Default::default()).then(|| Box::new((history, memory)));
            Seat { key: Key(index), past, wishes: Wishes::default(), is_untidy: false }
        });
        let mut machine = Self {
            engine: record.engine(),
            record,
            lifetime,
            course: Course::Driving,
            successor: Stop::Deleted,
            abandons: false,
            given_up: Vec::new(),
            discharged: false,
            keys: Vec::new(),
            slots: BTreeMap::new(),
            tidying: 0,
            serving: 0,
            unsaved: Unsaved::default(),
            warming: Warming::default(),
            effects: VecDeque::new(),
        };
        machine.replan(plan, seats.collect());
        machine
    }

    /// For a run of which an earlier driver has found [`Self::is_discharged`].
    #[must_use]
    pub fn discharged(self, discharged: bool) -> Self {
        Self { discharged, ..self }
    }

    /// Takes in one input. An answer to something that was not asked is ignored.
    pub fn handle(&mut self, input: Input, now: Millis) {
        match input {
            _ if self.course == Course::Deposed => {}
            Input::Replan(plan, seats) => self.replan(plan, seats),
            Input::Stop(reason) => self.stop(reason, now),
            Input::TakeOverToDelete { abandon } => self.take_over(Stop::Deleted, abandon),
            Input::TakeOverToReap => self.take_over_to_reap(now),
            Input::Reap => self.reap(self.to_expire(now), now),
            Input::Resave(keys) => self.resave(keys),
            Input::Saved(saved) => self.saved(saved, now),
            Input::Remembered(key) => self.remembered(key),
            Input::Launched(key, handle) => self.launched(key, handle, now),
            Input::Ready(key) => self.ready(key),
            Input::Renewed(key) | Input::Recalled(key) => self.cleared(key),
            Input::Ended(key, outcome, private) => self.ended(key, *outcome, private, now),
            Input::Tidied(key) => self.tidied(key),
            Input::Swept => self.swept(),
            Input::Closed(closed) => self.closed(closed, now),
            Input::Deposed => self.depose(now),
        }
    }

    /// The next thing to do. With none, only a further input can change anything.
    pub fn next_effect(&mut self, now: Millis) -> Option<Effect> {
        while self.effects.is_empty()
            && self.course != Course::Deposed
            && (self.decide(now) || self.save() || self.warm() || self.wind_up(now))
        {}
        self.effects.pop_front()
    }

    /// All that has happened, saved or not.
    pub fn record(&self) -> &Record {
        &self.record
    }

    /// The same, from a machine that is done with.
    pub fn into_record(self) -> Record {
        self.record
    }

    /// For its reasons. It knows of a step's end only once that is saved.
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// The objects' keys, in the order of the plan.
    pub fn keys(&self) -> &[Key] {
        &self.keys
    }

    /// An object's place in the plan, unless it has left that.
    pub fn index(&self, key: Key) -> Option<Index> {
        self.slots.get(&key)?.index
    }

    /// An object's past, unless it has left the plan.
    pub fn history(&self, key: Key) -> Option<&History> {
        self.record.histories.get(self.index(key)?)
    }

    /// Whether objects may yet be added that depend on those there are.
    pub fn is_endless(&self) -> bool {
        self.lifetime == Lifetime::Endless
    }

    /// Whether the run is deleted and owes nothing, so that nothing more is done for its objects.
    pub fn is_discharged(&self) -> bool {
        self.discharged
    }

    /// Carries out one of the engine's decisions, if there is one.
    fn decide(&mut self, now: Millis) -> bool {
        if self.course != Course::Driving || self.discharged || self.unsaved.delays_decisions() {
            return false;
        }
        let Some(decision) = self.engine.decide() else { return false };
        match decision {
            Decision::Start(index, Action::Destroy)
                if self.record.plan.object(index).loan.is_some() =>
            {
                self.note(index, ObjectEvent::Returned { at: now });
                self.inform_engine(index);
            }
            Decision::Start(index, Action::Destroy) if self.wishes(index).abandoned => {
                self.abandon(index, now);
            }
            Decision::Start(index, Action::Diagnose) => {
                self.note(index, ObjectEvent::Covered { failures: self.engine.failures(index) });
                self.intend(index, Action::Diagnose, now);
            }
            Decision::Start(index, Action::Create) => {
                if let Some(lifespan) = self.record.lifespan(index) {
                    self.note(index, ObjectEvent::Expires { then: lifespan.after(now) });
                }
                self.intend(index, Action::Create, now);
            }
            Decision::Start(index, action) => self.intend(index, action, now),
            Decision::Settle(index, verdict) => {
                self.note(index, ObjectEvent::Settled { at: now, verdict });
                self.inform_engine(index);
            }
            Decision::Cancel(index, reason) => self.cancel(self.keys[index], reason),
        }
        true
    }

    /// The one way to give up a debt. Its memory goes by the same rule as that of a paid one.
    fn abandon(&mut self, index: Index, now: Millis) {
        self.note(index, ObjectEvent::Abandoned { at: now });
        self.inform_engine(index);
    }
}
