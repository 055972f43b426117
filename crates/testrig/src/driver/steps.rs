//! The driver's part in one step: handing it over, recording its end, and letting go of it.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt;
use testrig_builtins::agents;
use testrig_core::outcome::{Status, Verdict};
use testrig_core::plan::Index;
use testrig_core::record::Event;
use testrig_step::clock::now;
use testrig_step::executor::Cancel;
use testrig_step::freight::Supplies;
use testrig_step::perform::{Assignment, Earlier, Performed, perform};
use testrig_step::step::{Mode, Step};

use super::Driver;
use super::host::StepHost;

impl Driver {
    pub(super) fn spawn(&mut self, index: Index, mode: Mode, cancel: Cancel) {
        let assignment = self.assignment(index, mode);
        let host = Arc::new(StepHost {
            plan: self.record.plan.clone(),
            index,
            state: assignment.state,
            vault: self.vault.clone(),
            ledger: self.site.ledger.clone(),
            terminal: self.terminal.clone(),
            messages: self.messages.0.clone(),
            remembered: Default::default(),
        });
        let (executor, secrets) = (self.site.executor.clone(), self.secrets.clone());
        self.cancels.insert(index, cancel.clone());
        self.steps.spawn(async move {
            // A fault of testrig's own in one step must not cost the others their teardown.
            let step = AssertUnwindSafe(perform(assignment, &*executor, host, &secrets, &cancel));
            (index, step.catch_unwind().await.ok())
        });
    }

    fn assignment(&self, index: Index, mode: Mode) -> Assignment {
        let (plan, history) = (&self.record.plan, &self.record.histories[index]);
        let object = plan.object(index).clone();
        let remembered = |&dependency: &Index| {
            Some((self.name(dependency), self.memories.get(&dependency)?.clone()))
        };
        let steps_folder = self.folder.steps();
        let last_of =
            |index: Index| (self.folder.steps(), self.record.histories[index].state.attempts);
        Assignment {
            supplies: Supplies::of(plan, index, self.folder.archives(), last_of),
            run: self.record.header.id.clone(),
            state: history.state,
            mode,
            memory: self.memories.get(&index).cloned().unwrap_or_default(),
            dependencies: plan.links(index).dependencies.iter().filter_map(remembered).collect(),
            sensitive_outputs: agents::sensitive_outputs(&object),
            failed_before: history.failed_before(),
            earlier: Earlier::of(history, &steps_folder, &object.name)
                .or_else(|| self.inherited.get(&index).cloned())
                .unwrap_or_default(),
            steps_folder,
            object,
        }
    }

    pub(super) fn conclude(&mut self, index: Index, performed: Option<Performed>) {
        self.cancels.remove(&index);
        let Some(Performed { step, outcome, memory }) = performed else {
            let outcome = Verdict::other("testrig itself failed; see its stderr").into();
            return self.record(Event::Finished { at: now(), name: self.name(index), outcome });
        };
        let status = outcome.verdict.status;
        self.record(Event::Finished { at: now(), name: self.name(index), outcome });
        let object = self.record.plan.object(index);
        if !object.is_test() || !self.record.plan.links(index).dependents.is_empty() {
            self.memories.insert(index, Arc::new(memory));
        }
        self.release(index, Some((step, status)));
    }

    /// Lets go of a step that has ended, and of the object's debt if there is none any more.
    pub(super) fn release(&mut self, index: Index, ended: Option<(Step, Status)>) {
        let (name, state) = (self.name(index), self.record.histories[index].state);
        let is_test = self.record.plan.object(index).is_test();
        // Until the journal says that a debt is paid, a later driver must be able to pay it.
        let is_recorded = is_test || self.journal.sync().is_ok();
        if is_recorded && !state.exists() {
            self.vault.forget(&name);
        }
        let ledger = self.site.ledger.clone().filter(|_| !is_test && !state.exists());
        let executor = self.site.executor.clone();
        self.releases.spawn(async move {
            if let Some((step, status)) = ended {
                executor.release(&step, status).await;
            }
            if let Some(ledger) = ledger {
                // A debt that stays in the ledger is only paid twice.
                let _ = ledger.settle(&name, state).await;
            }
        });
    }
}
