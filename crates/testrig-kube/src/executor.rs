//! A step's objects in the cluster, from their creation to their removal.

use std::collections::HashSet;
use std::fmt::Debug;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, anyhow};
use futures::future::{BoxFuture, join_all};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::api::{DeleteParams, ListParams, PostParams};
use kube::{Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use testrig_core::outcome::Status;
use testrig_core::record::Settings;
use testrig_step::evidence::Evidence;
use testrig_step::executor::{Cancel, Ending, Executor, Exit};
use testrig_step::memory::{Blob, SecretData};
use testrig_step::step::{Mode, Step};
use tokio::sync::OnceCell;
use tokio::time::{sleep, timeout};

use crate::connection::Connection;
use crate::diagnosis::{is_quota, pod_not_found};
use crate::follow::Follower;
use crate::job::{Blueprint, Form, Shape};
use crate::labels;
use crate::requests::{PATIENCE, RETRY_PAUSE, code, explain, failed_to, or_already, patiently};
use crate::watches::{Watches, until_gone};

/// Runs the steps of one run.
pub struct KubeExecutor {
    connection: Connection,
    watches: Watches,
    run: String,
    settings: Settings,
    /// Every Job stays until the run is deleted.
    keep_jobs: bool,
    splits_logs: OnceCell<bool>,
    /// The Jobs whose step has ended or can no longer start.
    harmless: Mutex<HashSet<String>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Made {
    Now,
    Earlier,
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
        keep_jobs: bool,
    ) -> Self {
        let (run, splits_logs, harmless) = (run.to_owned(), OnceCell::new(), Mutex::default());
        Self { connection, watches, run, settings, keep_jobs, splits_logs, harmless }
    }

    fn keeps(&self, step: &Step) -> bool {
        self.keep_jobs || step.agent.keep_running
    }

    fn harmless(&self) -> MutexGuard<'_, HashSet<String>> {
        self.harmless.lock().unwrap_or_else(PoisonError::into_inner)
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
            splits_logs: &self.splits_logs,
        }
    }

    async fn run_step(&self, step: &Step, evidence: &mut Evidence, cancel: &Cancel) -> Exit {
        let job = step.label();
        let follower = self.follower(step, &job, cancel);
        let launched = match step.mode {
            Mode::Start => self.launch(step, evidence, cancel).await,
            Mode::Resume { .. } => Ok(Made::Earlier),
        };
        let is_fresh = !matches!(launched, Ok(Made::Earlier));
        let started = async {
            if launched? == Made::Earlier {
                self.find(&job).await?;
            }
            follower.until_started(evidence).await
        };
        let is_wrapped = follower.shape.is_wrapped();
        let exit = match started.await {
            Ok(()) => follower.until_ended(evidence).await,
            // A wrapper waits for the driver's word. A plain container does not, so it may have
            // begun just now, unless it was stuck.
            Err(exit) if is_fresh && (is_wrapped || follower.is_stuck()) => exit.unstarted(),
            Err(exit) => exit,
        };
        // What the driver has given up on must not run on beside the next step, or start later.
        if follower.has_ended() || is_wrapped && (exit.unstarted || exit.duration_ms.is_some()) {
            self.harmless().insert(job.clone());
        } else if self.delete::<Job>(&job).await.is_ok() {
            let patience = step.agent.grace_period().0 + Duration::from_secs(30);
            let _ = timeout(patience, until_gone(follower.view.clone())).await;
        }
        exit
    }

    async fn launch(
        &self,
        step: &Step,
        evidence: &Evidence,
        cancel: &Cancel,
    ) -> Result<Made, Exit> {
        let blueprint = Blueprint {
            step,
            settings: &self.settings,
            masker: &evidence.masker(),
            keep: self.keeps(step),
            confidential: evidence.is_confidential(),
        };
        let objects = blueprint
            .build()
            .map_err(|error| Exit::fault(format!("No Job can run it: {error:#}")))?;
        if let Some(secret) = &objects.secret {
            self.create(secret, evidence, cancel).await?;
        }
        let made = self.create(&objects.job, evidence, cancel).await?;
        evidence.launched(&step.label());
        Ok(made)
    }

    /// A step's names are its own, so an object that is already there is from an earlier try.
    async fn create<K: Namespaced>(
        &self,
        object: &K,
        evidence: &Evidence,
        cancel: &Cancel,
    ) -> Result<Made, Exit> {
        let (api, params) = (self.connection.api::<K>(), PostParams::default());
        let create = async {
            loop {
                let error = match patiently(|| api.create(&params, object)).await {
                    Ok(_) => return Ok(Made::Now),
                    Err(kube::Error::Api(status)) if status.is_already_exists() => {
                        return Ok(Made::Earlier);
                    }
                    Err(error) => error,
                };
                let cause = explain(&error);
                if !is_quota(&cause) {
                    return Err(Exit::fault(format!("The {} was refused: {cause}", K::kind(&()))));
                }
                evidence.waiting(&cause);
                sleep(RETRY_PAUSE).await;
            }
        };
        // A request that is dropped on its way may still arrive, after the clean-up.
        let cancelled = async {
            cancel.requested().await;
            sleep(Duration::from_secs(2)).await;
        };
        tokio::select! {
            created = create => created,
            () = cancelled => Err(Ending::Terminated.into()),
        }
    }

    async fn find(&self, job: &str) -> Result<(), Exit> {
        let jobs = self.connection.api::<Job>();
        match patiently(|| jobs.get(job)).await {
            Ok(_) => timeout(PATIENCE, self.watches.listed())
                .await
                .map_err(|_| Exit::fault(format!("Cannot watch the Job {job}"))),
            Err(error) if code(&error) == Some(404) => Err(Exit::fault(pod_not_found(job))),
            Err(error) => {
                Err(Exit::fault(format!("Cannot read the Job {job}: {}", explain(&error))))
            }
        }
    }

    async fn delete<K: Namespaced>(&self, name: &str) -> kube::Result<()> {
        let (api, params) = (self.connection.api::<K>(), DeleteParams::background());
        or_already(patiently(|| api.delete(name, &params)).await, 404)
    }

    async fn delete_all<K: Namespaced>(
        &self,
        which: &ListParams,
        how: DeleteParams,
    ) -> anyhow::Result<()> {
        let api = self.connection.api::<K>();
        let deleted = patiently(|| api.delete_collection(&how, which)).await;
        deleted.map(drop).map_err(failed_to(format!("delete the run's {}", K::plural(&()))))
    }

    async fn remove_steps(&self, everything: bool) -> anyhow::Result<Vec<String>> {
        let steps = labels::steps_of(&self.run);
        let mut kept = Vec::new();
        let mut doomed = ListParams::default().labels(&steps);
        if !everything {
            let (jobs, params) = (
                self.connection.api::<Job>(),
                doomed.clone().labels(&format!("{steps},{}", labels::KEEP)),
            );
            let listed = patiently(|| jobs.list_metadata(&params)).await;
            kept.extend(
                listed.map_err(failed_to("list the run's Jobs"))?.iter().map(ResourceExt::name_any),
            );
            doomed = doomed.labels(&format!("{steps},!{}", labels::KEEP));
        }
        timeout(PATIENCE, self.watches.listed()).await.context("cannot watch the run's pods")?;
        let (jobs, views): (Vec<_>, Vec<_>) = self
            .watches
            .existing(&self.run)
            .into_iter()
            .filter(|(job, _)| !kept.contains(job))
            .unzip();
        // With no step running there is nothing to be graceful to.
        let is_harmless = |job: &String| self.harmless().contains(job);
        let pods = match jobs.iter().all(is_harmless) {
            true => DeleteParams::default().grace_period(0),
            false => DeleteParams::default(),
        };
        self.delete_all::<Job>(&doomed, DeleteParams::background()).await?;
        tokio::try_join!(
            self.delete_all::<Pod>(&doomed, pods),
            self.delete_all::<Secret>(&doomed, DeleteParams::default()),
        )?;
        timeout(PATIENCE, join_all(views.into_iter().map(until_gone))).await.map_err(|_| {
            anyhow!(
                "pods are still terminating; see `kubectl get pods -l {}={}`",
                labels::RUN,
                self.run
            )
        })?;
        Ok(kept.into_iter().map(|job| format!("Job {job}")).collect())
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

    fn run<'a>(
        &'a self,
        step: &'a Step,
        evidence: &'a mut Evidence,
        cancel: &'a Cancel,
    ) -> BoxFuture<'a, Exit> {
        Box::pin(self.run_step(step, evidence, cancel))
    }

    fn release<'a>(&'a self, step: &'a Step, _: Status) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            let job = step.label();
            let has_collector = Shape::of(step).form != Form::Bare;
            if !self.keeps(step) {
                let _ = self.delete::<Job>(&job).await;
                if has_collector {
                    let _ = self.delete::<Secret>(&job).await;
                }
            } else if has_collector && !step.agent.keep_running {
                self.follower(step, &job, &Cancel::default()).release_collector().await;
            }
        })
    }

    fn close(&self, everything: bool) -> BoxFuture<'_, anyhow::Result<Vec<String>>> {
        Box::pin(self.remove_steps(everything))
    }
}
