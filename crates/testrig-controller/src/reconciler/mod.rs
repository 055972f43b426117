//! Gives each run a driver, and each driver its objects, for as long as this replica leads.
//!
//! The drivers are tasks of their own, so a write that stalls delays only its run.

mod announce;
mod group;
mod ledgers;
mod loans;
mod member;
mod show;
mod site;
mod update;
mod write;

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use futures::StreamExt;
use testrig_core::record::Settings;
use testrig_kube::connection::Connection;
use testrig_kube::labels;
use testrig_kube::requests::{RETRY_PAUSE, explain};
use testrig_kube::watches::Watches;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::Config;
use crate::custom::{Custom, Kind};
use crate::lease::Term;
use crate::monitoring::Monitor;
use crate::query::{self, Change};
use crate::vault::{MemorySecret, Recalled};
use group::{Group, Message};

/// What all groups share.
struct World {
    connection: Connection,
    config: Arc<Config>,
    monitor: Arc<Monitor>,
    term: Arc<Term>,
    watches: Watches,
    announcer: announce::Announcer,
    loans: loans::Register,
}

impl World {
    /// The controller's own programs, and its other settings where a run has none.
    fn complete(&self, settings: &mut Settings) {
        let Settings { default_image, testrig_image, programs, .. } = settings;
        let defaults = &self.config.settings;
        for (image, default) in
            [(default_image, &defaults.default_image), (testrig_image, &defaults.testrig_image)]
        {
            if image.is_empty() {
                image.clone_from(default);
            }
        }
        programs.clone_from(&defaults.programs);
        settings.run_as_user = settings.run_as_user.or(defaults.run_as_user);
        for (key, value) in &defaults.job_labels {
            settings.job_labels.entry(key.clone()).or_insert(value.clone());
        }
    }

    fn steps_folder(&self, custom: &Custom) -> PathBuf {
        self.config.evidence.join(custom.run_of_steps())
    }
}

struct Router {
    world: Arc<World>,
    /// Each group's inbox and how many objects it has, by its run's id.
    groups: HashMap<String, (mpsc::UnboundedSender<Message>, usize)>,
    /// Each object's kind and run, by its uid.
    homes: HashMap<String, (Kind, String)>,
    /// What earlier leaders remembered, until its objects are seen.
    memories: HashMap<String, Recalled>,
    /// The groups that have no driver yet.
    new: Vec<Group>,
    /// The evidence of the objects that were there when this replica began to lead.
    wanted: HashSet<PathBuf>,
    unlisted: Vec<Kind>,
}

/// Dropping the future ends every driver, and leaves the Jobs running.
pub async fn lead(
    connection: &Connection,
    config: &Arc<Config>,
    monitor: &Arc<Monitor>,
    term: &Arc<Term>,
) {
    let memories = loop {
        match MemorySecret::load_all(connection).await {
            Ok(memories) => break memories,
            Err(error) => tracing::warn!("cannot list Secrets: {}", explain(&error)),
        }
        sleep(RETRY_PAUSE).await;
    };
    let (mut changes, mut tasks) = (query::watch(connection, &Kind::BOTH, ""), JoinSet::new());
    let world = Arc::new(World {
        connection: connection.clone(),
        config: config.clone(),
        monitor: monitor.clone(),
        term: term.clone(),
        watches: Watches::start(connection, labels::STEP),
        announcer: announce::start(connection, &config.identity, &mut tasks),
        loans: Default::default(),
    });
    tasks.spawn(ledgers::reap(world.clone()));
    // New members look there for the Jobs that an earlier leader has left.
    world.watches.listed().await;
    let (groups, homes, new, wanted) = Default::default();
    let mut it =
        Router { world, groups, homes, memories, new, wanted, unlisted: Kind::BOTH.into() };
    while !it.unlisted.is_empty() {
        changes.next().await.into_iter().for_each(|change| it.see(change));
        it.new.iter_mut().for_each(Group::read_inbox);
    }
    it.prune_evidence();
    loop {
        it.new.drain(..).for_each(|group| drop(tasks.spawn(group.drive())));
        monitor.objects.set(it.homes.len() as i64);
        tokio::select! {
            Some(change) = changes.next() => it.see(change),
            // Another term picks up the run of a driver that has failed.
            Some(ended) = tasks.join_next() => if ended.is_err() { return },
        }
    }
}

impl Router {
    fn see(&mut self, change: Change) {
        match change {
            Change::Seen(custom) => self.pass_on(custom),
            Change::Gone(uid) => self.forget(uid),
            Change::Listed(kind, present) => {
                self.unlisted.retain(|unlisted| *unlisted != kind);
                let gone =
                    self.homes.iter().filter(|(uid, it)| it.0 == kind && !present.contains(*uid));
                Vec::from_iter(gone.map(|it| it.0.clone()))
                    .into_iter()
                    .for_each(|it| self.forget(it));
            }
            Change::Failed(error) => tracing::warn!("cannot watch: {error}"),
        }
    }

    fn pass_on(&mut self, mut custom: Box<Custom>) {
        let uid = custom.uid().to_owned();
        if !self.unlisted.is_empty() {
            self.wanted.insert(self.world.steps_folder(&custom));
        }
        let unread_memory = self.memories.get(&uid).and_then(|it| it.as_ref().err());
        if let Some(refusal) = custom.newer.as_ref().or(unread_memory) {
            return tracing::error!(
                "leaving {} {} alone: {refusal}",
                custom.kind.name(),
                custom.name()
            );
        }
        let is_new = !self.homes.contains_key(&uid);
        let (_, run) = self.homes.entry(uid.clone()).or_insert((custom.kind, custom.run().into()));
        let (inbox, size) = self.groups.entry(run.clone()).or_insert_with(|| {
            let group = Group::new(&custom, self.world.clone());
            let inbox = group.sender.clone();
            self.new.push(group);
            (inbox, 0)
        });
        *size += usize::from(is_new);
        // After the first sight, the group's driver is the authority.
        custom.status.take_if(|_| !is_new);
        let _ = inbox.send(Message::Seen(
            custom,
            self.memories.remove(&uid).and_then(Result::ok).map(Box::new),
        ));
    }

    fn forget(&mut self, uid: String) {
        let Some((_, run)) = self.homes.remove(&uid) else { return };
        let Some((inbox, size)) = self.groups.get_mut(&run) else { return };
        let _ = inbox.send(Message::Gone(uid));
        *size -= 1;
        if *size == 0 {
            self.groups.remove(&run);
        }
    }

    /// Removes the evidence of runs that were deleted while this replica did not lead.
    fn prune_evidence(&mut self) {
        let wanted = std::mem::take(&mut self.wanted);
        let entries = std::fs::read_dir(&self.world.config.evidence).into_iter().flatten();
        let folders = entries.flatten().map(|entry| entry.path());
        // The folder may have been given by a user, and hold other things too.
        let ours = folders.filter(|folder| folder.join(site::OURS).exists());
        let unwanted = Vec::from_iter(ours.filter(|folder| !wanted.contains(folder)));
        tokio::task::spawn_blocking(|| {
            unwanted.into_iter().for_each(|folder| drop(std::fs::remove_dir_all(folder)));
        });
    }
}
