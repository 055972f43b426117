//! Follows a step whose wrapper keeps its time and records its exit.

use testrig_step::executor::{Ending, Exit};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::{Follower, Frames, STATUS_LAG};
use crate::diagnosis;

impl Follower<'_> {
    pub(super) async fn follow_wrapper(&self, frames: &Frames) -> Exit {
        let container_ended = CancellationToken::new();
        let notice_end = async {
            self.until_container_ended().await;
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

    fn is_halted(&self) -> bool {
        self.pod_is(|pod| pod.status.reason.as_deref() == Some("DeadlineExceeded"))
    }

    fn ending(&self) -> Option<Ending> {
        diagnosis::ending(&self.view.borrow(), self.job, self.shape.container)
    }
}
