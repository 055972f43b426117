//! Follows a step's pod from its Job's creation to the step's end.

mod files;
mod log;

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::api::{Patch, PatchParams};
use serde_json::json;
use testrig_core::record::Settings;
use testrig_step::evidence::Evidence;
use testrig_step::executor::{Cancel, Ending, Exit};
use testrig_step::frame::{Channel, Frame, Kind};
use testrig_step::step::{Mode, Step};
use tokio::sync::{OnceCell, mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use crate::connection::Connection;
use crate::diagnosis::{self, Stall, Startup};
use crate::job::{Form, Shape};
use crate::requests::patiently;
use crate::watches::{PodView, View};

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
    /// Whether the cluster's log API can keep stdout and stderr apart, once that is known.
    pub splits_logs: &'a OnceCell<bool>,
}

/// Where the readers of a pod send what they get. It is bounded, so a slow disk slows them down.
type Frames = mpsc::Sender<Frame>;

impl Follower<'_> {
    pub async fn until_started(&self, evidence: &Evidence) -> Result<(), Exit> {
        let mut view = self.view.clone();
        let mut stalled = None;
        loop {
            let startup =
                diagnosis::startup(&view.borrow_and_update(), self.job, self.shape, self.settings);
            let Startup::Stalled(stall, reason) = startup else { return Ok(()) };
            evidence.waiting(&reason);
            stalled.take_if(|(earlier, _)| *earlier != stall);
            let (_, since) = *stalled.get_or_insert((stall, Instant::now()));
            tokio::select! {
                biased;
                () = self.cancel.requested() => return Err(Ending::Terminated.into()),
                () = expiry(since, stall.patience(self.settings)) => {
                    return Err(Exit::fault(stall.message(&reason, self.settings)));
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
        let reading = async move {
            match self.shape.form {
                Form::Wrapped => self.follow_wrapper(&frames).await,
                Form::Entrypoint | Form::Bare => self.follow_container(&frames, splits_logs).await,
            }
        };
        let storing = async {
            while let Some(frame) = received.recv().await {
                evidence.accept(frame).await;
            }
        };
        tokio::join!(reading, storing).0
    }

    async fn follow_wrapper(&self, frames: &Frames) -> Exit {
        let container_ended = CancellationToken::new();
        let notice_end = async {
            self.until_pod(|pod| pod.has_ended(self.shape.container)).await;
            container_ended.cancel();
            std::future::pending().await
        };
        let collected = tokio::select! {
            collected = self.stream_files(frames, &container_ended) => collected,
            never = notice_end => never,
        };
        let is_foreign =
            |exit: &Exit| exit.ending == Ending::Terminated && self.cancel.reason().is_none();
        let fallback = match collected {
            Ok(Some(exit)) if !is_foreign(&exit) => return exit,
            Ok(Some(exit)) => exit,
            Ok(None) => Exit::fault("The step's container ended before its wrapper had a result"),
            Err(ending) => {
                self.halt().await;
                return match self.ending() {
                    Some(cause @ (Ending::OutOfMemory | Ending::Fault(_))) if !self.is_halted() => {
                        cause
                    }
                    _ => ending,
                }
                .into();
            }
        };
        // The wrapper was stopped or killed by someone else, and the pod's status says by whom.
        let mut view = self.view.clone();
        let explained =
            view.wait_for(|it| diagnosis::ending(it, self.job, self.shape.container).is_some());
        let _ = timeout(STATUS_LAG, explained).await;
        match self.ending() {
            None | Some(Ending::Exited(_)) => fallback,
            Some(ending) => Exit { ending, ..fallback },
        }
    }

    /// Without a wrapper, the driver keeps the time and reads the container's log.
    async fn follow_container(&self, frames: &Frames, splits_logs: bool) -> Exit {
        let began = Instant::now();
        let has_ended = |pod: &PodView| pod.has_ended(self.shape.container);
        let seen_from_start = self.step.mode == Mode::Start && !self.pod_is(has_ended);
        let (halted, logs_ended) = (CancellationToken::new(), CancellationToken::new());
        let mut stopped_for = None;
        let guard = async {
            stopped_for = Some(tokio::select! {
                biased;
                () = self.until_pod(has_ended) => return std::future::pending().await,
                () = expiry(began, self.step.agent.timeout.map(|it| it.0)) => Ending::TimedOut,
                () = self.cancel.requested() => Ending::Terminated,
            });
            // The kubelet applies a deadline only to a pod that is at least that old.
            sleep_until(began + Duration::from_secs(1)).await;
            self.halt().await;
            halted.cancel();
            sleep(self.step.agent.grace_period().0 + OVERRUN).await;
        };
        let logs = async {
            let channels: &[_] = if splits_logs { &Channel::BOTH.map(Some) } else { &[None] };
            let readers = channels.iter().map(|&channel| self.read_log(channel, frames, &halted));
            futures::future::join_all(readers).await;
            logs_ended.cancel();
        };
        let files = async {
            if self.shape.form == Form::Entrypoint
                && let Err(Ending::Fault(cause)) = self.stream_files(frames, &logs_ended).await
            {
                let _ = frames.send(Kind::Lost(cause).into()).await;
            }
        };
        tokio::select! {
            _ = async { tokio::join!(logs, files) } => {}
            () = guard => {}
        }
        let observed_ms = began.elapsed().as_millis() as u64;
        let _ = timeout(STATUS_LAG, self.until_pod(has_ended)).await;

        let view = self.view.borrow();
        let ended = view
            .pod
            .as_ref()
            .and_then(|pod| pod.state_of(self.shape.container)?.terminated.as_ref());
        // Both times are the node's, so it does not matter how far off its clock is.
        let reported_ms = ended.and_then(|ended| {
            let length = ended.finished_at.as_ref()?.0.duration_since(ended.started_at.as_ref()?.0);
            u64::try_from(length.as_millis()).ok()
        });
        let limit_ms = self.step.agent.timeout.map(|limit| limit.whole_seconds() * 1000);
        let overran = reported_ms.zip(limit_ms).is_some_and(|(length, limit)| length > limit);
        let lost = || Ending::Fault(format!("Lost contact with the pod of Job {}", self.job));
        Exit {
            ending: (stopped_for.or(overran.then_some(Ending::TimedOut)))
                .or_else(|| diagnosis::ending(&view, self.job, self.shape.container))
                .unwrap_or_else(lost),
            duration_ms: if seen_from_start { Some(observed_ms) } else { reported_ms },
            message: ended.and_then(|it| it.message.as_deref()).unwrap_or_default().trim().into(),
            unstarted: false,
        }
    }

    /// Has the kubelet end the pod's containers. Unlike a deletion, that keeps logs and status.
    async fn halt(&self) {
        if self.pod_is(|pod| !pod.deleted && !pod.is_over()) {
            let (pods, name) = (self.connection.api::<Pod>(), self.pod_name());
            let patch = Patch::Merge(json!({"spec": {"activeDeadlineSeconds": 1}}));
            let params = PatchParams::default();
            // If this fails, deleting the Job ends them.
            let _ = timeout(OVERRUN, patiently(|| pods.patch(&name, &params, &patch))).await;
        }
    }

    /// Whether the step's container has ended, or never will run.
    pub fn has_ended(&self) -> bool {
        self.pod_is(|pod| pod.has_ended(self.shape.container))
    }

    /// Whether the pod, if there is one, is held up by more than the time that starting takes.
    pub fn is_stuck(&self) -> bool {
        let startup = diagnosis::startup(&self.view.borrow(), self.job, self.shape, self.settings);
        let is_blocked = matches!(startup, Startup::Stalled(stall, _) if stall != Stall::Starting);
        let view = self.view.borrow();
        is_blocked
            && self.cancel.reason().is_none()
            && !view.pod.as_ref().is_some_and(|it| it.deleted)
    }

    fn is_halted(&self) -> bool {
        self.pod_is(|pod| pod.status.reason.as_deref() == Some("DeadlineExceeded"))
    }

    fn ending(&self) -> Option<Ending> {
        diagnosis::ending(&self.view.borrow(), self.job, self.shape.container)
    }

    fn pod_name(&self) -> String {
        self.view.borrow().pod.as_ref().map(|pod| pod.name.clone()).unwrap_or_default()
    }

    fn pod_is(&self, condition: impl Fn(&PodView) -> bool) -> bool {
        self.view.borrow().pod.as_ref().is_some_and(condition)
    }

    async fn until_pod(&self, condition: impl Fn(&PodView) -> bool) {
        let _ = self.view.clone().wait_for(|view| view.pod.as_ref().is_some_and(&condition)).await;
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
