//! Carries out the engine's decisions, writing each to the journal before it acts.

mod ending;
mod host;
mod steps;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use testrig_core::engine::{Decision, Engine};
use testrig_core::outcome::Action;
use testrig_core::plan::Index;
use testrig_core::record::{Event, Record, Stop};
use testrig_kube::connection::Connection;
use testrig_kube::ledger::HEARTBEAT;
use testrig_kube::parcels::Package;
use testrig_step::clock::now;
use testrig_step::executor::Cancel;
use testrig_step::mask::Secrets;
use testrig_step::memory::Memory;
use testrig_step::perform::{Earlier, Performed};
use testrig_step::step::Mode;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::cli::Globals;
use crate::exit::Failure;
use crate::interrupts::Interrupts;
use crate::runs;
use crate::site::Site;
use crate::state::RunFolder;
use crate::state::journal::Journal;
use crate::state::vault::Vault;
use crate::terminal::{Terminal, say};
use host::Message;

const TICK: Duration = Duration::from_millis(250);

pub struct Driver {
    record: Record,
    engine: Engine,
    journal: Journal,
    folder: RunFolder,
    vault: Vault,
    site: Site,
    terminal: Terminal,
    interrupts: Interrupts,
    /// When `--timeout` runs out.
    deadline: Option<Instant>,
    next_tick: Instant,
    interrupted: bool,
    /// The user has insisted, so nothing more is waited for.
    leaving: bool,
    /// The state folder has failed, and the user has been told.
    store_failed: bool,
    secrets: Secrets,
    memories: HashMap<Index, Arc<Memory>>,
    /// What a rerun's tests inherit from the run before.
    inherited: HashMap<Index, Earlier>,
    cancels: HashMap<Index, Cancel>,
    steps: JoinSet<(Index, Option<Performed>)>,
    releases: JoinSet<()>,
    heartbeat: JoinSet<()>,
    messages: (mpsc::UnboundedSender<Message>, mpsc::UnboundedReceiver<Message>),
}

impl Driver {
    /// Enters a new run in the state folder and, with a `connection`, in its namespace,
    /// which is sent the `packages`.
    pub async fn begin(
        globals: &Globals,
        record: Record,
        connection: Option<&Connection>,
        packages: Vec<Package>,
    ) -> Result<Self, Failure> {
        let state = globals.state()?;
        runs::mention_abandoned(globals, &state, connection).await;
        let interrupts = Interrupts::listen()?;
        let (folder, journal) = state.create(&record, &[])?;
        let site =
            Site::open(&record, record.header.settings.clone(), &folder, connection, packages)
                .await
                .inspect_err(|_| {
                    let _ = std::fs::remove_dir_all(folder.path());
                })?;
        let deadline = record.header.timeout.map(|limit| Instant::now() + limit.0);
        let driver = Self::new(globals, record, journal, folder, site, interrupts)?;
        driver.terminal.begin(&driver.record.header);
        Ok(Self { deadline, ..driver })
    }

    /// Takes over a run whose journal is open.
    pub fn new(
        globals: &Globals,
        record: Record,
        journal: Journal,
        folder: RunFolder,
        site: Site,
        interrupts: Interrupts,
    ) -> anyhow::Result<Self> {
        let (vault, secrets) = (Vault::of(&folder), Secrets::default());
        let mut memories = HashMap::new();
        for (index, history) in record.histories.iter().enumerate() {
            if history.state.exists() || history.state.running().is_some() {
                let memory = vault.load(&record.plan.object(index).name)?;
                memory.recall_into(&secrets);
                memories.insert(index, Arc::new(memory));
            }
        }
        let messages = mpsc::unbounded_channel();
        let mut heartbeat = JoinSet::new();
        if let Some(ledger) = site.ledger.clone() {
            let sender = messages.0.clone();
            heartbeat.spawn(async move {
                loop {
                    tokio::time::sleep(HEARTBEAT).await;
                    if ledger.beat().await {
                        let _ = sender.send(Message::StopRequested);
                    }
                }
            });
        }
        Ok(Self {
            engine: record.engine(),
            terminal: Terminal::new(globals, record.plan.clone()),
            record,
            journal,
            folder,
            vault,
            site,
            interrupts,
            deadline: None,
            next_tick: Instant::now() + TICK,
            interrupted: false,
            leaving: false,
            store_failed: false,
            secrets,
            memories,
            inherited: HashMap::new(),
            cancels: HashMap::new(),
            steps: JoinSet::new(),
            releases: JoinSet::new(),
            heartbeat,
            messages,
        })
    }

    pub fn inherit(&mut self, inherited: HashMap<Index, Earlier>) {
        self.inherited = inherited;
    }

