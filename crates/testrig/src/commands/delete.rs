use std::fs::{self, File};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use testrig_controller::custom::APPLIED;
use testrig_core::machine::Input;
use testrig_core::record::{Backend, Record, RunEvent};
use testrig_kube::connection::Connection;
use testrig_kube::ledger::{self, Ledger};
use testrig_step::clock::now;

use super::confirm;
use crate::assemble;
use crate::cli::{Globals, Scope};
use crate::driver::Driver;
use crate::exit::{self, Exit, Failure};
use crate::interrupts::Interrupts;
use crate::runs::{self, Life, Run};
use crate::site::Site;
use crate::state::RunFolder;
use crate::state::journal::Journal;
use crate::state::vault::Vault;
use crate::terminal::say;
use crate::{files, programs, remote};

const LOCK_POLL: Duration = Duration::from_millis(100);
const LEDGER_POLL: Duration = Duration::from_secs(1);

/// Stop a run, destroy what it still owes, and remove its objects; logs and reports stay
#[derive(clap::Args)]
#[command(after_help = "Example:\n  testrig delete latest")]
pub struct Args {
    /// An id, a unique prefix of one, or `latest`
    #[arg(required_unless_present = "all", conflicts_with = "all")]
    run: Option<String>,
    /// Every run in the state folder, or with --on in the namespace
    #[arg(long)]
    all: bool,
    /// Give up on what cannot be destroyed, and list it
    #[arg(long)]
    abandon: bool,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    scope: Scope,
}

pub async fn main(args: Args, globals: &Globals) -> Exit {
    let mut runs = match &args.run {
        Some(name) => vec![runs::find(globals, args.scope, name).await?],
        None => runs::list(globals, args.scope).await?,
    };
    runs.retain(|run| !args.all || run.id() != APPLIED);
    let live = runs.iter().filter(|run| run.life == Life::Running).map(Run::id);
    let live = Vec::from_iter(live).join(", ");
    let doubts = [
        args.all.then(|| format!("delete all {} runs", runs.len())),
        (!live.is_empty()).then(|| format!("stop {live}, still running")),
        args.abandon.then(|| "give up on whatever cannot be destroyed".into()),
    ];
    let doubts = Vec::from_iter(doubts.into_iter().flatten());
    confirm(&doubts.join(", and "), args.yes || doubts.is_empty())?;

    // A validation's reports and the controller's objects stay in the cluster until now.
    runs.retain(|run| {
        let header = &run.record.header;
        let has_record = header.validation || header.backend == Backend::Controller;
        let has_objects = run.remote.as_ref().is_some_and(|remote| !remote.customs.is_empty());
        run.needs_deleting() || has_objects || has_record && !run.record.deleted
    });
    let mut code = ExitCode::SUCCESS;
    let is_unreadable = |folder| Run::load(folder).is_err();
    if args.all && globals.state()?.unsorted_runs()?.into_iter().any(is_unreadable) {
        say("error: a run that cannot be read may still owe a destroy");
        code = exit::INCONCLUSIVE.into();
    } else if runs.is_empty() {
        say("Nothing is left to delete.");
    }
    let deleter = Deleter { globals, abandon: args.abandon, interrupts: Interrupts::listen()? };
    for run in runs {
        let id = run.id().to_owned();
        let deleted =
            deleter.delete(run).await.with_context(|| format!("cannot delete the run {id}"));
        match deleted.map(|run| is_clean(globals, &run)) {
            Ok(true) => {}
            Ok(false) => code = exit::INCONCLUSIVE.into(),
            Err(error) => code = Failure::from(error).report(),
        }
        if deleter.interrupts.has_come() {
            return Ok(exit::INTERRUPTED.into());
        }
    }
    Ok(code)
}

/// Says what became of a run, and returns whether nothing is owed any more.
fn is_clean(globals: &Globals, run: &Run) -> bool {
    let is_clean = !run.needs_deleting();
    say(&format!("The run {} is {}deleted.", run.id(), if is_clean { "" } else { "not fully " }));
    run.record.leftover.iter().for_each(|cause| say(&format!("error: {cause}")));
    for leftover in assemble::leftovers(&run.record) {
        say(&format!("Still exists: {}, because {}", leftover.name, leftover.reason));
    }
    if !is_clean {
        say(&format!("Try again, or add --abandon to give up: {}", run.command(globals, "delete")));
    }
    is_clean
}

struct Deleter<'a> {
    globals: &'a Globals,
    abandon: bool,
    interrupts: Interrupts,
}

