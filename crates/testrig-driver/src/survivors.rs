//! The loop's part in following what creates leave running.

use std::ops::RangeBounds;
use std::sync::Arc;

use futures::future::{BoxFuture, join_all};
use testrig_core::machine::{Key, Origin};
use testrig_core::outcome::Action;
use testrig_core::plan::Index;
use testrig_core::state::Phase;
use testrig_step::executor::Gate;
use testrig_step::step::Mode;
use testrig_step::survivor::Survivor;

use crate::{Driver, Lease, Observer, Site, Store};

/// A gate that never opens, for a step that has had its Go, or whose turn has not come.
pub(crate) struct Fence(pub Arc<dyn Lease>);

impl Gate for Fence {
    fn go(&self) -> BoxFuture<'_, anyhow::Result<()>> {
        Box::pin(std::future::pending())
    }

    fn confirm(&self) -> BoxFuture<'_, anyhow::Result<()>> {
        self.0.confirm()
    }
}

impl<W: Store + Observer + Site + 'static> Driver<W> {
    /// What the resource's last create has left, if it can have. It is followed from now on.
    pub(crate) fn survivor(&mut self, key: Key) -> Option<Survivor> {
        if let Some(survivor) = self.survivors.get(&key) {
            return Some(survivor.clone());
        }
        let (index, place) = (self.machine.index(key)?, self.world.place(&self.machine, key));
        let (executor, record) = (place.executor.clone(), self.machine.record());
        let object = record.plan.object(index);
        if object.loan.is_some()
            || object.service().is_none() && !executor.creates_leave_processes()
        {
            return None;
        }
        let last = record.histories[index].steps.iter().rfind(|it| it.action == Action::Create);
        let handle = last.and_then(|step| step.handle.clone());
        let gate = Arc::new(Fence(self.lease.clone()));
        let mut create = self.assignment(index, Origin::Adopted, place, gate);
        (create.state.phase, create.mode) = (Phase::Creating, Mode::Resume { handle });
        let (survivor, task) = Survivor::follow(create, executor, self.world.secrets().clone());
        self.tasks.spawn(task);
        self.survivors.insert(key, survivor.clone());
        Some(survivor)
    }

    pub(crate) fn services_under(&mut self, index: Index) -> Vec<Survivor> {
        let plan = self.machine.record().plan.clone();
        let below = if plan.has_services() { plan.resources_under(index) } else { [].into() };
        let services = below.into_iter().filter(|&it| plan.object(it).service().is_some());
        services.filter_map(|it| self.survivor(self.machine.keys()[it])).collect()
    }

    /// Stops following those whose keys are `chosen`. What runs goes on running.
    pub(crate) fn leave_survivors(
        &mut self,
        chosen: impl RangeBounds<Key>,
    ) -> BoxFuture<'static, ()> {
        let left = Vec::from_iter(self.survivors.extract_if(chosen, |_, _| true));
        Box::pin(async move { drop(join_all(left.iter().map(|it| it.1.leave())).await) })
    }
}
