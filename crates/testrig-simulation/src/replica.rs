//! One driver's reach into the world: its requests, its lease and its vault.

use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use futures::future::BoxFuture;
use testrig_core::plan::Index;
use testrig_core::state::State;
use testrig_driver::{Lease, Tenure, Vault};
use testrig_step::memory::Memory;
use tokio::time::{sleep, sleep_until};

use crate::scenario::Bug;
use crate::world::{Debt, DriverId, Life, Shared, World};

/// How long a driver must be silent before another takes over.
pub const SILENCE: Duration = Duration::from_secs(60);
const HEARTBEAT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Replica {
    pub id: DriverId,
    pub world: Shared,
    tenure: Arc<Tenure>,
}

impl Replica {
    /// Takes the lease.
    pub fn new(world: &Shared) -> Self {
        let id = world.change(|world| {
            world.drivers.push(Life::Alive);
            let id = world.holder();
            world.log(format_args!("driver {id} takes the lease"));
            id
        });
        Self { id, world: world.clone(), tenure: Arc::new(Tenure::new(SILENCE / 2)) }
    }

    /// Never completes.
    pub async fn beat(&self) {
        loop {
            sleep(HEARTBEAT).await;
            let _ = self.renew().await;
        }
    }

    /// Time passes, a fault may strike, and only a driver that is awake gets any further.
    pub async fn moment(&self) {
        self.world.touch(self.id);
        let delay = self.world.lock().rng.u64(..24).checked_sub(18);
        if let Some(millis) = delay {
            sleep(Duration::from_millis(millis)).await;
        }
        self.awake().await;
    }

    pub async fn awake(&self) {
        let life = self.world.lock().drivers[self.id];
        match life {
            Life::Alive => {}
            Life::Paused(Some(until)) => sleep_until(until).await,
            Life::Paused(None) | Life::Dead => std::future::pending().await,
        }
    }

    /// A request, with a moment before it and another before its answer.
    pub async fn request<T>(&self, apply: impl FnOnce(&mut World) -> T) -> T {
        self.moment().await;
        let answer = self.world.change(apply);
        self.moment().await;
        answer
    }
}

impl Lease for Replica {
    fn renew(&self) -> BoxFuture<'_, anyhow::Result<()>> {
        let is_mine = |world: &mut World| {
            let is_mine = world.holder() == self.id || world.has(Bug::UnfencedDriver);
            world.vault.values_mut().for_each(|debt| debt.is_fenced |= is_mine);
            Ok(is_mine)
        };
        Box::pin(self.tenure.renew(self.request(is_mine)))
    }

    fn tenure(&self) -> &Tenure {
        &self.tenure
    }
}

/// Like the real vaults, it never lets a late write undo that of a later driver.
pub struct Drawer {
    pub replica: Replica,
    pub index: Index,
    pub state: State,
}

impl Drawer {
    fn is_late(&self, world: &World) -> bool {
        world.vault.get(&self.index).is_some_and(|debt| debt.writer > self.replica.id)
    }
}

impl Vault for Drawer {
    fn save<'a>(&'a self, memory: &'a Memory) -> BoxFuture<'a, anyhow::Result<()>> {
        Box::pin(self.replica.request(|world| {
            ensure!(!self.is_late(world), "a later driver has written it");
            let (state, writer) = (self.state, self.replica.id);
            world.log(format_args!("driver {writer} remembers {}", self.index));
            world.vault.insert(
                self.index,
                Debt { state, memory: memory.clone(), is_fenced: false, writer },
            );
            Ok(())
        }))
    }

    fn forget(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.replica.request(|world| {
            if !self.is_late(world) {
                world.log(format_args!("driver {} forgets {}", self.replica.id, self.index));
                world.check_forgetting(self.index, self.state);
                world.vault.remove(&self.index);
            }
        }))
    }
}
