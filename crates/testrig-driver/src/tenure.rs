//! What every kind of [`crate::Lease`] knows of its own renewals.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use anyhow::ensure;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

/// When a lease was last renewed, and whether it is lost. A lost lease stays lost.
pub struct Tenure {
    margin: Duration,
    /// When the last renewal that succeeded was begun. The first clock stands still while a laptop
    /// is closed, and the second may be set back.
    renewed: Mutex<(Instant, SystemTime)>,
    lost: CancellationToken,
}

impl Tenure {
    /// Of a lease that has just been taken, and that no one may take within `margin` of a renewal.
    pub fn new(margin: Duration) -> Self {
        let renewed = Mutex::new((Instant::now(), SystemTime::now()));
        Self { margin, renewed, lost: CancellationToken::new() }
    }

    /// Renews the lease by `write`, which says whether it was still this driver's.
    pub async fn renew(
        &self,
        write: impl Future<Output = anyhow::Result<bool>>,
    ) -> anyhow::Result<()> {
        let began = (Instant::now(), SystemTime::now());
        if !self.lost.is_cancelled() && !write.await? {
            self.lost.cancel();
        }
        ensure!(!self.lost.is_cancelled(), "the run was taken over by another driver");
        let mut renewed = self.renewed();
        *renewed = began.max(*renewed);
        Ok(())
    }

    /// Whether it was renewed too recently for anyone to have taken it.
    pub fn is_fresh(&self) -> bool {
        let (steady, wall) = *self.renewed();
        steady.elapsed().max(wall.elapsed().unwrap_or_default()) < self.margin
            && !self.lost.is_cancelled()
    }

    /// Completes once a renewal has found that another driver has taken over.
    pub async fn lost(&self) {
        self.lost.cancelled().await;
    }

    fn renewed(&self) -> MutexGuard<'_, (Instant, SystemTime)> {
        self.renewed.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
