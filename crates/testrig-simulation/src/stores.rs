//! The two kinds of store, in memory, with all else that a driver is given.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use testrig_core::machine::{Changes, Input, Key, Remembered, RunMachine, Saved, Seat, Wishes};
use testrig_core::manifest::DestructionPolicy;
use testrig_core::outcome::Millis;
use testrig_core::plan::Plan;
use testrig_core::record::{Event, ObjectEvent, Outcome, RunEvent, Stop};
use testrig_driver::{Lease, Listener, Neighbours, Observer, Place, Site, Store, Vault};
use testrig_step::executor::Executor;
use testrig_step::mask::Secrets;
use testrig_step::memory::Memory;
use tokio::time::{Instant, sleep, sleep_until};

use crate::pods::Pods;
use crate::replica::{Drawer, Replica, SILENCE};
use crate::scenario::{Bug, Kind};
use crate::world::{Custom, World};

const RETRY: Duration = Duration::from_secs(1);

/// What one driver is given. An object's key is its index in the scenario.
pub struct Surroundings {
    pods: Pods,
    kind: Kind,
    secrets: Secrets,
    memories: BTreeMap<Key, Arc<Memory>>,
    /// The version on which the next write of each object is conditional, and then the run's.
    versions: Vec<u32>,
    /// Of each object as the machine has it: its wishes, and whether it is gone.
    seen: Vec<(Wishes, bool)>,
    /// Events that a journal has yet to take.
    backlog: Vec<Event>,
    retry: Option<Instant>,
}

fn custom(world: &mut World, part: usize) -> &mut Custom {
    world.customs.get_mut(part).unwrap_or(&mut world.run)
}

impl Surroundings {
    pub fn new(replica: Replica, world: &World) -> Self {
        let memories = world.vault.iter().map(|(&at, it)| (Key(at), Arc::new(it.memory.clone())));
        Self {
            pods: Pods { replica, store: world.stores.len() - 1 },
            kind: world.kind,
            secrets: Secrets::default(),
            memories: memories.collect(),
            versions: world.customs.iter().chain([&world.run]).map(|it| it.version).collect(),
            seen: vec![Default::default(); world.customs.len()],
            backlog: Vec::new(),
            retry: None,
        }
    }

    /// The objects as the cluster now has them.
    pub fn replan(&mut self, world: &World) -> Input {
        self.seen = world.customs.iter().map(|it| (it.wishes, it.is_gone)).collect();
        let present = || (0..self.seen.len()).filter(|&index| !self.seen[index].1);
        let objects = present().map(|index| world.scenario.record.plan.object(index).clone());
        let (plan, flaws) = Plan::new(objects.collect());
        let seat = |(position, index): (usize, usize)| {
            let has_memory = world.vault.contains_key(&index);
            let memory = if has_memory { Remembered::Outputs } else { Remembered::Nothing };
            let barred = flaws.iter().any(|flaw| flaw.object == position);
            Seat {
                key: Key(index),
                past: Some(Box::new((world.record().histories[index].clone(), memory))),
                wishes: Wishes { barred, ..self.seen[index].0 },
                is_untidy: false,
            }
        };
        Input::Replan(Arc::new(plan), present().enumerate().map(seat).collect())
    }

    async fn append(&mut self, changes: Changes) -> Saved {
        let (replica, store) = (&self.pods.replica, self.pods.store);
        // Answering first is what lets a step be released before it is recorded.
        let lags = replica.world.lock().has(Bug::ReleasedBeforeRecorded) && !changes.durably;
        self.backlog.extend(changes.events);
        let append = |world: &mut World| {
            if world.is_disk_full {
                return Saved::Unwritable("the disk is full".into());
            }
            let journal = &mut world.stores[store];
            for event in self.backlog.drain(..if lags { 0 } else { self.backlog.len() }) {
                journal.record.apply(&event);
            }
            if changes.durably {
                journal.synced = journal.record.clone();
            }
            Saved::ALL
        };
        replica.request(append).await
    }

