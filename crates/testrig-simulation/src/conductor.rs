//! Plays one scenario with one kind of store: the run, a new driver whenever one falls silent,
//! and in the end `testrig delete`.

use std::sync::Arc;
use std::time::Duration;

use testrig_core::machine::{Input, Lifetime, RunMachine};
use testrig_core::record::{ObjectEvent, Record};
use testrig_driver::Driver;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use crate::checks::Verdicts;
use crate::loans;
use crate::replica::{Replica, SILENCE};
use crate::scenario::{Kind, Scenario};
use crate::stores::Surroundings;
use crate::world::{Life, Shared, Stored, World};

const LONGEST: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Played {
    /// The first promise that was broken.
    pub broken: Option<String>,
    /// Those of the run, if no fault can have changed them.
    pub verdicts: Option<Verdicts>,
    pub history: Vec<String>,
}

pub fn conduct(scenario: &Arc<Scenario>, kind: Kind, traced: bool) -> Played {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = match builder.enable_time().start_paused(true).build() {
        Ok(runtime) => runtime,
        Err(error) => return Played { broken: Some(error.to_string()), ..Played::default() },
    };
    runtime.block_on(async {
        let world = Shared::new(scenario, kind, traced);
        let played = match kind {
            Kind::Journal => timeout(LONGEST, with_a_journal(&world)).await,
            Kind::Statuses => timeout(LONGEST, with_statuses(&world)).await,
        };
        let mut world = world.lock();
        let verdicts = played.unwrap_or_else(|_| {
            world.fail("the run or its deletion never ends".into());
            None
        });
        let history = world.history.take().unwrap_or_default();
        Played { broken: world.broken.take(), verdicts, history }
    })
}

async fn with_a_journal(world: &Shared) -> Option<Verdicts> {
    let mut driver = start(world, None);
    let mut verdicts = None;
    if let Some(record) = unless_silenced(world, &mut driver).await {
        verdicts = world.lock().check_report(&record);
    }
    let scenario = world.lock().scenario.clone();
    loans::start_borrower(world);
    if scenario.reaps {
        let began = world.lock().now();
        let reaped = take_over(world, || Input::TakeOverToReap).await;
        world.lock().check_reaping(&reaped, began);
    }
    let deleted = take_over(world, || Input::TakeOverToDelete { abandon: scenario.abandons }).await;
    let_sleepers_wake(world).await;
    world.lock().check_deletion(&deleted);
    verdicts
}

/// One command after another, until one sees its work through.
async fn take_over(world: &Shared, first: impl Fn() -> Input) -> Record {
    loop {
        world.change(|world| {
            // A driver that is only paused keeps its journal, so another machine must step in.
            if matches!(world.drivers[world.holder()], Life::Paused(_)) {
                world.stores.push(Stored::of(from_the_ledger(world)));
            }
            (world.asks_to_stop, world.is_disk_full) = (false, false);
        });
        let mut driver = start(world, Some(first()));
        if let Some(record) = unless_silenced(world, &mut driver).await {
            return record;
        } else if world.lock().record().is_paid_off() {
            return world.lock().record().clone();
        }
    }
}

async fn with_statuses(world: &Shared) -> Option<Verdicts> {
    let mut leader = start(world, None);
    let mut lead_until = async |is_done: fn(&World) -> bool| {
        let is_done = |it: &World| is_done(it) || it.customs.iter().all(|custom| custom.is_gone);
        loop {
            world.until(|it| is_done(it) || it.drivers[it.holder()] != Life::Alive).await;
            if is_done(&world.lock()) {
                return;
            }
            replace(world, &leader).await;
            leader = start(world, None);
        }
    };
    lead_until(|world| world.record().at_rest).await;
    let (verdicts, reaps) =
        world.change(|world| (world.check_report(&world.as_read()), world.scenario.reaps));
    loans::start_borrower(world);
    if reaps {
        let began = world.change(|world| {
            world.asks_to_reap = Some(world.now());
            world.now()
        });
        lead_until(|world| {
            let (record, is_taken) =
                (world.as_read(), |&it: &usize| world.record().histories[it].state.expired);
            record.at_rest
                && record.expired(world.asks_to_reap.unwrap_or(0), false).iter().all(is_taken)
                && record.existing().values().all(Option::is_some)
                || world.is_disturbed
        })
        .await;
        world.change(|world| world.check_reaping(&world.as_read(), began));
    }
    world.change(|world| world.asks_to_delete = true);
    lead_until(|world| world.record().deleted && world.record().at_rest).await;
    let_sleepers_wake(world).await;
    world.change(|world| world.check_deletion(&world.as_read()));
    verdicts
}

/// A new driver takes the lease, and reads the last store.
fn start(world: &Shared, first: Option<Input>) -> JoinHandle<Record> {
    let replica = Replica::new(world);
    let world = world.lock();
    let mut surroundings = Surroundings::new(replica.clone(), &world);
    let record = world.record().clone();
    let (machine, first) = match world.kind {
        Kind::Journal => (RunMachine::new(record, Lifetime::UntilEnded), first),
        Kind::Statuses => {
            let is_discharged = record.is_paid_off();
            let empty = Record { plan: Arc::default(), histories: Vec::new(), ..record };
            let machine = RunMachine::new(empty, Lifetime::WhileStored).discharged(is_discharged);
            (machine, Some(surroundings.replan(&world)))
        }
    };
    drop(world);
    let mut driver = Driver::new(machine, surroundings, Arc::new(replica.clone()));
    first.into_iter().for_each(|input| driver.tell(input));
    tokio::spawn(async move {
        tokio::select! {
            biased;
            () = driver.run() => {}
            () = replica.beat() => {}
        }
        driver.into_parts().0.into_record()
    })
}

/// The driver's record, if it sees its work through.
async fn unless_silenced(world: &Shared, driver: &mut JoinHandle<Record>) -> Option<Record> {
    tokio::select! {
        biased;
        () = world.until(|it| it.drivers[it.holder()] != Life::Alive) => {}
        ended = &mut *driver => {
            return ended.inspect_err(|_| world.lock().fail("the driver panicked".into())).ok();
        }
    }
    replace(world, driver).await;
    None
}

/// Waits until the driver with the lease can be taken for dead.
async fn replace(world: &Shared, driver: &JoinHandle<Record>) {
    let is_dead = world.change(|world| world.drivers[world.holder()] == Life::Dead);
    if is_dead {
        driver.abort();
    }
    sleep(SILENCE - Duration::from_secs(1)).await;
}

async fn let_sleepers_wake(world: &Shared) {
    let is_asleep = |life: &Life| matches!(life, Life::Paused(Some(_)));
    if world.lock().drivers.iter().any(is_asleep) {
        sleep(SILENCE / 2).await;
    }
}

/// All that another machine can know of a run: its debts.
fn from_the_ledger(world: &World) -> Record {
    let mut record = world.scenario.record.clone();
    record.header.options.lacks_tests = true;
    for (&index, debt) in &world.vault {
        let state = debt.state.as_debt(debt.memory.created);
        record.apply(&ObjectEvent::Restored { at: 0, state }.of(world.name(index)));
    }
    record
}
