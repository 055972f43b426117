//! Streams a step's freight into its pod, before the step may start.

use std::io::{self, BufWriter, Write};
use std::time::Duration;

use anyhow::ensure;
use testrig_step::evidence::Evidence;
use testrig_step::executor::Exit;
use testrig_step::freight::{PIECE, piece};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

use super::Follower;
use crate::job::{COLLECTOR, INSTALLER};
use crate::pod::{ARRIVED, WANTED, receive_command};
use crate::requests::RETRY_PAUSE;

/// How long the pod may take to accept one piece.
const SILENCE: Duration = Duration::from_secs(60);
const PIECES_IN_FLIGHT: usize = 4;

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
            let mut first_failure = None;
            loop {
                let cause = match self.deliver_once().await {
                    Ok(read) => return read.map_err(|error| Exit::fault(format!("{error:#}"))),
                    Err(cause) => cause,
                };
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
        let command = receive_command(self.testrig()).map(String::from).into();
        let mut link = self.exec(self.receiver(), command).await?;
        let mut answer = self.unless_stuck(link.frames.read_u8()).await?;
        if answer == WANTED {
            let (sender, mut pieces) = mpsc::channel(PIECES_IN_FLIGHT);
            let freight = self.step.freight.clone();
            let write = move || freight.write(BufWriter::with_capacity(PIECE, Pieces(sender)));
            let reading = tokio::task::spawn_blocking(write);
            while let Some(piece) = pieces.recv().await {
                timeout(SILENCE, link.orders.write_all(&piece)).await??;
            }
            if let Err(error) = reading.await? {
                return Ok(Err(error));
            }
            timeout(SILENCE, link.orders.write_all(&piece(&[]))).await??;
            answer = self.unless_stuck(link.frames.read_u8()).await?;
        }
        ensure!(answer == ARRIVED, "the pod's answer makes no sense");
        Ok(Ok(()))
    }

    /// An answer may have to wait for all the files to be unpacked.
    async fn unless_stuck(
        &self,
        answer: impl Future<Output = io::Result<u8>>,
    ) -> anyhow::Result<u8> {
        Ok(timeout(self.settings.start_timeout.0.max(SILENCE), answer).await??)
    }
}

struct Pieces(mpsc::Sender<Vec<u8>>);

impl Write for Pieces {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if !bytes.is_empty() {
            self.0.blocking_send(piece(bytes)).or(Err(io::ErrorKind::BrokenPipe))?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
