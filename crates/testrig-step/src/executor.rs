//! What a backend does for a driver.

use std::sync::{Arc, OnceLock};

use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};
use testrig_core::outcome::Status;
use tokio_util::sync::CancellationToken;

use crate::evidence::Evidence;
use crate::memory::SecretData;
use crate::step::Step;

/// Every method is safe to call again with the same arguments, also from a later process.
pub trait Executor: Send + Sync {
    /// The keys and values of the Secret with this name.
    fn secret<'a>(&'a self, name: &'a str) -> BoxFuture<'a, anyhow::Result<SecretData>>;

    /// Runs a step until its process has ended, handing all that it leaves to `evidence`.
    fn run<'a>(
        &'a self,
        step: &'a Step,
        evidence: &'a mut Evidence,
        cancel: &'a Cancel,
    ) -> BoxFuture<'a, Exit>;

    /// Removes what is left of a step. Call it only once the step's `status` is recorded.
    /// What it cannot remove is left to [`Executor::close`].
    fn release<'a>(&'a self, step: &'a Step, status: Status) -> BoxFuture<'a, ()>;

    /// Removes whatever the run's steps have left, and waits until it is gone. What was kept on
    /// request goes only with `everything`, and is otherwise returned, by name.
    fn close(&self, everything: bool) -> BoxFuture<'_, anyhow::Result<Vec<String>>>;
}

/// How a step's process ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Ending {
    Exited(i32),
    Signalled(i32),
    TimedOut,
    /// It was told to stop, by the driver or by someone else.
    Terminated,
    OutOfMemory,
    /// The platform could not run it, or lost it.
    Fault(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Exit {
    pub ending: Ending,
    pub duration_ms: Option<u64>,
    /// What the step wrote to `TESTRIG_MESSAGE`.
    pub message: String,
    /// The process is known never to have started.
    pub unstarted: bool,
}

impl From<Ending> for Exit {
    fn from(ending: Ending) -> Self {
        Self { ending, duration_ms: None, message: String::new(), unstarted: false }
    }
}

impl Exit {
    pub fn fault(message: impl Into<String>) -> Self {
        Ending::Fault(message.into()).into()
    }

    #[must_use]
    pub fn unstarted(self) -> Self {
        Self { unstarted: true, ..self }
    }
}

impl Ending {
    /// For a container's first process, whose death by a signal shows only as 128 plus its number.
    pub fn of_container(code: i32) -> Self {
        if (129..160).contains(&code) { Self::Signalled(code - 128) } else { Self::Exited(code) }
    }
}

/// A request that a step stop, with the reason that becomes its message.
#[derive(Clone, Default)]
pub struct Cancel {
    token: CancellationToken,
    reason: Arc<OnceLock<String>>,
}

impl Cancel {
    pub fn request(&self, reason: String) {
        self.reason.get_or_init(|| reason);
        self.token.cancel();
    }

    pub fn reason(&self) -> Option<&str> {
        self.reason.get().map(String::as_str)
    }

    pub async fn requested(&self) {
        self.token.cancelled().await;
    }
}
