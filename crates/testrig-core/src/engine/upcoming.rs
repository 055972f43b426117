//! The first steps of objects that are still to come, in the order in which they are expected.

use std::collections::BTreeSet;

use super::Engine;
use super::signals::Signal::Needed;
use super::urgency::Urgency;
use crate::plan::{Index, Plan};
use crate::state::Phase;

/// It stays empty, and costs nothing, in a run without warm pods.
#[derive(Default)]
pub(super) struct Upcoming {
    expected: Vec<Index>,
    /// Each object's place in that.
    places: Vec<usize>,
    due: BTreeSet<usize>,
}

impl Upcoming {
    /// No object is more urgent than what it depends on, so dependencies stay first.
    pub fn new(plan: &Plan, urgency: impl Fn(Index) -> Urgency) -> Self {
        let mut expected = plan.order().to_vec();
        expected.sort_by_key(|&index| (plan.object(index).stage, urgency(index)));
        let mut places = vec![0; expected.len()];
        expected.iter().enumerate().for_each(|(place, &index)| places[index] = place);
        Self { expected, places, due: BTreeSet::new() }
    }
}

impl Engine {
    /// Those whose first attempt or create is going to start, unless something fails before.
    pub fn upcoming(&mut self) -> impl Iterator<Item = Index> {
        self.refresh();
        self.upcoming.due.iter().map(|&place| self.upcoming.expected[place])
    }

    /// Whether [`Engine::upcoming`] has the object.
    pub fn is_upcoming(&mut self, index: Index) -> bool {
        self.refresh();
        self.upcoming.places.get(index).is_some_and(|place| self.upcoming.due.contains(place))
    }

    pub(super) fn update_upcoming(&mut self, index: Index) {
        let Some(&place) = self.upcoming.places.get(index) else { return };
        let (node, object) = (&self.nodes[index], self.plan.object(index));
        let is_due = (node.state.phase, node.state.attempts) == (Phase::Waiting, 0)
            && node.signals.has(Needed)
            && node.cause.is_none()
            && !node.barred
            && !node.deleted
            && self.stopped.is_none()
            && object.preset.is_none()
            && object.loan.is_none();
        match is_due {
            true => self.upcoming.due.insert(place),
            false => self.upcoming.due.remove(&place),
        };
    }
}
