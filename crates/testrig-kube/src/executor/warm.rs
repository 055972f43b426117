//! Warm pods: a step's Job, made before its turn, which then gets the step's inputs.
//!
//! It has the name that the step's Job would have, so from its turn on it is like any other. Whatever
//! goes wrong before, it is deleted, and the step starts as if there had been none.

use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, ready};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::{DeleteParams, ListParams, PostParams, Preconditions};
use testrig_step::evidence::Evidence;
use testrig_step::executor::{Cancel, Ending, Exit};
use testrig_step::mask::Masker;
use testrig_step::step::Step;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::KubeExecutor;
use crate::follow::{Follower, Key, Link};
use crate::job::{Blueprint, Purpose, can_pull, can_wait};
use crate::labels;
use crate::pod::Turn;
use crate::requests::{PATIENCE, code, explain, once, or_already, patiently};
use crate::signs::is_quota;
use crate::tenancy::Tenancy;

/// After a longer wait the start of a pod no longer matters, and the image is there.
const LONGEST_WAIT: Duration = Duration::from_secs(600);
/// Kubernetes puts it on a Job's pods. The step's own labels would also match its next Job's.
const JOB_UID_LABEL: &str = "batch.kubernetes.io/controller-uid";

/// A step's word to its warm pod that its turn has come.
pub(super) struct Call {
    /// As it is now, with its templates filled in.
    step: Step,
    turn: Turn,
    /// It is dropped once the pod is out of the step's way, if that cannot have it.
    answer: oneshot::Sender<Link>,
}

