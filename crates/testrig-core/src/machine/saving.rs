//! Which changes the store has, and which it has yet to get.

use std::collections::BTreeSet;

use super::{Changes, Effect, Key, RunMachine, Saved};
use crate::outcome::{Action, Millis};
use crate::plan::Index;
use crate::record::{Event, ObjectEvent, RunEvent, Stop};

/// What is saved as a whole.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    Object(Key),
    Run,
}

#[derive(Default)]
pub(super) struct Unsaved {
    events: Vec<Event>,
    durably: bool,
    /// The parts that have changed since the store last took them.
    changed: BTreeSet<Part>,
    /// Those for the next save.
    due: BTreeSet<Part>,
    /// Those of the save under way that have not changed again.
    sent: Option<BTreeSet<Part>>,
    refused: BTreeSet<Part>,
    /// Why the last save failed as a whole, if it did.
    failure: Option<String>,
}

impl Unsaved {
    pub fn is_saved(&self, key: Key) -> bool {
        !self.changed.contains(&Part::Object(key))
    }

    pub fn is_unwritable(&self) -> bool {
        self.failure.is_some()
    }

    pub fn failure(&self) -> Option<&str> {
        self.failure.as_deref()
    }

    pub fn delays_decisions(&self) -> bool {
        self.changed.contains(&Part::Run) && !self.is_unwritable()
    }

    /// Whether the store has all that it is going to take.
    pub fn is_settled(&self) -> bool {
        self.sent.is_none()
            && self.due.is_empty()
            && (self.refused.is_empty() || self.is_unwritable())
    }

    pub fn add(&mut self, key: Key, is_due: bool) {
        self.change(Part::Object(key), is_due);
    }

    /// Has the object saved, without making anything wait for that.
    pub fn touch(&mut self, key: Key) {
        self.due.insert(Part::Object(key));
    }

    pub fn remove(&mut self, key: Key) {
        for parts in [&mut self.changed, &mut self.due, &mut self.refused] {
            parts.remove(&Part::Object(key));
        }
        self.sent.as_mut().map(|sent| sent.remove(&Part::Object(key)));
    }

    fn change(&mut self, part: Part, is_due: bool) {
        self.changed.insert(part);
        let was_sent = self.sent.as_mut().is_some_and(|sent| sent.remove(&part));
        self.due.extend((is_due || was_sent).then_some(part));
    }
}

impl RunMachine {
    /// Adds an event to an object's history.
    pub(super) fn note(&mut self, index: Index, event: ObjectEvent) {
        let (key, object) = (self.keys[index], self.record.plan.object(index));
        self.record.histories[index].apply(&event, object.retries());
        self.unsaved.durably |= match &event {
            ObjectEvent::Started { action, .. } => *action == Action::Create,
            ObjectEvent::Finished { .. }
            | ObjectEvent::Abandoned { .. }
            | ObjectEvent::Expired { .. } => !object.is_test(),
            _ => false,
        };
        self.unsaved.add(key, !matches!(event, ObjectEvent::Started { action: Action::Test, .. }));
        self.unsaved.events.push(event.clone().of(&object.name));
        self.effects.push_back(Effect::Show(key, event));
    }

    /// Adds an event of the run as a whole.
    pub(super) fn note_of_run(&mut self, event: RunEvent) {
        self.record.apply(&event.clone().into());
        self.unsaved.durably |= matches!(event, RunEvent::Ended { .. });
        self.unsaved.change(Part::Run, true);
        self.unsaved.events.push(event.clone().into());
        self.effects.push_back(Effect::ShowOfRun(event));
    }

    /// Asks for a save, if one is due.
    pub(super) fn save(&mut self) -> bool {
        let unsaved = &mut self.unsaved;
        if unsaved.sent.is_some() || unsaved.due.is_empty() && unsaved.events.is_empty() {
            return false;
        }
        if unsaved.is_unwritable() {
            unsaved.due.append(&mut unsaved.refused);
            unsaved.durably = true;
        }
        let parts = std::mem::take(&mut unsaved.due);
        let objects = parts.iter().filter_map(|part| match part {
            Part::Object(key) => Some(*key),
            Part::Run => None,
        });
        self.effects.push_back(Effect::Save(Changes {
            events: std::mem::take(&mut unsaved.events),
            objects: objects.collect(),
            run: parts.contains(&Part::Run),
            durably: std::mem::take(&mut unsaved.durably),
        }));
        unsaved.sent = Some(parts);
        true
    }

    pub(super) fn resave(&mut self, keys: Vec<Key>) {
        let known = Vec::from_iter(keys.into_iter().filter(|&key| self.index(key).is_some()));
        self.unsaved.due.extend(known.into_iter().map(Part::Object));
        self.unsaved.due.append(&mut self.unsaved.refused);
    }

    pub(super) fn saved(&mut self, saved: Saved, now: Millis) {
        let Some(sent) = self.unsaved.sent.take() else { return };
        let (refused, failure) = match saved {
            Saved::Except { objects, run } => {
                let objects = objects.into_iter().map(Part::Object);
                (objects.chain(run.then_some(Part::Run)).collect(), None)
            }
            Saved::Unwritable(cause) => (sent.clone(), Some(cause)),
        };
        for part in &sent {
            if refused.contains(part) {
                self.unsaved.refused.insert(*part);
            } else {
                self.unsaved.refused.remove(part);
                self.unsaved.changed.remove(part);
            }
        }
        self.unsaved.failure.clone_from(&failure);
        // Without a record no new debt can be trusted to survive.
        failure.into_iter().for_each(|cause| self.stop(Stop::Broken(cause), now));
        for part in sent {
            match part {
                Part::Object(key) => self.advance(key),
                Part::Run if refused.contains(&part) => {}
                Part::Run => self.discharge(),
            }
        }
    }
}
