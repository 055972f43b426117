//! Deletes the objects of one step, or of a whole run.

use std::time::Duration;

use anyhow::anyhow;
use futures::future::join_all;
use futures::{StreamExt, stream};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::ResourceExt;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams};
use serde_json::json;
use testrig_core::object::Profile;
use testrig_core::outcome::Action;
use testrig_step::step::Step;
use tokio::sync::watch;
use tokio::time::timeout;

use super::{KubeExecutor, Namespaced, Removal};
use crate::follow::until_node_is_lost;
use crate::job::Shape;
use crate::labels;
use crate::requests::{PATIENCE, failed_to, or_already, patiently};
use crate::watches::{PodView, View, until_gone};

/// So many steps go as quickly without any further request.
const FEW: usize = 16;
const SLICE: usize = 8;
const AT_ONCE: usize = 64;
const UNTRACKING_TIME: Duration = Duration::from_secs(10);
const JOB_FINALIZER: &str = "batch.kubernetes.io/job-tracking";

/// Whether the step is a test whose pod has reserved nothing, such as a GPU or a volume.
fn reserves_nothing(step: &Step) -> bool {
    let agent = &step.agent;
    (step.id.action, step.profile) == (Action::Test, Profile::Agent)
        && agent.requests.is_empty()
        && agent.limits.is_empty()
        && agent.pod_template.is_none()
}

impl KubeExecutor {
    /// Deletes the Job and the Secret of a step that has ended.
    pub(super) async fn remove_step(&self, step: &Step) {
        let job = step.label();
        let has_secret = !self.seen().without_secret.remove(&job);
        if self.removal == Removal::Batched && !has_secret && reserves_nothing(step) {
            return self.backlog.add(job);
        }
        let _ = self.delete::<Job>(&job).await;
        if has_secret {
            let _ = self.delete::<Secret>(&job).await;
        }
    }

    /// Succeeds once the service's Job is deleted and its container has ended.
    pub(super) async fn remove_server(&self, step: &Step) -> anyhow::Result<()> {
        let job = step.label();
        let mut view = self.watches.subscribe(&job);
        self.delete::<Job>(&job).await.map_err(failed_to(format!("delete the Job {job}")))?;
        self.delete::<Secret>(&job).await.map_err(failed_to(format!("delete the Secret {job}")))?;
        self.until_listed().await?;
        let (container, probed) = (Shape::of(step).container, view.clone());
        let ended = view.wait_for(|it| it.pod.as_ref().is_none_or(|pod| pod.has_ended(container)));
        let ended = async { ended.await.is_ok() };
        tokio::select! {
            ended = timeout(step.agent.grace_period().0 + PATIENCE, ended) => {
                anyhow::ensure!(ended.is_ok(), "the pod of the Job {job} is still terminating");
                self.seen().harmless.insert(job);
            }
            // Kubernetes ends it if the node ever returns, and the clean-up lists its pod.
            () = self.until_stranded(&job, &probed) => {}
        }
        Ok(())
    }

    /// The run's Jobs that have each of these labels.
    async fn jobs_with<const N: usize>(&self, keys: [&str; N]) -> anyhow::Result<[Vec<String>; N]> {
        let jobs = self.connection.api::<Job>();
        let params = ListParams::default().labels(&labels::steps_of(&self.run));
        let listed = patiently(|| jobs.list_metadata(&params)).await;
        let listed = listed.map_err(failed_to("list the run's Jobs"))?;
        Ok(keys.map(|key| {
            let chosen = listed.iter().filter(|job| job.labels().contains_key(key));
            chosen.map(ResourceExt::name_any).collect()
        }))
    }

    pub(super) async fn delete<K: Namespaced>(&self, name: &str) -> kube::Result<()> {
        let (api, params) = (self.connection.api::<K>(), DeleteParams::background());
        or_already(patiently(|| api.delete(name, &params)).await, 404)
    }

    async fn delete_all<K: Namespaced>(
        &self,
        selectors: &[String],
        how: DeleteParams,
    ) -> anyhow::Result<()> {
        let api = self.connection.api::<K>();
        let delete = async |selector: &String| {
            let which = ListParams::default().labels(selector);
            patiently(|| api.delete_collection(&how, &which)).await.map(drop)
        };
        let results = join_all(selectors.iter().map(delete)).await;
        let deleted: kube::Result<()> = results.into_iter().collect();
        deleted.map_err(failed_to(format!("delete the run's {}", K::plural(&()))))
    }

