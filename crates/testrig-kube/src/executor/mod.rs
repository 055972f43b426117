//! A step's objects in the cluster, from their creation to their removal.

mod backlog;
mod launch;
mod removal;
mod turn;
mod warm;

use std::collections::{HashMap, HashSet};
use std::fmt::Debug;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Context;
use futures::TryFutureExt;
use futures::future::BoxFuture;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Pod, Secret};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use testrig_core::outcome::{Action, Status};
use testrig_core::record::{Header, Settings};
use testrig_step::evidence::Evidence;
use testrig_step::executor::{Cancel, Ending, Executor, Exit};
use testrig_step::memory::{Blob, SecretData};
use testrig_step::step::{Mode, Step};
use tokio::sync::oneshot;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::connection::Connection;
use crate::follow::{Follower, Learned};
use crate::job::{Form, Shape};
use crate::labels;
use crate::requests::{PATIENCE, failed_to, patiently};
use crate::watches::{Watches, until_gone};
pub(crate) use backlog::Backlog;
use launch::Made;

/// Runs the steps of one run.
#[derive(Clone)]
pub struct KubeExecutor {
    connection: Connection,
    watches: Watches,
    run: String,
    settings: Settings,
    removal: Removal,
    owner: Option<OwnerReference>,
    learned: Arc<Learned>,
    seen: Arc<Mutex<Seen>>,
    backlog: Backlog,
}

/// When the Job of a released step is deleted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Removal {
    AtOnce,
    /// A test's may wait for others, so the executor must be closed in the end.
    Batched,
    /// When the run is deleted.
    Kept,
}

/// What this executor has seen for itself of steps, by the names of their Jobs.
#[derive(Default)]
struct Seen {
    /// They have ended or can no longer start.
    harmless: HashSet<String>,
    /// Those of them for which [`is_gated`] holds.
    gated: HashSet<String>,
    without_secret: HashSet<String>,
    /// Their node does not answer.
    stranded: HashSet<String>,
    /// By which each is told that its turn has come.
    warm: HashMap<String, oneshot::Sender<warm::Call>>,
    /// Not Jobs, but the images that pods have asked for.
    images: HashSet<String>,
}

impl Removal {
    /// As the run's `--no-cleanup` says.
    pub fn of_run(header: &Header) -> Self {
        if header.options.no_cleanup { Self::Kept } else { Self::Batched }
    }
}

/// Whether the step's pod is all testrig's making, and runs nothing of the user's without a driver.
fn is_gated(step: &Step) -> bool {
    Shape::of(step).is_wrapped() && step.agent.pod_template.is_none()
}

trait Namespaced:
    Resource<Scope = NamespaceResourceScope, DynamicType = ()>
    + Clone
    + Debug
    + Serialize
    + DeserializeOwned
{
}
impl Namespaced for Job {}
impl Namespaced for Pod {}
impl Namespaced for Secret {}

impl KubeExecutor {
    /// `watches` must cover the run's steps.
    pub fn new(
        connection: Connection,
        watches: Watches,
        run: &str,
        settings: Settings,
        removal: Removal,
    ) -> Self {
        let (run, backlog) = (run.to_owned(), Backlog::of_jobs(connection.api()));
        let (owner, learned, seen) = Default::default();
        Self { connection, watches, run, settings, removal, owner, learned, seen, backlog }
    }

    /// The same executor, but that Kubernetes deletes what it makes along with `owner`.
    #[must_use]
    pub fn on_behalf_of(&self, owner: OwnerReference) -> Self {
        Self { owner: Some(owner), ..self.clone() }
    }

    /// The same executor, with another image of testrig than the run's, which may be gone.
    #[must_use]
    pub fn with_image(mut self, image: Option<&str>) -> Self {
        if let Some(image) = image {
            self.settings.testrig_image = image.into();
        }
        self
    }

    fn keeps(&self, step: &Step) -> bool {
        self.removal == Removal::Kept || step.agent.keep_running
    }

    fn seen(&self) -> MutexGuard<'_, Seen> {
        self.seen.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Completes once a view that shows nothing means that there is nothing.
    async fn until_listed(&self) -> anyhow::Result<()> {
        let cause = || self.watches.failure().unwrap_or("the watches do not answer".into());
        timeout(PATIENCE, self.watches.listed()).await.ok().with_context(cause)
    }

    fn follower<'a>(&'a self, step: &'a Step, job: &'a str, cancel: &'a Cancel) -> Follower<'a> {
        Follower {
            connection: &self.connection,
            settings: &self.settings,
            step,
            job,
            shape: Shape::of(step),
            view: self.watches.subscribe(job),
            cancel,
            learned: &self.learned,
            listens: false,
            warm_link: Default::default(),
            attached: Default::default(),
            had_go: Default::default(),
            is_stranded: Default::default(),
            message: Default::default(),
        }
    }

    /// Whoever may forward a port could take the driver's place, so secrets go by `exec`.
    fn may_listen(&self, step: &Step, evidence: &Evidence) -> bool {
        self.settings.lean_pods
            && self.learned.forwards_ports.get() != Some(&false)
            && step.mode == Mode::Start
            && is_gated(step)
            && !evidence.is_confidential()
    }

