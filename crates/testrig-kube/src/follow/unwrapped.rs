//! Follows a step that has no wrapper: the driver keeps the time and reads the container's log.

use std::time::Duration;

use k8s_openapi::api::core::v1::ContainerStateTerminated;
use testrig_step::executor::{Ending, Exit};
use testrig_step::frame::{Channel, Frame};
use testrig_step::step::Mode;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::{Follower, Frames, OVERRUN, STATUS_LAG, expiry};
use crate::diagnosis;
use crate::job::{COLLECTOR, Form};

/// Of the times in a pod's status.
const PRECISION: Duration = Duration::from_secs(1);

impl Follower<'_> {
    pub(super) async fn follow_container(&self, frames: &Frames, splits_logs: bool) -> Exit {
        let began = Instant::now();
        let seen_from_start = self.step.mode == Mode::Start && !self.has_ended();
        let limit = self.step.time_limit();
        let halted = CancellationToken::new();
        let mut stopped_for = None;
        let guard = async {
            stopped_for = Some(tokio::select! {
                biased;
                () = self.until_container_ended() => return std::future::pending().await,
                () = expiry(began, limit) => Ending::TimedOut,
                () = self.cancel.requested() => Ending::Terminated,
            });
            // The kubelet applies a deadline only to a pod that is at least that old.
            sleep_until(began + Duration::from_secs(1)).await;
            if self.shape.form == Form::Entrypoint {
                // The collector outlasts the halt only for a driver that is listening.
                let _ = timeout(OVERRUN, self.attached.cancelled()).await;
            }
            let first_try = Instant::now();
            while !self.halt().await && !self.is_out_of_reach(first_try) {}
            halted.cancel();
            sleep(self.step.agent.grace_period().0 + OVERRUN).await;
        };
        tokio::select! {
            () = self.read_everything(frames, splits_logs, &halted) => {}
            () = guard => {}
        }
        let observed = seen_from_start.then(|| began.elapsed());
        let _ = timeout(STATUS_LAG, self.until_container_ended()).await;

        if stopped_for.is_none() && self.was_stopped_unexplained().await {
            stopped_for = Some(Ending::Terminated);
        }

        let view = self.view.borrow();
        let ended = view.pod.as_ref().and_then(|pod| pod.end_of(self.shape.container));
        let reported = ended.and_then(running_time);
        let lost = || Ending::Fault(format!("Lost contact with the pod of Job {}", self.job));
        let message = self.message.get().or(ended.and_then(|it| it.message.as_ref()));
        Exit {
            ending: by_the_clock(stopped_for, ended, limit)
                .or_else(|| diagnosis::ending(&view, self.job, self.shape.container))
                .unwrap_or_else(lost),
            duration_ms: duration(observed, reported).map(|it| it.as_millis() as u64),
            message: message.map_or("", |it| it.trim()).into(),
            unstarted: false,
        }
    }

    /// The collector outlives a step that ends by itself. If it has ended too, someone stopped the
    /// pod, and the status that says who may come after the step's exit code.
    async fn was_stopped_unexplained(&self) -> bool {
        let mut view = self.view.clone();
        let explained = view.wait_for(|view| diagnosis::disruption(view, self.job).is_some());
        self.pod_is(|pod| pod.end_of(COLLECTOR).is_some_and(|ended| ended.exit_code == 0))
            && self.attached.is_cancelled()
            && timeout(STATUS_LAG, explained).await.is_err()
    }

    async fn read_everything(
        &self,
        frames: &Frames,
        splits_logs: bool,
        halted: &CancellationToken,
    ) {
        let logs_ended = CancellationToken::new();
        let logs = async {
            let channels: &[_] = if splits_logs { &Channel::BOTH.map(Some) } else { &[None] };
            let readers = channels.iter().map(|&channel| self.read_log(channel, frames, halted));
            futures::future::join_all(readers).await;
            logs_ended.cancel();
        };
        let files = async {
            if self.shape.form == Form::Entrypoint
                && let Err(Ending::Fault(cause)) = self.stream_files(frames, &logs_ended).await
            {
                let _ = frames.send(Frame::Lost(cause)).await;
            }
        };
        tokio::join!(logs, files);
    }
}

/// In whole seconds. Both times are the node's, so it does not matter how far off its clock is.
fn running_time(ended: &ContainerStateTerminated) -> Option<Duration> {
    let started = ended.started_at.as_ref().filter(|time| time.0.as_second() > 0)?;
    ended.finished_at.as_ref()?.0.duration_since(started.0).try_into().ok()
}

/// The driver's own measure is finer, but also counts the time that the news took to arrive.
fn duration(observed: Option<Duration>, reported: Option<Duration>) -> Option<Duration> {
    let most = reported.map_or(Duration::MAX, |reported| reported + PRECISION);
    observed.map(|observed| observed.min(most)).or(reported)
}

/// The ending, if the step's `limit` or the driver's stop decides it. A driver may hear of an end
/// late, so the node has the last word on how long the step ran.
fn by_the_clock(
    stopped_for: Option<Ending>,
    ended: Option<&ContainerStateTerminated>,
    limit: Option<Duration>,
) -> Option<Ending> {
    match (stopped_for, ended.and_then(running_time).zip(limit)) {
        (Some(Ending::TimedOut), Some((length, limit))) if length + PRECISION <= limit => {
            ended.map(diagnosis::own_ending)
        }
        (None, Some((length, limit))) if length >= limit + PRECISION => Some(Ending::TimedOut),
        (stopped_for, _) => stopped_for,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn ran(from: &str, to: &str) -> ContainerStateTerminated {
        serde_json::from_value(json!({"exitCode": 0, "startedAt": from, "finishedAt": to})).unwrap()
    }

    #[test]
    fn the_node_decides_whether_a_step_was_in_time() {
        let ended = ran("2026-01-01T00:00:00Z", "2026-01-01T00:00:05Z");
        let judge = |stopped_for, limit| {
            by_the_clock(stopped_for, Some(&ended), Some(Duration::from_secs(limit)))
        };
        assert_eq!(judge(Some(Ending::TimedOut), 6), Some(Ending::Exited(0)));
        assert_eq!(judge(Some(Ending::TimedOut), 5), Some(Ending::TimedOut));
        assert_eq!(judge(Some(Ending::Terminated), 6), Some(Ending::Terminated));
        assert_eq!(judge(None, 5), None);
        let too_close =
            by_the_clock(Some(Ending::TimedOut), Some(&ended), Some(Duration::from_millis(5500)));
        assert_eq!(too_close, Some(Ending::TimedOut));
        assert_eq!(judge(None, 4), Some(Ending::TimedOut));
    }

    #[test]
    fn a_container_that_never_ran_or_whose_clock_was_set_back_has_no_running_time() {
        assert_eq!(running_time(&ran("1970-01-01T00:00:00Z", "2026-01-01T00:00:05Z")), None);
        assert_eq!(running_time(&ran("2026-01-01T00:10:00Z", "2026-01-01T00:00:05Z")), None);
    }
}
