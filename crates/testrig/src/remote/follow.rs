//! Shows a run while the controller drives it.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::time::Duration;

use futures::{FutureExt, StreamExt};
use serde_json::json;
use testrig_controller::custom::{Custom, Kind, STOP};
use testrig_controller::query::{self, Change};
use testrig_controller::status::RunStatus;
use testrig_controller::{NAME, lease};
use testrig_core::engine::Engine;
use testrig_core::plan::Index;
use testrig_core::record::{History, ObjectEvent, StepRecord, Stop};
use testrig_kube::connection::Connection;
use testrig_step::evidence::Notice;
use testrig_step::frame::Channel;
use testrig_step::store::StepFolder;
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

use super::mirror::{self, Fetched, Mirror, Wanted};
use super::{delete, submit};
use crate::cli::Globals;
use crate::interrupts::Interrupts;
use crate::runs::Run;
use crate::terminal::{Terminal, say};

const TICK: Duration = Duration::from_millis(250);
/// Asking for a step's output goes through the API server and the node, so many steps take turns.
const ASKED_PER_TICK: usize = 4;
/// How long a second interrupt waits for the first to reach the cluster.
const LAST_WORD: Duration = Duration::from_secs(2);
const CHUNK: u64 = 256 << 10;

/// Follows a new run, passing an interrupt on, and leaves all its evidence in its folder.
pub async fn to_the_end(
    globals: &Globals,
    run: &mut Run,
    connection: &Connection,
    interrupts: &Interrupts,
) -> Fetched {
    let (id, terminal) = (run.id().to_owned(), Terminal::new(globals, run.record.plan.clone()));
    terminal.begin(&run.record.header);
    let pass_on = async {
        interrupts.first().await;
        say("Interrupted: tearing down. Interrupt again to leave at once.");
        if let Err(error) = delete::ask(connection, &id, json!({STOP: "interrupted"})).await {
            say(&format!("error: {error:#}"));
        }
    };
    let pass_on = pass_on.shared();
    let follow = async {
        until(globals, run, connection, &terminal, |status| status.ended.is_some()).await;
        mirror::fetch(globals, run, Wanted::everything()).await
    };
    let fetched = tokio::select! {
        fetched = follow => fetched,
        never = pass_on.clone().then(|()| std::future::pending()) => never,
        () = interrupts.second() => {
            let _ = timeout(LAST_WORD, pass_on).await;
            run.record.stop.get_or_insert(Stop::Interrupted);
            say("The controller goes on tearing down.");
            Fetched::NotYet
        }
    };
    terminal.close();
    fetched
}

/// Keeps `run` up to date until `is_over`, or until its objects are gone.
pub async fn until(
    globals: &Globals,
    run: &mut Run,
    connection: &Connection,
    terminal: &Terminal,
    is_over: impl Fn(&RunStatus) -> bool,
) {
    let kinds = Vec::from_iter(BTreeSet::from_iter(run.record.plan.objects().iter().map(Kind::of)));
    let selector = query::selector(run.id());
    let mut changes = query::watch(connection, &kinds, &selector);
    let mut view = View {
        mirror: Mirror::new(globals, connection, &run.folder),
        engine: run.record.engine(),
        terminal,
        shown: BTreeMap::new(),
        next_asked: 0,
        is_quiet: globals.quiet,
    };
    // The uids of each kind that has been listed.
    let mut present = BTreeMap::<Kind, HashSet<String>>::new();
    let mut ticks = interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let watching = async {
        while present.len() < kinds.len() || present.values().any(|uids| !uids.is_empty()) {
            let change = tokio::select! {
                Some(change) = changes.next() => change,
                _ = ticks.tick() => {
                    view.tick(run).await;
                    continue;
                }
            };
            match change {
                Change::Seen(custom) => {
                    if let Some(uids) = present.get_mut(&custom.kind) {
                        uids.insert(custom.uid().to_owned());
                    }
                    view.show(run, &custom).await;
                    if custom.status.and_then(|status| status.run).is_some_and(|it| is_over(&it)) {
                        break;
                    }
                }
                Change::Gone(uid) => present.values_mut().for_each(|uids| drop(uids.take(&uid))),
                Change::Listed(kind, uids) => drop(present.insert(kind, uids)),
                Change::Failed(_) => {}
            }
        }
    };
    tokio::select! {
        () = watching => {}
        () = warn_of_silence(connection) => {}
    }
    // The two kinds are watched apart, so the end may have overtaken other news.
    let customs = loop {
        match super::customs(connection, &kinds, &selector).await {
            Ok(customs) => break customs,
            Err(error) => say(&format!("warning: {error:#}")),
        }
        sleep(lease::DURATION).await;
    };
    for custom in &customs {
        view.show(run, custom).await;
    }
    let saved = async {
        super::update(run, connection, customs).await?;
        super::save(&globals.state_folder()?, run).await
    };
    if let Err(error) = saved.await {
        say(&format!("warning: {error:#}"));
    }
}

