//! Makes a step's objects, or finds those of an earlier driver.

use std::time::Duration;

use k8s_openapi::api::batch::v1::Job;
use kube::api::PostParams;
use testrig_step::evidence::Evidence;
use testrig_step::executor::{Cancel, Ending, Exit};
use tokio::time::{sleep, timeout};

use super::{KubeExecutor, Namespaced};
use crate::diagnosis::{is_quota, pod_not_found};
use crate::follow::Follower;
use crate::job::Blueprint;
use crate::requests::{PATIENCE, RETRY_PAUSE, code, explain, patiently};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Made {
    Now,
    Earlier,
}

impl KubeExecutor {
    pub(super) async fn launch(
        &self,
        follower: &Follower<'_>,
        evidence: &Evidence,
    ) -> Result<Made, Exit> {
        let &Follower { step, cancel, listens, shape, .. } = follower;
        let blueprint = Blueprint {
            step,
            settings: &self.settings,
            masker: &evidence.masker(),
            keep: self.keeps(step),
            confidential: evidence.is_confidential(),
            listens,
        };
        let mut objects = blueprint
            .build()
            .map_err(|error| Exit::fault(format!("No Job can run it: {error:#}")))?;
        let owners = self.owner.clone().map(|owner| vec![owner]);
        if let Some(secret) = &mut objects.secret {
            secret.metadata.owner_references.clone_from(&owners);
            self.create(secret, evidence, cancel).await.map_err(Exit::unstarted)?;
        } else {
            self.seen().without_secret.insert(step.label());
        }
        objects.job.metadata.owner_references = owners;
        // Nothing in its pod can keep an entrypoint waiting, so Go must come before the Job.
        if !shape.is_wrapped() {
            evidence.launched(&step.label());
            step.go(cancel).await.map_err(Exit::unstarted)?;
            follower.had_go.cancel();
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
                let _blocked = self.backlog.count_blocked();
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

    pub(super) async fn find(&self, job: &str) -> Result<(), Exit> {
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
}
