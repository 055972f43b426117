//! Follows a step's pod from its Job's creation to the step's end.

mod deliver;
mod files;
mod lines;
mod link;
mod log;
mod node;
mod peers;
mod service;
mod unwrapped;
mod warm;
mod wrapped;

use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::api::{Patch, PatchParams};
use serde_json::json;
use testrig_core::record::Settings;
use testrig_step::evidence::Evidence;
use testrig_step::executor::{Cancel, Ending, Exit};
use testrig_step::frame::Frame;
use testrig_step::step::Step;
use tokio::sync::{OnceCell, mpsc, watch};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use crate::connection::Connection;
use crate::diagnosis::{self, BRIEF_PATIENCE, Stall, Startup};
use crate::executor::Backlog;
use crate::job::{Form, Shape};
use crate::requests::{RETRY_PAUSE, patiently};
use crate::signs::is_refusal;
use crate::tenancy::Tenancy;
use crate::watches::{PodView, View};
pub(crate) use link::Link;
pub(crate) use node::until_node_is_lost;
pub(crate) use warm::Key;

/// How long past the grace period the driver waits for a step that was told to stop.
const OVERRUN: Duration = Duration::from_secs(30);
/// How long the watch may take to show what a stream has already shown.
const STATUS_LAG: Duration = Duration::from_secs(15);
/// How long a running step may be out of reach. It goes on meanwhile, and nothing is lost.
const OUTAGE: Duration = Duration::from_secs(15 * 60);

pub(crate) struct Follower<'a> {
    pub connection: &'a Connection,
    pub settings: &'a Settings,
    pub step: &'a Step,
    pub job: &'a str,
    pub shape: Shape,
    pub view: watch::Receiver<View>,
    pub cancel: &'a Cancel,
    pub learned: &'a Learned,
    /// Whether the collector waits on its port for this driver.
    pub listens: bool,
    /// The link to a warm pod that has taken the step's turn, until its stream is read.
    pub warm_link: Mutex<Option<Link>>,
    /// Fires once the collector has answered.
    pub attached: CancellationToken,
    /// Fires before a wrapper is given Go, or the Job of a step with no wrapper is made.
    pub had_go: CancellationToken,
    /// Fires once the pod's node is given up.
    pub is_stranded: CancellationToken,
    /// What a step with no wrapper has left as its message on the shared volume.
    pub message: OnceLock<String>,
}

/// What the first step to need it finds out about the cluster.
#[derive(Default)]
pub(crate) struct Learned {
    /// Whether the log API can keep stdout and stderr apart.
    splits_logs: OnceCell<bool>,
    pub forwards_ports: OnceCell<bool>,
    pub tenancy: OnceCell<Tenancy>,
}

/// Since when admission has refused every `exec`.
#[derive(Default)]
struct Refusals(Option<Instant>);

impl Refusals {
    /// Takes in why a try failed, and gives the step's fault once trying again is of no use.
    fn last_word(&mut self, error: &anyhow::Error) -> Option<String> {
        let cause = format!("{error:#}");
        self.0 = is_refusal(&cause).then(|| self.0.unwrap_or_else(Instant::now));
        let is_final = self.0?.elapsed() >= BRIEF_PATIENCE;
        is_final.then(|| format!("testrig needs `exec` into the pod, which was refused: {cause}"))
    }
}

/// Where the readers of a pod send what they get. It is bounded, so a slow disk slows them down.
type Frames = mpsc::Sender<Frame>;

