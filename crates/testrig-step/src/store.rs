//! Where a step's evidence is kept, and how it is read back. Logs and cases in it are masked.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};

use serde::de::{Deserializer, SeqAccess, Visitor};
use testrig_core::outcome::{Action, Case};
use testrig_report::model::{Artifact, TAIL_BYTES, TAIL_LINES, Tail};

use crate::frame::Channel;
use crate::workspace::read_end;

/// The evidence of one step. What the step did not leave has no file.
#[derive(Clone, Debug)]
pub struct StepFolder(PathBuf);

impl From<PathBuf> for StepFolder {
    fn from(path: PathBuf) -> Self {
        Self(path)
    }
}

impl StepFolder {
    /// `steps` holds the evidence of a whole run.
    pub fn new(steps: &Path, name: &str, action: Action, attempt: u32) -> Self {
        Self(steps.join(name).join(format!("{action}-{attempt}")))
    }

    /// It exists only once the step has left something.
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Its path under the folder of the whole run's evidence, such as `api/test-1`.
    pub fn within_run(&self) -> PathBuf {
        self.0.iter().skip(self.0.iter().count().saturating_sub(2)).collect()
    }

    /// All that the step printed there.
    pub fn log(&self, channel: Channel) -> PathBuf {
        self.0.join(channel.name())
    }

    /// The folder of its artifacts.
    pub fn results(&self) -> PathBuf {
        self.0.join("results")
    }

    /// Where [`StepFolder::save_cases`] writes.
    pub fn cases_file(&self) -> PathBuf {
        self.0.join("cases.json")
    }

    /// The cases of this attempt, merged with those before it.
    pub fn cases(&self) -> io::Result<Vec<Case>> {
        self.cases_where(|_| true)
    }

    /// Those of [`StepFolder::cases`] that are `wanted`. The others are never all in memory.
    pub fn cases_where(&self, wanted: fn(&Case) -> bool) -> io::Result<Vec<Case>> {
        let json = BufReader::new(File::open(self.cases_file())?);
        Ok(serde_json::Deserializer::from_reader(json).deserialize_seq(Sieve(wanted))?)
    }

    /// Replaces those that it had.
    pub fn save_cases(&self, cases: &[Case]) -> io::Result<()> {
        fs::create_dir_all(&self.0)?;
        let mut file = BufWriter::new(File::create(self.cases_file())?);
        serde_json::to_writer(&mut file, cases)?;
        file.flush()
    }

    /// Its plain files, sorted by name.
    pub fn artifacts(&self) -> Vec<Artifact> {
        let results = self.results();
        let entries = walkdir::WalkDir::new(&results).sort_by_file_name().into_iter().flatten();
        let describe = |entry: walkdir::DirEntry| {
            Some(Artifact {
                name: entry.path().strip_prefix(&results).ok()?.to_string_lossy().into(),
                path: entry.path().to_string_lossy().into(),
                size: entry.metadata().ok()?.len(),
            })
        };
        entries.filter(|entry| entry.file_type().is_file()).filter_map(describe).collect()
    }

    /// As much of a log's end as reports take, in at most `limit` bytes.
    pub fn tail(&self, channel: Channel, limit: usize) -> Tail {
        let path = self.log(channel);
        let mut lines = self.last_lines(channel, limit.min(TAIL_BYTES));
        lines.drain(..lines.len().saturating_sub(TAIL_LINES));
        let total = if lines.is_empty() { 0 } else { count_lines(&path).unwrap_or(0) };
        Tail { cut: total.saturating_sub(lines.len() as u64), lines }
    }

    /// The end of stderr, or of all output if the streams are `merged`: enough for a Go panic's trace.
    pub fn last_words(&self, merged: bool) -> Vec<String> {
        self.last_lines(if merged { Channel::Stdout } else { Channel::Stderr }, 64 << 10)
    }

    /// The lines in the last `limit` bytes of a log. One that starts earlier begins with `…`.
    pub fn last_lines(&self, channel: Channel, limit: usize) -> Vec<String> {
        let bytes = read_end(&self.log(channel), limit as u64 + 1).unwrap_or_default();
        let text = match bytes.split_first() {
            Some((b'\n', rest)) if rest.len() == limit => String::from_utf8_lossy(rest),
            Some((_, rest)) if rest.len() == limit => {
                format!("…{}", String::from_utf8_lossy(rest)).into()
            }
            _ => String::from_utf8_lossy(&bytes),
        };
        text.lines().map(String::from).collect()
    }
}

struct Sieve(fn(&Case) -> bool);

impl<'de> Visitor<'de> for Sieve {
    type Value = Vec<Case>;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("a list of cases")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Vec<Case>, A::Error> {
        let mut cases = Vec::new();
        while let Some(case) = list.next_element::<Case>()? {
            if self.0(&case) {
                case.add_to(&mut cases);
            }
        }
        Ok(cases)
    }
}

/// Whether an error is the store's as a whole, so that other steps would meet it too.
pub fn is_unwritable(error: &io::Error) -> bool {
    use io::ErrorKind::{PermissionDenied, QuotaExceeded, ReadOnlyFilesystem, StorageFull};
    matches!(error.kind(), StorageFull | QuotaExceeded | ReadOnlyFilesystem | PermissionDenied)
}

fn count_lines(path: &Path) -> io::Result<u64> {
    let mut reader = BufReader::with_capacity(TAIL_BYTES, File::open(path)?);
    let mut lines = 0;
    while reader.skip_until(b'\n')? > 0 {
        lines += 1;
    }
    Ok(lines)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tail_of(text: &str) -> Tail {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("stdout"), text).unwrap();
        StepFolder(folder.path().into()).tail(Channel::Stdout, usize::MAX)
    }

    #[test]
    fn a_tail_says_how_many_lines_it_leaves_out() {
        let tail = tail_of(&(1..=100_000).map(|n| format!("{n}\n")).collect::<String>());
        assert_eq!((tail.cut, tail.lines.len(), tail.lines[0].as_str()), (99_000, 1000, "99001"));
        assert_eq!(tail_of("\nunfinished").lines, ["", "unfinished"]);
    }

    #[test]
    fn a_huge_line_keeps_its_end() {
        let tail = tail_of(&format!("first\n{}end\n", "x".repeat(2 * TAIL_BYTES)));
        assert_eq!((tail.cut, tail.lines.len()), (1, 1));
        assert!(tail.lines[0].starts_with("…x") && tail.lines[0].ends_with("xend"));
    }
}
