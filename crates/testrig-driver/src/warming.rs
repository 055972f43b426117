//! The loop's part in readying the places of steps before their turn.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::FutureExt;
use testrig_core::machine::{Key, Origin};
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::survivors::Fence;
use crate::{Driver, Observer, Site, Store};

#[derive(Default)]
pub(crate) struct WarmPlaces {
    wanted: BTreeMap<Key, DropGuard>,
    /// Each task has a receiver.
    tasks: watch::Sender<()>,
}

impl WarmPlaces {
    pub fn cool(&mut self, key: Key) {
        self.wanted.remove(&key);
    }

    /// Completes once no request for one is on its way, which could arrive after a clean-up.
    pub fn settled(&self) -> impl Future<Output = ()> + use<> {
        let tasks = self.tasks.clone();
        async move { tasks.closed().await }
    }
}

impl<W: Store + Observer + Site + 'static> Driver<W> {
    pub(crate) fn warm(&mut self, key: Key) {
        let Some(index) = self.machine.index(key) else { return };
        let (place, gate) = (self.world.place(&self.machine, key), Fence(self.lease.clone()));
        let executor = place.executor.clone();
        let Some(step) = self.assignment(index, Origin::Fresh, place, Arc::new(gate)).foresee()
        else {
            return;
        };
        let (unwanted, task) = (CancellationToken::new(), self.warm.tasks.subscribe());
        self.tasks.spawn(executor.warm(step, unwanted.clone()).map(|()| drop(task)));
        self.warm.wanted.insert(key, unwanted.drop_guard());
    }
}
