//! The driver as its steps see it.

use std::sync::Arc;

use futures::future::BoxFuture;
use testrig_core::outcome::Status;
use testrig_core::plan::{Index, Plan};
use testrig_core::state::{Phase, State};
use testrig_kube::ledger::{Debt, Ledger};
use testrig_step::evidence::{Host, Notice};
use testrig_step::memory::Memory;
use tokio::sync::{Mutex, mpsc};

use crate::state::vault::Vault;
use crate::terminal::Terminal;

/// What the driver must hear of while steps run.
pub enum Message {
    Launched(Index, String),
    StoreFailed(String),
    /// Someone is deleting the run.
    StopRequested,
}

pub struct StepHost {
    pub plan: Arc<Plan>,
    pub index: Index,
    pub state: State,
    pub vault: Vault,
    pub ledger: Option<Ledger>,
    pub terminal: Terminal,
    pub messages: mpsc::UnboundedSender<Message>,
    pub remembered: Mutex<Option<Memory>>,
}

impl StepHost {
    async fn save(&self, memory: &Memory) -> anyhow::Result<()> {
        let object = self.plan.object(self.index);
        let saved = self.vault.save(&object.name, memory).inspect_err(|error| {
            let _ = self.messages.send(Message::StoreFailed(format!("{error:#}")));
        });
        let Some(ledger) = self.ledger.as_ref().filter(|_| !object.is_test()) else { return saved };
        // Another machine needs to know only whether there is still a create to collect.
        let state = match self.state.phase {
            Phase::Creating if memory.created => self.state.finished(Status::Passed, 0),
            Phase::Destroying => State { phase: Phase::Standing, ..self.state },
            _ => self.state,
        };
        let debt = Debt { object: object.clone(), state, memory: memory.clone() };
        saved.and(ledger.owe(&debt).await)
    }
}

impl Host for StepHost {
    fn remember<'a>(&'a self, memory: &'a Memory) -> BoxFuture<'a, anyhow::Result<()>> {
        Box::pin(async move {
            // All that a later driver needs of a test is what to mask in its output.
            if self.plan.object(self.index).is_test() && memory.sensitive.is_empty() {
                return Ok(());
            }
            let mut remembered = self.remembered.lock().await;
            if remembered.as_ref() != Some(memory) {
                self.save(memory).await?;
                *remembered = Some(memory.clone());
            }
            Ok(())
        })
    }

    fn notice(&self, notice: Notice) {
        let message = match notice {
            Notice::Launched(handle) => Message::Launched(self.index, handle.into()),
            Notice::StoreFailed(cause) => Message::StoreFailed(cause.into()),
            shown => return self.terminal.notice(self.index, &shown),
        };
        let _ = self.messages.send(message);
    }
}