    /// Frees the pods of deleted Jobs from the Job controller's finalizer, as that controller
    /// would, but at 20 requests a second. If it has yet to hear of the deletion, it may replace
    /// such a pod, so this is only for steps that cannot start without a driver.
    async fn untrack(&self, jobs: &[String]) {
        let (pods, params) = (self.connection.api::<Pod>(), PatchParams::default());
        let patch = json!({"metadata": {"$deleteFromPrimitiveList/finalizers": [JOB_FINALIZER]}});
        let patch = Patch::Strategic(patch);
        let untrack = async |job: &String| {
            if let Some(pod) = self.watches.pod_of(job).filter(|_| self.seen().gated.contains(job))
            {
                let _ = pods.patch_metadata(&pod, &params, &patch).await;
            }
        };
        let all = stream::iter(jobs).for_each_concurrent(AT_ONCE, untrack);
        let _ = timeout(UNTRACKING_TIME, all).await;
    }

    pub(super) async fn remove_steps(&self, everything: bool) -> anyhow::Result<Vec<String>> {
        self.backlog.clear();
        let mut doomed = labels::steps_of(&self.run);
        let [mut kept, services] = self.jobs_with([labels::KEEP, labels::SERVICE]).await?;
        match everything {
            true => kept.clear(),
            false => doomed += &format!(",!{}", labels::KEEP),
        }
        if !services.is_empty() {
            doomed += &format!(",{}", labels::not_among(&services));
        }
        // Without a watch the objects are still deleted, though no one can tell when they are gone.
        let listed = self.until_listed().await;
        let (jobs, views): (Vec<_>, Vec<_>) = self
            .watches
            .existing(&self.run)
            .into_iter()
            .filter(|(job, _)| !kept.contains(job) && !services.contains(job))
            .unzip();
        // With no step running there is nothing to be graceful to.
        let is_harmless = |job: &String| self.seen().harmless.contains(job);
        let pods = match jobs.iter().all(is_harmless) {
            true => DeleteParams::default().grace_period(0),
            false => DeleteParams::default(),
        };
        let slices = slices(&doomed, &jobs);
        self.delete_all::<Job>(&slices, DeleteParams::background()).await?;
        if jobs.len() > FEW {
            self.untrack(&jobs).await;
        }
        tokio::try_join!(
            self.delete_all::<Pod>(&slices, pods),
            self.delete_all::<Secret>(std::slice::from_ref(&doomed), DeleteParams::default()),
        )?;
        listed?;
        let going =
            jobs.iter().zip(views).map(|(job, view)| self.until_gone_or_stranded(job, view));
        let stranded = timeout(PATIENCE, join_all(going)).await.map_err(|_| {
            let cause = self.watches.failure().unwrap_or("pods are still terminating".into());
            anyhow!("{cause}; see `kubectl get pods -l {}={}`", labels::RUN, self.run)
        })?;
        let kept = kept.into_iter().map(|job| format!("Job {job}"));
        Ok(kept.chain(stranded.into_iter().flatten()).collect())
    }

    /// Completes once the node of the step's pod is given up, which it may already be.
    async fn until_stranded(&self, job: &str, view: &watch::Receiver<View>) {
        if !self.seen().stranded.contains(job) {
            until_node_is_lost(&self.connection, view).await;
            self.seen().stranded.insert(job.to_owned());
        }
    }

    /// Describes the step's pod if it stays. Only its node can tell that its processes have ended,
    /// so it is not removed by force.
    async fn until_gone_or_stranded(
        &self,
        job: &str,
        view: watch::Receiver<View>,
    ) -> Option<String> {
        tokio::select! {
            biased;
            () = until_gone(view.clone()) => return None,
            () = self.until_stranded(job, &view) => {}
        }
        let PodView { name, node, .. } = view.borrow().pod.clone().filter(|pod| !pod.gone)?;
        Some(format!("Pod {name}: it goes once its lost node {} returns or is deleted", node?))
    }
}

/// Selectors that share out what `selector` matches. The API server deletes a collection one object
/// after another, so many go sooner in several requests at once.
fn slices(selector: &str, jobs: &[String]) -> Vec<String> {
    if jobs.len() <= FEW {
        return vec![selector.to_owned()];
    }
    let named = &jobs[..jobs.len().min(labels::MOST_NAMES)];
    let slices = named.chunks(SLICE).map(labels::among).chain([labels::not_among(named)]);
    slices.map(|slice| format!("{selector},{slice}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slices_also_cover_the_jobs_that_they_do_not_name() {
        let jobs = Vec::from_iter((0..100).map(|job| job.to_string()));
        assert_eq!(slices("a=b", &jobs[..16]), ["a=b"]);
        let slices = slices("a=b", &jobs);
        assert_eq!(slices.len(), 9);
        assert_eq!(slices[7], "a=b,testrig.dev/step in (56,57,58,59,60,61,62,63)");
        assert_eq!(slices[8], format!("a=b,testrig.dev/step notin ({})", jobs[..64].join(",")));
    }
}
