//! One resource's memory, as a debt in the ledger.

use futures::future::BoxFuture;
use testrig_core::delivery::Parcel;
use testrig_core::object::Object;
use testrig_core::state::State;
use testrig_driver::Vault;
use testrig_step::evidence::Kept;
use testrig_step::freight::Freight;
use testrig_step::memory::Memory;

use super::{Debt, Ledger};
use crate::inputs;

/// For the resource as it now stands.
pub struct Drawer {
    pub ledger: Ledger,
    pub object: Object,
    pub state: State,
}

impl Drawer {
    fn secret(&self) -> String {
        self.ledger.debt_name(&self.object.name, self.state)
    }
}

impl Vault for Drawer {
    fn save<'a>(&'a self, memory: &'a Memory) -> BoxFuture<'a, anyhow::Result<()>> {
        let (object, state) = (self.object.clone(), self.state.as_debt(memory.created));
        Box::pin(
            async move { self.ledger.owe(&Debt { object, state, memory: memory.clone() }).await },
        )
    }

    fn keep_inputs(&self, freight: Freight) -> BoxFuture<'_, anyhow::Result<Kept>> {
        Box::pin(async { inputs::keep(&self.ledger.secrets, &self.secret(), freight).await })
    }

    fn inputs<'a>(&'a self, parcel: &'a Parcel) -> BoxFuture<'a, anyhow::Result<Vec<u8>>> {
        Box::pin(inputs::load(&self.ledger.secrets, parcel))
    }

    fn forget(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            if !self.object.artifacts_from().is_empty() {
                // What stays goes with the debt's Secret.
                let _ = inputs::release(&self.ledger.secrets, &self.secret()).await;
            }
            // A debt that stays in the ledger is only paid twice.
            let _ = self.ledger.settle(&self.object.name, self.state).await;
        })
    }
}
