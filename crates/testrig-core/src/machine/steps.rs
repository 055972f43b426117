//! One step's way from its intent to its outcome.

use super::{Effect, Key, Lifetime, Origin, Remembered, RunMachine};
use crate::outcome::{Action, Millis};
use crate::plan::Index;
use crate::record::{ObjectEvent, Outcome};

/// A run that is kept in objects keeps this many steps of each.
const STORED_STEPS: usize = 32;

/// How far an object's current step has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    Idle,
    Intended(Origin),
    Preparing,
    Ready,
    /// Its lease is being renewed, or its loans recalled.
    Clearing,
    Running,
}

impl Stage {
    /// Whether the driver has the step, and will tell of its end.
    pub fn is_attended(self) -> bool {
        !matches!(self, Self::Idle | Self::Intended(_))
    }
}

impl RunMachine {
    pub(super) fn intend(&mut self, index: Index, action: Action, now: Millis) {
        self.note(index, ObjectEvent::Started { at: now, action });
        if self.lifetime != Lifetime::UntilEnded {
            self.record.histories[index].keep_last(STORED_STEPS);
        }
        self.inform_engine(index);
        let key = self.keys[index];
        self.slots.entry(key).and_modify(|slot| slot.stage = Stage::Intended(Origin::Fresh));
        self.advance(key);
    }

    pub(super) fn advance_step(&mut self, key: Key, action: Action) {
        let Some(slot) = self.slots.get_mut(&key) else { return };
        let is_teardown = action == Action::Destroy || slot.cancel.is_some();
        let may_act = self.unsaved.is_saved(key) || self.unsaved.is_unwritable() && is_teardown;
        match slot.stage {
            Stage::Intended(_) if slot.is_tidying => {}
            // Preparing a test makes nothing that needs undoing, so one write can serve for both
            // its intent and its handle.
            Stage::Intended(origin)
                if may_act || (origin, action) == (Origin::Fresh, Action::Test) =>
            {
                slot.stage = Stage::Preparing;
                self.warming.unlaunched.extend((origin == Origin::Fresh).then_some(key));
                self.effects.push_back(Effect::Prepare(key, origin));
                self.effects.extend(slot.cancel.clone().map(|why| Effect::Cancel(key, why)));
            }
            Stage::Ready if may_act && slot.cancel.is_none() => {
                let (stage, effect) = match action {
                    Action::Create => (Stage::Clearing, Effect::Renew(key)),
                    Action::Destroy => (Stage::Clearing, Effect::Recall(key)),
                    _ => (Stage::Running, Effect::Go(key)),
                };
                slot.stage = stage;
                self.effects.push_back(effect);
            }
            _ => {}
        }
    }

    pub(super) fn launched(&mut self, key: Key, handle: String, now: Millis) {
        self.warming.unlaunched.remove(&key);
        let Some(index) = self.index(key) else { return };
        let step = self.record.histories[index].steps.last();
        if step.is_some_and(|it| it.outcome.is_none() && it.handle.as_ref() != Some(&handle)) {
            self.note(index, ObjectEvent::Launched { at: now, handle });
        }
    }

    pub(super) fn ready(&mut self, key: Key) {
        let Some(slot) = self.slots.get_mut(&key) else { return };
        if slot.stage == Stage::Preparing {
            slot.stage = Stage::Ready;
            if !self.unsaved.is_saved(key) {
                self.unsaved.touch(key);
            }
            self.advance(key);
        }
    }

    pub(super) fn cleared(&mut self, key: Key) {
        let Some(slot) = self.slots.get_mut(&key) else { return };
        if slot.stage == Stage::Clearing && slot.cancel.is_none() {
            slot.stage = Stage::Running;
            self.effects.push_back(Effect::Go(key));
        }
    }

    /// The first reason stands. A step that is cancelled before Go never gets it.
    pub(super) fn cancel(&mut self, key: Key, reason: String) {
        let Some(slot) = self.slots.get_mut(&key) else { return };
        if slot.stage != Stage::Idle && slot.cancel.is_none() {
            slot.cancel = Some(reason.clone());
            self.effects.extend(slot.stage.is_attended().then_some(Effect::Cancel(key, reason)));
        }
        self.advance(key);
    }

    pub(super) fn ended(&mut self, key: Key, outcome: Outcome, private: bool, now: Millis) {
        let Some(slot) = self.slots.get_mut(&key).filter(|it| it.stage.is_attended()) else {
            return;
        };
        (slot.stage, slot.cancel, slot.unreleased) = (Stage::Idle, None, true);
        self.warming.unlaunched.remove(&key);
        if private && slot.memory != Remembered::Nothing {
            slot.memory = Remembered::Outputs;
        }
        if let Some(index) = slot.index {
            self.note(index, ObjectEvent::Finished { at: now, outcome });
        }
        self.advance(key);
    }
}
