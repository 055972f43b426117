//! Which of the steps that could start goes first: that with the longest path still ahead of it.

use std::cmp::Reverse;

use crate::plan::Plan;

/// The lowest goes first.
pub(super) type Urgency = Reverse<u64>;

/// One for each object. A test that has no usual duration counts as a middling one, so without
/// any the path is the graph's depth.
///
/// A create is as urgent as the tests that wait for it, and no more. Otherwise all resources would
/// be made before the first is used.
pub(super) fn of(plan: &Plan) -> Vec<Urgency> {
    let mut known = Vec::from_iter(plan.objects().iter().filter_map(|object| object.usual_ms));
    known.sort_unstable();
    let middling = known.get(known.len() / 2).copied().unwrap_or(1);
    let mut ahead = vec![0; plan.objects().len()];
    for &index in plan.order().iter().rev() {
        let object = plan.object(index);
        let own = if object.is_test() { object.usual_ms.unwrap_or(middling).max(1) } else { 0 };
        let after = plan.links(index).dependents.iter().map(|&it| ahead[it]).max();
        ahead[index] = own.saturating_add(after.unwrap_or(0));
    }
    ahead.into_iter().map(Reverse).collect()
}
