//! A run that this process drives: what the one loop is given here, and how it is started.

mod losses;
mod store;

use std::collections::HashMap;
use std::sync::Arc;

use testrig_core::machine::{Input, Key, Lifetime, RunMachine};
use testrig_core::plan::Index;
use testrig_core::record::{Record, Stop};
use testrig_kube::connection::Connection;
use testrig_kube::parcels::Package;
use testrig_step::credentials::Given;
use testrig_step::mask::Secrets;
use testrig_step::memory::Memory;
use testrig_step::perform::Earlier;
use tokio::time::Instant;

use crate::cli::Globals;
use crate::exit::Failure;
use crate::interrupts::Interrupts;
use crate::runs::{self, Life, Run};
use crate::secret_env;
use crate::site::Site;
use crate::state::RunFolder;
use crate::state::journal::Journal;
use crate::state::vault::Vault;
use crate::terminal::Terminal;
use losses::Stored;

/// The CLI, as the loop sees it. Each object's key is its index.
pub struct Driver {
    journal: Journal,
    folder: RunFolder,
    site: Site,
    terminal: Terminal,
    interrupts: Interrupts,
    is_interrupted: bool,
    next_tick: Instant,
    secrets: Secrets,
    memories: HashMap<Key, Arc<Memory>>,
    given: Arc<Given>,
    stored: Stored,
    /// Whether a create may leave something running, which could print any secret of the run.
    has_survivors: bool,
    /// What a rerun's tests inherit from the run before.
    pub inherited: HashMap<Index, Earlier>,
    /// When `--timeout` began to count.
    pub began: Option<Instant>,
    /// What the machine hears before anything else.
    pub first: Option<Input>,
}

impl Driver {
    /// Enters a new run in the state folder and, with a `connection`, in its namespace,
    /// which is sent the `packages`.
    pub async fn begin(
        globals: &Globals,
        record: &Record,
        connection: Option<&Connection>,
        packages: Vec<Package>,
    ) -> Result<Self, Failure> {
        let state = globals.state()?;
        runs::mention_abandoned(globals, &state, connection).await;
        let interrupts = Interrupts::listen()?;
        let (folder, journal) = state.create(record, &[])?;
        // After an interrupt no step starts, so none will miss the packages.
        let settings = record.header.settings.clone();
        let site = Site::open(record, settings, &folder, connection, packages, interrupts.first());
        let site = site.await.inspect_err(|_| drop(std::fs::remove_dir_all(folder.path())))?;
        let driver = Self::new(globals, record, journal, folder, site, interrupts)?;
        driver.terminal.begin(&record.header);
        Ok(Self { began: Some(Instant::now()), ..driver })
    }

    /// Takes over a run whose journal is open.
    pub fn new(
        globals: &Globals,
        record: &Record,
        journal: Journal,
        folder: RunFolder,
        site: Site,
        interrupts: Interrupts,
    ) -> anyhow::Result<Self> {
        let (secrets, mut memories) = (Secrets::default(), HashMap::new());
        let (given, stored) = (secret_env::given(&record.header.settings), Stored::default());
        // Local steps have this environment, whether or not they ask for the secret.
        if record.header.cluster.is_none() {
            secrets.learn(given.values().flat_map(|data| data.values()).map(|it| it.0.as_slice()));
        }
        let has_resources = record.plan.objects().iter().any(|object| !object.is_test());
        let has_survivors =
            record.plan.has_services() || has_resources && site.executor.creates_leave_processes();
        for (index, history) in record.histories.iter().enumerate() {
            let name = &record.plan.object(index).name;
            if history.state.exists() || history.state.running().is_some() {
                let memory = Vault::of(&folder).load(name)?;
                memory.recall_into(&secrets);
                stored.memories.set(name, &memory);
                memories.insert(Key(index), Arc::new(memory));
            } else if has_survivors && let Ok(memory) = Vault::of(&folder).load(name) {
                memory.recall_into(&secrets);
            }
        }
        Ok(Self {
            terminal: Terminal::new(globals, record.plan.clone()),
            journal,
            folder,
            site,
            interrupts,
            is_interrupted: false,
            next_tick: Instant::now(),
            secrets,
            memories,
            given: Arc::new(given),
            stored,
            has_survivors,
            inherited: HashMap::new(),
            began: None,
            first: None,
        })
    }

    /// Does what must come before any step. If that fails or is interrupted, none starts.
    pub async fn prepare(&mut self, work: impl Future<Output = anyhow::Result<()>>) {
        tokio::select! {
            () = self.interrupts.second() => {}
            done = work => self.first = done.err().map(|it| Input::Stop(Stop::Broken(format!("{it:#}")))),
        }
    }

    /// Drives the run to its end, unless a second interrupt or another driver cuts that short.
    pub async fn run(mut self, record: Record) -> Run {
        let (interrupts, lease) = (self.interrupts.clone(), self.site.heartbeat.clone());
        let deadline = self.began.zip(record.header.timeout).map(|(began, limit)| began + limit.0);
        let first =
            [interrupts.has_come().then_some(Input::Stop(Stop::Interrupted)), self.first.take()];
        let machine = RunMachine::new(record, Lifetime::UntilEnded);
        let mut driver = testrig_driver::Driver::new(machine, self, lease);
        first.into_iter().flatten().for_each(|input| driver.tell(input));
        driver.time_out_at(deadline);
        tokio::select! {
            biased;
            () = interrupts.second() => {}
            () = driver.run() => {}
        }
        let (machine, Self { folder, terminal, .. }) = driver.into_parts();
        let is_saved = machine.is_over() && machine.record().at_rest && !machine.is_unwritable();
        let record = machine.into_record();
        if is_saved && record.debts().is_empty() {
            Vault::of(&folder).clear();
        }
        terminal.close();
        let life = if record.at_rest { Life::Ended } else { Life::Abandoned };
        Run { record, folder, life, remote: None }
    }
}
