//! What every writer takes: one run, as plain data.
//!
//! Whoever builds it masks secrets and limits the tails. Writers make the text safe for their format.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use testrig_core::outcome::{Action, Case, Millis, Verdict};
pub use testrig_core::record::Conclusion;
use testrig_core::sparse::{Emptiable, Sparse};
use testrig_core::template::Outputs;

use crate::history::Comparison;

/// The most lines that a [`Tail`] holds.
pub const TAIL_LINES: usize = 1000;
/// The most bytes that a [`Tail`] holds.
pub const TAIL_BYTES: usize = 256 * 1024;

/// All that any writer shows of a run. Its text is already masked.
#[derive(Clone, Debug, Default)]
pub struct Report {
    pub run_id: String,
    /// What was run, such as the suite's path.
    pub title: String,
    /// The values of the suite's parameters, but for secret ones.
    pub params: BTreeMap<String, String>,
    /// Where it ran, such as `local` or `kubernetes`.
    pub backend: String,
    pub start: Millis,
    pub stop: Millis,
    pub conclusion: Conclusion,
    /// Absent while the run is unfinished.
    pub exit_code: Option<u8>,
    /// Trouble that belongs to no entry, such as a full disk.
    pub problems: Vec<String>,
    /// Boxed, so that thousands can have the scattered room that their run has just given up.
    pub entries: Vec<Box<Entry>>,
    /// Every step that was handed to an executor, in that order.
    pub steps: Vec<Step>,
    /// Every Test and Resource.
    pub graph: Vec<Node>,
    pub leftovers: Vec<Leftover>,
    /// From each Resource that it did not create to the run that lent it.
    pub borrowed: BTreeMap<String, String>,
    /// Prints the logs of the object whose name is added to it.
    pub logs_command: String,
    /// Removes the leftovers. Empty if it would remove none of them.
    pub delete_command: String,
    /// Runs again what did not pass. Empty if there is no such command.
    pub rerun_command: String,
    /// The files that it names travel with it, and their paths are relative to it.
    pub has_files_beside: bool,
    /// The run of which it repeats a part.
    pub rerun_of: Option<String>,
    /// The phases of a validation that were not asked for.
    pub phases_left_out: Vec<String>,
    /// See [`Report::compare_with`].
    pub comparison: Option<Arc<Comparison>>,
}

/// A Test, or a `create NAME` or `destroy NAME` that failed.
#[derive(Clone, Debug)]
pub struct Entry {
    pub name: Arc<str>,
    /// The Resource whose create or destroy this is.
    pub resource: Sparse<Option<String>>,
    /// The groups around it, outermost first, such as a validation's phase.
    pub suite: Sparse<Vec<String>>,
    pub verdict: Verdict,
    /// It passed after an attempt that did not.
    pub flaky: bool,
    /// It is `skipped` only because its failure does not block, and is shown as a warning.
    pub warning: bool,
    /// It is `skipped` only because its `knownFailure` covers its failure.
    pub known_failure: bool,
    /// It is `skipped` only because it was left out on request.
    pub left_out: bool,
    /// It or one of its cases does not pass, and did not fail in the baseline.
    pub has_new_failure: bool,
    /// What its history says of it, such as `still failing: since x5cwv8gz`.
    pub changes: Sparse<Vec<String>>,
    /// The outputs that its `expect` names, where they are numbers.
    pub measures: Sparse<BTreeMap<String, f64>>,
    /// What a reader should know though it went well, such as that all its cases were skipped.
    pub remarks: Sparse<Vec<String>>,
    /// The Test as it was written, of which this may be one instance or shard.
    pub family: Arc<str>,
    /// Its value on each axis of its matrix, in the axes' order.
    pub matrix: Sparse<Vec<(String, String)>>,
    /// The node that it is the instance for.
    pub node: Sparse<Option<String>>,
    /// The name that its cases are listed under, which all shards of a Test share.
    pub cases_under: Arc<str>,
    /// Its share of a `split`.
    pub shard_files: Sparse<Vec<String>>,
    pub labels: Sparse<BTreeMap<String, String>>,
    pub outputs: Sparse<Outputs>,
    /// If it went wrong, the positions of the diagnoses that followed, and of its services' creates.
    pub witnesses: Sparse<Vec<usize>>,
    /// Positions in [`Report::steps`], first attempt first. Empty if it never ran.
    pub attempts: Box<[usize]>,
    /// The cases of all attempts, merged. They are shared, since they may be most of a report.
    pub cases: Arc<Vec<Case>>,
    /// Facts shown beside the message, such as `expected`, `actual` and `remediation`.
    pub extra: Sparse<BTreeMap<String, String>>,
    /// Those of them that the test itself gave, which CTRF has under their own names.
    pub given: Sparse<BTreeMap<String, serde_json::Value>>,
    /// The name by which [`Report::logs_command`] finds its logs, if it has any.
    pub logs_of: Option<Arc<str>>,
}

