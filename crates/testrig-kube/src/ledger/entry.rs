//! A run as its namespace knows it.

use std::sync::Arc;
use std::time::Duration;

use testrig_core::plan::Plan;
use testrig_core::record::{Event, Header, ObjectEvent, Record};

use super::{Debt, Driver};

/// What the ledger has of one run.
pub struct Entry {
    pub header: Header,
    pub driver: Driver,
    /// Since its driver was last heard from.
    pub silence: Duration,
    pub debts: Vec<Debt>,
    pub(super) version: Option<String>,
}

/// A run whose Secrets are damaged, or from a later release.
pub struct Illegible {
    pub run: String,
    pub is_newer: bool,
    /// Whether its driver lives, or it has a debt.
    pub is_active: bool,
    pub cause: anyhow::Error,
}

impl Entry {
    /// A record that has only the debts.
    pub fn record(&self) -> Record {
        let objects = self.debts.iter().map(|debt| debt.object.clone()).collect();
        let mut record = Record::new(self.header.clone(), Arc::new(Plan::new(objects).0));
        record.header.options.lacks_tests = true;
        for event in self.events() {
            record.apply(&event);
        }
        record
    }

    /// What gives a new journal those debts.
    pub fn events(&self) -> Vec<Event> {
        let at = self.header.started;
        let restored =
            |it: &Debt| ObjectEvent::Restored { at, state: it.state }.of(&it.object.name);
        self.debts.iter().map(restored).collect()
    }
}
