//! Dependency order, and the cycles that prevent it.

use super::links::field_naming;
use super::{Flaw, Index, Links};
use crate::object::Object;

/// A longer cycle is shown by its two ends.
const SHOWN_PER_END: usize = 10;

#[derive(Clone, Copy)]
enum Mark {
    Unseen,
    OnPath { depth: usize },
    Placed,
}

/// A depth-first walk with its own stack, since chains can be 20,000 long.
pub(super) fn sort_and_cut_cycles(
    objects: &[Object],
    links: &mut [Links],
    flaws: &mut Vec<Flaw>,
) -> Vec<Index> {
    let mut marks = vec![Mark::Unseen; objects.len()];
    let mut order = Vec::with_capacity(objects.len());
    // Each object on the path, and how many of its dependencies have been looked at.
    let mut path: Vec<(Index, usize)> = Vec::new();
    for root in 0..objects.len() {
        if matches!(marks[root], Mark::Unseen) {
            marks[root] = Mark::OnPath { depth: 0 };
            path.push((root, 0));
        }
        while let Some((index, seen)) = path.last_mut() {
            let index = *index;
            let Some(&next) = links[index].dependencies.get(*seen) else {
                marks[index] = Mark::Placed;
                order.push(index);
                path.pop();
                continue;
            };
            match marks[next] {
                Mark::Placed => *seen += 1,
                Mark::Unseen => {
                    marks[next] = Mark::OnPath { depth: path.len() };
                    path.push((next, 0));
                }
                Mark::OnPath { depth } => {
                    links[index].dependencies.remove(*seen);
                    let field = field_naming(&objects[index], &objects[next].name);
                    flaws.push(Flaw::new(index, field, describe(objects, &path[depth..])));
                }
            }
        }
    }
    order
}

fn describe(objects: &[Object], cycle: &[(Index, usize)]) -> String {
    let name = |&(index, _): &(Index, usize)| objects[index].name.as_str();
    let mut names: Vec<&str> = if cycle.len() > 2 * SHOWN_PER_END {
        let (start, end) = (&cycle[..SHOWN_PER_END], &cycle[cycle.len() - SHOWN_PER_END..]);
        start.iter().map(name).chain(["…"]).chain(end.iter().map(name)).collect()
    } else {
        cycle.iter().map(name).collect()
    };
    names.extend(cycle.first().map(name));
    format!("dependency cycle: {}; remove one of these dependencies", names.join(" -> "))
}