impl Deleter<'_> {
    async fn delete(&self, mut run: Run) -> anyhow::Result<Run> {
        if run.record.header.backend == Backend::Controller {
            tokio::select! {
                deleted = remote::delete::run(self.globals, &mut run, self.abandon) => deleted?,
                () = self.interrupts.first() => {}
            }
            return Ok(run);
        }
        let connection = match &run.record.header.cluster {
            Some(cluster) => Connection::reopen(cluster, &self.globals.target()).await.map(Some),
            None => Ok(None),
        };
        let taken = async {
            match &connection {
                Ok(Some(connection)) if !run.folder.exists() => self.import(&run, connection).await,
                _ => Journal::reopen(&run.folder.journal(), lock(&run.folder).await?).map(Some),
            }
        };
        let taken = tokio::select! {
            taken = taken => taken?,
            () = self.interrupts.first() => return Ok(run),
        };
        let Some((journal, mut record)) = taken else {
            let mut record = Record::new(run.record.header, Default::default());
            record.apply(&RunEvent::Ended { at: now(), kept: Vec::new(), leftover: None }.into());
            return Ok(Run { record, life: Life::Ended, ..run });
        };
        let site = async {
            let connection = connection?;
            let (settings, mut packages) =
                programs::for_deletion(self.globals, &record, connection.as_ref()).await?;
            if let Some(connection) = &connection {
                packages
                    .extend(files::missing(&mut record, &run.folder.archives(), connection).await?);
            }
            let leaves = self.interrupts.second();
            Site::open(&record, settings, &run.folder, connection.as_ref(), packages, leaves).await
        };
        match site.await {
            Ok(site) => self.pay(record, journal, run.folder, site).await,
            Err(error) if self.abandon => {
                say(&format!("warning: {error:#}"));
                abandon_everything(record, journal, run.folder)
            }
            Err(error) => Err(error),
        }
    }

    async fn pay(
        &self,
        record: Record,
        journal: Journal,
        folder: RunFolder,
        site: Site,
    ) -> anyhow::Result<Run> {
        let interrupts = self.interrupts.clone();
        let mut driver = Driver::new(self.globals, &record, journal, folder, site, interrupts)?;
        driver.first = Some(Input::TakeOverToDelete { abandon: self.abandon });
        Ok(driver.run(record).await)
    }

    /// Gives a run of another machine a journal here, once its driver has stopped. Returns
    /// nothing if that driver has left nothing.
    async fn import(
        &self,
        run: &Run,
        connection: &Connection,
    ) -> anyhow::Result<Option<(Journal, Record)>> {
        let ledger = Ledger::new(connection, run.id());
        let find = async || {
            let mut entries = runs::ledger_entries(connection).await?.into_iter();
            anyhow::Ok(entries.find(|entry| entry.header.id == run.id()))
        };
        while find().await?.is_some_and(|entry| entry.driver == ledger::Driver::Alive) {
            ledger.ask_to_stop().await?;
            tokio::time::sleep(LEDGER_POLL).await;
        }
        // A silent driver may wake. Only the debts that are read after this are all that it has.
        ledger.take_over().await?;
        let Some(entry) = find().await? else { return Ok(None) };
        let state = self.globals.state_folder()?;
        let record = Run::from_ledger(&entry, &state).record;
        // The memories come first: a journal without them would have debts that cannot be paid.
        for debt in &entry.debts {
            Vault::of(&run.folder).save(&debt.object.name, &debt.memory)?;
        }
        let (_, journal) = state.create(&record, &Vec::from_iter(runs::restoring(&entry)))?;
        Ok(Some((journal, record)))
    }
}

/// Takes the run's lock, asking its driver to stop if it has one.
async fn lock(folder: &RunFolder) -> anyhow::Result<File> {
    loop {
        if let Some(lock) = folder.try_lock().context("cannot lock it")? {
            let _ = fs::remove_file(folder.stop_request());
            return Ok(lock);
        }
        File::create(folder.stop_request()).context("cannot ask its driver to stop")?;
        tokio::time::sleep(LOCK_POLL).await;
    }
}

/// For a run whose cluster is no more.
fn abandon_everything(
    mut record: Record,
    mut journal: Journal,
    folder: RunFolder,
) -> anyhow::Result<Run> {
    let events = record.giving_up(now());
    journal.append(&events, true)?;
    for event in &events {
        record.apply(event);
    }
    Vault::of(&folder).clear();
    Ok(Run { record, folder, life: Life::Ended, remote: None })
}