/// Never completes.
async fn warn_of_silence(connection: &Connection) {
    let (mut last_version, mut has_warned) = (None, false);
    loop {
        sleep(lease::DURATION).await;
        let lease = submit::lease(connection).await.ok().flatten();
        let version = Some(lease.and_then(|lease| lease.metadata.resource_version));
        let is_silent = std::mem::replace(&mut last_version, version) == last_version;
        if is_silent && !has_warned {
            let namespace = connection.namespace();
            say(&format!(
                "warning: the controller does not answer, and the run waits for it; see `kubectl \
                 -n {namespace} describe deployment {NAME}`"
            ));
        }
        has_warned = is_silent;
    }
}

struct View<'a> {
    terminal: &'a Terminal,
    mirror: Mirror,
    engine: Engine,
    /// For each running step, how much of its logs the terminal has had.
    shown: BTreeMap<Index, [u64; 2]>,
    next_asked: Index,
    is_quiet: bool,
}

impl View<'_> {
    /// Tells the terminal of the events that lead from the history that it knows to this one.
    async fn show(&mut self, run: &mut Run, custom: &Custom) {
        let (Some(status), Some(index)) =
            (&custom.status, run.record.plan.find(&custom.object.name))
        else {
            return;
        };
        let (before, at) = (run.record.histories[index].clone(), 0);
        for step in &status.history.steps {
            let is_it = |it: &&StepRecord| (it.action, it.attempt) == (step.action, step.attempt);
            let known = before.steps.iter().find(is_it);
            let until_then = || History { steps: vec![step.clone()], ..History::default() };
            if known.is_none() {
                let started = ObjectEvent::Started { at, action: step.action };
                self.terminal.event(index, &started, &until_then());
                self.shown.insert(index, [0; 2]);
            }
            if let Some(outcome) = step.outcome.clone()
                && known.is_none_or(|known| known.outcome.is_none())
            {
                self.show_output(run, index, step, Some(custom)).await;
                self.shown.remove(&index);
                self.terminal.event(index, &ObjectEvent::Finished { at, outcome }, &until_then());
            }
        }
        if let (None, Some(verdict)) = (before.settled, status.history.settled.as_deref().cloned())
        {
            self.terminal.event(index, &ObjectEvent::Settled { at, verdict }, &status.history);
        }
        if status.history.state.running().is_some() {
            self.shown.entry(index).or_default();
            let is_launched = status.history.steps.last().is_some_and(|it| it.handle.is_some());
            if !status.message.is_empty() {
                self.terminal.notice(index, &Notice::Waiting(&status.message));
            } else if is_launched {
                self.terminal.notice(index, &Notice::Running);
            }
            if !status.progress.is_empty() {
                self.terminal.notice(index, &Notice::Progress(&status.progress));
            }
        }
        super::copy_status(&mut run.record, custom);
        self.engine.update(index, status.history.state);
    }

    async fn tick(&mut self, run: &Run) {
        self.engine.decide();
        self.terminal.tick(&self.engine);
        let in_turn =
            self.shown.range(self.next_asked..).chain(self.shown.range(..self.next_asked));
        let most = if self.is_quiet { 0 } else { ASKED_PER_TICK };
        for index in Vec::from_iter(in_turn.map(|(&index, _)| index).take(most)) {
            self.next_asked = index + 1;
            if let Some(step) = run.record.histories[index].steps.last() {
                self.show_output(run, index, step, None).await;
            }
        }
    }

    async fn show_output(
        &mut self,
        run: &Run,
        index: Index,
        step: &StepRecord,
        custom: Option<&Custom>,
    ) {
        let name = &run.record.plan.object(index).name;
        // What cannot be had now is tried again, and explained, at the end.
        let _ = self.mirror.copy(run.id(), name, step, custom, true).await;
        let folder = StepFolder::new(&run.folder.steps(), name, step.action, step.attempt);
        let offsets = self.shown.entry(index).or_default();
        for (channel, offset) in Channel::BOTH.into_iter().zip(offsets) {
            let Ok(mut log) = File::open(folder.log(channel)) else { continue };
            let mut chunk = Vec::new();
            let _ = log.seek(SeekFrom::Start(*offset));
            while (&mut log).take(CHUNK).read_to_end(&mut chunk).is_ok_and(|length| length > 0) {
                *offset += chunk.len() as u64;
                self.terminal.notice(index, &Notice::Printed(channel, &chunk));
                chunk.clear();
            }
        }
    }
}
