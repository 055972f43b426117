//! The CLI's lease. On this machine the journal's lock is enough; in a cluster it is the ledger.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::future::BoxFuture;
use testrig_driver::{Lease, Tenure};

use super::{Beat, HEARTBEAT, Ledger, SILENCE};

/// A driver's lease on a run that the CLI began.
pub struct Heartbeat {
    ledger: Option<Ledger>,
    tenure: Tenure,
    /// The ledger is being closed, so it has no driver to name any more.
    is_over: AtomicBool,
    is_asked_to_stop: AtomicBool,
}

impl Heartbeat {
    /// Of a `ledger` that has just been opened. It beats until it is dropped.
    pub fn start(ledger: Option<Ledger>) -> Arc<Self> {
        let tenure = Tenure::new(if ledger.is_some() { SILENCE / 2 } else { Duration::MAX });
        let (is_over, is_asked_to_stop) = Default::default();
        let heartbeat = Arc::new(Self { ledger, tenure, is_over, is_asked_to_stop });
        let weak = Arc::downgrade(&heartbeat);
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(HEARTBEAT).await;
                let Some(heartbeat) = weak.upgrade() else { return };
                let _ = heartbeat.renew().await;
            }
        });
        heartbeat
    }

    /// Whether `testrig delete` on another machine waits for this driver.
    pub fn is_asked_to_stop(&self) -> bool {
        self.is_asked_to_stop.load(Relaxed)
    }

    /// Gives the lease up, if this driver still has it.
    pub async fn end(&self) -> anyhow::Result<()> {
        self.confirm().await?;
        self.is_over.store(true, Relaxed);
        Ok(())
    }
}

impl Lease for Heartbeat {
    fn renew(&self) -> BoxFuture<'_, anyhow::Result<()>> {
        Box::pin(self.tenure.renew(async {
            let Some(ledger) = &self.ledger else { return Ok(true) };
            let beat = ledger.beat().await?;
            self.is_asked_to_stop.fetch_or(beat == Beat::AskedToStop, Relaxed);
            Ok(beat != Beat::TakenOver || self.is_over.load(Relaxed))
        }))
    }

    fn tenure(&self) -> &Tenure {
        &self.tenure
    }
}