impl Follower<'_> {
    pub async fn until_started(&self, evidence: &Evidence, backlog: &Backlog) -> Result<(), Exit> {
        let mut view = self.view.clone();
        let mut stalled = None;
        let mut owes_freight = self.step.freight.is_streamed();
        loop {
            if owes_freight && self.can_receive() {
                self.deliver(evidence).await?;
                (owes_freight, stalled) = (false, None);
            }
            let startup =
                diagnosis::startup(&view.borrow_and_update(), self.job, self.shape, self.settings);
            let (stall, reason, _blocked) = match startup {
                // The pod may have come up since it was last looked at.
                Startup::Started if owes_freight && self.can_receive() => continue,
                Startup::Started => return Ok(()),
                Startup::Proceeding(stall, stage) => {
                    evidence.starting(stage);
                    (stall, stage.into(), None)
                }
                Startup::Stalled(stall, reason) => {
                    evidence.waiting(&reason);
                    (stall, reason, Some(backlog.count_blocked()))
                }
            };
            stalled.take_if(|(earlier, _)| *earlier != stall);
            let (_, since) = *stalled.get_or_insert((stall, Instant::now()));
            tokio::select! {
                biased;
                () = self.cancel.requested() => return Err(Ending::Terminated.into()),
                () = expiry(since, stall.patience(self.settings)) => {
                    return Err(Exit::fault(stall.message(&reason, &self.view.borrow(), self.settings)));
                }
                Ok(()) = view.changed() => {}
            }
        }
    }

    pub async fn until_ended(&self, evidence: &mut Evidence) -> Exit {
        evidence.running();
        let splits_logs = self.shape.is_wrapped() || self.can_split_logs().await;
        if !splits_logs {
            evidence.streams_are_merged();
        }
        let (frames, mut received) = mpsc::channel(1);
        let following = async move {
            match self.shape.form {
                Form::Wrapped => self.follow_wrapper(&frames).await,
                Form::Entrypoint | Form::Bare => self.follow_container(&frames, splits_logs).await,
            }
        };
        let reading = async move {
            tokio::select! {
                exit = following => exit,
                exit = self.until_stranded() => exit,
                exit = self.until_unwatched() => exit,
            }
        };
        let storing = async {
            while let Some(frame) = received.recv().await {
                evidence.accept(frame).await;
            }
        };
        tokio::join!(reading, storing).0
    }

    /// Has the kubelet end the pod's containers. Unlike a deletion, that keeps logs and status.
    /// Returns whether the cluster answered. If it refused, deleting the Job ends them.
    async fn halt(&self) -> bool {
        if !self.pod_is(|pod| !pod.deleted && !pod.is_over()) {
            return true;
        }
        if self.step.gate.confirm().await.is_err() {
            tokio::time::sleep(RETRY_PAUSE).await;
            return false;
        }
        let (pods, name) = (self.connection.api::<Pod>(), self.pod_name());
        let patch = Patch::Merge(json!({"spec": {"activeDeadlineSeconds": 1}}));
        let params = PatchParams::default();
        timeout(OVERRUN, patiently(|| pods.patch(&name, &params, &patch))).await.is_ok()
    }

    /// Whether the step's container has ended, or never will run.
    pub fn has_ended(&self) -> bool {
        self.pod_is(|pod| pod.has_ended(self.shape.container))
    }

    /// Whether the step's container is known to have run.
    pub fn has_run(&self) -> bool {
        self.pod_is(|pod| pod.has_run(self.shape.container))
    }

    /// Whether the pod, if there is one, is blocked by more than the time that starting takes.
    pub fn is_stuck(&self) -> bool {
        let startup = diagnosis::startup(&self.view.borrow(), self.job, self.shape, self.settings);
        let is_blocked = startup.stall().is_some_and(|stall| stall != Stall::Starting);
        let view = self.view.borrow();
        is_blocked
            && self.cancel.reason().is_none()
            && !view.pod.as_ref().is_some_and(|it| it.deleted)
    }

    fn pod_name(&self) -> String {
        self.view.borrow().pod.as_ref().map(|pod| pod.name.clone()).unwrap_or_default()
    }

    fn testrig(&self) -> &'static str {
        self.view.borrow().pod.as_ref().map_or("testrig", PodView::testrig)
    }

    fn pod_is(&self, condition: impl Fn(&PodView) -> bool) -> bool {
        self.view.borrow().pod.as_ref().is_some_and(condition)
    }

    async fn until_pod(&self, condition: impl Fn(&PodView) -> bool) {
        let _ = self.view.clone().wait_for(|view| view.pod.as_ref().is_some_and(&condition)).await;
    }

    async fn until_container_ended(&self) {
        self.until_pod(|pod| pod.has_ended(self.shape.container)).await;
    }

    /// Whether to give up on a pod that was last heard from at `heard`.
    fn is_out_of_reach(&self, heard: Instant) -> bool {
        heard.elapsed() > if self.cancel.reason().is_some() { OVERRUN } else { OUTAGE }
    }
}

async fn expiry(since: Instant, limit: Option<Duration>) {
    match limit {
        Some(limit) if since.elapsed() >= limit => {}
        Some(limit) => sleep_until(since + limit).await,
        None => std::future::pending().await,
    }
}
