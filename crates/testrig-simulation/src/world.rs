//! All that outlives a driver: the stores, the vault, the lease, the pods and what they made.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use fastrand::Rng;
use testrig_core::machine::Wishes;
use testrig_core::outcome::Millis;
use testrig_core::plan::Index;
use testrig_core::record::Record;
use testrig_core::state::State;
use testrig_step::memory::Memory;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::pods::{Pod, Process};
use crate::scenario::{Bug, Fault, Kind, Scenario};

/// Drivers are numbered in the order in which they take the lease.
pub type DriverId = usize;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Life {
    Alive,
    /// Until then, or for ever.
    Paused(Option<Instant>),
    Dead,
}

/// One record: a machine's journal, or the cluster's objects.
pub struct Stored {
    pub record: Record,
    /// As much of it as would survive a power cut.
    pub synced: Record,
}

/// What the cluster has of an object, beside its history.
#[derive(Clone, Copy, Default)]
pub struct Custom {
    pub version: u32,
    pub writer: DriverId,
    pub wishes: Wishes,
    pub is_gone: bool,
}

pub struct Debt {
    pub state: State,
    pub memory: Memory,
    /// The lease has been renewed since it was saved, so any later driver will read it.
    pub is_fenced: bool,
    pub writer: DriverId,
}

pub struct World {
    pub scenario: Arc<Scenario>,
    pub kind: Kind,
    pub rng: Rng,
    pub began: Instant,
    /// The last has the lease.
    pub drivers: Vec<Life>,
    /// The last is that of the driver with the lease.
    pub stores: Vec<Stored>,
    pub customs: Vec<Custom>,
    /// The same for the run's own state.
    pub run: Custom,
    pub vault: BTreeMap<Index, Debt>,
    pub pods: BTreeMap<String, Pod>,
    /// The warm places, by their drivers and labels.
    pub warm: BTreeSet<(DriverId, String)>,
    /// Every process that ever started, in that order.
    pub processes: Vec<Process>,
    /// What creates have made, by object and generation.
    pub things: BTreeSet<(Index, u32)>,
    pub asks_to_stop: bool,
    pub asks_to_delete: bool,
    /// Since when.
    pub asks_to_reap: Option<Millis>,
    /// What another run has borrowed, from when it has made itself known until it ends.
    pub borrowed: Option<BTreeSet<Index>>,
    pub is_disk_full: bool,
    /// Something has happened that may change verdicts.
    pub is_disturbed: bool,
    touches: u32,
    /// The first promise that was broken.
    pub broken: Option<String>,
    pub history: Option<Vec<String>>,
}

/// The world, for all the tasks of one play.
#[derive(Clone)]
pub struct Shared(Arc<(Mutex<World>, Notify)>);

impl Shared {
    pub fn new(scenario: &Arc<Scenario>, kind: Kind, traced: bool) -> Self {
        let world = World {
            scenario: scenario.clone(),
            kind,
            rng: Rng::with_seed(scenario.seed),
            began: Instant::now(),
            drivers: Vec::new(),
            stores: vec![Stored::of(scenario.record.clone())],
            customs: vec![Custom::default(); scenario.scripts.len()],
            run: Custom::default(),
            vault: BTreeMap::new(),
            pods: BTreeMap::new(),
            warm: BTreeSet::new(),
            processes: Vec::new(),
            things: BTreeSet::new(),
            asks_to_stop: false,
            asks_to_delete: false,
            asks_to_reap: None,
            borrowed: None,
            is_disk_full: false,
            is_disturbed: false,
            touches: 0,
            broken: None,
            history: traced.then(|| vec![format!("With {kind:?}:")]),
        };
        Self(Arc::new((Mutex::new(world), Notify::new())))
    }

    pub fn lock(&self) -> MutexGuard<'_, World> {
        self.0.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes a change that others may be waiting for.
    pub fn change<T>(&self, change: impl FnOnce(&mut World) -> T) -> T {
        self.0.1.notify_waiters();
        change(&mut self.lock())
    }

    pub async fn until(&self, mut condition: impl FnMut(&World) -> bool) {
        while !condition(&self.lock()) {
            self.0.1.notified().await;
        }
    }

    /// A driver is about to touch the world, or just has: a moment for a fault to strike.
    pub fn touch(&self, driver: DriverId) {
        let mut world = self.lock();
        let (scenario, moment) = (world.scenario.clone(), world.touches);
        world.touches += 1;
        for &(_, fault) in scenario.faults.iter().filter(|(at, _)| *at == moment) {
            world.strike(fault, driver);
            self.0.1.notify_waiters();
        }
    }
}

impl Stored {
    pub fn of(record: Record) -> Self {
        Self { synced: record.clone(), record }
    }
}

impl World {
    pub fn now(&self) -> Millis {
        self.began.elapsed().as_millis() as Millis
    }

    pub fn has(&self, bug: Bug) -> bool {
        self.scenario.bug == Some(bug)
    }

    pub fn holder(&self) -> DriverId {
        self.drivers.len() - 1
    }

    /// The record of the driver with the lease.
    pub fn record(&self) -> &Record {
        &self.stores[self.stores.len() - 1].record
    }

    pub fn name(&self, index: Index) -> &str {
        &self.scenario.record.plan.object(index).name
    }

    pub fn log(&mut self, line: std::fmt::Arguments) {
        if self.history.is_some() {
            let line = format!("{:>8} ms  {line}", self.now());
            self.history.iter_mut().for_each(|history| history.push(line.clone()));
        }
    }

    pub fn fail(&mut self, promise: String) {
        self.log(format_args!("BROKEN: {promise}"));
        self.broken.get_or_insert(promise);
    }

    fn strike(&mut self, fault: Fault, driver: DriverId) {
        let is_journal = self.kind == Kind::Journal;
        match fault {
            Fault::Crash | Fault::PowerCut | Fault::Pause(_) if driver != self.holder() => return,
            Fault::Pause(_) if self.drivers[driver] == Life::Dead => return,
            Fault::Crash => self.drivers[driver] = Life::Dead,
            Fault::PowerCut => {
                self.drivers[driver] = Life::Dead;
                if let Some(journal) = self.stores.last_mut().filter(|_| is_journal) {
                    journal.record = journal.synced.clone();
                }
            }
            Fault::Pause(seconds) => {
                let until = Instant::now().checked_add(std::time::Duration::from_secs(seconds));
                self.drivers[driver] = Life::Paused(until);
            }
            Fault::Interrupt => self.asks_to_stop = true,
            Fault::DiskFull if is_journal => self.is_disk_full = true,
            Fault::DeletePod => self.lose_a_pod(),
            Fault::DeleteObject(index) | Fault::RemoveObject(index) if !is_journal => {
                let state = self.record().histories[index].state;
                let has_finalizer = state.exists() || state.running().is_some();
                let custom = &mut self.customs[index];
                custom.wishes.deleted = true;
                custom.is_gone |= !has_finalizer || fault == Fault::RemoveObject(index);
                custom.version += 1;
                // A destroy is now tried without end, so the user gives up on what is bolted down.
                for (custom, script) in self.customs.iter_mut().zip(&self.scenario.scripts) {
                    custom.wishes.abandoned = script.failing_destroys == u32::MAX;
                }
            }
            _ => return,
        }
        self.is_disturbed |= !matches!(fault, Fault::Crash | Fault::PowerCut | Fault::Pause(_));
        self.log(format_args!("FAULT {fault:?}, at driver {driver}"));
    }
}
