//! Joins several reads of a container's log into one.
//!
//! The log API has no offsets and serves only the newest file of a rotated log. So a read resumes a
//! little before the last line that arrived and skips up to it; if that line is gone, so may
//! others be.

use jiff::{SignedDuration, Timestamp};

pub(super) const GAP: &str = "Lines may be missing: the node rotated the log before they were read";

/// A place in a log: so many bytes into the `nth` line that has this time.
#[derive(Clone, Copy, Default)]
struct Place {
    time: Timestamp,
    nth: u64,
    bytes: usize,
}

/// Strips the time from each line, and drops what an earlier read has delivered.
#[derive(Default)]
pub(super) struct Lines {
    /// The start of a line, until the space that ends its time. Absent within a line.
    prefix: Option<Vec<u8>>,
    at: Option<Place>,
    /// Where the last read got to, until this one is past it.
    delivered: Option<Place>,
    /// A kubelet that fails in mid-read ends the log with its error, which has no time.
    complaint: Option<Vec<u8>>,
    pub gap: bool,
    /// How much has been taken in, with times and repetitions.
    pub bytes_read: usize,
}

impl Lines {
    /// stdout and stderr are stamped apart, so times may be out of order by a little.
    const DISORDER: SignedDuration = SignedDuration::from_secs(1);
    const LONGEST_TIME: usize = 40;
    const LONGEST_COMPLAINT: usize = 1024;

    /// Prepares for a new read, and says from when it should start.
    pub fn resume(&mut self) -> Option<Timestamp> {
        self.prefix = Some(Vec::new());
        self.complaint = None;
        let reached = self.at.take();
        self.delivered = self.delivered.or(reached);
        self.delivered?.time.checked_sub(Self::DISORDER).ok()
    }

    /// What the kubelet had to say, at the end of a read that it could not finish.
    pub fn complaint(&mut self) -> Option<String> {
        let text = self.complaint.take().or(self.prefix.take()).filter(|text| !text.is_empty())?;
        Some(String::from_utf8_lossy(&text).trim().to_owned())
    }

    pub fn take(&mut self, chunk: &[u8]) -> Vec<u8> {
        self.bytes_read += chunk.len();
        let mut fresh = Vec::with_capacity(chunk.len());
        for mut piece in chunk.split_inclusive(|&byte| byte == b'\n') {
            if let Some(complaint) = &mut self.complaint {
                complaint.extend(
                    piece.iter().take(Self::LONGEST_COMPLAINT.saturating_sub(complaint.len())),
                );
                continue;
            }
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
                    Err(_) => {
                        self.complaint = Some([&prefix, rest].concat());
                        continue;
                    }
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
    fn a_complaint_of_the_kubelet_is_not_output() {
        let mut lines = Lines::default();
        lines.resume();
        let text = lines.take(b"2026-01-01T00:00:01Z mine\nunable to retrieve container logs");
        assert_eq!(text, b"mine\n");
        assert_eq!(lines.complaint().as_deref(), Some("unable to retrieve container logs"));
        lines.resume();
        let text = lines.take(b"2026-01-01T00:00:01Z mine\n2026-01-01T00:00:02Z more\n");
        assert_eq!((&text[..], lines.complaint()), (&b"more\n"[..], None));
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
