//! Streams a step's freight into its pod, before the step may start.

use std::io::{self, BufWriter, Write};
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use futures::{SinkExt, StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube::api::AttachParams;
use kube::core::Request;
use testrig_step::evidence::Evidence;
use testrig_step::executor::Exit;
use testrig_step::freight::{PIECE, piece};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

use super::{Follower, Refusals};
use crate::job::{COLLECTOR, INSTALLER};
use crate::pod::{ARRIVED, WANTED, receive_command};
use crate::requests::{RETRY_PAUSE, explain, once};

/// How long the pod may take to accept one piece.
const SILENCE: Duration = Duration::from_secs(60);
const PIECES_IN_FLIGHT: usize = 4;
/// The first byte of an `exec` message says whose it is.
const STDIN: u8 = 0;
const STDOUT: u8 = 1;

impl Follower<'_> {
    /// Only an init container can keep an entrypoint waiting.
    fn receiver(&self) -> &'static str {
        if self.shape.is_wrapped() { COLLECTOR } else { INSTALLER }
    }

    /// A wrapper must be running too, since it is what unpacks.
    pub(super) fn can_receive(&self) -> bool {
        let wrapper = self.shape.is_wrapped().then_some(self.shape.container);
        let mut needed = wrapper.into_iter().chain([self.receiver()]);
        needed.all(|container| {
            self.pod_is(|pod| pod.state_of(container).is_some_and(|it| it.running.is_some()))
        })
    }

    /// Returns once the pod has everything, or has no more use for it and says why itself.
    pub(super) async fn deliver(&self, evidence: &Evidence) -> Result<(), Exit> {
        evidence.starting("its files are being sent");
        let deliver = async {
            let (mut first_failure, mut refusals) = (None, Refusals::default());
            loop {
                let cause = match self.deliver_once().await {
                    Ok(read) => return read.map_err(|error| Exit::fault(format!("{error:#}"))),
                    Err(cause) => cause,
                };
                if let Some(refusal) = refusals.last_word(&cause) {
                    return Err(Exit::fault(refusal));
                }
                let limit = self.settings.start_timeout;
                if first_failure.get_or_insert_with(Instant::now).elapsed() > limit.0 {
                    return Err(Exit::fault(format!(
                        "Its files were not sent within {limit}: {cause:#}"
                    )));
                }
                sleep(RETRY_PAUSE).await;
            }
        };
        let is_moot = self
            .until_pod(|pod| pod.has_ended(self.receiver()) || pod.has_ended(self.shape.container));
        tokio::select! {
            biased;
            // An adopted step may be running, and is then still to be collected.
            () = self.cancel.requested() => Ok(()),
            () = is_moot => Ok(()),
            delivered = deliver => delivered,
        }
    }

    /// The outer error is a broken stream, which is worth another try. The inner one is this side's.
    async fn deliver_once(&self) -> anyhow::Result<anyhow::Result<()>> {
        // The client's own `exec` sends 4 KiB to a message, which halves the speed.
        let params = AttachParams::default().container(self.receiver()).stdin(true).stderr(false);
        let pods = Request::new(self.connection.api::<Pod>().resource_url());
        let request = pods.exec(&self.pod_name(), receive_command(self.testrig()), &params)?;
        self.step.gate.confirm().await?;
        let connected = once(self.connection.client.connect(request)).await;
        let (mut stdin, messages) =
            connected.map_err(|error| anyhow!(explain(&error)))?.into_stream().split();
        let mut answers = pin!(messages.try_filter_map(async |message| {
            let is_binary = message.is_binary();
            Ok(message
                .into_data()
                .strip_prefix(&[STDOUT])
                .filter(|_| is_binary)
                .and_then(|it| it.first().copied()))
        }));
        let mut next_answer = async || {
            // It may have to wait for all the files to be unpacked.
            let patience = self.settings.start_timeout.0.max(SILENCE);
            timeout(patience, answers.try_next()).await??.context("the pod hung up")
        };
        let mut answer = next_answer().await?;
        if answer == WANTED {
            let (sender, mut pieces) = mpsc::channel(PIECES_IN_FLIGHT);
            let freight = self.step.freight.clone();
            let write = move || freight.write(BufWriter::with_capacity(PIECE, Pieces(sender)));
            let reading = tokio::task::spawn_blocking(write);
            while let Some(piece) = pieces.recv().await {
                timeout(SILENCE, stdin.send(piece.into())).await??;
            }
            if let Err(error) = reading.await? {
                return Ok(Err(error));
            }
            timeout(SILENCE, stdin.send(message(&[]).into())).await??;
            answer = next_answer().await?;
        }
        ensure!(answer == ARRIVED, "the pod's answer makes no sense");
        Ok(Ok(()))
    }
}

fn message(bytes: &[u8]) -> Vec<u8> {
    [&[STDIN], &*piece(bytes)].concat()
}

struct Pieces(mpsc::Sender<Vec<u8>>);

impl Write for Pieces {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if !bytes.is_empty() {
            self.0.blocking_send(message(bytes)).or(Err(io::ErrorKind::BrokenPipe))?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
