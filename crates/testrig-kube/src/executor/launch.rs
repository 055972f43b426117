//! Makes a step's objects, or finds those of an earlier driver.

use std::time::Duration;

use k8s_openapi::api::batch::v1::Job;
use kube::api::PostParams;
use testrig_step::evidence::Evidence;
use testrig_step::executor::{Cancel, Ending, Exit};
use testrig_step::step::Mode;
use tokio::time::{Instant, sleep, timeout};

use super::{KubeExecutor, Namespaced};
use crate::diagnosis::pod_not_found;
use crate::follow::Follower;
use crate::job::{Blueprint, Purpose};
use crate::requests::{PATIENCE, RETRY_PAUSE, code, explain, patiently, patiently_but_for};
use crate::signs::{is_denial, is_quota, is_webhook_outage};
use crate::tenancy::Tenancy;
use crate::watches::{View, until_gone};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Made {
    Now,
    Earlier,
}

const RAN_PLAIN: &str = "The cluster refused its pod, so it was made again without the annotations \
    against eviction, and without the tolerations and preferences that testrig had chosen";

impl KubeExecutor {
    /// Makes the step's objects or finds them, and waits until its pod runs. `made` says which.
    pub(super) async fn start(
        &self,
        follower: &Follower<'_>,
        evidence: &mut Evidence,
        made: &mut Made,
    ) -> Result<(), Exit> {
        match self.try_start(follower, evidence, made, false).await {
            Err(exit) if *made == Made::Now && self.clear_for_retry(follower, &exit).await => {
                self.try_start(follower, evidence, made, true).await?;
                evidence.note(RAN_PLAIN.into());
                Ok(())
            }
            started => started,
        }
    }

    async fn try_start(
        &self,
        follower: &Follower<'_>,
        evidence: &Evidence,
        made: &mut Made,
        plain: bool,
    ) -> Result<(), Exit> {
        *made = match follower.step.mode {
            Mode::Start => self.launch(follower, evidence, plain).await?,
            Mode::Resume { .. } => Made::Earlier,
        };
        if *made == Made::Earlier {
            self.find(follower.job).await?;
        }
        let may_retry = *made == Made::Now && !plain;
        let denied = async {
            let _ = follower.view.clone().wait_for(|view| may_retry && is_denied(view)).await;
            let warning = follower.view.borrow().job_warning.clone();
            format!("The pod was refused: {}", warning.map(|it| it.message).unwrap_or_default())
        };
        tokio::select! {
            started = follower.until_started(evidence, &self.backlog) => started,
            cause = denied => Err(Exit::fault(cause)),
        }
    }

    /// Removes a Job that admission has denied. Returns whether it is gone and never had a pod.
    async fn clear_for_retry(&self, follower: &Follower<'_>, exit: &Exit) -> bool {
        let has_no_pod = || follower.view.borrow().pod.is_none();
        let is_cleared = matches!(&exit.ending, Ending::Fault(cause) if is_denial(cause))
            && has_no_pod()
            && follower.step.gate.confirm().await.is_ok()
            && self.delete::<Job>(follower.job).await.is_ok()
            && timeout(PATIENCE, until_gone(follower.view.clone())).await.is_ok()
            && has_no_pod();
        if is_cleared {
            self.watches.start_over(follower.job);
        }
        is_cleared
    }

    /// Read once for all steps, unless the cluster does not answer.
    pub(super) async fn tenancy(&self) -> Tenancy {
        let (client, namespace) = (&self.connection.client, self.connection.namespace());
        let read = async || Tenancy::try_read(client, namespace).await.ok_or(());
        let tenancy = self.learned.tenancy.get_or_try_init(read).await;
        tenancy.cloned().unwrap_or_default().run_as(self.settings.run_as_user)
    }

    async fn launch(
        &self,
        follower: &Follower<'_>,
        evidence: &Evidence,
        plain: bool,
    ) -> Result<Made, Exit> {
        let &Follower { step, cancel, listens, shape, .. } = follower;
        let tenancy = tokio::select! {
            tenancy = self.tenancy() => tenancy,
            () = cancel.requested() => return Err(Exit::from(Ending::Terminated).unstarted()),
        };
        let blueprint = Blueprint {
            step,
            settings: &self.settings,
            masker: &evidence.masker(),
            keep: self.keeps(step),
            confidential: evidence.is_confidential(),
            listens,
            tenancy: &tenancy,
            plain,
            purpose: Purpose::Step,
        };
        let mut objects = blueprint
            .build()
            .map_err(|error| Exit::fault(format!("No Job can run it: {error:#}")))?;
        if let Some(link) = self.call_warm(&blueprint, evidence, cancel).await? {
            follower.warm_link.lock().map(|mut it| it.replace(link)).ok();
            self.seen().without_secret.insert(step.label());
            evidence.launched(&step.label());
            return Ok(Made::Now);
        }
        self.is_first_with_image(step);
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
        let mut made = self.create(&objects.job, evidence, cancel).await?;
        if made == Made::Earlier && self.discard_if_warm(step).await {
            made = self.create(&objects.job, evidence, cancel).await?;
        }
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
        let (kind, limit) = (K::kind(&()), self.settings.start_timeout);
        let create = async {
            let mut outage_since = None;
            loop {
                let request = || api.create(&params, object);
                let error = match patiently_but_for(is_webhook_outage, request).await {
                    Ok(_) => return Ok(Made::Now),
                    Err(kube::Error::Api(status)) if status.is_already_exists() => {
                        return Ok(Made::Earlier);
                    }
                    Err(error) => error,
                };
                let cause = explain(&error);
                if is_quota(&cause) {
                    outage_since = None;
                } else if !is_webhook_outage(&cause) {
                    return Err(Exit::fault(format!("The {kind} was refused: {cause}")));
                } else if outage_since.get_or_insert_with(Instant::now).elapsed() > limit.0 {
                    return Err(Exit::fault(format!(
                        "{kind} not admitted within {limit}: {cause}"
                    )));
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

    async fn find(&self, job: &str) -> Result<(), Exit> {
        let jobs = self.connection.api::<Job>();
        match patiently(|| jobs.get(job)).await {
            Ok(_) => self
                .until_listed()
                .await
                .map_err(|error| Exit::fault(format!("Cannot follow the Job {job}: {error}"))),
            Err(error) if code(&error) == Some(404) => Err(Exit::fault(pod_not_found(job))),
            Err(error) => {
                Err(Exit::fault(format!("Cannot read the Job {job}: {}", explain(&error))))
            }
        }
    }
}

fn is_denied(view: &View) -> bool {
    view.pod.is_none() && view.job_warning.as_ref().is_some_and(|it| is_denial(&it.message))
}
