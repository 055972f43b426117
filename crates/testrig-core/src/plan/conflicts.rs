//! Finds objects that need both sides of a conflict.

use super::{Flaw, Index, Plan};

/// Conflicts are followed through the graph this many at a time, one bit each.
const BATCH: usize = u128::BITS as usize;

pub(super) fn check(plan: &Plan, flaws: &mut Vec<Flaw>) {
    let pairs: Vec<(Index, Index)> = plan
        .indices()
        .flat_map(|a| plan.links(a).conflicts.iter().filter(move |&&b| a < b).map(move |&b| (a, b)))
        .collect();
    let mut refused = vec![false; plan.objects().len()];
    for batch in pairs.chunks(BATCH) {
        // For each object, the conflicts whose first side and whose second side it needs.
        let mut sides = vec![(0u128, 0u128); plan.objects().len()];
        for (bit, &(a, b)) in batch.iter().enumerate() {
            sides[a].0 |= 1 << bit;
            sides[b].1 |= 1 << bit;
        }
        for &index in plan.order() {
            let (mut first, mut second) = sides[index];
            for &dependency in &plan.links(index).dependencies {
                first |= sides[dependency].0;
                second |= sides[dependency].1;
            }
            // A finished test needs nothing, so needs do not pass through tests.
            if !plan.object(index).is_test() {
                sides[index] = (first, second);
            }
            if let Some(&(a, b)) = batch.get((first & second).trailing_zeros() as usize)
                && !std::mem::replace(&mut refused[index], true)
            {
                let field = if plan.object(index).is_test() { "resources" } else { "dependsOn" };
                let message = format!(
                    "needs `{}` and `{}` at once, but they conflict; drop one, or the conflict",
                    plan.object(a).name,
                    plan.object(b).name
                );
                flaws.push(Flaw::new(index, "spec", message).under(field));
            }
        }
    }
}