impl KubeExecutor {
    pub(super) fn keep_warm(
        &self,
        step: Step,
        unwanted: CancellationToken,
    ) -> BoxFuture<'static, ()> {
        let waits = can_wait(&step, &self.settings) && !self.keeps(&step);
        if !(waits || can_pull(&step) && self.is_first_with_image(&step)) {
            return ready(()).boxed();
        }
        // Before this returns, so that the step cannot start without asking.
        let (caller, mut calls) = oneshot::channel();
        self.seen().warm.insert(step.label(), caller);
        let this = self.clone();
        Box::pin(async move {
            this.tend(&step, waits, &mut calls, &unwanted).await;
            this.seen().warm.remove(&step.label());
        })
    }

    /// Whether no pod of the run has yet asked for the step's image, on such a node as it needs.
    pub(super) fn is_first_with_image(&self, step: &Step) -> bool {
        let (agent, node) = (&step.agent, step.node());
        let image = agent.image.as_ref().unwrap_or(&self.settings.default_image);
        self.seen().images.insert(format!("{image} {node:?} {:?}", agent.node_selector))
    }

    /// The link to the step's warm pod, if it has one and that has taken its inputs.
    pub(super) async fn call_warm(
        &self,
        blueprint: &Blueprint<'_>,
        evidence: &Evidence,
        cancel: &Cancel,
    ) -> Result<Option<Link>, Exit> {
        let Some(caller) = self.seen().warm.remove(&blueprint.step.label()) else {
            return Ok(None);
        };
        let (answer, answered) = oneshot::channel();
        let _ = caller.send(Call { step: blueprint.step.clone(), turn: blueprint.turn(), answer });
        evidence.starting("its pod is being readied");
        tokio::select! {
            link = answered => Ok(link.ok()),
            () = cancel.requested() => Err(Exit::from(Ending::Terminated).unstarted()),
        }
    }

    /// Returns once the step has the pod, or nothing is in its way.
    async fn tend(
        &self,
        step: &Step,
        waits: bool,
        calls: &mut oneshot::Receiver<Call>,
        unwanted: &CancellationToken,
    ) -> Option<()> {
        let key = Key::new().ok()?;
        let purpose = if waits { Purpose::Warm(&key.digest) } else { Purpose::Pull };
        let may_begin = async {
            self.backlog.until_blocked(false).await;
            self.watches.until_plenty().await;
            step.gate.confirm().await.ok()?;
            Some(self.tenancy().await)
        };
        let tenancy = tokio::select! {
            biased;
            () = unwanted.cancelled() => return None,
            _ = &mut *calls => return None,
            tenancy = may_begin => tenancy?,
        };
        let job = self.job_ahead(step, purpose, &tenancy)?;
        let (name, never) = (step.label(), Cancel::default());
        let follower = self.follower(step, &name, &never);
        let uid = self.create_ahead(&job, step).await?;

        let fits = |step: &Step| {
            waits
                && can_wait(step, &self.settings)
                && self.job_ahead(step, purpose, &tenancy).as_ref() == Some(&job)
        };
        let mut call = None;
        let link = tokio::select! {
            biased;
            () = unwanted.cancelled() => None,
            link = self.until_taken(&follower, waits.then_some(&key), fits, calls, &mut call) => link,
        };
        let is_taken = match link {
            Some(link) => call.take().is_some_and(|call| call.answer.send(link).is_ok()),
            None => false,
        };
        if !is_taken {
            self.discard(step, &uid).await;
        }
        Some(())
    }

    /// Leaves the step's `call` with the caller, who must first make way if there is no link.
    async fn until_taken(
        &self,
        follower: &Follower<'_>,
        key: Option<&Key>,
        fits: impl Fn(&Step) -> bool,
        calls: &mut oneshot::Receiver<Call>,
        call: &mut Option<Call>,
    ) -> Option<Link> {
        let called = async {
            let heard = tokio::select! {
                biased;
                heard = calls => heard.ok()?,
                () = self.backlog.until_blocked(true) => return None,
                () = self.watches.until_shortage() => return None,
                () = sleep(LONGEST_WAIT) => return None,
            };
            let heard = call.insert(heard);
            fits(&heard.step).then(|| std::mem::take(&mut heard.turn))
        };
        follower.wait_warm(key, called).await
    }

    fn job_ahead(&self, step: &Step, purpose: Purpose, tenancy: &Tenancy) -> Option<Job> {
        let (settings, masker) = (&self.settings, &Masker::default());
        let (keep, confidential, plain) = Default::default();
        let listens = true;
        let blueprint = Blueprint {
            step,
            settings,
            masker,
            keep,
            confidential,
            listens,
            tenancy,
            plain,
            purpose,
        };
        let mut job = blueprint.build().ok()?.job;
        job.metadata.owner_references = self.owner.clone().map(|owner| vec![owner]);
        Some(job)
    }

    /// One try, since the step itself will say what is wrong. Returns the Job's uid.
    async fn create_ahead(&self, job: &Job, step: &Step) -> Option<String> {
        self.is_first_with_image(step);
        let error = match once(self.connection.api().create(&PostParams::default(), job)).await {
            Ok(made) => return made.uid(),
            Err(error) => error,
        };
        if is_quota(&explain(&error)) {
            self.watches.note_shortage();
        } else if code(&error).is_none_or(|code| code == 409 || code >= 500) {
            self.discard_if_warm(step).await;
        }
        None
    }

    /// Deletes what an earlier driver, or a request without an answer, has made ahead of a step
    /// that has not had Go. Returns whether there was any.
    pub(super) async fn discard_if_warm(&self, step: &Step) -> bool {
        let (jobs, name) = (self.connection.api::<Job>(), step.label());
        let found = patiently(|| jobs.get_metadata_opt(&name)).await.ok().flatten();
        match found.filter(|job| job.labels().contains_key(labels::AHEAD)).and_then(|it| it.uid()) {
            Some(uid) => self.discard(step, &uid).await,
            None => false,
        }
    }

    /// Frees the Job's name at once. What stays is removed when the run is closed.
    async fn discard(&self, step: &Step, uid: &str) -> bool {
        let (jobs, name) = (self.connection.api::<Job>(), step.label());
        let only = Preconditions { uid: Some(uid.into()), resource_version: None };
        let params = DeleteParams::background().preconditions(only);
        let delete = async {
            step.gate.confirm().await.ok()?;
            self.hurry_pod_of(uid).await;
            or_already(patiently(|| jobs.delete(&name, &params)).await, 404).ok()
        };
        let is_gone = timeout(PATIENCE, delete).await.is_ok_and(|it| it.is_some());
        if is_gone {
            self.watches.retire(&name, uid);
            self.seen().harmless.insert(uid.into());
        }
        is_gone
    }

    /// A container that has only just started does not hear TERM, and would keep its room for the
    /// step's whole grace period. With no grace at all, the room would be given away while the
    /// kubelet still counts it. The Job makes no second pod.
    async fn hurry_pod_of(&self, job_uid: &str) {
        let which = ListParams::default().labels(&format!("{JOB_UID_LABEL}={job_uid}"));
        let how = DeleteParams::default().grace_period(1);
        let _ = once(self.connection.api::<Pod>().delete_collection(&how, &which)).await;
    }
}
