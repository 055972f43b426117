//! The loop's part in one step: handing it over, and hearing of its end.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::join_all;
use testrig_core::machine::{Input, Key, Origin};
use testrig_core::outcome::{Action, Status, Verdict};
use testrig_core::plan::Index;
use testrig_step::evidence::{Host, Notice};
use testrig_step::executor::{Cancel, Executor, Gate};
use testrig_step::memory::Memory;
use testrig_step::perform::{Assignment, Earlier, Performed, perform};
use testrig_step::step::{Mode, Step};
use tokio_util::sync::CancellationToken;

use crate::host::StepHost;
use crate::{Driver, News, Observer, Place, Site, Store};

const RENEWAL_PAUSE: Duration = Duration::from_millis(500);
const RECALL_PAUSE: Duration = Duration::from_secs(2);

/// A step whose task is under way.
pub(crate) struct Attended {
    pub cancel: Cancel,
    pub go: CancellationToken,
    executor: Arc<dyn Executor>,
    /// Fires when the step is over, or the driver is.
    over: tokio_util::sync::DropGuard,
}

/// A step that has ended, until it is released.
pub(crate) type Unreleased = Box<(Arc<dyn Executor>, Step, Status)>;

impl<W: Store + Observer + Site + 'static> Driver<W> {
    pub(crate) fn prepare(&mut self, key: Key, origin: Origin) {
        let Some(index) = self.machine.index(key) else { return self.conclude(key, None) };
        let place = self.world.place(&self.machine, key);
        let (cancel, go) = (Cancel::default(), CancellationToken::new());
        let action = self.machine.record().histories[index].state.running().map(|it| it.0);
        let host = Arc::new(StepHost {
            key,
            is_read_only: action == Some(Action::Diagnose),
            is_needed: match self.machine.record().plan.object(index).is_test() {
                false => |_| true,
                true if place.is_resumable => {
                    |it| !it.sensitive.is_empty() || !it.outputs.is_empty()
                }
                true => |it: &Memory| !it.sensitive.is_empty(),
            },
            vault: self.world.vault(&self.machine, key),
            remembered: place.remembered.clone().into(),
            lease: self.lease.clone(),
            neighbours: self.world.neighbours(),
            listener: self.world.listener(&self.machine, key),
            go: go.clone(),
            news: self.sender.clone(),
        });
        let (executor, secrets) = (place.executor.clone(), self.world.secrets().clone());
        let mut assignment = self.assignment(index, origin, place, host.clone());
        match action {
            Some(Action::Destroy) => assignment.survivor = self.survivor(key),
            Some(Action::Test | Action::Create) => assignment.services = self.services_under(index),
            _ => {}
        }
        let over = CancellationToken::new().drop_guard();
        let attended = Attended { cancel: cancel.clone(), go, executor: executor.clone(), over };
        self.attended.insert(key, attended);
        self.spawn(async move {
            if origin == Origin::Adopted && assignment.mode == (Mode::Resume { handle: None }) {
                // Its driver died before it had saved a handle, so the step has not had Go. But
                // release 0.1.1 did not wait for that, so a Job that is there may have run.
                let labels = assignment.labels();
                let absent = join_all(labels.iter().map(|label| executor.is_absent(label))).await;
                match absent.contains(&true) {
                    true => assignment.mode = Mode::Start,
                    false => host.notice(Notice::Launched(&labels[0])),
                }
            }
            // A fault of testrig's own in one step must not cost the others their teardown.
            // The box spares copying a large future at each layer of the spawn.
            let step = Box::pin(perform(assignment, &*executor, host, &secrets, &cancel));
            let step = AssertUnwindSafe(step);
            News::Ended(key, step.catch_unwind().await.ok().map(Box::new))
        });
    }

    pub(crate) fn assignment(
        &self,
        index: Index,
        origin: Origin,
        place: Place,
        gate: Arc<dyn Gate>,
    ) -> Assignment {
        let (record, keys) = (self.machine.record(), self.machine.keys());
        let (object, history) = (record.plan.object(index).clone(), &record.histories[index]);
        let remembered = |&dependency: &Index| {
            (record.plan.object(dependency).name.clone(), self.world.memory(keys[dependency]))
        };
        let handle = history.steps.last().and_then(|step| step.handle.clone());
        Assignment {
            run: place.run,
            state: history.state,
            mode: if origin == Origin::Fresh { Mode::Start } else { Mode::Resume { handle } },
            gate,
            memory: self.world.memory(keys[index]),
            dependencies: record.plan.links(index).dependencies.iter().map(remembered).collect(),
            supplies: place.supplies,
            given: self.world.given(),
            services: Vec::new(),
            survivor: None,
            sensitive_outputs: place.sensitive_outputs,
            failed_before: history.failed_before(),
            earlier: Earlier::of(history, &place.steps_folder, &object.name)
                .or(place.inherited)
                .unwrap_or_default(),
            steps_folder: place.steps_folder,
            object,
        }
    }

    pub(crate) fn renew(&mut self, key: Key) {
        let lease = self.lease.clone();
        self.clear(key, Input::Renewed(key), async move {
            while lease.renew().await.is_err() {
                tokio::time::sleep(RENEWAL_PAUSE).await;
            }
        });
    }

    pub(crate) fn recall(&mut self, key: Key) {
        let (neighbours, listener) =
            (self.world.neighbours(), self.world.listener(&self.machine, key));
        self.clear(key, Input::Recalled(key), async move {
            loop {
                let obstacle = match neighbours.borrowers().await {
                    Ok(borrowers) if borrowers.is_empty() => return,
                    Ok(borrowers) => format!("the run {} borrows it", borrowers.join(", ")),
                    Err(error) => format!("whether it is borrowed is unknown: {error:#}"),
                };
                listener(Notice::Waiting(&obstacle));
                tokio::time::sleep(RECALL_PAUSE).await;
            }
        });
    }

    /// Gives the `answer` once `work` is done, unless the step is over before.
    fn clear(&mut self, key: Key, answer: Input, work: impl Future<Output = ()> + Send + 'static) {
        let Some(attended) = self.attended.get(&key) else { return };
        let (over, news) = (attended.over.token().clone(), self.sender.clone());
        self.tasks.spawn(async move {
            if over.run_until_cancelled(work).await.is_some() && !over.is_cancelled() {
                let _ = news.send(News::Input(answer));
            }
        });
    }

    pub(crate) fn conclude(&mut self, key: Key, performed: Option<Box<Performed>>) {
        let executor = self.attended.remove(&key).map(|attended| attended.executor);
        let action = performed.as_ref().map(|it| it.step.id.action);
        let (outcome, memory) = match performed.map(|it| *it).zip(executor) {
            // A service's step is the resource itself, which its destroy removes. Borrowing makes nothing.
            Some((Performed { step, outcome, memory }, _))
                if step.service.is_some()
                    || step.loan.is_some() && step.id.action == Action::Create =>
            {
                (outcome, Some(memory))
            }
            Some((Performed { step, outcome, memory }, executor)) => {
                self.unreleased.insert(key, Box::new((executor, step, outcome.verdict.status)));
                (outcome, Some(memory))
            }
            None => (Verdict::other("testrig itself failed; see its stderr").into(), None),
        };
        let is_private = self.world.keep(&self.machine, key, memory);
        let has_started = !outcome.unstarted;
        self.tell(Input::Ended(key, Box::new(outcome), is_private));
        match action {
            Some(Action::Create) if has_started => drop(self.survivor(key)),
            Some(Action::Destroy) => {
                let leaving = self.leave_survivors(key..=key);
                self.tasks.spawn(leaving);
            }
            _ => {}
        }
    }

    pub(crate) fn tidy(&mut self, key: Key, release: bool, forget: bool) {
        let step = release.then(|| self.unreleased.remove(&key)).flatten();
        let others = release.then(|| self.world.release(&self.machine, key));
        let is_there = self.machine.index(key).is_some();
        let vault = (forget && is_there).then(|| self.world.vault(&self.machine, key));
        let tidying = self.fenced(async move {
            if let Some((executor, step, status)) = step.map(|step| *step) {
                let parts = Vec::from_iter(step.parts());
                join_all(parts.iter().map(|part| executor.release(part, status))).await;
            }
            if let Some(others) = others {
                others.await;
            }
            if let Some(vault) = vault {
                vault.forget().await;
            }
        });
        self.spawn(tidying.map(move |_| News::Input(Input::Tidied(key))));
    }
}
