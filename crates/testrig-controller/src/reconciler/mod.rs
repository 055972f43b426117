//! Drives the engine from custom resources, for as long as this replica leads.
//!
//! One task owns all state and is its only writer. Each turn records what has happened, asks the
//! engines, records their decisions, and only then acts. A new leader reads the same state back.

mod announce;
mod chores;
mod finalizer;
mod group;
mod member;
mod rebuild;
mod show;
mod steps;
mod write;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, StreamExt};
use testrig_core::record::Settings;
use testrig_kube::connection::Connection;
use testrig_kube::requests::{RETRY_PAUSE, explain};
use testrig_kube::watches::Watches;
use testrig_kube::{KubeExecutor, Removal, labels};
use testrig_step::memory::Memory;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use crate::Config;
use crate::custom::{Custom, Kind};
use crate::guard::Guarded;
use crate::monitoring::Monitor;
use crate::query::{self, Change};
use crate::vault::Vault;
use group::Group;
use member::{Member, Uid};
use steps::News;

/// How long a mere message, such as a line of progress, may wait to be written.
const LEISURE: Duration = Duration::from_secs(1);
/// The most changes taken in before the engines get a turn.
const BATCH: usize = 1000;

/// What groups act through. Dropping it ends their tasks, and leaves the Jobs running.
struct World {
    connection: Connection,
    config: Arc<Config>,
    monitor: Arc<Monitor>,
    watches: Watches,
    announcer: announce::Announcer,
    news: mpsc::UnboundedSender<(String, News)>,
    tasks: JoinSet<()>,
}

impl World {
    fn executor(&self, run: &str, settings: Settings, removal: Removal) -> Guarded {
        let (connection, watches) = (self.connection.clone(), self.watches.clone());
        let executor =
            KubeExecutor::new(connection.clone(), watches, run, settings.clone(), removal);
        Guarded { executor, connection, config: self.config.clone(), settings }
    }

    fn steps_folder(&self, custom: &Custom) -> PathBuf {
        self.config.evidence.join(custom.run_of_steps())
    }

    /// Does `work` in the background, and tells the group of `run` what came of it.
    fn spawn(&mut self, run: &str, work: impl Future<Output = News> + Send + 'static) {
        let (run, news) = (run.to_owned(), self.news.clone());
        self.tasks.spawn(async move {
            let _ = news.send((run, work.await));
        });
    }
}

struct Reconciler {
    world: World,
    /// By the run's id.
    groups: HashMap<String, Group>,
    /// Each object's group.
    homes: HashMap<Uid, String>,
    /// The groups that need a turn.
    touched: BTreeSet<String>,
    /// What earlier leaders remembered, until its objects are seen.
    memories: HashMap<Uid, Memory>,
    unlisted: Vec<Kind>,
    /// When waiting messages are written, and failed writes tried again.
    next_leisure: Option<Instant>,
}

pub async fn lead(connection: &Connection, config: &Arc<Config>, monitor: &Arc<Monitor>) {
    let memories = loop {
        match Vault::load_all(connection).await {
            Ok(memories) => break memories,
            Err(error) => tracing::warn!("cannot list Secrets: {}", explain(&error)),
        }
        sleep(RETRY_PAUSE).await;
    };
    let (sender, mut news) = mpsc::unbounded_channel();
    let mut changes = query::watch(connection, &Kind::BOTH, "");
    let mut tasks = JoinSet::new();
    let world = World {
        connection: connection.clone(),
        config: config.clone(),
        monitor: monitor.clone(),
        watches: Watches::start(connection, labels::STEP),
        announcer: announce::start(connection, &config.identity, &mut tasks),
        news: sender,
        tasks,
    };
    // New members look there for the Jobs that an earlier leader has left.
    world.watches.listed().await;
    let (groups, homes, touched, next_leisure) = Default::default();
    let unlisted = Kind::BOTH.into();
    let mut it = Reconciler { world, groups, homes, touched, memories, unlisted, next_leisure };
    while !it.unlisted.is_empty() {
        changes.next().await.into_iter().for_each(|change| it.see(change));
    }
    it.memories.clear();
    it.prune_evidence();
    loop {
        it.turn().await;
        let alarm = it.groups.values().filter_map(Group::deadline).chain(it.next_leisure).min();
        tokio::select! {
            Some(change) = changes.next() => it.see(change),
            Some((run, news)) = news.recv() => it.hear(run, news),
            () = sleep_until(alarm.unwrap_or_else(Instant::now)), if alarm.is_some() => {}
        }
        let waiting = std::iter::from_fn(|| changes.next().now_or_never().flatten());
        waiting.take(BATCH).for_each(|change| it.see(change));
        let waiting = std::iter::from_fn(|| news.try_recv().ok());
        waiting.take(BATCH).for_each(|(run, news)| it.hear(run, news));
    }
}

