//! The machine's objects: their coming and going, and when their leftovers are removed.

use std::sync::Arc;

use super::course::Course;
use super::steps::Stage;
use super::{Effect, Key, Origin, Remembered, RunMachine, Seat, Wishes};
use crate::outcome::Action;
use crate::plan::{Index, Plan};
use crate::record::{History, ObjectEvent};
use crate::state::{Phase, State};

/// What the machine knows of one object, beyond its history.
pub(super) struct Slot {
    /// Absent once it has left the plan.
    pub index: Option<Index>,
    pub wishes: Wishes,
    /// Its state as the engine has it.
    pub known: State,
    pub stage: Stage,
    /// Why its step is to end.
    pub cancel: Option<String>,
    pub memory: Remembered,
    /// Ended steps have left something to remove.
    pub unreleased: bool,
    pub is_tidying: bool,
}

impl RunMachine {
    pub(super) fn replan(&mut self, plan: Arc<Plan>, seats: Vec<Seat>) {
        let mut earlier = std::mem::take(&mut self.record.histories);
        let mut departed = std::mem::take(&mut self.keys);
        self.given_up = seats.iter().filter(|it| it.wishes.abandoned).map(|it| it.key).collect();
        let mut histories = Vec::with_capacity(seats.len());
        for (index, Seat { key, past, wishes, is_untidy }) in seats.into_iter().enumerate() {
            let (history, memory) =
                past.map_or((History::default(), Remembered::Nothing), |it| *it);
            let slot =
                self.slots.entry(key).or_insert_with(|| Slot::new(history.state, memory).into());
            histories.push(match slot.index.replace(index) {
                Some(before) => std::mem::take(&mut earlier[before]),
                None => {
                    // Saving it first makes a late write of the earlier driver fail.
                    if history.state.exists() || history.state.running().is_some() {
                        self.unsaved.add(key, true);
                    }
                    history
                }
            });
            slot.unreleased |= is_untidy;
            if std::mem::replace(&mut slot.wishes, wishes) != wishes {
                self.unsaved.touch(key);
            }
            self.keys.push(key);
        }
        (self.record.plan, self.record.histories) = (plan, histories);
        departed.retain(|&key| self.index(key).is_none_or(|at| self.keys.get(at) != Some(&key)));
        for &key in &departed {
            self.slots.entry(key).and_modify(|slot| slot.index = None);
            self.unsaved.remove(key);
        }
        self.rebuild_engine();
        self.extend();
        if self.is_endless() {
            self.forget_departed_failures();
        }
        for key in departed {
            self.cancel(key, "Cancelled: it was deleted".into());
        }
        self.advance_all();
    }

    /// A failed test that is deleted and applied again can fail again, and so calls for a diagnose.
    fn forget_departed_failures(&mut self) {
        for index in self.record.plan.indices() {
            let failures = self.engine.failures(index);
            if self.engine.state(index).diagnosed > failures {
                self.note(index, ObjectEvent::Covered { failures });
            }
        }
    }

    pub(super) fn rebuild_engine(&mut self) {
        let slots = || self.keys.iter().map(|key| &self.slots[key]);
        let mut options = self.record.header.options.clone();
        // `kubectl delete` cannot be told of a failure, so the destroy goes on being tried.
        if self.is_endless() || slots().any(|slot| slot.wishes.deleted) {
            options.destroy_tries = u32::MAX;
        }
        let mut engine = self.record.engine_with(options, slots().map(|slot| slot.known));
        for (index, slot) in slots().enumerate() {
            if slot.wishes.deleted {
                engine.delete(index);
            }
            // What exists no longer needs the tests that it was made from.
            if slot.wishes.barred && !slot.known.exists() {
                engine.bar(index);
            }
        }
        let objects = self.record.plan.objects().iter().zip(slots());
        self.serving =
            objects.filter(|(it, slot)| it.service().is_some() && slot.known.exists()).count();
        self.engine = engine;
    }

    pub(super) fn inform_engine(&mut self, index: Index) {
        let state = self.record.histories[index].state;
        let Some(slot) = self.slots.get_mut(&self.keys[index]) else { return };
        let before = std::mem::replace(&mut slot.known, state);
        if before == state {
            return;
        } else if self.record.plan.object(index).service().is_some() {
            self.serving =
                self.serving + usize::from(state.exists()) - usize::from(before.exists());
        }
        self.engine.update(index, state);
        // A deleted resource may have been waiting for this one to get off it.
        for &below in &self.record.plan.links(index).dependencies {
            if self.wishes(below).deleted {
                self.unsaved.touch(self.keys[below]);
            }
        }
    }

    pub(super) fn wishes(&self, index: Index) -> Wishes {
        self.slots[&self.keys[index]].wishes
    }

    pub(super) fn advance_all(&mut self) {
        self.keys.clone().into_iter().for_each(|key| self.advance(key));
    }

