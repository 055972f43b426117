//! The journal, the terminal, the private folder and the ledger, behind the loop's traits.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures::future::BoxFuture;
use testrig_builtins::agents;
use testrig_core::delivery::Parcel;
use testrig_core::machine::{Changes, Input, Key, RunMachine, Saved};
use testrig_core::record::{ObjectEvent, RunEvent, Stop};
use testrig_driver::{Listener, Neighbours, Observer, Place, Site, Store};
use testrig_kube::ledger;
use testrig_step::credentials::Given;
use testrig_step::evidence::Kept;
use testrig_step::freight::{Freight, Supplies};
use testrig_step::mask::Secrets;
use testrig_step::memory::Memory;
use tokio::time::{Instant, sleep_until};

use super::Driver;
use super::losses::Memories;
use crate::state::vault::Vault;
use crate::terminal::say;

const TICK: Duration = Duration::from_millis(250);

impl Store for Driver {
    async fn save(&mut self, run: &RunMachine, changes: Changes) -> Saved {
        let loss = self.recover_folder(run.record());
        let appended = self.journal.append(&changes.events, changes.durably);
        let Some(error) = loss.map(anyhow::Error::msg).or(appended.err()) else {
            return Saved::ALL;
        };
        // The first reason to stop is told when it is recorded.
        if !run.is_unwritable() && (run.record().stop.is_some() || run.record().ended.is_some()) {
            say(&format!("error: {error:#}"));
        }
        Saved::Unwritable(format!("{error:#}"))
    }

    async fn requests(&mut self, run: &RunMachine) -> Vec<Input> {
        loop {
            tokio::select! {
                biased;
                () = self.interrupts.first(), if !self.is_interrupted => {
                    self.is_interrupted = true;
                    say("Interrupted: tearing down. Interrupt again to leave at once.");
                    return vec![Input::Stop(Stop::Interrupted)];
                }
                () = sleep_until(self.next_tick) => self.next_tick = Instant::now() + TICK,
            }
            self.terminal.tick(run.engine());
            let is_asked =
                self.site.heartbeat.is_asked_to_stop() || self.folder.stop_request().exists();
            if is_asked && !run.record().deleted && !run.is_closing() {
                say("The run is being deleted: tearing down.");
                return vec![Input::Stop(Stop::Deleted)];
            }
        }
    }
}

impl Observer for Driver {
    fn event(&mut self, run: &RunMachine, Key(index): Key, event: &ObjectEvent) {
        if matches!(event, ObjectEvent::Finished { .. }) {
            self.count_evidence(run.record(), index);
        }
        self.terminal.event(index, event, &run.record().histories[index]);
    }

    fn event_of_run(&mut self, run: &RunMachine, event: &RunEvent) {
        if let RunEvent::Stopped { reason: reason @ Stop::Broken(cause), .. } = event
            && *reason != Stop::abandoned()
        {
            let more = if run.is_deposed() { "" } else { ", and tearing down" };
            say(&format!("error: {cause}; starting nothing more{more}"));
        }
    }

    fn listener(&self, _: &RunMachine, Key(index): Key) -> Listener {
        let terminal = self.terminal.clone();
        Box::new(move |notice| terminal.notice(index, &notice))
    }
}

impl Site for Driver {
    fn place(&mut self, run: &RunMachine, Key(index): Key) -> Place {
        let record = run.record();
        let last_of = |it: usize| (self.folder.steps(), record.histories[it].state.attempts);
        Place {
            run: record.header.id.clone(),
            executor: self.site.executor.clone(),
            steps_folder: self.folder.steps(),
            supplies: Supplies::of(&record.plan, index, self.folder.archives(), last_of),
            sensitive_outputs: agents::sensitive_outputs(record.plan.object(index)),
            inherited: self.inherited.get(&index).cloned(),
            is_resumable: false,
            remembered: None,
        }
    }