impl Reconciler {
    fn see(&mut self, change: Change) {
        match change {
            Change::Seen(custom) => {
                let uid = custom.uid().to_owned();
                let run = self.homes.entry(uid.clone()).or_insert_with(|| custom.run().into());
                let group = self.groups.entry(run.clone());
                let group = group.or_insert_with(|| Group::new(&custom, &self.world));
                match group.members.get_mut(&uid) {
                    Some(member) => group.is_stale |= member.refresh(*custom),
                    None => {
                        let memory = self.memories.remove(&uid);
                        group.admit(Member::new(*custom, memory, &self.world));
                    }
                }
                if group.is_stale {
                    self.touched.insert(run.clone());
                }
            }
            Change::Gone(uid) => self.forget(&uid),
            Change::Listed(kind, present) => {
                self.unlisted.retain(|unlisted| *unlisted != kind);
                let members = self.groups.values().flat_map(|group| &group.members);
                let gone =
                    members.filter(|(uid, it)| it.custom.kind == kind && !present.contains(*uid));
                Vec::from_iter(gone.map(|(uid, _)| uid.clone()))
                    .iter()
                    .for_each(|it| self.forget(it));
            }
            Change::Failed(error) => tracing::warn!("cannot watch: {error}"),
        }
    }

    fn forget(&mut self, uid: &str) {
        let Some(run) = self.homes.remove(uid) else { return };
        if let Some(group) = self.groups.get_mut(&run) {
            group.dismiss(uid, &mut self.world);
            self.touched.insert(run);
        }
    }

    fn hear(&mut self, run: String, news: News) {
        if let Some(group) = self.groups.get_mut(&run) {
            group.hear(news, &self.world);
            self.touched.insert(run);
        }
    }

    async fn turn(&mut self) {
        let now = Instant::now();
        let at_leisure = self.next_leisure.take_if(|due| *due <= now).is_some();
        let is_due = |group: &Group| {
            at_leisure && group.has_unwritten() || group.deadline().is_some_and(|due| due <= now)
        };
        self.touched.extend(self.groups.iter().filter(|it| is_due(it.1)).map(|it| it.0.clone()));
        for run in std::mem::take(&mut self.touched) {
            let Some(group) = self.groups.get_mut(&run) else { continue };
            if group.members.is_empty() {
                self.groups.remove(&run);
                continue;
            }
            group.turn(&mut self.world, at_leisure).await;
            if group.has_unwritten() {
                self.next_leisure.get_or_insert_with(|| Instant::now() + LEISURE);
            }
        }
        while self.world.tasks.try_join_next().is_some() {}
        let running = self.groups.values().map(|group| group.engine.running());
        self.world.monitor.running.set(running.sum::<usize>() as i64);
        self.world.monitor.objects.set(self.homes.len() as i64);
    }

    /// Removes the evidence of runs that were deleted while this replica did not lead.
    fn prune_evidence(&self) {
        let members = self.groups.values().flat_map(|group| group.members.values());
        let wanted: HashSet<_> = members.map(|it| self.world.steps_folder(&it.custom)).collect();
        let entries = std::fs::read_dir(&self.world.config.evidence).into_iter().flatten();
        let folders = entries.flatten().map(|entry| entry.path());
        // The folder may have been given by a user, and hold other things too.
        let ours = folders.filter(|folder| folder.join(steps::OURS).exists());
        let unwanted = Vec::from_iter(ours.filter(|folder| !wanted.contains(folder)));
        tokio::task::spawn_blocking(|| {
            unwanted.into_iter().for_each(|folder| drop(std::fs::remove_dir_all(folder)));
        });
    }
}
