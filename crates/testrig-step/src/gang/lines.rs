//! The lines of one rank, in a log that its gang shares.

use std::io::{self, BufRead};

/// A longer line is broken, so that a rank cannot hold back output without end.
const LONGEST_LINE: usize = 64 << 10;

/// What stands before each line of a rank.
pub fn tag(rank: u32) -> String {
    format!("[{rank}] ")
}

/// Turns output into whole, tagged lines, which are the same however it was split.
pub(crate) struct Lines {
    tag: String,
    unfinished: Vec<u8>,
}

impl Lines {
    pub fn of(rank: u32) -> Self {
        Self { tag: tag(rank), unfinished: Vec::new() }
    }

    /// Returns the lines that `bytes` complete.
    pub fn push(&mut self, bytes: &[u8]) -> Vec<u8> {
        let mut whole = Vec::new();
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            let text = piece.strip_suffix(b"\n");
            self.unfinished.extend(text.unwrap_or(piece));
            while self.unfinished.len() > LONGEST_LINE {
                self.end_line(LONGEST_LINE, &mut whole);
            }
            if text.is_some() {
                self.end_line(self.unfinished.len(), &mut whole);
            }
        }
        whole
    }

    /// The same for the last `bytes`, which need not end their line.
    pub fn finish(&mut self, bytes: &[u8]) -> Vec<u8> {
        let mut whole = self.push(bytes);
        if !self.unfinished.is_empty() {
            self.end_line(self.unfinished.len(), &mut whole);
        }
        whole
    }

    fn end_line(&mut self, length: usize, whole: &mut Vec<u8>) {
        whole.extend(self.tag.bytes().chain(self.unfinished.drain(..length)).chain([b'\n']));
    }

    /// How many bytes of a log are this rank's.
    pub fn stored_in(&self, log: impl BufRead) -> io::Result<u64> {
        let own = |line: Vec<u8>| line.starts_with(self.tag.as_bytes()).then(|| line.len() + 1);
        log.split(b'\n').map(|line| Ok(own(line?).unwrap_or(0) as u64)).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lines_do_not_depend_on_how_output_arrives() {
        let long = "x".repeat(LONGEST_LINE);
        let output = format!("a\n\n{long}\n{long}y\nend");
        let expected = format!("[1] a\n[1] \n[1] {long}\n[1] {long}\n[1] y\n[1] end\n");
        for size in [1, 7, LONGEST_LINE, output.len()] {
            let mut lines = Lines::of(1);
            let mut log =
                Vec::from_iter(output.as_bytes().chunks(size).flat_map(|it| lines.push(it)));
            log.extend(lines.finish(b""));
            assert!(log == expected.as_bytes(), "in pieces of {size}");
        }
    }

    #[test]
    fn only_its_own_lines_count_as_stored() {
        let log = "[1] one\n[10] other\n[0] [1] other\n[1] two\n";
        assert_eq!(Lines::of(1).stored_in(log.as_bytes()).unwrap(), 16);
    }
}
