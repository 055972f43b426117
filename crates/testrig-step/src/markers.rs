//! The lines of a validator's output that are meant for its runner, as AICR defines them.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};

use serde_json::Value;

use crate::frame::Channel;
use crate::store::StepFolder;

const PREFIX: &str = "##AICR-";
const EXTRA: &[u8] = b"##AICR-EXTRA## ";
const PROVENANCE: &[u8] = b"##AICR-PROVENANCE## ";
const RESULT: &[u8] = b"RESULT: ";
/// With these, a validator cannot swell a report beyond what a ConfigMap holds.
const LONGEST_LINE: usize = 16 << 10;
const MOST_FACTS: usize = 100;
const LONGEST_NAME: usize = 128;

/// Reports leave such a line out.
pub fn is_marker(line: &str) -> bool {
    line.starts_with(PREFIX)
}

/// What the markers in all of a step's stdout say. Malformed ones say nothing.
pub fn facts(folder: &StepFolder) -> BTreeMap<String, Value> {
    let log = File::open(folder.log(Channel::Stdout));
    log.and_then(|file| read_facts(BufReader::new(file))).unwrap_or_default()
}

fn read_facts(mut log: impl BufRead) -> io::Result<BTreeMap<String, Value>> {
    let (mut facts, mut provenance, mut line) = (BTreeMap::new(), None, Vec::new());
    while log.by_ref().take(LONGEST_LINE as u64).read_until(b'\n', &mut line)? > 0 {
        if !line.ends_with(b"\n") {
            log.skip_until(b'\n')?;
        }
        if let Some(json) = line.strip_prefix(EXTRA) {
            let given: BTreeMap<String, String> = serde_json::from_slice(json).unwrap_or_default();
            for (name, value) in given.into_iter().filter(|(name, _)| name.len() <= LONGEST_NAME) {
                if facts.len() < MOST_FACTS || facts.contains_key(&name) {
                    facts.insert(name, value.into());
                }
            }
        } else if let Some(json) = line.strip_prefix(PROVENANCE) {
            provenance = serde_json::from_slice(json).ok().filter(Value::is_object).or(provenance);
        }
        line.clear();
    }
    facts.extend(provenance.map(|it| ("provenance".to_owned(), it)));
    Ok(facts)
}

/// Picks the lines that are to be shown live out of a stream.
#[derive(Default)]
pub struct Results {
    line: Vec<u8>,
}

impl Results {
    /// Returns those that `bytes` complete.
    pub fn push(&mut self, bytes: &[u8]) -> Vec<u8> {
        let mut results = Vec::new();
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.line.extend(piece.iter().take(LONGEST_LINE - self.line.len()));
            if piece.ends_with(b"\n") {
                if self.line.starts_with(RESULT) {
                    results.extend(self.line.trim_ascii_end().iter().chain(b"\n"));
                }
                self.line.clear();
            }
        }
        results
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn later_markers_win_and_malformed_ones_count_for_nothing() {
        let within_a_long_line =
            format!(r#"{}##AICR-EXTRA## {{"a": "9"}}"#, "x".repeat(LONGEST_LINE));
        let log = [
            r#"##AICR-EXTRA## {"a": "1", "b": "1"}"#,
            r#"##AICR-PROVENANCE## {"n": 1}"#,
            "##AICR-PROVENANCE## {\"n\": 2}\r",
            "##AICR-PROVENANCE## {",
            r#"##AICR-EXTRA## {"a": 3}"#,
            &within_a_long_line,
            r#"##AICR-EXTRA## {"b": "2"}"#,
        ];
        let facts = read_facts(log.join("\n").as_bytes()).unwrap();
        assert_eq!(json!(facts), json!({"a": "1", "b": "2", "provenance": {"n": 2}}));
    }

    #[test]
    fn a_result_is_found_however_the_stream_is_cut() {
        let stream = b"noise RESULT: no\nRESULT: 5 GB/s\nRESULT: unfinished";
        for size in 1..stream.len() {
            let mut results = Results::default();
            let found = Vec::from_iter(stream.chunks(size).flat_map(|it| results.push(it)));
            assert_eq!(found, b"RESULT: 5 GB/s\n");
        }
    }
}
