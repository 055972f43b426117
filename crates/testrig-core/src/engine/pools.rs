//! Locks and `maxParallel`: sets of objects of which only so many may be present.
//!
//! A test or a create that finds its pool full is parked until there is room. Resources outlast
//! the step that made them, so for those that is not enough. A claim is granted only if all the
//! claimed and kept members fit, and it then displaces members that nobody has claimed.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Engine;
use super::rules::Move;
use super::signals::Signal::*;
use super::signals::Signals;
use crate::plan::Index;

#[derive(Default)]
pub(super) struct Pool {
    counts: Counts,
    parked: BTreeSet<(Move, Index)>,
}

/// How many of a pool's members are each of these.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Counts {
    present: usize,
    /// Present and not being destroyed, or claimed.
    wanting_room: usize,
    /// Claimed or kept.
    reserved: usize,
    kept: usize,
}

impl Counts {
    fn of(member: Signals) -> Self {
        let has = |signal| member.has(signal);
        Self {
            present: has(Present).into(),
            wanting_room: (has(Present) && !has(Leaving) || has(Claimed)).into(),
            reserved: (has(Claimed) || has(Kept)).into(),
            kept: has(Kept).into(),
        }
    }

    fn replace(&mut self, before: Self, now: Self) {
        self.present = self.present + now.present - before.present;
        self.wanting_room = self.wanting_room + now.wanting_room - before.wanting_room;
        self.reserved = self.reserved + now.reserved - before.reserved;
        self.kept = self.kept + now.kept - before.kept;
    }
}

impl Engine {
    /// Counts a member's new signals in its pools.
    pub(super) fn recount(&mut self, index: Index, before: Signals, now: Signals) {
        let (before, now, plan) = (Counts::of(before), Counts::of(now), Arc::clone(&self.plan));
        for &place in plan.bounds().containing(index).iter().filter(|_| before != now) {
            self.pools[place].counts.replace(before, now);
            if plan.object(index).is_test() {
                self.opened.insert(place);
            } else if before.kept != now.kept {
                // The claims that were granted may no longer all fit.
                self.nodes.iter_mut().for_each(|node| node.claims = false);
                self.mark_all_stale();
            } else {
                let parked = Vec::from_iter(self.pools[place].parked.iter().map(|it| it.1));
                let concerned = plan.bounds().all[place].members.iter().copied().chain(parked);
                concerned.for_each(|it| self.mark_stale(it));
            }
        }
    }

    /// Takes the move out of the queue if a pool has no room for it.
    pub(super) fn park(&mut self, index: Index, next: Move) -> bool {
        let is_reserved = |it: Index| Counts::of(self.nodes[it].signals).reserved > 0;
        let full = match next {
            Move::Begin { .. } => self.full_pool(index),
            Move::Claim { .. } | Move::LastResortClaim { .. } => {
                let reserved = |place: usize| self.pools[place].counts.reserved;
                self.plan.bounds().exceeded_by(index, reserved, is_reserved)
            }
            _ => None,
        };
        let Some(place) = full else { return false };
        self.moves.remove(&(next, index));
        self.pools[place].parked.insert((next, index));
        self.nodes[index].parked = Some(place);
        true
    }

    /// Queues one parked test of each pool with room. Queueing all would take quadratic time.
    pub(super) fn unpark(&mut self) {
        for place in std::mem::take(&mut self.opened) {
            let first = (!self.is_full(place)).then(|| self.pools[place].parked.pop_first());
            if let Some((next, index)) = first.flatten() {
                self.nodes[index].parked = None;
                self.moves.insert((next, index));
                // Another pool may hold it up, and the next one then gets its turn.
                self.opened.insert(place);
            }
        }
    }

    pub(super) fn leave_pool(&mut self, index: Index, previous: Move) {
        if let Some(place) = self.nodes[index].parked.take() {
            self.pools[place].parked.remove(&(previous, index));
        }
    }

    fn is_full(&self, place: usize) -> bool {
        self.pools[place].counts.present >= self.plan.bounds().all[place].limit
    }

    /// One of the object's own pools that has no room for another.
    pub(super) fn full_pool(&self, index: Index) -> Option<usize> {
        self.plan.bounds().containing(index).iter().copied().find(|&place| self.is_full(place))
    }

    /// Whether a member of one of the resource's pools must go, for a claimed one to be created.
    pub(super) fn is_crowded(&self, index: Index) -> bool {
        let bounds = self.plan.bounds();
        let is_over = |&it: &usize| self.pools[it].counts.wanting_room > bounds.all[it].limit;
        bounds.containing(index).iter().any(is_over)
    }

    /// A pool whose kept members leave no room for all that the object needs.
    pub(super) fn pool_closed_to(&self, index: Index) -> Option<usize> {
        let is_kept = |it: Index| self.nodes[it].signals.has(Kept);
        self.plan.bounds().exceeded_by(index, |place| self.pools[place].counts.kept, is_kept)
    }
}
