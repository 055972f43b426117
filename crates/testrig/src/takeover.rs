//! Becomes the driver of a run that has none, to delete or to reap it.

use std::fs::{self, File};
use std::time::Duration;

use anyhow::Context;
use testrig_core::machine::Input;
use testrig_core::record::{Backend, Event, ObjectEvent, Record, RunEvent};
use testrig_kube::connection::Connection;
use testrig_kube::ledger::{self, Entry, Ledger};
use testrig_step::clock::now;

use crate::cli::Globals;
use crate::driver::Driver;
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

pub struct Successor<'a> {
    pub globals: &'a Globals,
    /// Give up on what cannot be destroyed.
    pub abandon: bool,
    pub interrupts: Interrupts,
}

impl Successor<'_> {
    /// Stops the run if it is still going, and pays all its debts.
    pub async fn delete(&self, mut run: Run) -> anyhow::Result<Run> {
        if run.record.header.backend == Backend::Controller {
            tokio::select! {
                deleted = remote::delete::run(self.globals, &mut run, self.abandon) => deleted?,
                () = self.interrupts.first() => {}
            }
            return Ok(run);
        }
        let connection = run.connect(self.globals).await;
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
        let site = async { self.site(&mut record, &run.folder, connection?).await };
        match site.await {
            Ok(site) => {
                let first = Input::TakeOverToDelete { abandon: self.abandon };
                self.drive((record, journal), run.folder, site, first).await
            }
            Err(error) if self.abandon => {
                say(&format!("warning: {error:#}"));
                abandon_everything(record, journal, run.folder)
            }
            Err(error) => Err(error),
        }
    }

    /// Nothing if another command has got to the run first. Its ledger's `entry` must be as read
    /// when reaping was decided on.
    pub async fn reap(
        &self,
        run: Run,
        cluster: Option<(Connection, Option<Entry>)>,
    ) -> anyhow::Result<Option<Run>> {
        let mut taken = None;
        if run.folder.exists() {
            let Some(lock) = run.folder.try_lock().context("cannot lock it")? else {
                return Ok(None);
            };
            taken = Some(Journal::reopen(&run.folder.journal(), lock)?);
        }
        if let Some((connection, Some(entry))) = &cluster {
            if entry.driver == ledger::Driver::Alive
                || !Ledger::new(connection, run.id()).claim(entry).await?
            {
                return Ok(None);
            }
            let Some(entry) = runs::ledger_entry(connection, run.id()).await? else {
                return Ok(None);
            };
            match &mut taken {
                Some((journal, record)) => journal.append(&take_expiries(record, &entry), true)?,
                None => taken = Some(self.adopt(&run.folder, &entry)?),
            }
        }
        let Some((journal, mut record)) = taken else { return Ok(None) };
        let site = self.site(&mut record, &run.folder, cluster.map(|it| it.0)).await?;
        self.drive((record, journal), run.folder, site, Input::TakeOverToReap).await.map(Some)
    }

    async fn site(
        &self,
        record: &mut Record,
        folder: &RunFolder,
        connection: Option<Connection>,
    ) -> anyhow::Result<Site> {
        let (settings, mut packages) =
            programs::for_deletion(self.globals, record, connection.as_ref()).await?;
        if let Some(connection) = &connection {
            packages.extend(files::missing(record, &folder.archives(), connection).await?);
        }
        Site::open(
            record,
            settings,
            folder,
            connection.as_ref(),
            packages,
            self.interrupts.second(),
        )
        .await
    }

    async fn drive(
        &self,
        (record, journal): (Record, Journal),
        folder: RunFolder,
        site: Site,
        first: Input,
    ) -> anyhow::Result<Run> {
        let interrupts = self.interrupts.clone();
        let mut driver = Driver::new(self.globals, &record, journal, folder, site, interrupts)?;
        driver.first = Some(first);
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
        let find = || runs::ledger_entry(connection, run.id());
        while find().await?.is_some_and(|entry| entry.driver == ledger::Driver::Alive) {
            ledger.ask_to_stop().await?;
            tokio::time::sleep(LEDGER_POLL).await;
        }
        // A silent driver may wake. Only the debts that are read after this are all that it has.
        ledger.take_over().await?;
        find().await?.map(|entry| self.adopt(&run.folder, &entry)).transpose()
    }

    fn adopt(&self, folder: &RunFolder, entry: &Entry) -> anyhow::Result<(Journal, Record)> {
        // The memories come first: a journal without them would have debts that cannot be paid.
        for debt in &entry.debts {
            Vault::of(folder).save(&debt.object.name, &debt.memory)?;
        }
        let record = entry.record();
        Ok((self.globals.state_folder()?.create(&record, &entry.events())?.1, record))
    }
}

/// Gives `record` the expiries that the ledger has, which another machine may have moved.
pub fn take_expiries(record: &mut Record, entry: &Entry) -> Vec<Event> {
    let moved = entry.debts.iter().filter_map(|debt| {
        let known = record.histories[record.plan.find(&debt.object.name)?].state;
        let then = debt.state.expires.filter(|&then| known.expires != Some(then))?;
        Some(ObjectEvent::Expires { then }.of(&debt.object.name))
    });
    let events = Vec::from_iter(moved);
    events.iter().for_each(|event| _ = record.apply(event));
    events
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
