//! How objects hear of each other.
//!
//! Each object raises signals, and counts those of its neighbours. A rule then looks at one object
//! and its counts, never at the graph, which keeps a run's cost linear in the size of its plan.

use std::sync::Arc;

use super::Engine;
use crate::plan::Index;
use crate::sparse::{Emptiable, Sparse};

#[derive(Clone, Copy)]
pub(super) enum Signal {
    /// A test that passed, or a resource for which every test that it waits on has passed.
    Cleared,
    /// A resource that tests can use now. Tests always raise it.
    Usable,
    /// It will not pass or be created.
    Doomed,
    /// A test that has yet to finish, or a resource that exists or that one of these needs.
    Needed,
    /// A running test or an existing resource.
    Present,
    /// A test or lasting resource that holds a claim, or a resource under one.
    Claimed,
    /// A test with a bad verdict, or a resource that one needed.
    Blamed,
    /// A resource that this run will not destroy.
    Kept,
    /// A resource that must make way, or that stands on one.
    Displaced,
    /// Claiming it would destroy something that exists.
    Contested,
    /// Something that it, or what it stands on, conflicts with is needed.
    Rivalled,
    /// A resource that is being destroyed. Only its pools hear of it.
    Leaving,
    /// Creating it would shut a needed resource out for good.
    Exclusive,
}

use Signal::*;

const COUNT: usize = Exclusive as usize + 1;
const TO_DEPENDENTS: [Signal; 7] =
    [Cleared, Usable, Doomed, Displaced, Contested, Rivalled, Exclusive];
const TO_DEPENDENCIES: [Signal; 5] = [Needed, Present, Claimed, Blamed, Kept];
const TO_CONFLICTS: [Signal; 4] = [Needed, Present, Claimed, Kept];

#[derive(Clone, Copy, Default)]
pub(super) struct Signals([bool; COUNT]);

impl Signals {
    pub fn of<const N: usize>(levels: [(Signal, bool); N]) -> Self {
        let mut signals = Self::default();
        for (signal, raised) in levels {
            signals.0[signal as usize] = raised;
        }
        signals
    }

    pub fn has(self, signal: Signal) -> bool {
        self.0[signal as usize]
    }
}

/// How many neighbours of one sort raise each signal.
#[derive(Default)]
pub(super) struct Counts([u32; COUNT]);

impl Emptiable for Counts {
    fn empty() -> &'static Self {
        &Self([0; COUNT])
    }

    fn is_empty(&self) -> bool {
        self.0 == Self::empty().0
    }
}

impl Counts {
    pub fn count(&self, signal: Signal) -> usize {
        self.0[signal as usize] as usize
    }

    pub fn any(&self, signal: Signal) -> bool {
        self.count(signal) > 0
    }
}

#[derive(Default)]
pub(super) struct Heard {
    pub dependencies: Sparse<Counts>,
    pub dependents: Sparse<Counts>,
    pub conflicts: Sparse<Counts>,
}

impl Engine {
    pub(super) fn broadcast(&mut self, index: Index, now: Signals) {
        type Ear = fn(&mut Heard) -> &mut Counts;

        let before = std::mem::replace(&mut self.nodes[index].signals, now);
        if now.has(Claimed) && !before.has(Claimed) {
            self.nodes[index].claimed_at = self.claims;
        }
        self.recount(index, before, now);
        let plan = Arc::clone(&self.plan);
        let links = plan.links(index);
        let routes: [(&[Signal], &[Index], Ear); 3] = [
            (&TO_DEPENDENTS, &links.dependents, |heard| &mut heard.dependencies),
            (&TO_DEPENDENCIES, &links.dependencies, |heard| &mut heard.dependents),
            (&TO_CONFLICTS, &links.conflicts, |heard| &mut heard.conflicts),
        ];
        for (signals, neighbours, ear) in routes {
            for &signal in signals.iter().filter(|&&it| now.has(it) != before.has(it)) {
                for &neighbour in neighbours {
                    let count = &mut ear(&mut self.nodes[neighbour].heard).0[signal as usize];
                    *count = if now.has(signal) { *count + 1 } else { *count - 1 };
                    self.mark_stale(neighbour);
                }
            }
        }
    }
}