    /// With `attends`, a service is left running once it stands.
    async fn run_step(
        &self,
        step: &Step,
        attends: bool,
        evidence: &mut Evidence,
        cancel: &Cancel,
    ) -> Exit {
        let (job, _running) = (step.label(), self.backlog.count_running());
        let listens = self.may_listen(step, evidence);
        let follower = Follower { listens, ..self.follower(step, &job, cancel) };
        let mut made = Made::Now;
        let started =
            self.start(&follower, evidence, &mut made).and_then(|()| follower.introduce());
        let started = started.await;
        let (is_fresh, is_wrapped) = (made == Made::Now, follower.shape.is_wrapped());
        evidence.placed_on(follower.node());
        let mut exit = match started {
            Ok(()) if attends => return follower.until_attended(evidence).await,
            Ok(()) => follower.until_ended(evidence).await,
            // A wrapper waits for Go. A plain container does not, so it may have begun just now,
            // unless it was stuck.
            Err(exit) if is_fresh && (is_wrapped || follower.is_stuck()) => exit.unstarted(),
            Err(exit) => exit,
        };
        exit = follower.explain_foreign_image(exit).await;
        let is_fault = matches!(exit.ending, Ending::Fault(_));
        exit.unstarted |= is_fault && is_fresh && is_wrapped && !follower.had_go.is_cancelled();
        if follower.is_stranded.is_cancelled() {
            self.seen().stranded.insert(job.clone());
        }
        // What the driver has given up on must not run on beside the next step, or start later.
        let is_over =
            follower.has_ended() || is_wrapped && (exit.unstarted || exit.duration_ms.is_some());
        if is_over && !follower.view.borrow().is_suspended() {
            self.seen().harmless.insert(job.clone());
            self.seen().gated.extend(is_gated(step).then(|| job.clone()));
            return exit;
        }
        let patience = step.agent.grace_period().0 + Duration::from_secs(30);
        let is_gone = step.gate.confirm().await.is_ok()
            && self.delete::<Job>(&job).await.is_ok()
            && !follower.is_stranded.is_cancelled()
            && self.watches.failure().is_none()
            && timeout(patience, until_gone(follower.view.clone())).await.is_ok();
        // Only its last status shows that a stuck container did not get going after all.
        exit.unstarted &= !follower.had_go.is_cancelled() || is_gone && !follower.has_run();
        exit
    }
}

impl Executor for KubeExecutor {
    fn secret<'a>(&'a self, name: &'a str) -> BoxFuture<'a, anyhow::Result<SecretData>> {
        Box::pin(async move {
            let (secrets, namespace) =
                (self.connection.api::<Secret>(), self.connection.namespace());
            let secret = patiently(|| secrets.get_opt(name))
                .await
                .map_err(failed_to(format!("read the Secret {name}")))?
                .with_context(|| {
                    format!(
                        "Secret {name} not found in the namespace {namespace}; see `testrig secret`"
                    )
                })?;
            let data = secret.data.into_iter().flatten();
            Ok(data.map(|(key, value)| (key, Blob(value.0))).collect())
        })
    }

    fn is_absent<'a>(&'a self, label: &'a str) -> BoxFuture<'a, bool> {
        Box::pin(async move {
            let jobs = self.connection.api::<Job>();
            let found = patiently(|| jobs.get_metadata_opt(label)).await;
            found.is_ok_and(|job| job.is_none_or(|it| it.labels().contains_key(labels::AHEAD)))
        })
    }

    fn warm(&self, step: Step, unwanted: CancellationToken) -> BoxFuture<'static, ()> {
        self.keep_warm(step, unwanted)
    }

    fn run<'a>(
        &'a self,
        step: &'a Step,
        evidence: &'a mut Evidence,
        cancel: &'a Cancel,
    ) -> BoxFuture<'a, Exit> {
        Box::pin(self.run_step(step, step.service.is_some(), evidence, cancel))
    }

    fn in_turn<'a>(
        &'a self,
        step: &'a Step,
        evidence: &'a Evidence,
        cancel: &'a Cancel,
        placing: BoxFuture<'a, ()>,
    ) -> BoxFuture<'a, anyhow::Result<()>> {
        Box::pin(self.with_turn(step, evidence, cancel, placing))
    }

    fn follow<'a>(
        &'a self,
        step: &'a Step,
        evidence: &'a mut Evidence,
        stop: &'a Cancel,
        leave: &'a CancellationToken,
    ) -> BoxFuture<'a, Option<Exit>> {
        Box::pin(leave.run_until_cancelled(self.run_step(step, false, evidence, stop)))
    }

    fn ask_again<'a>(&'a self, step: &'a Step) -> BoxFuture<'a, anyhow::Result<()>> {
        Box::pin(async move {
            timeout(PATIENCE, self.watches.listed()).await.context("cannot watch its pod")?;
            self.follower(step, &step.label(), &Cancel::default()).ask_again().await
        })
    }

    fn remove_service<'a>(&'a self, step: &'a Step) -> BoxFuture<'a, anyhow::Result<()>> {
        Box::pin(self.remove_server(step))
    }

    fn release<'a>(&'a self, step: &'a Step, _: Status) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            if step.id.action == Action::Destroy && step.port.is_some() {
                // A service's destroy has no Job.
            } else if !self.keeps(step) {
                self.remove_step(step).await;
            } else if Shape::of(step).form != Form::Bare && !step.agent.keep_running {
                self.follower(step, &step.label(), &Cancel::default()).release_collector().await;
            }
        })
    }

    fn close(&self, everything: bool) -> BoxFuture<'_, anyhow::Result<Vec<String>>> {
        Box::pin(self.remove_steps(everything))
    }
}
