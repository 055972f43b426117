//! What a backend does for a driver.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use testrig_core::outcome::Status;
pub use testrig_helper::exit::{Ending, Exit};
use tokio_util::sync::CancellationToken;

use crate::evidence::Evidence;
use crate::memory::SecretData;
use crate::step::Step;

/// Every method is safe to call again with the same arguments, also from a later process.
pub trait Executor: Send + Sync {
    /// The keys and values of the Secret with this name.
    fn secret<'a>(&'a self, name: &'a str) -> BoxFuture<'a, anyhow::Result<SecretData>>;

    /// Whether it is certain that nothing was made for the step with this [`Step::label`], but by
    /// [`Executor::warm`].
    fn is_absent<'a>(&'a self, _label: &'a str) -> BoxFuture<'a, bool> {
        Box::pin(async { false })
    }

    /// Readies the place of a step whose turn has not come, until the step takes it or it is
    /// `unwanted`. From this call on, [`Executor::run`] knows of it.
    fn warm(&self, _step: Step, _unwanted: CancellationToken) -> BoxFuture<'static, ()> {
        Box::pin(async {})
    }

    /// Runs a step until its process has ended, handing all that it leaves to `evidence`.
    /// The process starts only after [`Step::go`], and a rank's only once it has the addresses
    /// from [`crate::gang::Roster::meet`]. A service's is left running, once
    /// [`crate::service::attend`] has its say.
    fn run<'a>(
        &'a self,
        step: &'a Step,
        evidence: &'a mut Evidence,
        cancel: &'a Cancel,
    ) -> BoxFuture<'a, Exit>;

    /// Runs `placing`, which places the ranks of the gang `step`, while no other gang is being placed.
    /// On `cancel` it may return without having run it.
    fn in_turn<'a>(
        &'a self,
        _step: &'a Step,
        _evidence: &'a Evidence,
        _cancel: &'a Cancel,
        placing: BoxFuture<'a, ()>,
    ) -> BoxFuture<'a, anyhow::Result<()>> {
        Box::pin(placing.map(Ok))
    }

    /// The port for the service that `step` starts. An error says why it cannot have its own.
    fn port(&self, step: &Step, fixed: Option<u16>) -> anyhow::Result<u16> {
        Ok(fixed.unwrap_or_else(|| crate::service::ports(&step.id)[0]))
    }

    /// Whether any create, and not only a service's, can leave something that still prints.
    fn creates_leave_processes(&self) -> bool {
        false
    }

    /// Collects what the create `step` has left running, from the start of its output, until `leave`.
    /// A service is ended on `stop`, and its exit is returned once it has ended.
    fn follow<'a>(
        &'a self,
        step: &'a Step,
        evidence: &'a mut Evidence,
        stop: &'a Cancel,
        leave: &'a CancellationToken,
    ) -> BoxFuture<'a, Option<Exit>>;

    /// How long [`Executor::follow`] may take to notice that a service has ended.
    fn lag(&self) -> Duration {
        Duration::from_secs(3)
    }

    /// Fails unless the service that the create `step` started still runs, and is ready.
    fn ask_again<'a>(&'a self, step: &'a Step) -> BoxFuture<'a, anyhow::Result<()>>;

    /// Removes the service that the create `step` started. Success means that it is gone.
    fn remove_service<'a>(&'a self, step: &'a Step) -> BoxFuture<'a, anyhow::Result<()>>;

    /// Removes what is left of a step. Call it only once the step's `status` is recorded.
    /// What it cannot remove is left to [`Executor::close`].
    fn release<'a>(&'a self, step: &'a Step, status: Status) -> BoxFuture<'a, ()>;

    /// Removes whatever the run's steps have left, but for services, and waits until it is gone.
    /// What was kept on request goes only with `everything`, and is otherwise returned, by name. So
    /// is what cannot go yet, as `NAME: REASON`.
    fn close(&self, everything: bool) -> BoxFuture<'_, anyhow::Result<Vec<String>>>;
}

/// How a step asks its driver for leave to act.
pub trait Gate: Send + Sync {
    /// Says that the step is prepared, and completes on Go. It may be called again.
    fn go(&self) -> BoxFuture<'_, anyhow::Result<()>>;

    /// Fails if the driver cannot be sure that the run is still its own.
    fn confirm(&self) -> BoxFuture<'_, anyhow::Result<()>>;
}

/// A request that a step stop, with the reason that becomes its message.
#[derive(Clone, Default)]
pub struct Cancel {
    token: CancellationToken,
    reason: Arc<OnceLock<String>>,
}

impl Cancel {
    /// The first reason stands.
    pub fn request(&self, reason: String) {
        self.reason.get_or_init(|| reason);
        self.token.cancel();
    }

    /// Nothing until a stop is requested.
    pub fn reason(&self) -> Option<&str> {
        self.reason.get().map(String::as_str)
    }

    /// Completes once a stop is requested.
    pub async fn requested(&self) {
        self.token.cancelled().await;
    }
}
