//! The run as a whole: how it is stopped, taken over and ended.

use super::steps::Stage;
use super::{Effect, Lifetime, Origin, RunMachine};
use crate::outcome::Millis;
use crate::record::{RunEvent, Stop};

const TAKEN_OVER: &str = "the run was taken over by another driver, which answers for it now";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Course {
    /// The steps of a dead driver are being stopped, so that the run can be deleted or reaped.
    Collecting,
    Sweeping(Request),
    /// The only course in which the engine decides.
    Driving,
    Closing(Request),
    Deposed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Request {
    Due,
    Made,
}

impl RunMachine {
    /// Whether the machine has done all that it ever will.
    pub fn is_over(&self) -> bool {
        let is_done = match self.lifetime {
            Lifetime::UntilEnded => self.record.at_rest && self.is_quiet(),
            Lifetime::WhileStored | Lifetime::Endless => self.slots.is_empty(),
        };
        self.course == Course::Deposed || self.course == Course::Driving && is_done
    }

    /// Whether the run's leftovers are being removed. Meanwhile it cannot be stopped or deleted.
    pub fn is_closing(&self) -> bool {
        matches!(self.course, Course::Closing(_))
    }

    /// Whether another driver has taken the run over.
    pub fn is_deposed(&self) -> bool {
        self.course == Course::Deposed
    }

    /// Whether the last save failed for good, so that the store is behind the record.
    pub fn is_unwritable(&self) -> bool {
        self.unsaved.is_unwritable()
    }

    pub(super) fn stop(&mut self, reason: Stop, now: Millis) {
        let is_deletion = reason == Stop::Deleted;
        let is_late = self.record.stop.is_some() || self.record.ended.is_some();
        // Lost evidence is found while closing, and must still count.
        let is_moot = self.is_closing() && !matches!(reason, Stop::Broken(_));
        if self.is_endless() || is_moot || is_late && !is_deletion {
            return;
        }
        for (key, slot) in self.slots.iter_mut().filter(|_| is_deletion) {
            let Some(state) = slot.index.map(|it| self.record.histories[it].state) else {
                continue;
            };
            slot.known = slot.known.at_deletion();
            if state != state.at_deletion() {
                self.unsaved.add(*key, true);
            }
        }
        self.note_of_run(RunEvent::Stopped { at: now, reason });
        self.rebuild_engine();
    }

    pub(super) fn take_over(&mut self, reason: Stop, abandon: bool) {
        (self.course, self.abandons, self.successor) = (Course::Collecting, abandon, reason);
        for key in self.keys.clone() {
            let Some(slot) = self.slots.get_mut(&key) else { continue };
            if slot.stage == Stage::Intended(Origin::Adopted) {
                slot.stage = Stage::Intended(Origin::Orphaned);
            }
            self.cancel(key, self.successor.verdict().message);
        }
    }

    pub(super) fn depose(&mut self, now: Millis) {
        self.effects.clear();
        self.note_of_run(RunEvent::Stopped { at: now, reason: Stop::Broken(TAKEN_OVER.into()) });
        self.course = Course::Deposed;
    }

    /// Nothing runs, and nothing is being saved or removed.
    fn is_quiet(&self) -> bool {
        self.engine.running() == 0
            && self.tidying == 0
            && self.slots.len() == self.keys.len()
            && self.unsaved.is_settled()
    }

    /// Takes the run one move towards its end, if nothing else is left to do.
    pub(super) fn wind_up(&mut self, now: Millis) -> bool {
        if self.abandon_stuck(now) {
            return true;
        }
        let is_gone = self.lifetime == Lifetime::WhileStored && self.keys.is_empty();
        if !self.is_quiet() || self.is_endless() || is_gone {
            return false;
        }
        // Steps whose ends are not saved are the only evidence that a later driver would have.
        let failure = self.unsaved.failure().map(String::from);
        match (self.course, failure) {
            (Course::Collecting, _) => {
                self.stop(self.successor.clone(), now);
                if !self.record.deleted {
                    self.reap(self.record.expired(now, false), now);
                }
                self.course = Course::Sweeping(Request::Due);
            }
            (Course::Sweeping(Request::Due), Some(_)) => self.course = Course::Driving,
            (Course::Sweeping(Request::Due), None) => {
                self.course = Course::Sweeping(Request::Made);
                self.effects.push_back(Effect::Sweep);
            }
            (Course::Driving, _) if !self.record.at_rest => {
                self.course = Course::Closing(Request::Due);
                self.advance_all();
            }
            (Course::Closing(Request::Due), failure) => {
                self.course = Course::Closing(Request::Made);
                match failure {
                    Some(cause) => self.closed(Err(cause), now),
                    None => self.effects.push_back(Effect::Close),
                }
            }
            _ => return false,
        }
        true
    }

    /// Gives up the resources that the engine has stopped trying to destroy, where that is wished.
    fn abandon_stuck(&mut self, now: Millis) -> bool {
        if self.course != Course::Driving {
            return false;
        }
        let mut lost = Vec::from_iter(self.given_up.iter().filter_map(|&key| self.index(key)));
        if self.abandons && self.is_quiet() {
            lost = self.record.plan.indices().collect();
        }
        lost.retain(|&index| {
            let state = self.record.histories[index].state;
            state.is_stuck() && state.running().is_none()
        });
        lost.iter().for_each(|&index| self.abandon(index, now));
        !lost.is_empty()
    }

    pub(super) fn swept(&mut self) {
        if self.course == Course::Sweeping(Request::Made) {
            self.course = Course::Driving;
        }
    }

    pub(super) fn closed(&mut self, closed: Result<Vec<String>, String>, now: Millis) {
        if self.course == Course::Closing(Request::Made) {
            let leftover = closed.as_ref().err().cloned();
            self.note_of_run(RunEvent::Ended {
                at: now,
                kept: closed.unwrap_or_default(),
                leftover,
            });
            self.course = Course::Driving;
        }
    }

    /// Called once the run's own state is saved: only then may its last memories go.
    pub(super) fn discharge(&mut self) {
        if !self.discharged && self.record.is_paid_off() {
            self.discharged = true;
            self.keys.iter().for_each(|&key| self.unsaved.touch(key));
            self.advance_all();
        }
    }
}