    /// Lets `--timeout` include what was done before the run began.
    pub fn count_timeout_from(&mut self, start: Instant) {
        self.deadline = self.record.header.timeout.map(|limit| start + limit.0);
    }

    /// Does what must come before any step. If that fails or is interrupted, none starts.
    pub async fn prepare(&mut self, work: impl Future<Output = anyhow::Result<()>>) {
        match self.unless_leaving(work).await {
            _ if self.interrupts.has_come() => self.stop(Stop::Interrupted),
            Some(Err(error)) => self.stop(Stop::Broken(format!("{error:#}"))),
            _ => {}
        }
    }

    pub fn is_leaving(&self) -> bool {
        self.leaving
    }

    /// Runs until the engine has nothing left to decide.
    pub async fn run(&mut self) {
        loop {
            while let Some(decision) = self.engine.decide() {
                self.act(decision);
            }
            if !self.await_news().await {
                return;
            }
        }
    }

    pub fn stop(&mut self, reason: Stop) {
        self.record(Event::Stopped { at: now(), reason });
    }

    async fn unless_leaving<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.interrupts.second() => {
                self.leaving = true;
                None
            }
            done = work => Some(done),
        }
    }

    fn name(&self, index: Index) -> String {
        self.record.plan.object(index).name.clone()
    }

    fn act(&mut self, decision: Decision) {
        match decision {
            Decision::Start(index, action) => {
                let intent = Event::Started { at: now(), name: self.name(index), action };
                if action != Action::Create {
                    self.record(intent);
                } else if let Err(error) = self.journal.commit(&intent) {
                    return self.fail_store(&format!("{error:#}"));
                } else {
                    self.apply(&intent);
                }
                self.spawn(index, Mode::Start, Cancel::default());
            }
            Decision::Settle(index, verdict) => {
                self.record(Event::Settled { at: now(), name: self.name(index), verdict });
            }
            Decision::Cancel(index, reason) => {
                self.cancels.get(&index).inspect(|cancel| cancel.request(reason));
            }
        }
    }

    /// Handles the next thing that happens. Returns false if there is nothing to wait for.
    async fn await_news(&mut self) -> bool {
        if self.steps.is_empty() || self.leaving {
            return false;
        }
        let deadline = self.deadline;
        tokio::select! {
            biased;
            () = self.interrupts.second() => self.leaving = true,
            () = self.interrupts.first(), if !self.interrupted => {
                self.interrupted = true;
                say("Interrupted: tearing down. Interrupt again to leave at once.");
                self.stop(Stop::Interrupted);
            }
            () = tokio::time::sleep_until(deadline.unwrap_or(self.next_tick)), if deadline.is_some() => {
                self.deadline = None;
                self.record.header.timeout.inspect(|&limit| self.stop(Stop::TimedOut(limit)));
            }
            // Before the steps' ends, so that a step's messages are all in by then.
            Some(message) = self.messages.1.recv() => self.hear(message),
            () = tokio::time::sleep_until(self.next_tick) => self.tick(),
            Some(Ok((index, performed))) = self.steps.join_next() => self.conclude(index, performed),
        }
        true
    }

    fn hear(&mut self, message: Message) {
        match message {
            Message::Launched(index, handle) => {
                self.record(Event::Launched { at: now(), name: self.name(index), handle });
            }
            Message::StoreFailed(cause) => self.fail_store(&cause),
            Message::StopRequested if self.record.deleted => {}
            Message::StopRequested => {
                say("The run is being deleted: tearing down.");
                self.stop(Stop::Deleted);
            }
        }
    }

    fn tick(&mut self) {
        self.next_tick = Instant::now() + TICK;
        self.terminal.tick(&self.engine);
        while self.releases.try_join_next().is_some() {}
        if self.folder.stop_request().exists() {
            self.hear(Message::StopRequested);
        }
    }

    /// Records what has happened or cannot wait, whether or not the journal takes it.
    fn record(&mut self, event: Event) {
        let written = self.journal.append(&event);
        self.apply(&event);
        if let Err(error) = written {
            self.fail_store(&format!("{error:#}"));
        }
    }

    fn apply(&mut self, event: &Event) {
        match self.record.apply(event) {
            Some(index) => {
                let history = &self.record.histories[index];
                self.engine.update(index, history.state);
                self.terminal.event(index, event, history);
            }
            None => self.engine = self.record.engine(),
        }
    }

    /// Without a record no debt can be trusted to survive, so only teardown goes on.
    fn fail_store(&mut self, cause: &str) {
        if !std::mem::replace(&mut self.store_failed, true) {
            say(&format!("error: {cause}; starting nothing more, and tearing down"));
            self.stop(Stop::Broken(cause.to_owned()));
        }
    }
}