    /// Does for an object whatever it no longer has to wait for.
    pub(super) fn advance(&mut self, key: Key) {
        let Some(slot) = self.slots.get(&key) else { return };
        let Some(index) = slot.index else {
            if !slot.stage.is_attended() && !slot.is_tidying {
                let release = slot.unreleased || slot.stage != Stage::Idle;
                self.slots.remove(&key);
                self.effects.push_back(Effect::Dismiss { key, release });
            }
            return;
        };
        let state = self.record.histories[index].state;
        if slot.wishes.abandoned && state.phase == Phase::Destroying && slot.cancel.is_none() {
            return self.cancel(key, "It was abandoned".into());
        }
        if self.unsaved.is_saved(key) || self.unsaved.is_unwritable() {
            self.inform_engine(index);
        }
        self.tidy(key);
        self.advance_step(key, state.running().map_or(Action::Test, |(action, _)| action));
    }

    fn tidy(&mut self, key: Key) {
        let forget = self.must_forget(key);
        let Some(slot) = self.slots.get_mut(&key) else { return };
        if self.unsaved.is_saved(key) && !slot.is_tidying && (slot.unreleased || forget) {
            let release = std::mem::take(&mut slot.unreleased);
            slot.memory = if forget { Remembered::Nothing } else { slot.memory };
            (slot.is_tidying, self.tidying) = (true, self.tidying + 1);
            self.effects.push_back(Effect::Tidy { key, release, forget });
        }
    }

    pub(super) fn tidied(&mut self, key: Key) {
        let Some(slot) = self.slots.get_mut(&key).filter(|slot| slot.is_tidying) else { return };
        (slot.is_tidying, self.tidying) = (false, self.tidying - 1);
        if slot.index.is_some() {
            self.unsaved.touch(key);
        }
        self.advance(key);
    }

    /// The one rule for memories: each is kept for as long as a later driver could need it.
    fn must_forget(&self, key: Key) -> bool {
        let Some((slot, index)) = self.slots.get(&key).zip(self.index(key)) else { return false };
        let state = self.record.histories[index].state;
        let is_over = self.record.at_rest || matches!(self.course, Course::Closing(_));
        match slot.memory {
            Remembered::Nothing => false,
            _ if self.discharged => true,
            _ if !self.record.plan.object(index).is_test() => !state.exists(),
            // A service may yet print a test's secret.
            _ if self.serving > 0 => false,
            memory => state.phase == Phase::Finished && (memory != Remembered::Outputs || is_over),
        }
    }

    /// Whether anything of the object is being removed, or is about to be.
    pub fn is_untidy(&self, key: Key) -> bool {
        self.slots.get(&key).is_some_and(|it| it.unreleased || it.is_tidying)
            || self.must_forget(key)
    }

    /// Whether the vault may have a memory of the object.
    pub fn remembers(&self, key: Key) -> bool {
        self.slots.get(&key).is_some_and(|slot| slot.memory != Remembered::Nothing)
    }

    pub(super) fn remembered(&mut self, key: Key) {
        if let Some(slot) = self.slots.get_mut(&key) {
            slot.memory = Remembered::Something;
        }
    }
}

impl Slot {
    fn new(known: State, memory: Remembered) -> Self {
        Self {
            index: None,
            wishes: Wishes::default(),
            known,
            stage: known.running().map_or(Stage::Idle, |_| Stage::Intended(Origin::Adopted)),
            cancel: None,
            memory,
            unreleased: false,
            is_tidying: false,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::machine::{Input, Lifetime};
    use crate::object::{Object, Spec};
    use crate::record::Record;

    #[test]
    fn a_test_is_remembered_for_as_long_as_a_service_exists() {
        let service = json!({"service": {}, "agent": {"script": "serve"}});
        let objects = vec![
            Object::new("t".to_owned(), Spec::Test(Default::default())),
            Object::new("web".to_owned(), Spec::Resource(serde_json::from_value(service).unwrap())),
        ];
        let plan = Arc::new(Plan::new(objects).0);
        for (of_service, is_forgotten) in [(Phase::Standing, false), (Phase::Abandoned, true)] {
            let seats = [Phase::Finished, of_service].into_iter().enumerate().map(|(at, phase)| {
                let history =
                    History { state: State { phase, ..State::default() }, ..History::default() };
                let past = Some(Box::new((history, Remembered::Something)));
                Seat { key: Key(at), past, wishes: Wishes::default(), is_untidy: false }
            });
            let empty = Record::new(Default::default(), Arc::default());
            let mut machine = RunMachine::new(empty, Lifetime::Endless);
            machine.handle(Input::Replan(plan.clone(), seats.collect()), 0);
            assert_eq!(machine.is_untidy(Key(0)), is_forgotten, "{of_service:?}");
        }
    }
}
