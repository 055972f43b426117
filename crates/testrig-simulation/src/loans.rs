//! The runs beside the simulated one: a lender that never fails, and a borrower.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use testrig_core::loan::Loan;
use testrig_driver::Neighbours;
use testrig_step::evidence::Lent;
use testrig_step::memory::Memory;
use tokio::time::sleep;

use crate::pods::Pods;
use crate::scenario::Bug;
use crate::world::{Shared, World};

/// Does as the step that borrows: makes itself known, and then reads the memories.
pub fn start_borrower(world: &Shared) {
    let (world, times) = (world.clone(), world.lock().scenario.borrower);
    let Some((delay, millis)) = times else { return };
    tokio::spawn(async move {
        sleep(Duration::from_millis(delay)).await;
        world.change(|world| world.borrowed = Some([].into()));
        sleep(Duration::from_millis(delay % 5)).await;
        world.change(|world| {
            let is_own = |&index: &usize| world.scenario.record.plan.object(index).loan.is_none();
            let lendable = world.vault.iter().filter(|(_, debt)| debt.memory.is_lendable());
            world.borrowed = Some(lendable.map(|(&index, _)| index).filter(is_own).collect());
            world.log(format_args!("another run borrows {:?}", world.borrowed.clone()));
        });
        sleep(Duration::from_millis(millis)).await;
        world.change(|world| world.borrowed = None);
    });
}

impl Neighbours for Pods {
    fn lent<'a>(&'a self, _: &'a str, _: &'a Loan) -> BoxFuture<'a, anyhow::Result<Lent>> {
        let outputs = [("made".to_owned(), "yes".into())].into_iter().collect();
        let memory = Memory { created: true, outputs, ..Memory::default() };
        Box::pin(self.replica.request(|_| Ok((Some(memory), Arc::new(self.clone()) as _))))
    }

    fn borrowers(&self) -> BoxFuture<'_, anyhow::Result<Vec<String>>> {
        Box::pin(self.replica.request(|world: &mut World| {
            let is_seen = world.borrowed.is_some() && !world.has(Bug::BorrowerOverlooked);
            Ok(Vec::from_iter(is_seen.then(|| "borrower".into())))
        }))
    }
}
