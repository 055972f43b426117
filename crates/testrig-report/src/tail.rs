//! Cutting output down to what a format has room for.

use crate::model::{Report, Step, Tail};
use crate::text::plain;

impl Tail {
    /// The last lines that fit in `max_bytes`, as plain text. A last line that is too long by
    /// itself keeps its end.
    pub(crate) fn within(&self, max_bytes: usize) -> Self {
        let mut room = max_bytes;
        let mut lines = Vec::new();
        for line in self.lines.iter().rev() {
            let line = plain(line);
            if line.len() >= room {
                if lines.is_empty() && room > 0 {
                    lines.push(format!("…{}", &line[line.ceil_char_boundary(line.len() - room)..]));
                }
                break;
            }
            room -= line.len() + 1;
            lines.push(line);
        }
        lines.reverse();
        Self { cut: self.cut + (self.lines.len() - lines.len()) as u64, lines }
    }

    /// The lines as one text, after a line that says how many are missing.
    pub(crate) fn to_text(&self) -> String {
        let marker = (self.cut > 0).then(|| format!("[earlier lines cut: {}]", self.cut));
        marker.iter().chain(&self.lines).flat_map(|line| [line, "\n"]).collect()
    }

    fn bytes(&self) -> usize {
        self.lines.iter().map(|line| line.len() + 1).sum()
    }
}

/// Shares a number of bytes among all streams of a run. Steps that went wrong get a half of their
/// own, so that thousands of noisy passes cannot crowd them out.
pub(crate) struct Allowance {
    bad: usize,
    good: usize,
}

impl Allowance {
    pub(crate) fn new(report: &Report, total_bytes: usize) -> Self {
        let share = |bad: bool| {
            let steps = report.steps.iter().filter(|step| step.verdict.status.is_bad() == bad);
            let sizes = steps.flat_map(|step| [step.stdout.bytes(), step.stderr.bytes()]);
            fair_share(sizes.collect(), total_bytes / 2)
        };
        Self { bad: share(true), good: share(false) }
    }

    /// The step's stdout and stderr.
    pub(crate) fn streams(&self, step: &Step) -> (Tail, Tail) {
        let bytes = if step.verdict.status.is_bad() { self.bad } else { self.good };
        (step.stdout.within(bytes), step.stderr.within(bytes))
    }
}

/// The largest cap on each size that keeps their sum within `room`.
fn fair_share(mut sizes: Vec<usize>, mut room: usize) -> usize {
    sizes.sort_unstable();
    for (served, &size) in sizes.iter().enumerate() {
        let share = room / (sizes.len() - served);
        if size > share {
            return share;
        }
        room -= size;
    }
    usize::MAX
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cutting_keeps_the_end_and_counts_the_rest() {
        let tail = Tail { lines: vec!["one".into(), "two".into(), "thrée".into()], cut: 5 };
        assert_eq!(tail.within(15).to_text(), "[earlier lines cut: 5]\none\ntwo\nthrée\n");
        assert_eq!(tail.within(14).to_text(), "[earlier lines cut: 6]\ntwo\nthrée\n");
        assert_eq!(tail.within(2).to_text(), "[earlier lines cut: 7]\n…e\n");
        assert_eq!(tail.within(0).to_text(), "[earlier lines cut: 8]\n");
    }

    #[test]
    fn small_streams_leave_their_share_to_large_ones() {
        assert_eq!(fair_share(vec![500, 10, 0, 900], 210), 100);
        assert_eq!(fair_share(vec![10, 200], 210), usize::MAX);
    }
}
