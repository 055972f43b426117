//! The two ways to reach a collector: a forwarded port, which is cheap, and `exec`, which always works.

use std::time::Duration;

use anyhow::Context;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{AttachParams, Portforwarder};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{sleep, timeout};

use super::Follower;
use crate::job::COLLECTOR;
use crate::pod::{GREETING_PATIENCE, PORT, stream_command};
use crate::requests::{explain, once};

const BUFFER: usize = 64 << 10;
/// The pauses before each try at a port, for a collector that may still be unpacking itself.
const TRIES_MS: [u64; 6] = [0, 50, 200, 500, 1000, 2000];
const FAREWELL: Duration = Duration::from_secs(2);

pub(crate) struct Link {
    pub frames: Box<dyn AsyncRead + Send + Unpin>,
    pub orders: Box<dyn AsyncWrite + Send + Unpin>,
    /// Dropping it cuts the connection.
    carrier: Box<dyn Send>,
}

struct Forwarding(Portforwarder);

impl Drop for Forwarding {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Link {
    fn new(
        frames: impl AsyncRead + Send + Unpin + 'static,
        orders: impl AsyncWrite + Send + Unpin + 'static,
        carrier: impl Send + 'static,
    ) -> Self {
        Self { frames: Box::new(frames), orders: Box::new(orders), carrier: Box::new(carrier) }
    }

    /// Leaves time for the last order to arrive.
    pub fn close(self) {
        let Self { carrier, .. } = self;
        tokio::spawn(async move {
            sleep(FAREWELL).await;
            drop(carrier);
        });
    }
}

impl Follower<'_> {
    /// A stream from its start, if the collector listens for one.
    pub(super) async fn link_by_port(&self) -> Option<Link> {
        let warm = self.warm_link.lock().ok().and_then(|mut link| link.take());
        if warm.is_none() && self.listens { self.link_by_port_with(&[]).await } else { warm }
    }

    /// Only a warm pod asks for a `key`.
    pub(super) async fn link_by_port_with(&self, key: &[u8]) -> Option<Link> {
        self.step.gate.confirm().await.ok()?;
        let forward = async || timeout(GREETING_PATIENCE, self.forward(key)).await.ok()?;
        // One step finds out for all whether the user's rights and the node's runtime allow it.
        let mut link = None;
        let find_out = async {
            link = forward().await;
            link.is_some()
        };
        let works = *self.learned.forwards_ports.get_or_init(|| find_out).await;
        if works && link.is_none() { forward().await } else { link }
    }

    async fn forward(&self, key: &[u8]) -> Option<Link> {
        let pods = self.connection.api::<Pod>();
        let tries = if self.pod_is(|pod| pod.is_sent) { &TRIES_MS } else { &TRIES_MS[..1] };
        for &pause in tries {
            sleep(Duration::from_millis(pause)).await;
            let forwarding = Forwarding(pods.portforward(&self.pod_name(), &[PORT]).await.ok()?);
            if let Some(link) = self.greet(forwarding, key).await {
                return Some(link);
            }
        }
        None
    }

    async fn greet(&self, mut forwarding: Forwarding, key: &[u8]) -> Option<Link> {
        let mut stream = forwarding.0.take_stream(PORT)?;
        stream.write_all(&[self.job.as_bytes(), key].concat()).await.ok()?;
        let mut answer = vec![0; self.job.len()];
        stream.read_exact(&mut answer).await.ok()?;
        let (frames, orders) = tokio::io::split(stream);
        (answer == self.job.as_bytes()).then(|| Link::new(frames, orders, forwarding))
    }

    pub(super) async fn link_by_exec(&self, offsets: [u64; 2]) -> anyhow::Result<Link> {
        let command = stream_command(self.testrig(), offsets, self.settings.artifact_limit);
        self.exec(COLLECTOR, command).await
    }

    pub(super) async fn exec(&self, container: &str, command: Vec<String>) -> anyhow::Result<Link> {
        // A new stream displaces the one before it, which may be that of the run's new driver.
        self.step.gate.confirm().await?;
        let params = AttachParams::default().container(container).stdin(true).stderr(false);
        let params = params.max_stdout_buf_size(BUFFER);
        let attached =
            once(self.connection.api::<Pod>().exec(&self.pod_name(), command, &params)).await;
        let mut process = attached.map_err(|error| anyhow::anyhow!(explain(&error)))?;
        let (orders, frames) = process.stdin().zip(process.stdout()).context("no pipes")?;
        Ok(Link::new(frames, orders, process))
    }
}
