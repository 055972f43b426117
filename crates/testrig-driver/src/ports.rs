//! What the loop needs of the world. The CLI, the controller and the simulation each supply it.

use std::path::PathBuf;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::{BoxFuture, ready};
use testrig_core::delivery::Parcel;
use testrig_core::loan::Loan;
use testrig_core::machine::{Changes, Input, Key, RunMachine, Saved};
use testrig_core::outcome::Millis;
use testrig_core::record::{ObjectEvent, RunEvent};
use testrig_step::credentials::Given;
use testrig_step::evidence::{Kept, Lent, Notice};
use testrig_step::executor::Executor;
use testrig_step::freight::{Freight, Supplies};
use testrig_step::mask::Secrets;
use testrig_step::memory::Memory;
use testrig_step::perform::Earlier;

use crate::Tenure;

/// Where a run's record is kept, and where others leave their requests.
pub trait Store {
    /// Whatever it reports as saved, a later driver finds. It must not overwrite what such a
    /// driver has saved, however late its write arrives.
    fn save(&mut self, run: &RunMachine, changes: Changes) -> impl Future<Output = Saved> + Send;

    /// Waits for something from outside, such as a request to stop. The future is dropped whenever
    /// there is other news, and must then lose nothing.
    fn requests(&mut self, run: &RunMachine) -> impl Future<Output = Vec<Input>> + Send;
}

/// Where one object's [`Memory`] is kept, out of the reach of those who may see the record.
pub trait Vault: Send + Sync {
    /// Once this succeeds, a later driver finds the memory.
    fn save<'a>(&'a self, memory: &'a Memory) -> BoxFuture<'a, anyhow::Result<()>>;

    /// Keeps a create's inputs until the memory, which must have been saved, is forgotten.
    fn keep_inputs(&self, _inputs: Freight) -> BoxFuture<'_, anyhow::Result<Kept>> {
        ready(Ok(Kept::InPlace)).boxed()
    }

    /// What was kept in `parcel`.
    fn inputs<'a>(&'a self, _parcel: &'a Parcel) -> BoxFuture<'a, anyhow::Result<Vec<u8>>> {
        ready(Err(anyhow::anyhow!("no inputs are kept here"))).boxed()
    }

    /// A memory that stays behind does no harm, so this cannot fail.
    fn forget(&self) -> BoxFuture<'_, ()>;
}

/// The right to drive a run, which another driver may take from one that has gone silent.
pub trait Lease: Send + Sync {
    /// A write that fails if another driver has taken over, made through [`Tenure::renew`].
    fn renew(&self) -> BoxFuture<'_, anyhow::Result<()>>;

    /// What is known of its renewals.
    fn tenure(&self) -> &Tenure;

    /// Succeeds only while this driver has the lease. It costs nothing while that is fresh.
    fn confirm(&self) -> BoxFuture<'_, anyhow::Result<()>> {
        if self.tenure().is_fresh() { ready(Ok(())).boxed() } else { self.renew() }
    }
}

/// The runs that this one borrows from, and those that borrow from it.
pub trait Neighbours: Send + Sync {
    /// See [`testrig_step::evidence::Host::lent`].
    fn lent<'a>(&'a self, name: &'a str, loan: &'a Loan) -> BoxFuture<'a, anyhow::Result<Lent>>;

    /// The ids of those for which [`testrig_core::record::Record::borrows_from`] this run holds.
    fn borrowers(&self) -> BoxFuture<'_, anyhow::Result<Vec<String>>>;
}

/// Who is told of a run as it goes. Nothing depends on what it does, and it must not block.
pub trait Observer {
    /// The event is in the record, but may not be saved yet.
    fn event(&mut self, run: &RunMachine, key: Key, event: &ObjectEvent);

    /// The same, for the run as a whole.
    fn event_of_run(&mut self, run: &RunMachine, event: &RunEvent);

    /// Where the notices of the object's next step go, from that step's own task.
    fn listener(&self, run: &RunMachine, key: Key) -> Listener;
}

/// Hears of one step's progress and output.
pub type Listener = Box<dyn Fn(Notice) + Send + Sync>;

/// Where a run's steps run. A future that it returns does nothing until it is polled.
pub trait Site {
    /// Where the object's next step runs.
    fn place(&mut self, run: &RunMachine, key: Key) -> Place;

    /// For the object as it now stands.
    fn vault(&self, run: &RunMachine, key: Key) -> Arc<dyn Vault>;

    /// What the object's last step left, or else what an earlier driver had saved.
    fn memory(&self, key: Key) -> Arc<Memory>;

    /// Takes over the memory of a step that has ended; there is none if testrig itself failed.
    /// Returns whether a later driver would need the vault for the step's outputs.
    fn keep(&mut self, run: &RunMachine, key: Key, memory: Option<Memory>) -> bool;

    /// For borrowing and lending.
    fn neighbours(&self) -> Arc<dyn Neighbours>;

    /// All that is to be masked in the run.
    fn secrets(&self) -> &Secrets;

    /// Removes what an object's ended steps have left that their executors do not know of.
    fn release(&mut self, _run: &RunMachine, _key: Key) -> BoxFuture<'static, ()> {
        ready(()).boxed()
    }

    /// Removes what is left of an object that is no longer in the plan. `has_steps` says that
    /// some of its steps were never released.
    fn dismiss(&mut self, _key: Key, _has_steps: bool) -> BoxFuture<'static, ()> {
        ready(()).boxed()
    }

    /// Removes every step of the run, whoever started it, for a driver that takes over to delete.
    fn sweep(&self) -> BoxFuture<'static, ()> {
        ready(()).boxed()
    }

    /// Names evidence that was stored and is no longer there.
    fn lost_evidence(&self, _run: &RunMachine) -> Option<String> {
        None
    }

    /// Secrets that the driver has, whether or not the place of its steps does.
    fn given(&self) -> Arc<Given> {
        Arc::default()
    }

    /// Removes all that the run has left but its resources, and names what was kept on request.
    fn close(&self, run: &RunMachine) -> BoxFuture<'static, anyhow::Result<Vec<String>>>;

    /// The time that goes into the record.
    fn now(&self) -> Millis {
        testrig_step::clock::now()
    }
}

/// All that a step needs of its [`Site`].
pub struct Place {
    /// The run's id, as the step has it.
    pub run: String,
    pub executor: Arc<dyn Executor>,
    /// The folder with the evidence of all the steps of `run`.
    pub steps_folder: PathBuf,
    pub supplies: Supplies,
    /// The object's `sensitiveOutputs`, and those of its built-in agent.
    pub sensitive_outputs: Vec<String>,
    /// What the first attempt of a rerun's test inherits.
    pub inherited: Option<Earlier>,
    /// Whether a later driver would go on with the run, and so need the outputs of its tests.
    pub is_resumable: bool,
    /// What the vault is known to have already.
    pub remembered: Option<Arc<Memory>>,
}
