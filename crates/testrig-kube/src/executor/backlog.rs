//! Deletes the Jobs of ended steps a batch at a time.
//!
//! Taking a pod down costs a node as much as starting one, so doing it at once would slow the steps
//! that are still starting.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use k8s_openapi::api::batch::v1::Job;
use kube::Api;
use kube::api::{DeleteParams, ListParams};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::labels::{self, MOST_NAMES};
use crate::requests::patiently;

const LONGEST_WAIT: Duration = Duration::from_secs(15);
/// As many Jobs may wait as have run at once, but always this many.
const FEWEST_JOBS: usize = 8;

#[derive(Default)]
struct State {
    jobs: Vec<String>,
    /// Whether a task is waiting to take them.
    is_draining: bool,
    running: usize,
    most_running: usize,
    /// The steps that cannot start, perhaps for lack of the room that these Jobs take.
    blocked: usize,
}

impl State {
    fn is_due(&self) -> bool {
        self.blocked > 0 || self.jobs.len() > self.most_running.clamp(FEWEST_JOBS, MOST_NAMES)
    }

    fn take_batch(&mut self) -> Vec<String> {
        self.jobs.drain(..self.jobs.len().min(MOST_NAMES + 1)).collect()
    }
}

#[derive(Clone)]
pub(crate) struct Backlog {
    state: watch::Sender<State>,
    delete: Arc<dyn Fn(Vec<String>) -> BoxFuture<'static, ()> + Send + Sync>,
}

/// Counts a step until it is dropped.
pub(crate) struct Counted<'a>(&'a Backlog, fn(&mut State) -> &mut usize);

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.state.send_modify(|state| *(self.1)(state) -= 1);
    }
}

impl Backlog {
    pub fn of_jobs(jobs: Api<Job>) -> Self {
        Self::new(move |batch| {
            let (jobs, selector) = (jobs.clone(), labels::among(&batch));
            async move {
                let (how, which) =
                    (DeleteParams::background(), ListParams::default().labels(&selector));
                // What stays is removed when the run is closed.
                let _ = patiently(|| jobs.delete_collection(&how, &which)).await;
            }
        })
    }

    fn new<F: Future<Output = ()> + Send + 'static>(
        delete: impl Fn(Vec<String>) -> F + Send + Sync + 'static,
    ) -> Self {
        Self {
            state: watch::Sender::default(),
            delete: Arc::new(move |batch| delete(batch).boxed()),
        }
    }

    pub fn add(&self, job: String) {
        self.state.send_modify(|state| {
            state.jobs.push(job);
            if !std::mem::replace(&mut state.is_draining, true) {
                tokio::spawn(self.clone().drain());
            }
        });
    }

    async fn drain(self) {
        let mut is_draining = true;
        while is_draining {
            let _ = timeout(LONGEST_WAIT, self.state.subscribe().wait_for(State::is_due)).await;
            let mut batch = Vec::new();
            self.state.send_modify(|state| {
                batch = state.take_batch();
                is_draining = !state.jobs.is_empty();
                state.is_draining = is_draining;
            });
            if !batch.is_empty() {
                (self.delete)(batch).await;
            }
        }
    }

    /// For when the caller is about to delete every Job anyway.
    pub fn clear(&self) {
        self.state.send_modify(|state| state.jobs.clear());
    }

    pub fn count_running(&self) -> Counted<'_> {
        self.count(|state| &mut state.running)
    }

    /// While any step is blocked, no Job waits.
    pub fn count_blocked(&self) -> Counted<'_> {
        self.count(|state| &mut state.blocked)
    }

    /// Completes when any step is blocked, or when none is.
    pub async fn until_blocked(&self, any: bool) {
        let _ = self.state.subscribe().wait_for(|state| (state.blocked > 0) == any).await;
    }

    fn count(&self, counter: fn(&mut State) -> &mut usize) -> Counted<'_> {
        self.state.send_modify(|state| {
            *counter(state) += 1;
            state.most_running = state.most_running.max(state.running);
        });
        Counted(self, counter)
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::mpsc;

    use super::*;

    fn observed() -> (Backlog, mpsc::UnboundedReceiver<usize>) {
        let (sender, sent) = mpsc::unbounded_channel();
        let backlog = Backlog::new(move |batch| {
            sender.send(batch.len()).unwrap();
            std::future::ready(())
        });
        (backlog, sent)
    }

    /// Adds `jobs`, and gives the sizes of the batches that go at once.
    async fn batches(
        backlog: &Backlog,
        sent: &mut mpsc::UnboundedReceiver<usize>,
        jobs: usize,
    ) -> Vec<usize> {
        (0..jobs).for_each(|job| backlog.add(job.to_string()));
        // The backlog's task runs on this thread.
        tokio::task::yield_now().await;
        Vec::from_iter(std::iter::from_fn(|| sent.try_recv().ok()))
    }

    #[tokio::test]
    async fn no_more_jobs_wait_than_have_run_at_once() {
        for (at_once, waiting) in [(1, 8), (20, 20), (100, 64)] {
            let (backlog, mut sent) = observed();
            drop(Vec::from_iter((0..at_once).map(|_| backlog.count_running())));
            assert!(batches(&backlog, &mut sent, waiting).await.is_empty());
            assert_eq!(batches(&backlog, &mut sent, 1).await, [waiting + 1]);
        }
    }

    #[tokio::test]
    async fn no_job_waits_while_a_step_is_blocked() {
        let (backlog, mut sent) = observed();
        assert!(batches(&backlog, &mut sent, 2).await.is_empty());
        let blocked = backlog.count_blocked();
        assert_eq!(batches(&backlog, &mut sent, 0).await, [2]);
        assert_eq!(batches(&backlog, &mut sent, 1).await, [1]);
        drop(blocked);
        assert!(batches(&backlog, &mut sent, 1).await.is_empty());
    }
}
