//! Reaps the runs that were driven `--on kubernetes` in the controller's namespace.
//!
//! It takes a run over as `testrig reap` does from another machine, and has only the ledger to save to.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};
use k8s_openapi::api::core::v1::Secret;
use kube::core::PartialObjectMeta;
use kube::runtime::{WatchStreamExt, watcher};
use testrig_builtins::agents;
use testrig_core::machine::{Changes, Input, Key, Lifetime, RunMachine, Saved};
use testrig_core::record::{ObjectEvent, RunEvent};
use testrig_driver::{Driver, Listener, Neighbours, Observer, Place, Site, Store, Vault};
use testrig_kube::ledger::{self, Drawer, Entry, Heartbeat, Ledger, Loans};
use testrig_kube::{Removal, labels};
use testrig_step::clock::now;
use testrig_step::executor::Executor;
use testrig_step::mask::Secrets;
use testrig_step::memory::Memory;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::World;
use crate::guard::Guarded;

/// Ledgers are read at most so many times in the time for which a driver may be silent.
const LOOKS: u32 = 15;

/// Never returns. While no ledger changes and nothing is due, it makes no request.
pub async fn reap(world: Arc<World>) {
    let (patience, ours) =
        (world.config.silence, watcher::Config::default().labels(labels::LEDGER));
    let events =
        watcher(world.connection.api::<PartialObjectMeta<Secret>>(), ours).default_backoff();
    let mut changes = events.touched_objects().boxed();
    let (mut reapers, mut tried) = (JoinSet::new(), HashMap::<String, Instant>::new());
    let mut wait = Duration::MAX;
    loop {
        let _ = timeout(wait, changes.next()).await;
        sleep(patience / LOOKS).await;
        while changes.next().now_or_never().is_some() {}
        while reapers.try_join_next().is_some() {}
        tried.retain(|_, since| since.elapsed() < patience);
        let listed =
            Ledger::list(&world.connection).await.inspect_err(|error| tracing::warn!("{error:#}"));
        wait = if listed.is_ok() { Duration::MAX } else { Duration::ZERO };
        // What a validation leaves takes rights that the controller lacks.
        for entry in listed.into_iter().flat_map(|it| it.0).filter(|it| !it.header.validation) {
            let left = time_left(&entry, patience);
            if left.is_zero() && !tried.contains_key(&entry.header.id) {
                tried.insert(entry.header.id.clone(), Instant::now());
                reapers.spawn(take_over(world.clone(), entry).map(|reaped| {
                    reaped.unwrap_or_else(|error| tracing::warn!("cannot reap: {error:#}"));
                }));
            }
            wait = wait.min(left);
        }
    }
}

fn time_left(entry: &Entry, patience: Duration) -> Duration {
    let (record, now) = (entry.record(), now());
    if entry.driver != ledger::Driver::Ended {
        return patience.saturating_sub(entry.silence);
    } else if !record.to_reap(now).is_empty() {
        return Duration::ZERO;
    }
    let next =
        record.histories.iter().filter_map(|it| it.state.expires).filter(|&it| it > now).min();
    next.map_or(Duration::MAX, |then| Duration::from_millis(then - now))
}