impl Entry {
    /// An entry that ran no step.
    pub fn new(name: impl Into<Arc<str>>, verdict: Verdict) -> Self {
        static NO_CASES: LazyLock<Arc<Vec<Case>>> = LazyLock::new(Arc::default);
        let name = name.into();
        Self {
            family: name.clone(),
            cases_under: name.clone(),
            name,
            resource: Sparse::default(),
            suite: Sparse::default(),
            verdict,
            flaky: false,
            warning: false,
            known_failure: false,
            left_out: false,
            has_new_failure: false,
            changes: Sparse::default(),
            measures: Sparse::default(),
            remarks: Sparse::default(),
            matrix: Sparse::default(),
            node: Sparse::default(),
            shard_files: Sparse::default(),
            labels: Sparse::default(),
            outputs: Sparse::default(),
            witnesses: Sparse::default(),
            attempts: Box::default(),
            cases: NO_CASES.clone(),
            extra: Sparse::default(),
            given: Sparse::default(),
            logs_of: None,
        }
    }
}

/// One run of an agent.
#[derive(Clone, Debug)]
pub struct Step {
    /// The name of its Test or Resource.
    pub object: Arc<str>,
    pub action: Action,
    /// Counts from 1.
    pub attempt: u32,
    /// When it was handed to the executor.
    pub queued: Millis,
    /// When its process started, if it ever did.
    pub start: Option<Millis>,
    pub stop: Millis,
    pub verdict: Verdict,
    /// The cases that went wrong in it, if it is an attempt before the last.
    pub cases: Sparse<Vec<Case>>,
    /// Where it ran: a node, or one for each rank.
    pub nodes: Sparse<Vec<String>>,
    pub stdout: Sparse<Tail>,
    pub stderr: Sparse<Tail>,
    /// The platform could not separate the streams, so `stdout` holds both.
    pub merged_streams: bool,
    /// What a reader should know about the evidence, such as a gap in it.
    pub notes: Sparse<Vec<String>>,
    pub artifacts: Sparse<Vec<Artifact>>,
    /// The whole streams, named `stdout` and `stderr`, where they travel with the report.
    pub logs: Sparse<Vec<Artifact>>,
    /// Where its evidence is stored, if it has any.
    pub folder: Option<Box<Path>>,
}

/// The end of a stream.
#[derive(Clone, Debug, Default)]
pub struct Tail {
    /// Without their line ends.
    pub lines: Vec<String>,
    /// How many earlier lines are left out.
    pub cut: u64,
}

impl Emptiable for Tail {
    fn empty() -> &'static Self {
        const { &Self { lines: Vec::new(), cut: 0 } }
    }

    fn is_empty(&self) -> bool {
        self.lines.is_empty() && self.cut == 0
    }
}

/// A file that a step left in `TESTRIG_RESULTS`.
#[derive(Clone, Debug)]
pub struct Artifact {
    /// Its path under the step's results folder.
    pub name: String,
    /// Where it is stored.
    pub path: String,
    pub size: u64,
}

/// One object in the graph of a run.
#[derive(Clone, Debug)]
pub struct Node {
    pub name: Arc<str>,
    pub kind: Kind,
    /// The names of the Tests and Resources that it needs directly.
    pub needs: Box<[Arc<str>]>,
}

/// What a [`Node`] stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Test,
    Resource,
}

/// Something that the run made and that may still exist.
#[derive(Clone, Debug)]
pub struct Leftover {
    pub name: String,
    /// Such as `it could not be destroyed`.
    pub reason: String,
}