    /// Writes an object's status, or past the last object the run's. Returns whether that worked.
    async fn patch(&mut self, run: &RunMachine, part: usize) -> bool {
        let (replica, version) = (self.pods.replica.clone(), self.versions[part]);
        let (writer, record) = (replica.id, run.record());
        let history = run.index(Key(part)).map(|index| record.histories[index].clone());
        let is_free = history.as_ref().is_some_and(|it| {
            let is_kept = run.index(Key(part)).is_some_and(|at| {
                let is_never = record.plan.object(at).policy() == DestructionPolicy::Never;
                run.is_discharged() || is_never && run.engine().used_by(at).is_none()
            });
            it.state.running().is_none() && (!it.state.exists() || is_kept)
        }) && !run.is_untidy(Key(part));
        let of_run = (record.stop.clone(), record.deleted, record.ended, record.at_rest);
        let write = move |world: &mut World| {
            let is_conditional = !world.has(Bug::LatePatchWins);
            let before = *custom(world, part);
            if before.is_gone || is_conditional && before.version != version {
                return Err(before.version);
            }
            world.check_write(part, before.writer, writer);
            let is_gone = before.wishes.deleted && is_free;
            *custom(world, part) =
                Custom { version: before.version + 1, writer, is_gone, ..before };
            let stored = &mut world.stores[0].record;
            match history {
                Some(history) => stored.histories[part] = history,
                None => (stored.stop, stored.deleted, stored.ended, stored.at_rest) = of_run,
            }
            Ok(before.version + 1)
        };
        let mishap = {
            let mut world = replica.world.lock();
            let odds = world.scenario.mishaps;
            odds.filter(|&odds| world.rng.u32(..odds) == 0).map(|_| world.rng.u8(..3))
        };
        let written = match mishap {
            None => replica.request(write).await,
            Some(0) => return false,
            Some(1) => {
                let _unanswered = replica.request(write).await;
                return false;
            }
            Some(_) => {
                let late = 2 * SILENCE.as_millis() as u64;
                let delay = Duration::from_millis(replica.world.lock().rng.u64(..late));
                tokio::spawn(async move {
                    sleep(delay).await;
                    replica.world.change(write)
                });
                return false;
            }
        };
        match written {
            // Only a version that was read while the lease was this driver's may be written over.
            Err(_) if replica.renew().await.is_err() => {}
            Ok(version) | Err(version) => self.versions[part] = version,
        }
        written.is_ok()
    }
}

impl Store for Surroundings {
    async fn save(&mut self, run: &RunMachine, changes: Changes) -> Saved {
        if self.kind == Kind::Journal {
            return self.append(changes).await;
        }
        let (mut objects, leads) = (Vec::new(), self.pods.replica.confirm().await.is_ok());
        for key in changes.objects {
            if !leads || !self.patch(run, key.0).await {
                objects.push(key);
            }
        }
        let refused = changes.run && !(leads && self.patch(run, self.seen.len()).await);
        if refused || !objects.is_empty() {
            self.retry.get_or_insert(Instant::now() + RETRY);
        }
        Saved::Except { objects, run: refused }
    }

