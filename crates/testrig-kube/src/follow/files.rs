//! The driver's end of the stream from the collector, resumed by offset when it breaks.

use std::time::Duration;

use anyhow::Context;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{AttachParams, AttachedProcess};
use testrig_step::executor::{Ending, Exit};
use testrig_step::frame::{Frame, Kind};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{Follower, Frames, OVERRUN, expiry};
use crate::job::COLLECTOR;
use crate::pod::{Order, stream_command};
use crate::requests::{RETRY_PAUSE, explain, once};

/// The stream gives a sign of life every second.
const SILENCE: Duration = Duration::from_secs(30);
const BUFFER: usize = 64 << 10;
const FAREWELL: Duration = Duration::from_secs(2);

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
        loop {
            let cause = match self.stream_once(frames, container_ended, &mut progress).await {
                Ok(finished) => return finished,
                Err(error) => error,
            };
            let collector_ended = self.until_pod(|pod| pod.has_ended(COLLECTOR));
            if timeout(RETRY_PAUSE, collector_ended).await.is_ok() {
                return Err(Ending::Fault(format!(
                    "The container `{COLLECTOR}` ended before the step's files were collected; if \
                     it never ran, check that {} is of testrig {}",
                    self.settings.testrig_image,
                    env!("CARGO_PKG_VERSION"),
                )));
            }
            if self.is_out_of_reach(progress.heard) {
                let job = self.job;
                return Err(Ending::Fault(format!(
                    "Lost contact with the pod of Job {job}: {cause:#}"
                )));
            }
        }
    }

    /// An error is a broken stream, which another one can take up.
    async fn stream_once(
        &self,
        frames: &Frames,
        container_ended: &CancellationToken,
        progress: &mut Progress,
    ) -> anyhow::Result<Result<Option<Exit>, Ending>> {
        let mut process = self.attach(progress.offsets).await?;
        let (mut stdin, mut stdout) = process.stdin().zip(process.stdout()).context("no pipes")?;
        let reading = async {
            loop {
                let frame = timeout(SILENCE, Frame::read_from(&mut stdout)).await??;
                progress.heard = Instant::now();
                self.attached.cancel();
                let end = match &frame.kind {
                    Kind::End(exit) => Some(exit.clone()),
                    Kind::Printed(channel) => {
                        progress.offsets[*channel as usize] += frame.bytes.len() as u64;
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
            overdue = self.give_orders(&mut stdin, container_ended) => return Ok(Err(overdue?)),
        };
        // Unacknowledged, the pod only takes longer to go.
        let _ = give(&mut stdin, Order::Collected).await;
        tokio::spawn(timeout(FAREWELL, process.join()));
        Ok(Ok(exit))
    }

    /// Returns only if the wrapper overruns its own limits.
    async fn give_orders(
        &self,
        stdin: &mut (impl AsyncWrite + Unpin),
        container_ended: &CancellationToken,
    ) -> anyhow::Result<Ending> {
        let agent = &self.step.agent;
        if self.cancel.reason().is_none() {
            give(stdin, Order::Go).await?;
        }
        let limit = agent.timeout.map(|limit| limit.0).filter(|_| self.shape.is_wrapped());
        let mut overdue = None;
        tokio::select! {
            () = container_ended.cancelled() => {}
            () = expiry(Instant::now(), limit) => overdue = Some(Ending::TimedOut),
            () = self.cancel.requested() => {
                give(stdin, Order::Stop).await?;
                overdue = Some(Ending::Terminated);
            }
        }
        let patience = agent.grace_period().0 + OVERRUN;
        match (overdue, timeout(patience, container_ended.cancelled()).await) {
            // A kept wrapper never ends its container, and may still be sending artifacts.
            (Some(ending), Err(_)) if !agent.keep_running => Ok(ending),
            (_, ended) => {
                if ended.is_ok() {
                    give(stdin, Order::Finish).await?;
                }
                std::future::pending().await
            }
        }
    }

    /// Lets the pod of a kept Job complete.
    pub async fn release_collector(&self) {
        let release = async {
            let mut process = self.attach([u64::MAX; 2]).await?;
            let mut stdout = process.stdout().context("no pipes")?;
            give(&mut process.stdin().context("no pipes")?, Order::Release).await?;
            anyhow::Ok(tokio::io::copy(&mut stdout, &mut tokio::io::sink()).await?)
        };
        // Left alone, it completes after its hold time.
        tokio::select! {
            _ = release => {}
            () = sleep(SILENCE) => {}
        }
    }

    async fn attach(&self, offsets: [u64; 2]) -> anyhow::Result<AttachedProcess> {
        let command = stream_command(offsets, self.settings.artifact_limit);
        let params = AttachParams::default().container(COLLECTOR).stdin(true).stderr(false);
        let params = params.max_stdout_buf_size(BUFFER);
        let attached =
            once(self.connection.api::<Pod>().exec(&self.pod_name(), command, &params)).await;
        attached.map_err(|error| anyhow::anyhow!(explain(&error)))
    }
}

async fn give(stdin: &mut (impl AsyncWrite + Unpin), order: Order) -> std::io::Result<()> {
    stdin.write_all(&[order as u8]).await
}
