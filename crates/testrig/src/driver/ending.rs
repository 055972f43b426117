//! The ways in which a driver winds a run up.

use testrig_core::plan::Index;
use testrig_core::record::{Event, Stop};
use testrig_step::clock::now;
use testrig_step::executor::Cancel;
use testrig_step::step::Mode;

use super::Driver;
use crate::runs::{Life, Run};

impl Driver {
    /// Stops and collects the steps that a dead driver left, and turns the run to deleting itself.
    pub async fn turn_to_deletion(&mut self) -> anyhow::Result<()> {
        for index in self.record.plan.indices() {
            let history = &self.record.histories[index];
            if history.state.running().is_some() {
                let handle = history.steps.last().and_then(|step| step.handle.clone());
                let cancel = Cancel::default();
                cancel.request(Stop::Deleted.verdict().message);
                self.spawn(index, Mode::Resume { handle }, cancel);
            }
        }
        while self.await_news().await {}
        self.stop(Stop::Deleted);
        // Steps that this journal never knew of must not outlive their resources either.
        self.unless_leaving(self.site.clone().executor.close(true)).await.transpose().map(drop)
    }

    /// Gives up on the resources that could not be destroyed. Returns whether there were any.
    pub fn abandon_stuck(&mut self) -> bool {
        let is_stuck = |&index: &Index| self.record.histories[index].state.is_stuck();
        let stuck = Vec::from_iter(self.record.plan.indices().filter(is_stuck));
        for &index in &stuck {
            self.record(Event::Abandoned { at: now(), name: self.name(index) });
            self.release(index, None);
        }
        !stuck.is_empty()
    }

    /// Removes what the steps have left, and records the end.
    pub async fn close(mut self) -> Run {
        let (site, deleting) = (self.site.clone(), self.record.deleted);
        let (releases, owes) =
            (std::mem::take(&mut self.releases), !self.record.debts().is_empty());
        let closing = async {
            releases.join_all().await;
            let kept = site.close(deleting).await?;
            if let Some(ledger) = &site.ledger {
                ledger.close(owes || !kept.is_empty()).await?;
            }
            anyhow::Ok(kept)
        };
        if let Some(closed) = self.unless_leaving(closing).await {
            let leftover = closed.as_ref().err().map(|error| format!("{error:#}"));
            self.record(Event::Ended { at: now(), kept: closed.unwrap_or_default(), leftover });
            if self.journal.sync().is_ok() && !owes {
                self.vault.clear();
            }
        }
        self.heartbeat.abort_all();
        self.terminal.close();
        let life = if self.record.at_rest { Life::Ended } else { Life::Abandoned };
        Run { record: self.record, folder: self.folder, life, remote: None }
    }
}
