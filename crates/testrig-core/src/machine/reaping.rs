//! The destruction of what has expired, and of what a dead driver has left.

use super::course::Course;
use super::{Lifetime, RunMachine};
use crate::outcome::Millis;
use crate::plan::Index;
use crate::record::{ObjectEvent, RunEvent, Stop};

impl RunMachine {
    /// What [`super::Input::Reap`] would have destroyed. A run that is still going keeps all that it has.
    pub fn to_expire(&self, now: Millis) -> Vec<Index> {
        let may_reap = self.course == Course::Driving
            && !self.discharged
            && (self.record.at_rest || self.lifetime == Lifetime::Endless);
        if may_reap { self.record.expired(now, !self.record.at_rest) } else { Vec::new() }
    }

    pub(super) fn take_over_to_reap(&mut self, now: Millis) {
        if self.record.at_rest {
            self.note_of_run(RunEvent::Reopened { at: now });
            self.reap(self.record.expired(now, false), now);
        } else {
            self.take_over(Stop::abandoned(), false);
        }
    }

    pub(super) fn reap(&mut self, expired: Vec<Index>, now: Millis) {
        if self.record.at_rest && !expired.is_empty() {
            self.note_of_run(RunEvent::Reopened { at: now });
        }
        for index in expired {
            self.note(index, ObjectEvent::Expired { at: now });
        }
        // One that was made before the run had ended would still start things.
        self.rebuild_engine();
    }

    /// Takes up the times to which users have moved expiries.
    pub(super) fn extend(&mut self) {
        for index in self.record.plan.indices() {
            let state = self.record.histories[index].state;
            if let Some(then) = self.wishes(index).expires
                && state.exists()
                && !state.expired
                && state.expires != Some(then)
            {
                self.note(index, ObjectEvent::Expires { then });
            }
        }
    }
}
