//! Notices when a run's own folder is removed from under it, as by a test's `git clean`.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use testrig_core::outcome::Action;
use testrig_core::plan::Index;
use testrig_core::record::Record;
use testrig_step::memory::Memory;
use testrig_step::store::StepFolder;

use super::Driver;
use crate::state::vault::Vault;

const ADVICE: &str = "keep the state folder where no test removes it, outside the checkout";
const STEPS_NAMED: usize = 5;

/// What this driver has put into the run's folder.
#[derive(Default)]
pub struct Stored {
    pub memories: Memories,
    /// The steps that had evidence when they ended.
    steps: Vec<(Index, Action, u32)>,
}

/// A copy of what the vault has.
#[derive(Clone, Default)]
pub struct Memories(Arc<Mutex<HashMap<String, Memory>>>);

impl Memories {
    pub fn set(&self, name: &str, memory: &Memory) {
        self.lock().insert(name.into(), memory.clone());
    }

    pub fn take(&self, name: &str) -> Option<Memory> {
        self.lock().remove(name)
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<String, Memory>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Driver {
    fn step_folder(
        &self,
        record: &Record,
        (index, action, attempt): (Index, Action, u32),
    ) -> StepFolder {
        StepFolder::new(&self.folder.steps(), &record.plan.object(index).name, action, attempt)
    }

    /// For an object whose last step has just ended.
    pub(super) fn count_evidence(&mut self, record: &Record, index: Index) {
        let last = record.histories[index].steps.last().map(|it| (index, it.action, it.attempt));
        let kept = last.filter(|&step| self.step_folder(record, step).path().exists());
        self.stored.steps.extend(kept);
    }

    /// Says whose evidence is gone, if any is.
    pub(super) fn missing_evidence(&self, record: &Record) -> Option<String> {
        let folders = self.stored.steps.iter().map(|&step| self.step_folder(record, step));
        let gone = Vec::from_iter(folders.filter(|folder| !folder.path().exists()));
        let names = gone.iter().take(STEPS_NAMED).map(|it| it.within_run().display().to_string());
        let more = if gone.len() > STEPS_NAMED { " and others" } else { "" };
        let (names, steps) = (Vec::from_iter(names).join(", "), self.folder.steps());
        gone.first().map(|_| {
            format!("the evidence of {names}{more} was removed from {}; {ADVICE}", steps.display())
        })
    }

    /// If the journal is gone, writes it and the debts anew, and says what has happened.
    pub(super) fn recover_folder(&mut self, record: &Record) -> Option<String> {
        if !self.journal.is_gone() {
            return None;
        }
        let vault = Vault::of(&self.folder);
        // The memories come first: a journal without them would have debts that cannot be paid.
        let memories = self.stored.memories.lock().clone();
        let restored = (memories.iter().try_for_each(|(name, memory)| vault.save(name, memory)))
            .and_then(|()| Ok(self.journal.restore(&self.folder)?));
        let debts = match restored {
            Ok(()) => "its record and debts are saved again".into(),
            Err(error) => format!("its debts cannot be saved again: {error:#}"),
        };
        let evidence = self.missing_evidence(record).unwrap_or_else(|| ADVICE.into());
        let folder = self.folder.path().display();
        Some(format!("the run's folder {folder} was removed while it ran ({debts}); {evidence}"))
    }
}
