//! Borrowing among the controller's runs, and the expiry of what they keep.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures::future::BoxFuture;
use testrig_core::loan::Loan;
use testrig_core::machine::RunMachine;
use testrig_core::record::{Record, Settings};
use testrig_driver::Neighbours;
use testrig_kube::Removal;
use testrig_step::clock::now;
use testrig_step::evidence::Lent;

use super::World;
use super::group::Group;
use crate::vault;

/// How often something that is due but held up is looked at again.
const SHORTEST_WAIT: Duration = Duration::from_secs(2);
/// The clock that expiries go by may be set meanwhile.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// The lenders of each run that borrows. A leader has entered every run before it drives any.
#[derive(Default)]
pub struct Register(Mutex<HashMap<String, Vec<String>>>);

impl Register {
    pub fn enter(&self, borrower: &str, lenders: Vec<String>) {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if lenders.is_empty() {
            all.remove(borrower)
        } else {
            all.insert(borrower.into(), lenders)
        };
    }

    fn borrowers(&self, lender: &String) -> Vec<String> {
        let all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        all.iter().filter(|(_, lenders)| lenders.contains(lender)).map(|it| it.0.clone()).collect()
    }
}

pub struct Loans {
    pub world: Arc<World>,
    pub run: String,
    pub settings: Settings,
}

impl Neighbours for Loans {
    fn lent<'a>(&'a self, name: &'a str, loan: &'a Loan) -> BoxFuture<'a, anyhow::Result<Lent>> {
        Box::pin(async move {
            let memory = vault::recall(&self.world.connection, &loan.run, name).await?;
            let executor = self.world.executor(&loan.run, self.settings.clone(), Removal::Kept);
            Ok((memory, Arc::new(executor) as _))
        })
    }

    fn borrowers(&self) -> BoxFuture<'_, anyhow::Result<Vec<String>>> {
        Box::pin(async { Ok(self.world.loans.borrowers(&self.run)) })
    }
}

impl Group {
    pub fn register_loans(&self, record: &Record) {
        let lenders =
            self.header.lenders.iter().filter(|it| record.borrows_from(it, !record.at_rest));
        self.world.loans.enter(&self.header.id, lenders.cloned().collect());
    }

    /// How long until there may be something to reap. With zero, the caller must have it reaped.
    pub fn next_expiry(&mut self, machine: &RunMachine) -> Option<Duration> {
        let (histories, now) = (&machine.record().histories, now());
        let standing = histories.iter().map(|it| it.state).filter(|state| state.stands());
        let due =
            standing.filter_map(|it| if it.expired { Some(self.next_reaping) } else { it.expires });
        let wait = Duration::from_millis(due.min()?.saturating_sub(now));
        let is_due = |&index: &usize| !histories[index].state.expired || self.next_reaping <= now;
        if wait.is_zero()
            && self.world.loans.borrowers(&self.header.id).is_empty()
            && machine.to_expire(now).iter().any(is_due)
        {
            self.next_reaping = now + self.world.config.silence.as_millis() as u64;
            return Some(Duration::ZERO);
        }
        Some(if wait.is_zero() { SHORTEST_WAIT } else { wait.min(LONGEST_WAIT) })
    }
}
