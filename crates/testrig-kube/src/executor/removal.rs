//! Deletes the objects of one step, or of a whole run.

use anyhow::{Context, anyhow};
use futures::future::join_all;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::ResourceExt;
use kube::api::{DeleteParams, ListParams};
use tokio::time::timeout;

use super::{KubeExecutor, Namespaced};
use crate::labels;
use crate::requests::{PATIENCE, failed_to, or_already, patiently};
use crate::watches::until_gone;

impl KubeExecutor {
    pub(super) async fn delete<K: Namespaced>(&self, name: &str) -> kube::Result<()> {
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

    pub(super) async fn remove_steps(&self, everything: bool) -> anyhow::Result<Vec<String>> {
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
