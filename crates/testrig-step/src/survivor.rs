//! What a create leaves running: a service, or on this machine whatever it put in the background.
//!
//! Its output goes on into the create's evidence. Nothing of a survivor is saved, since any driver
//! can take it up again from the create's handle.

use std::sync::Arc;

use futures::future::{BoxFuture, select_all};
use testrig_core::outcome::{Action, Status, Verdict};
use testrig_core::record::Outcome;
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::evidence::{Evidence, Host, Notice};
use crate::executor::{Cancel, Ending, Executor, Exit};
use crate::judge;
use crate::mask::Secrets;
use crate::memory::Memory;
use crate::perform::Assignment;
use crate::step::Step;
use crate::store::StepFolder;

/// A handle on the task that follows one survivor.
#[derive(Clone)]
pub struct Survivor {
    create: Arc<Step>,
    stop: Cancel,
    leave: CancellationToken,
    fate: watch::Receiver<Option<Fate>>,
}

/// What the task found, once it is over.
#[derive(Clone, Default)]
struct Fate {
    /// How the service ended, if nobody had told it to.
    early_end: Option<String>,
    notes: Vec<String>,
}

/// A driver that keeps no memory of a step, and shows nothing of it.
pub(crate) struct Bystander;

impl Host for Bystander {
    fn remember<'a>(&'a self, _: &'a Memory) -> BoxFuture<'a, anyhow::Result<()>> {
        Box::pin(async { Ok(()) })
    }

    fn notice(&self, _: Notice) {}
}

impl Survivor {
    /// `create` is to resume a create that has ended. The future is the task.
    pub fn follow(
        create: Assignment,
        executor: Arc<dyn Executor>,
        secrets: Secrets,
    ) -> (Self, impl Future<Output = ()> + Send) {
        let step = Arc::new(Step { freight: Default::default(), ..create.unresolved_step() });
        let folder =
            StepFolder::new(&create.steps_folder, &step.id.name, Action::Create, step.id.attempt);
        let (tell, fate) = watch::channel(None);
        let (stop, leave) = (Cancel::default(), CancellationToken::new());
        let survivor =
            Self { create: step.clone(), stop: stop.clone(), leave: leave.clone(), fate };
        let task = async move {
            create.memory.recall_into(&secrets);
            let (bystander, keys) = (Arc::new(Bystander), create.sensitive_outputs);
            let mut evidence =
                Evidence::new(bystander, secrets.clone(), &folder, Memory::default(), keys, false);
            let exit = executor.follow(&step, &mut evidence, &stop, &leave).await;
            if step.service.is_none() {
                return evidence.finish_logs();
            }
            let (_, remarks) = evidence.finish().await;
            let is_early = |it: &Exit| stop.reason().is_none() || it.ending != Ending::Terminated;
            let describe = |mut exit: Exit| {
                exit.message = secrets.masker().mask_end(&exit.message);
                let lines = || folder.last_words(remarks.merged_streams);
                match judge::by_exit(&step, &exit, None, lines) {
                    Verdict { status: Status::Passed, .. } => "Exit code 0".into(),
                    verdict => secrets.masker().mask_text(&verdict.message),
                }
            };
            let early_end = exit.filter(is_early).map(describe);
            let lost = remarks.lost.map(|lost| secrets.masker().mask_text(&lost));
            let notes = remarks.notes.into_iter().chain(lost).collect();
            tell.send_replace(Some(Fate { early_end, notes }));
        };
        (survivor, task)
    }

    /// Stops following, and completes once what was printed so far is stored.
    pub async fn leave(&self) {
        self.leave.cancel();
        self.fate().await;
    }

    async fn fate(&self) -> Fate {
        let mut fate = self.fate.clone();
        fate.wait_for(Option::is_some).await.ok().and_then(|it| it.clone()).unwrap_or_default()
    }

    fn early_end(&self) -> Option<String> {
        let how = self.fate.borrow().as_ref()?.early_end.clone()?;
        Some(format!("The service {} ended early: {how}", self.create.id.name))
    }

    /// All that the `destroy` of a service does, whose create ended as `created`.
    pub(crate) async fn stop(
        &self,
        destroy: &Step,
        created: Option<Status>,
        executor: &dyn Executor,
        cancel: &Cancel,
    ) -> Outcome {
        let stopping = async {
            destroy.gate.go().await?;
            self.stop.request("It is no longer needed".into());
            let mut notes = self.fate().await.notes;
            notes.extend(self.early_end().filter(|_| created == Some(Status::Passed)));
            destroy.gate.confirm().await?;
            executor.remove_service(&self.create).await?;
            anyhow::Ok(Outcome { notes: notes.into(), ..Verdict::passed().into() })
        };
        let stopped = tokio::select! {
            biased;
            () = cancel.requested() => Err(cancel.reason().unwrap_or_default().into()),
            stopped = stopping => stopped.map_err(|error| format!("{error:#}")),
        };
        stopped.unwrap_or_else(|cause| Verdict::other(cause).into())
    }
}

/// Says which of `services` is known to have ended, and how.
pub(crate) fn early_end(services: &[Survivor]) -> Option<String> {
    services.iter().find_map(Survivor::early_end)
}

/// The same for a step that has just gone wrong, and so may have noticed before testrig.
pub(crate) async fn recent_end(services: &[Survivor], executor: &dyn Executor) -> Option<String> {
    services.first()?;
    let ends = services.iter().map(|service| Box::pin(service.fate()));
    let _ = timeout(executor.lag(), select_all(ends)).await;
    early_end(services)
}
