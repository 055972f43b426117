//! The driver, as one step sees it.

use std::sync::Arc;

use futures::future::BoxFuture;
use testrig_core::delivery::Parcel;
use testrig_core::loan::Loan;
use testrig_core::machine::{Input, Key};
use testrig_core::record::Stop;
use testrig_step::evidence::{Host, Kept, Lent, Notice};
use testrig_step::executor::Gate;
use testrig_step::freight::Freight;
use testrig_step::memory::Memory;
use tokio::sync::{Mutex, mpsc};
use tokio_util::sync::CancellationToken;

use crate::{Lease, Listener, Neighbours, News, Vault};

pub(crate) struct StepHost {
    pub key: Key,
    /// A diagnose must not change what the destroy gets.
    pub is_read_only: bool,
    /// Whether a memory is of any use to a later driver.
    pub is_needed: fn(&Memory) -> bool,
    pub vault: Arc<dyn Vault>,
    pub remembered: Mutex<Option<Arc<Memory>>>,
    pub lease: Arc<dyn Lease>,
    pub neighbours: Arc<dyn Neighbours>,
    pub listener: Listener,
    pub go: CancellationToken,
    pub news: mpsc::UnboundedSender<News>,
}

impl StepHost {
    fn tell(&self, input: Input) {
        let _ = self.news.send(News::Input(input));
    }
}

impl Host for StepHost {
    fn remember<'a>(&'a self, memory: &'a Memory) -> BoxFuture<'a, anyhow::Result<()>> {
        Box::pin(async move {
            let mut remembered = self.remembered.lock().await;
            let is_new = remembered.as_deref().map_or((self.is_needed)(memory), |it| it != memory);
            if is_new && !self.is_read_only {
                self.lease.confirm().await?;
                // A write that fails may have been applied all the same.
                self.tell(Input::Remembered(self.key));
                self.vault.save(memory).await.inspect_err(|error| {
                    if error.downcast_ref().is_some_and(testrig_step::store::is_unwritable) {
                        self.notice(Notice::StoreFailed(&format!("{error:#}")));
                    }
                })?;
                *remembered = Some(Arc::new(memory.clone()));
            }
            Ok(())
        })
    }

    fn keep_inputs(&self, inputs: Freight) -> BoxFuture<'_, anyhow::Result<Kept>> {
        Box::pin(async move {
            self.lease.confirm().await?;
            self.vault.keep_inputs(inputs).await
        })
    }

    fn inputs<'a>(&'a self, parcel: &'a Parcel) -> BoxFuture<'a, anyhow::Result<Vec<u8>>> {
        self.vault.inputs(parcel)
    }

    fn lent<'a>(&'a self, name: &'a str, loan: &'a Loan) -> BoxFuture<'a, anyhow::Result<Lent>> {
        self.neighbours.lent(name, loan)
    }

    fn notice(&self, notice: Notice) {
        match notice {
            Notice::Launched(handle) => self.tell(Input::Launched(self.key, handle.into())),
            Notice::StoreFailed(cause) => {
                self.tell(Input::Stop(Stop::Broken(cause.into())));
                (self.listener)(notice);
            }
            shown => (self.listener)(shown),
        }
    }
}

impl Gate for StepHost {
    fn go(&self) -> BoxFuture<'_, anyhow::Result<()>> {
        Box::pin(async move {
            if !self.go.is_cancelled() {
                self.tell(Input::Ready(self.key));
                self.go.cancelled().await;
            }
            self.lease.confirm().await
        })
    }

    fn confirm(&self) -> BoxFuture<'_, anyhow::Result<()>> {
        self.lease.confirm()
    }
}
