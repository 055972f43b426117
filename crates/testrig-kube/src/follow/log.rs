//! Reads a container's log through the API, for steps that have no wrapper.

use std::time::Duration;

use futures::{AsyncBufRead, AsyncReadExt};
use kube::core::Status;
use testrig_step::frame::{Channel, Frame};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::lines::{GAP, Lines};
use super::{Follower, Frames};
use crate::requests::{RETRY_PAUSE, code, explain, once};
use crate::signs::is_kubelets_refusal;

const FIRST_VERSION_WITH_STREAMS: u32 = 32;
/// The kubelet takes up to a second to end a followed log. Asking again is quicker.
const DRAINED: Duration = Duration::from_millis(100);
const END_LAG: Duration = Duration::from_secs(3);
/// A followed log may be silent, but so is a dead connection.
const SILENCE: Duration = Duration::from_secs(300);
/// How often to try for the log of a container that has ended, if the API server itself answers.
const LAST_TRIES: u32 = 10;
/// A kubelet remembers for 30 s that an API server, just started, did not know its own rights.
const LAST_TRIES_AT_KUBELET: u32 = 80;
/// A kubelet rotates at 10 MiB by default, counting a prefix on each line that it does not send.
const ROTATION_SIZE: usize = 7 << 20;
/// A kubelet that follows a log into its next file says nothing of what it skipped in between.
const ROTATION_NOTE: &str = "The node rotates a log of this size, which can drop lines unmarked; \
    give the step a `command` to keep them all";

impl Follower<'_> {
    /// Splitting is behind a feature gate, and older servers ignore the request for it.
    pub(super) async fn can_split_logs(&self) -> bool {
        let probe = || async {
            if self.connection.minor_version < FIRST_VERSION_WITH_STREAMS {
                return Ok(false);
            }
            match self.open_log("&stream=Stderr&limitBytes=1").await {
                Ok(_) => Ok(true),
                Err(error) if code(&error) == Some(422) => Ok(false),
                Err(error) => Err(error),
            }
        };
        self.learned.splits_logs.get_or_try_init(probe).await.is_ok_and(|&splits| splits)
    }

    /// Reads one channel, or with `None` both as stdout, until the container has ended.
    pub(super) async fn read_log(
        &self,
        channel: Option<Channel>,
        frames: &Frames,
        halted: &CancellationToken,
    ) {
        let mut lines = Lines::default();
        let (mut heard, mut last_tries) = (Instant::now(), 0);
        // While a pod is being stopped its status stands still, but its log still ends.
        let mut stopped = false;
        let cause = loop {
            let is_last = stopped || self.has_ended();
            match self.read_once(channel, !is_last, &mut lines, frames, &mut heard).await {
                Ok(_) if is_last => return,
                Ok(ended) => {
                    stopped =
                        ended && (halted.is_cancelled() || self.view.borrow().is_taken_away());
                    if ended && !stopped {
                        let _ = timeout(END_LAG, self.until_container_ended()).await;
                    }
                }
                Err(_) if stopped || self.pod_is(|pod| pod.gone) => return,
                Err(error) => {
                    last_tries += u32::from(is_last && code(&error).is_some());
                    let cause = explain(&error);
                    let most = if is_kubelets_refusal(&cause) {
                        LAST_TRIES_AT_KUBELET
                    } else {
                        LAST_TRIES
                    };
                    if last_tries >= most || self.is_out_of_reach(heard) {
                        break cause;
                    }
                    sleep(RETRY_PAUSE).await;
                }
            }
        };
        let _ = frames.send(Frame::Lost(format!("The container's log was lost: {cause}"))).await;
    }

    /// Returns whether the server ended the log.
    async fn read_once(
        &self,
        channel: Option<Channel>,
        follow: bool,
        lines: &mut Lines,
        frames: &Frames,
        heard: &mut Instant,
    ) -> kube::Result<bool> {
        let mut query = format!("&timestamps=true&follow={follow}");
        query.extend(channel.map(|channel| format!("&stream={channel:?}")));
        query.extend(lines.resume().map(|since| format!("&sinceTime={since:.0}")));
        let mut log = std::pin::pin!(self.open_log(&query).await?);
        let shown_as = channel.unwrap_or(Channel::Stdout);
        let mut buffer = vec![0; 64 << 10];
        loop {
            *heard = Instant::now();
            // Only this stream still has the file that a rotation has put aside.
            let is_long = lines.bytes_read > ROTATION_SIZE;
            let drained = async {
                self.until_container_ended().await;
                sleep(DRAINED).await;
            };
            let length = tokio::select! {
                biased;
                read = log.read(&mut buffer) => read.map_err(kube::Error::ReadEvents)?,
                () = drained, if follow && !is_long => return Ok(false),
                () = sleep(SILENCE) => return match follow {
                    true => Ok(false),
                    false => Err(kube::Error::ReadEvents(std::io::ErrorKind::TimedOut.into())),
                },
            };
            if length == 0 {
                let Some(complaint) = lines.complaint() else { return Ok(true) };
                return Err(kube::Error::Api(Status::failure(&complaint, "").boxed()));
            }
            let bytes = lines.take(&buffer[..length]);
            if !is_long && lines.bytes_read > ROTATION_SIZE {
                let _ = frames.send(Frame::Note(ROTATION_NOTE.into())).await;
            }
            if std::mem::take(&mut lines.gap) {
                let _ = frames.send(Frame::Note(GAP.into())).await;
            }
            let _ = frames.send(Frame::Printed(shown_as, bytes)).await;
        }
    }

    async fn open_log(&self, query: &str) -> kube::Result<impl AsyncBufRead + use<>> {
        let (namespace, pod) = (self.connection.namespace(), self.pod_name());
        let container = self.shape.container;
        let url =
            format!("/api/v1/namespaces/{namespace}/pods/{pod}/log?container={container}{query}");
        let request = http::Request::get(url).body(Vec::new()).map_err(kube::Error::HttpError)?;
        once(self.connection.client.request_stream(request)).await
    }
}
