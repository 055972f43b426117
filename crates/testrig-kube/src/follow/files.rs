//! The driver's end of the stream from the collector, resumed by offset when it breaks.

use std::time::Duration;

use testrig_step::executor::{Ending, Exit};
use testrig_step::frame::Frame;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::link::Link;
use super::{Follower, Frames, OVERRUN, Refusals, expiry};
use crate::job::COLLECTOR;
use crate::pod::Order;
use crate::requests::RETRY_PAUSE;

/// The stream gives a sign of life every second.
const SILENCE: Duration = Duration::from_secs(30);

/// What has come in over all the streams of a step.
struct Progress {
    offsets: [u64; 2],
    heard: Instant,
}

impl Follower<'_> {
    /// Returns the wrapper's exit, if it left one, or else why the stream could not be finished.
    pub(super) async fn stream_files(
        &self,
        frames: &Frames,
        container_ended: &CancellationToken,
    ) -> Result<Option<Exit>, Ending> {
        let mut progress = Progress { offsets: [0, 0], heard: Instant::now() };
        let mut by_port = tokio::select! {
            biased;
            link = self.link_by_port() => link,
            () = self.cancel.requested() => None,
        };
        let mut refusals = Refusals::default();
        loop {
            let link = by_port.take();
            let cause = match self.stream_once(link, frames, container_ended, &mut progress).await {
                Ok(finished) => return finished,
                Err(error) => error,
            };
            let collector_ended = self.until_pod(|pod| pod.has_ended(COLLECTOR));
            if timeout(RETRY_PAUSE, collector_ended).await.is_ok() {
                return Err(Ending::Fault(self.why_the_collector_ended()));
            }
            if let Some(refusal) = refusals.last_word(&cause) {
                return Err(Ending::Fault(refusal));
            }
            if self.is_out_of_reach(progress.heard) {
                let (job, node) = (self.job, self.node().unwrap_or_default());
                return Err(Ending::Fault(format!(
                    "Lost contact with the pod of Job {job} on the node {node}: {cause:#}"
                )));
            }
        }
    }

    fn why_the_collector_ended(&self) -> String {
        let view = self.view.borrow();
        let last_words =
            view.pod.as_ref().and_then(|pod| pod.end_of(COLLECTOR)?.message.as_deref());
        let mut message =
            format!("The container `{COLLECTOR}` ended before the step's files were collected");
        message.extend(last_words.map(|words| format!(": {}", words.trim())));
        let (image, version) = (&self.settings.testrig_image, env!("CARGO_PKG_VERSION"));
        let needed = match self.settings.sent() {
            Some(_) => format!("{} has sh, gzip and sha256sum", self.settings.default_image),
            None => format!("{image} is of testrig {version}"),
        };
        format!("{message}; if it never ran, check that {needed}")
    }

    /// An error is a broken stream, which another one can take up.
    async fn stream_once(
        &self,
        link: Option<Link>,
        frames: &Frames,
        container_ended: &CancellationToken,
        progress: &mut Progress,
    ) -> anyhow::Result<Result<Option<Exit>, Ending>> {
        let mut link = match link {
            Some(link) => link,
            None => self.link_by_exec(progress.offsets).await?,
        };
        let reading = async {
            loop {
                let frame = timeout(SILENCE, Frame::read_from(&mut link.frames)).await??;
                progress.heard = Instant::now();
                self.attached.cancel();
                let end = match &frame {
                    Frame::End(exit) => Some(exit.clone()),
                    Frame::Printed(channel, bytes) => {
                        progress.offsets[*channel as usize] += bytes.len() as u64;
                        None
                    }
                    Frame::Message(message) => {
                        self.message.get_or_init(|| message.clone());
                        None
                    }
                    _ => None,
                };
                frames.send(frame).await?;
                if let Some(exit) = end {
                    return anyhow::Ok(exit);
                }
            }
        };
        let exit = tokio::select! {
            exit = reading => exit?,
            overdue = self.give_orders(&mut link.orders, container_ended) => return Ok(Err(overdue?)),
        };
        // Unacknowledged, the pod only takes longer to go.
        let _ = give(&mut link.orders, Order::Collected).await;
        link.close();
        Ok(Ok(exit))
    }

    /// Returns only if the wrapper overruns its own limits.
    async fn give_orders(
        &self,
        orders: &mut (impl AsyncWrite + Unpin),
        container_ended: &CancellationToken,
    ) -> anyhow::Result<Ending> {
        let agent = &self.step.agent;
        tokio::select! {
            biased;
            () = self.cancel.requested() => {}
            () = container_ended.cancelled() => {}
            go = self.step.gate.go() => {
                go?;
                self.had_go.cancel();
                give(orders, Order::Go).await?;
            }
        }
        let limit = self.step.time_limit().filter(|_| self.shape.is_wrapped());
        let mut overdue = None;
        tokio::select! {
            () = container_ended.cancelled() => {}
            () = expiry(Instant::now(), limit) => overdue = Some(Ending::TimedOut),
            () = self.cancel.requested() => {
                give(orders, Order::Stop).await?;
                overdue = Some(Ending::Terminated);
            }
        }
        let patience = agent.grace_period().0 + OVERRUN;
        match (overdue, timeout(patience, container_ended.cancelled()).await) {
            // A kept wrapper never ends its container, and may still be sending artifacts.
            (Some(ending), Err(_)) if !agent.keep_running => Ok(ending),
            (_, ended) => {
                if ended.is_ok() {
                    give(orders, Order::Finish).await?;
                }
                std::future::pending().await
            }
        }
    }

    /// Lets the pod of a kept Job complete.
    pub async fn release_collector(&self) {
        let release = async {
            let mut link = self.link_by_exec([u64::MAX; 2]).await?;
            give(&mut link.orders, Order::Release).await?;
            anyhow::Ok(tokio::io::copy(&mut link.frames, &mut tokio::io::sink()).await?)
        };
        // Left alone, it completes after its hold time.
        tokio::select! {
            _ = release => {}
            () = sleep(SILENCE) => {}
        }
    }
}

async fn give(orders: &mut (impl AsyncWrite + Unpin), order: Order) -> std::io::Result<()> {
    orders.write_all(&[order as u8]).await
}
