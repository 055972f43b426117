//! Sets of objects of which only so many may run, or exist, at once.

use std::collections::{BTreeSet, HashMap};

use super::{Flaw, Index, Plan};

/// A lock, or the instances that one `maxParallel` counts.
#[derive(Clone, Debug)]
pub struct Bound {
    /// As a message names it.
    pub title: String,
    pub limit: usize,
    /// All Tests, or all Resources.
    pub members: Vec<Index>,
}

/// A plan's bounds, each known by its place in [`Bounds::all`].
#[derive(Clone, Debug, Default)]
pub struct Bounds {
    pub all: Vec<Bound>,
    of_member: HashMap<Index, Vec<usize>>,
    needed: HashMap<Index, BTreeSet<(usize, Index)>>,
}

impl Bounds {
    pub(super) fn of(plan: &Plan, flaws: &mut Vec<Flaw>) -> Self {
        let (mut bounds, mut by_title) = (Self::default(), HashMap::new());
        for (index, object) in plan.objects().iter().enumerate() {
            let locks = BTreeSet::from_iter(object.test().into_iter().flat_map(|it| &it.locks));
            let locks = locks.into_iter().map(|name| (format!("the lock {name}"), 1));
            let group =
                object.group().map(|it| (format!("the maxParallel of {}", it.name), it.limit));
            for (title, limit) in locks.chain(group) {
                let place = *by_title.entry((title.clone(), object.kind())).or_insert_with(|| {
                    bounds.all.push(Bound { title, limit: limit as usize, members: Vec::new() });
                    bounds.all.len() - 1
                });
                bounds.all[place].members.push(index);
                bounds.of_member.entry(index).or_default().push(place);
            }
        }
        plan.order().iter().for_each(|&index| bounds.gather_needs(plan, index));
        for index in plan.indices() {
            if let Some(place) = bounds.exceeded_by(index, |_| 0, |_| false) {
                let Bound { title, limit, .. } = &bounds.all[place];
                let message = format!(
                    "needs more instances at once than {title}, which is {limit}; raise that, or \
                     give both objects the same axes"
                );
                flaws.push(Flaw::new(index, "spec", message));
            }
        }
        bounds
    }

    /// A finished test needs nothing, so needs do not pass through tests.
    fn gather_needs(&mut self, plan: &Plan, index: Index) {
        let is_resource = |&it: &Index| !plan.object(it).is_test();
        let below = plan.links(index).dependencies.iter().copied().filter(is_resource);
        let mut needed = BTreeSet::from_iter(below.flat_map(|it| self.needed_by(it)));
        let own = self.containing(index).iter().filter(|_| is_resource(&index));
        needed.extend(own.map(|&place| (place, index)));
        self.needed.extend((!needed.is_empty()).then_some((index, needed)));
    }

    /// The bounds that count the object.
    pub fn containing(&self, index: Index) -> &[usize] {
        self.of_member.get(&index).map_or(&[], Vec::as_slice)
    }

    /// The bounded Resources that must exist for the object, itself included, by bound.
    fn needed_by(&self, index: Index) -> impl Iterator<Item = (usize, Index)> {
        self.needed.get(&index).into_iter().flatten().copied()
    }

    /// A bound without room for all that the object needs, if so many places are `taken`, and
    /// the Resources that are `counted` are among those.
    pub fn exceeded_by(
        &self,
        index: Index,
        taken: impl Fn(usize) -> usize,
        counted: impl Fn(Index) -> bool,
    ) -> Option<usize> {
        let wanted = Vec::from_iter(self.needed_by(index).filter(|it| !counted(it.1)));
        let sizes = wanted.chunk_by(|a, b| a.0 == b.0).map(|same| (same[0].0, same.len()));
        sizes.into_iter().find(|&(it, size)| taken(it) + size > self.all[it].limit).map(|it| it.0)
    }
}
