//! What a reaper destroys.

use super::{ObjectEvent, Record, Stop};
use crate::duration::Period;
use crate::manifest::DestructionPolicy;
use crate::outcome::{Millis, Status};
use crate::plan::Index;
use crate::state::Phase;

impl Record {
    /// How long after its create began a resource expires.
    pub(crate) fn lifespan(&self, index: Index) -> Option<Period> {
        let object = self.plan.object(index);
        self.header.expire.or(object.resource()?.expires_after).filter(|_| object.loan.is_none())
    }

    /// The resources that stand although their time is up, but for those that are never destroyed.
    pub fn overdue(&self, now: Millis) -> Vec<Index> {
        let is_overdue = |&index: &Index| {
            let state = self.histories[index].state;
            state.stands()
                && (state.expired || state.expires.is_some_and(|then| then <= now))
                && self.plan.object(index).policy() != DestructionPolicy::Never
        };
        self.plan.indices().filter(is_overdue).collect()
    }

    /// Those of them that can go, and all that stands on those. What is never destroyed pins what
    /// it stands on, and in a run that is `live` so does a test that has yet to finish.
    pub fn expired(&self, now: Millis, live: bool) -> Vec<Index> {
        let (plan, overdue) = (&self.plan, self.overdue(now));
        if overdue.is_empty() {
            return overdue;
        }
        let mut pinned = vec![false; self.histories.len()];
        for &index in plan.order().iter().rev() {
            let (object, state) = (plan.object(index), self.histories[index].state);
            pinned[index] = match object.is_test() {
                true => live && state.phase != Phase::Finished,
                false => {
                    state.exists() && object.policy() == DestructionPolicy::Never
                        || state.phase == Phase::Creating
                        || plan.links(index).dependents.iter().any(|&it| pinned[it])
                }
            };
        }
        let mut goes = vec![false; pinned.len()];
        overdue.into_iter().for_each(|index| goes[index] = true);
        for &index in plan.order() {
            let is_due = goes[index] || plan.links(index).dependencies.iter().any(|&it| goes[it]);
            goes[index] = is_due && !pinned[index] && self.histories[index].state.stands();
        }
        plan.indices().filter(|&index| goes[index]).collect()
    }

    /// What reaping would destroy of a run that has no driver: what has expired, and what the
    /// driver would have destroyed if it had lived to see its steps cancelled.
    pub fn to_reap(&self, now: Millis) -> Vec<Index> {
        let mut record = self.clone();
        if !record.at_rest {
            record.stop.get_or_insert_with(Stop::abandoned);
            for (object, history) in self.plan.objects().iter().zip(&mut record.histories) {
                history.state = match history.state.phase {
                    Phase::Finished => history.state,
                    _ if object.is_test() => history.state.settled(Status::Other),
                    _ => history.state.finished(Status::Other, 0),
                };
            }
        }
        for index in record.expired(now, false) {
            record.histories[index].apply(&ObjectEvent::Expired { at: now }, 0);
        }
        record.existing().into_iter().filter(|(_, kept)| kept.is_none()).map(|it| it.0).collect()
    }
}
