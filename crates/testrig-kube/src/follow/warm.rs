//! The driver's end of a pod that waits for its step's turn.

use std::pin::pin;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{FusedFuture, maybe_done};
use testrig_step::freight::{digest, piece};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{sleep, timeout};

use super::Follower;
use super::link::Link;
use crate::diagnosis::{self, Startup};
use crate::job::COLLECTOR;
use crate::pod::{
    AWAIT_INSTALLATION, KEY_LENGTH, TURN_TAKEN, Turn, WARM_PATIENCE, warm_stream_command,
};
use crate::watches::PodView;

const BEAT: Duration = Duration::from_secs(WARM_PATIENCE.as_secs() / 6);
const ANSWER_TIME: Duration = Duration::from_secs(20);

/// By which a warm pod knows its driver. Whoever gives it a turn chooses what it runs.
pub(crate) struct Key {
    bytes: [u8; KEY_LENGTH],
    pub digest: String,
}

impl Key {
    pub fn new() -> Result<Self, getrandom::Error> {
        let mut bytes = [0; KEY_LENGTH];
        getrandom::fill(&mut bytes)?;
        Ok(Self { bytes, digest: digest(&bytes) })
    }
}

impl Follower<'_> {
    /// Gives the pod the turn that is `called`, and returns its link, on which a stream then
    /// begins. Nothing as soon as there is to be no turn, or the pod is of no use for one. Without
    /// a `key` the pod only pulls.
    pub async fn wait_warm(
        &self,
        key: Option<&Key>,
        called: impl Future<Output = Option<Turn>>,
    ) -> Option<Link> {
        let mut called = pin!(called.fuse());
        let mut linking = pin!(maybe_done(self.link_warm(key)));
        let mut turn = None;
        while !linking.is_terminated() {
            tokio::select! {
                heard = &mut called => turn = Some(heard?),
                () = &mut linking => {}
            }
        }
        let mut link = linking.take_output()??;
        while turn.is_none() {
            let mut unasked = [0];
            tokio::select! {
                biased;
                () = self.until_lost() => return None,
                _ = link.frames.read(&mut unasked) => return None,
                heard = &mut called => turn = Some(heard?),
                () = sleep(BEAT) => timeout(BEAT, link.orders.write_all(&piece(&[]))).await.ok()?.ok()?,
            }
        }
        let turn = piece(&serde_json::to_vec(&turn?).ok()?);
        self.step.gate.confirm().await.ok()?;
        let give = async {
            link.orders.write_all(&turn).await?;
            link.frames.read_u8().await
        };
        (timeout(ANSWER_TIME, give).await.ok()?.ok()? == TURN_TAKEN).then_some(link)
    }

    async fn link_warm(&self, key: Option<&Key>) -> Option<Link> {
        let startup = |view: &_| diagnosis::startup(view, self.job, self.shape, self.settings);
        let mut view = self.view.clone();
        let settled = view.wait_for(|view| !matches!(startup(view), Startup::Proceeding(..)));
        let has_started = timeout(self.settings.start_timeout.0, settled)
            .await
            .is_ok_and(|view| view.is_ok_and(|view| startup(&view) == Startup::Started));
        let key = key.filter(|_| has_started)?;
        if let Some(link) = self.link_by_port_with(&key.bytes).await {
            return Some(link);
        }
        let mut command = Vec::new();
        // There is one try, and on a busy node the collector may still be unpacking itself.
        if self.pod_is(|pod| pod.is_sent) {
            command.extend(["sh", "-c", AWAIT_INSTALLATION].map(String::from));
        }
        command.extend(warm_stream_command(self.testrig(), self.settings.artifact_limit));
        self.exec(COLLECTOR, command).await.ok()
    }

    async fn until_lost(&self) {
        let has_ended =
            |pod: &PodView| pod.has_ended(self.shape.container) || pod.has_ended(COLLECTOR);
        let mut view = self.view.clone();
        let _ = view.wait_for(|it| it.is_taken_away() || it.pod.iter().any(has_ended)).await;
    }
}