    async fn requests(&mut self, run: &RunMachine) -> Vec<Input> {
        let (replica, record) = (self.pods.replica.clone(), run.record());
        let is_changed = |world: &World, seen: &[(Wishes, bool)]| {
            !world.customs.iter().map(|it| (it.wishes, it.is_gone)).eq(seen.iter().copied())
        };
        let stop = |world: &World| match () {
            () if run.is_closing() => None,
            () if world.asks_to_delete && !record.deleted => Some(Stop::Deleted),
            () if record.stop.is_some() || record.ended.is_some() => None,
            () if world.asks_to_stop => Some(Stop::Interrupted),
            () => (world.customs.iter().any(|it| it.wishes.deleted))
                .then(|| Stop::Broken("an object was deleted".into())),
        };
        let is_new = |&index: &usize| !record.histories[index].state.expired;
        let reaps = |world: &World| {
            world.asks_to_reap.is_some() && run.to_expire(world.now()).iter().any(is_new)
        };
        tokio::select! {
            biased;
            () = replica.world.until(|it| stop(it).is_some() || reaps(it) || is_changed(it, &self.seen)) => {}
            () = sleep_until(self.retry.unwrap_or_else(Instant::now)), if self.retry.is_some() => {}
        }
        replica.awake().await;
        let world = replica.world.lock();
        let replan = is_changed(&world, &self.seen).then(|| self.replan(&world));
        let resave = self.retry.take().map(|_| Input::Resave(Vec::new()));
        let reap = reaps(&world).then_some(Input::Reap);
        [stop(&world).map(Input::Stop), replan, reap, resave].into_iter().flatten().collect()
    }
}

impl Observer for Surroundings {
    fn event(&mut self, _: &RunMachine, Key(index): Key, event: &ObjectEvent) {
        let (id, mut world) = (self.pods.replica.id, self.pods.replica.world.lock());
        match event {
            ObjectEvent::Finished { outcome: Outcome { verdict, unstarted, .. }, .. } => {
                let never = if *unstarted { ", unstarted" } else { "" };
                world.log(format_args!("driver {id}, of {index}: Finished, {verdict:?}{never}"));
            }
            event => world.log(format_args!("driver {id}, of {index}: {event:?}")),
        }
    }

    fn event_of_run(&mut self, _: &RunMachine, event: &RunEvent) {
        let replica = &self.pods.replica;
        replica.world.lock().log(format_args!("driver {}: {event:?}", replica.id));
    }

    fn listener(&self, _: &RunMachine, _: Key) -> Listener {
        Box::new(|_| {})
    }
}

impl Site for Surroundings {
    fn place(&mut self, run: &RunMachine, _: Key) -> Place {
        Place {
            run: run.record().header.id.clone(),
            executor: Arc::new(self.pods.clone()),
            // Nothing is written there, since no process prints.
            steps_folder: "/nonexistent".into(),
            supplies: Default::default(),
            sensitive_outputs: Vec::new(),
            inherited: None,
            is_resumable: self.kind == Kind::Statuses,
            remembered: None,
        }
    }

    fn vault(&self, run: &RunMachine, key: Key) -> Arc<dyn Vault> {
        let state = run.index(key).map(|index| run.record().histories[index].state);
        let (replica, state) = (self.pods.replica.clone(), state.unwrap_or_default());
        Arc::new(Drawer { replica, index: key.0, state })
    }

    fn memory(&self, key: Key) -> Arc<Memory> {
        self.memories.get(&key).cloned().unwrap_or_default()
    }

    fn keep(&mut self, _: &RunMachine, key: Key, memory: Option<Memory>) -> bool {
        match memory {
            Some(memory) => drop(self.memories.insert(key, Arc::new(memory))),
            None => self.pods.replica.world.lock().fail("a step panicked".into()),
        }
        key.0.is_multiple_of(2)
    }

    fn neighbours(&self) -> Arc<dyn Neighbours> {
        Arc::new(self.pods.clone())
    }

    fn secrets(&self) -> &Secrets {
        &self.secrets
    }

    fn sweep(&self) -> BoxFuture<'static, ()> {
        let pods = self.pods.clone();
        Box::pin(async move { pods.remove_all().await })
    }

    fn close(&self, _: &RunMachine) -> BoxFuture<'static, anyhow::Result<Vec<String>>> {
        let pods = self.pods.clone();
        Box::pin(async move {
            pods.replica.awake().await;
            pods.replica.world.lock().check_closing(pods.store);
            pods.close(true).await
        })
    }

    fn now(&self) -> Millis {
        self.pods.replica.world.lock().now()
    }
}
