//! Reads a container's log through the API, for steps that have no wrapper.
//!
//! That API has no offsets and serves only the newest file of a rotated log. So a read resumes a
//! little before the last line that arrived and skips up to it; if that line is gone, so may
//! others be.

use std::time::Duration;

use futures::{AsyncBufRead, AsyncReadExt};
use jiff::{SignedDuration, Timestamp};
use testrig_step::frame::{Channel, Frame, Kind};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{Follower, Frames};
use crate::requests::{RETRY_PAUSE, code, explain, once};

const FIRST_VERSION_WITH_STREAMS: u32 = 32;
/// The kubelet takes up to a second to end a followed log. Asking again is quicker.
const DRAINED: Duration = Duration::from_millis(100);
const END_LAG: Duration = Duration::from_secs(3);
/// A followed log may be silent, but so is a dead connection.
const SILENCE: Duration = Duration::from_secs(300);
/// How often to try for the log of a container that has ended, if the API server itself answers.
const LAST_TRIES: u32 = 10;
const GAP: &str = "Lines may be missing: the node rotated the log before they were read";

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
        self.splits_logs.get_or_try_init(probe).await.is_ok_and(|&splits| splits)
    }

    /// Reads one channel, or with `None` both as stdout, until the container has ended.
    pub(super) async fn read_log(
        &self,
        channel: Option<Channel>,
        frames: &Frames,
        halted: &CancellationToken,
    ) {
        let has_ended = |pod: &crate::watches::PodView| pod.has_ended(self.shape.container);
        let mut lines = Lines::default();
        let (mut heard, mut last_tries) = (Instant::now(), 0);
        // While a pod is being stopped its status stands still, but its log still ends.
        let mut stopped = false;
        let cause = loop {
            let is_last = stopped || self.pod_is(has_ended);
            match self.read_once(channel, !is_last, &mut lines, frames, &mut heard).await {
                Ok(_) if is_last => return,
                Ok(ended) => {
                    stopped = ended && (halted.is_cancelled() || self.pod_is(|pod| pod.deleted));
                    if ended && !stopped {
                        let _ = timeout(END_LAG, self.until_pod(has_ended)).await;
                    }
                }
                Err(_) if stopped || self.pod_is(|pod| pod.gone) => return,
                Err(error) => {
                    last_tries += u32::from(is_last && code(&error).is_some());
                    if last_tries == LAST_TRIES || self.is_out_of_reach(heard) {
                        break explain(&error);
                    }
                    sleep(RETRY_PAUSE).await;
                }
            }
        };
        let _ =
            frames.send(Kind::Lost(format!("The container's log was lost: {cause}")).into()).await;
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
        let kind = Kind::Printed(channel.unwrap_or(Channel::Stdout));
        let mut buffer = vec![0; 64 << 10];
        loop {
            *heard = Instant::now();
            let drained = async {
                self.until_pod(|pod| pod.has_ended(self.shape.container)).await;
                sleep(DRAINED).await;
            };
            let length = tokio::select! {
                biased;
                read = log.read(&mut buffer) => read.map_err(kube::Error::ReadEvents)?,
                () = drained, if follow => return Ok(false),
                () = sleep(SILENCE) => return match follow {
                    true => Ok(false),
                    false => Err(kube::Error::ReadEvents(std::io::ErrorKind::TimedOut.into())),
                },
            };
            if length == 0 {
                return Ok(true);
            }
            let bytes = lines.take(&buffer[..length]);
            if std::mem::take(&mut lines.gap) {
                let _ = frames.send(Kind::Note(GAP.into()).into()).await;
            }
            let _ = frames.send(Frame { kind: kind.clone(), bytes }).await;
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

/// A place in a log: so many bytes into the `nth` line that has this time.
#[derive(Clone, Copy, Default)]
struct Place {
    time: Timestamp,
    nth: u64,
    bytes: usize,
}

/// Strips the time from each line, and drops what an earlier read has delivered.
#[derive(Default)]
struct Lines {
    /// The start of a line, until the space that ends its time. Absent within a line.
    prefix: Option<Vec<u8>>,
    at: Option<Place>,
    /// Where the last read got to, until this one is past it.
    delivered: Option<Place>,
    gap: bool,
}

impl Lines {
    /// stdout and stderr are stamped apart, so times may be out of order by a little.
    const DISORDER: SignedDuration = SignedDuration::from_secs(1);
    const LONGEST_TIME: usize = 40;

    /// Prepares for a new read, and says from when it should start.
    fn resume(&mut self) -> Option<Timestamp> {
        self.prefix = Some(Vec::new());
        let reached = self.at.take();
        self.delivered = self.delivered.or(reached);
        self.delivered?.time.checked_sub(Self::DISORDER).ok()
    }

    fn take(&mut self, chunk: &[u8]) -> Vec<u8> {
        let mut fresh = Vec::with_capacity(chunk.len());
        for mut piece in chunk.split_inclusive(|&byte| byte == b'\n') {
            if let Some(mut prefix) = self.prefix.take() {
                let space = piece.iter().take(Self::LONGEST_TIME).position(|&byte| byte == b' ');
                let (start, rest) = piece.split_at(space.map_or(piece.len(), |space| space + 1));
                prefix.extend(start);
                if space.is_none() && prefix.len() < Self::LONGEST_TIME && !piece.ends_with(b"\n") {
                    self.prefix = Some(prefix);
                    continue;
                }
                match String::from_utf8_lossy(&prefix).trim_end().parse() {
                    Ok(time) => self.begin_line(time, &mut fresh),
                    // The kubelet's own complaints come without a time.
                    Err(_) => fresh.extend(prefix),
                }
                if rest.is_empty() && piece.ends_with(b"\n") {
                    self.prefix = Some(Vec::new());
                }
                piece = rest;
            }
            fresh.extend(&piece[self.repeated(piece.len())..]);
            if piece.ends_with(b"\n") {
                self.prefix = Some(Vec::new());
            }
        }
        fresh
    }

    fn begin_line(&mut self, time: Timestamp, fresh: &mut Vec<u8>) {
        let earlier = self.at.filter(|at| at.time == time);
        if let Some(delivered) = self.delivered {
            let slack = if self.at.is_none() { SignedDuration::ZERO } else { Self::DISORDER };
            let is_past =
                self.at.is_some_and(|at| (at.time, at.nth) == (delivered.time, delivered.nth));
            self.gap = !is_past && time.duration_since(delivered.time) > slack;
            if self.gap {
                fresh.extend(format!("[testrig: {GAP}]\n").bytes());
            }
            self.delivered.take_if(|_| is_past || self.gap);
        }
        self.at = Some(Place { time, nth: earlier.map_or(1, |at| at.nth + 1), bytes: 0 });
    }

    /// Moves `length` bytes on, and says how many of them have been delivered before.
    fn repeated(&mut self, length: usize) -> usize {
        let Some(at) = &mut self.at else { return 0 };
        at.bytes += length;
        match self.delivered {
            Some(it) if (it.time, it.nth) == (at.time, at.nth) && at.bytes > it.bytes => {
                self.delivered = None;
                length.saturating_sub(at.bytes - it.bytes)
            }
            Some(_) => length,
            None => 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOG: &str = "2026-01-01T00:00:01Z zero\n2026-01-01T00:00:01.5Z one\n2026-01-01T00:00:01.4Z two words\n\
                       2026-01-01T00:00:01.4Z \n2026-01-01T00:00:09.000000001Z last";

    #[test]
    fn no_line_is_lost_or_repeated_wherever_a_read_breaks() {
        for first in 0..=LOG.len() {
            for second in [0, 10, 30, first, LOG.len()] {
                let mut lines = Lines::default();
                let mut text = Vec::new();
                for end in [first, second, LOG.len()] {
                    lines.resume();
                    text.extend(
                        LOG.as_bytes()[..end].chunks(7).flat_map(|chunk| lines.take(chunk)),
                    );
                }
                assert_eq!(
                    String::from_utf8_lossy(&text),
                    "zero\none\ntwo words\n\nlast",
                    "{first} {second}"
                );
            }
        }
    }

    #[test]
    fn a_rotated_log_is_marked_where_it_resumes() {
        let mut lines = Lines::default();
        lines.resume();
        lines.take(b"2026-01-01T00:00:01Z before\n");
        lines.resume();
        let text = lines.take(b"2026-01-01T00:00:01.1Z after\n");
        assert_eq!(String::from_utf8_lossy(&text), format!("[testrig: {GAP}]\nafter\n"));
        assert!(lines.gap);
    }
}