async fn take_over(world: Arc<World>, seen: Entry) -> anyhow::Result<()> {
    let (connection, run) = (&world.connection, seen.header.id.clone());
    let mut ledger = Ledger::new(connection, &run);
    let loans = Loans {
        connection: connection.clone(),
        run: run.clone(),
        settings: seen.header.settings.clone(),
    };
    if !loans.borrowers().await?.is_empty() || !ledger.claim(&seen).await? {
        return Ok(());
    }
    // A silent driver may wake. Only the debts that are read after the claim are all that it has.
    let mut entries = Ledger::list(connection).await?.0.into_iter();
    let Some(entry) = entries.find(|it| it.header.id == run) else { return Ok(()) };
    tracing::info!("reaping the run {run}");
    let record = entry.record();
    ledger.open(&seen.header, record.plan.objects()).await?;
    let (heartbeat, secrets) = (Heartbeat::start(Some(ledger.clone())), Secrets::default());
    entry.debts.iter().for_each(|debt| debt.memory.recall_into(&secrets));
    let mut settings = entry.header.settings;
    settings.testrig_image.clear();
    world.complete(&mut settings);
    let evidence = world.config.evidence.join(&run);
    let reaper = Reaper {
        executor: Arc::new(world.executor(&run, settings, Removal::AtOnce)),
        memories: entry.debts.into_iter().map(|debt| Arc::new(debt.memory)).collect(),
        heartbeat: heartbeat.clone(),
        loans: Arc::new(loans),
        evidence: evidence.clone(),
        ledger,
        secrets,
    };
    let mut driver = Driver::new(RunMachine::new(record, Lifetime::UntilEnded), reaper, heartbeat);
    driver.tell(Input::TakeOverToReap);
    driver.run().await;
    let _ = tokio::fs::remove_dir_all(evidence).await;
    Ok(())
}

struct Reaper {
    ledger: Ledger,
    heartbeat: Arc<Heartbeat>,
    executor: Arc<Guarded>,
    loans: Arc<Loans>,
    /// By key.
    memories: Vec<Arc<Memory>>,
    secrets: Secrets,
    evidence: PathBuf,
}

impl Store for Reaper {
    /// A debt that has gone from the ledger is all that a later driver needs to know.
    async fn save(&mut self, _: &RunMachine, _: Changes) -> Saved {
        Saved::ALL
    }

    async fn requests(&mut self, _: &RunMachine) -> Vec<Input> {
        std::future::pending().await
    }
}

impl Observer for Reaper {
    fn event(&mut self, run: &RunMachine, Key(index): Key, event: &ObjectEvent) {
        if let ObjectEvent::Finished { outcome, .. } = event {
            let (id, name) = (&run.record().header.id, &run.record().plan.object(index).name);
            tracing::info!(
                "reaping {name} of the run {id}: {} {}",
                outcome.verdict.status,
                outcome.verdict.message
            );
        }
    }

    fn event_of_run(&mut self, _: &RunMachine, _: &RunEvent) {}

    fn listener(&self, _: &RunMachine, _: Key) -> Listener {
        Box::new(|_| {})
    }
}

impl Site for Reaper {
    fn place(&mut self, run: &RunMachine, Key(index): Key) -> Place {
        Place {
            run: run.record().header.id.clone(),
            executor: self.executor.clone(),
            steps_folder: self.evidence.clone(),
            supplies: Default::default(),
            sensitive_outputs: agents::sensitive_outputs(run.record().plan.object(index)),
            inherited: None,
            is_resumable: false,
            remembered: None,
        }
    }

    fn vault(&self, run: &RunMachine, Key(index): Key) -> Arc<dyn Vault> {
        let (object, state) =
            (run.record().plan.object(index).clone(), run.record().histories[index].state);
        Arc::new(Drawer { ledger: self.ledger.clone(), object, state })
    }

    fn memory(&self, Key(index): Key) -> Arc<Memory> {
        self.memories[index].clone()
    }

    fn keep(&mut self, _: &RunMachine, Key(index): Key, memory: Option<Memory>) -> bool {
        memory.into_iter().for_each(|memory| self.memories[index] = Arc::new(memory));
        false
    }

    fn neighbours(&self) -> Arc<dyn Neighbours> {
        self.loans.clone()
    }

    fn secrets(&self) -> &Secrets {
        &self.secrets
    }

    fn sweep(&self) -> BoxFuture<'static, ()> {
        let executor = self.executor.clone();
        Box::pin(async move { drop(executor.close(true).await) })
    }

    fn close(&self, run: &RunMachine) -> BoxFuture<'static, anyhow::Result<Vec<String>>> {
        let (executor, ledger, heartbeat) =
            (self.executor.clone(), self.ledger.clone(), self.heartbeat.clone());
        let owes = !run.record().debts().is_empty();
        Box::pin(async move {
            executor.close(true).await?;
            heartbeat.end().await?;
            ledger.close(owes).await.map(|()| Vec::new())
        })
    }
}