    fn vault(&self, run: &RunMachine, Key(index): Key) -> Arc<dyn testrig_driver::Vault> {
        let (object, state) =
            (run.record().plan.object(index), run.record().histories[index].state);
        let ledger = self.site.ledger.as_ref().filter(|_| !object.is_test());
        let debt =
            ledger.cloned().map(|ledger| ledger::Drawer { ledger, object: object.clone(), state });
        let (folder, copies) = (Vault::of(&self.folder), self.stored.memories.clone());
        let (name, goes_on_masking) = (object.name.clone(), self.has_survivors);
        Arc::new(Drawer { folder, copies, name, debt, goes_on_masking })
    }

    fn memory(&self, key: Key) -> Arc<Memory> {
        self.memories.get(&key).cloned().unwrap_or_default()
    }

    fn keep(&mut self, run: &RunMachine, key: Key, memory: Option<Memory>) -> bool {
        let plan = &run.record().plan;
        let is_needed = !plan.object(key.0).is_test() || !plan.links(key.0).dependents.is_empty();
        self.memories.extend(memory.filter(|_| is_needed).map(|memory| (key, Arc::new(memory))));
        false
    }

    fn neighbours(&self) -> Arc<dyn Neighbours> {
        self.site.neighbours.clone()
    }

    fn secrets(&self) -> &Secrets {
        &self.secrets
    }

    fn lost_evidence(&self, run: &RunMachine) -> Option<String> {
        self.missing_evidence(run.record())
    }

    fn given(&self) -> Arc<Given> {
        self.given.clone()
    }

    fn sweep(&self) -> BoxFuture<'static, ()> {
        let executor = self.site.executor.clone();
        Box::pin(async move {
            if let Err(error) = executor.close(true).await {
                say(&format!("warning: {error:#}"));
            }
        })
    }

    fn close(&self, run: &RunMachine) -> BoxFuture<'static, anyhow::Result<Vec<String>>> {
        let (site, record) = (self.site.clone(), run.record());
        let (deleting, owes) = (record.deleted, !record.debts().is_empty());
        Box::pin(async move {
            let kept = site.close(deleting).await?;
            if let Some(ledger) = &site.ledger {
                site.heartbeat.end().await?;
                ledger.close(owes || !kept.is_empty()).await?;
            }
            Ok(kept)
        })
    }
}

/// One object's memory: in the private folder and, for a debt in a cluster, in the ledger too.
struct Drawer {
    folder: Vault,
    copies: Memories,
    name: String,
    debt: Option<ledger::Drawer>,
    /// What is to be masked outlasts the rest, until the run owes nothing.
    goes_on_masking: bool,
}

impl testrig_driver::Vault for Drawer {
    fn save<'a>(&'a self, memory: &'a Memory) -> BoxFuture<'a, anyhow::Result<()>> {
        Box::pin(async move {
            self.copies.set(&self.name, memory);
            let saved = self.folder.save(&self.name, memory);
            let Some(debt) = &self.debt else { return saved };
            saved.and(debt.save(memory).await)
        })
    }

    fn keep_inputs(&self, freight: Freight) -> BoxFuture<'_, anyhow::Result<Kept>> {
        match &self.debt {
            Some(debt) => debt.keep_inputs(freight),
            None => Box::pin(async { Ok(Kept::InPlace) }),
        }
    }

    fn inputs<'a>(&'a self, parcel: &'a Parcel) -> BoxFuture<'a, anyhow::Result<Vec<u8>>> {
        Box::pin(async {
            self.debt.as_ref().context("the run has no cluster")?.inputs(parcel).await
        })
    }

    fn forget(&self) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            let sensitive = self.copies.take(&self.name).unwrap_or_default().sensitive;
            let rest = Memory { sensitive, ..Memory::default() };
            let is_wanted = self.goes_on_masking && !rest.sensitive.is_empty();
            if is_wanted && self.folder.save(&self.name, &rest).is_ok() {
                self.copies.set(&self.name, &rest);
            } else {
                self.folder.forget(&self.name);
            }
            if let Some(debt) = &self.debt {
                debt.forget().await;
            }
        })
    }
}
