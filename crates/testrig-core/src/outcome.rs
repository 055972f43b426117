//! What a step or a case came to.

use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Milliseconds since the Unix epoch, by the driver's clock.
pub type Millis = u64;

const LONG_LIST: usize = 1 << 15;

/// CTRF's statuses, less `pending`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Passed,
    Failed,
    Skipped,
    /// Inconclusive: testrig or the platform ended the step, not the agent.
    Other,
}

impl Status {
    /// Whether this status keeps a run from being green.
    pub fn is_bad(self) -> bool {
        matches!(self, Self::Failed | Self::Other)
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Passed => "passed",
            Self::Failed => "failed",
            Self::Skipped => "skipped",
            Self::Other => "other",
        })
    }
}

/// A status and the reason for it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Verdict {
    pub status: Status,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
}

impl Verdict {
    /// It needs no reason.
    pub fn passed() -> Self {
        Self { status: Status::Passed, message: String::new() }
    }

    /// The step's own word.
    pub fn failed(message: impl Into<String>) -> Self {
        Self { status: Status::Failed, message: message.into() }
    }

    /// It did not run, and that is no fault.
    pub fn skipped(message: impl Into<String>) -> Self {
        Self { status: Status::Skipped, message: message.into() }
    }

    /// testrig or the platform ended it, so nothing is known.
    pub fn other(message: impl Into<String>) -> Self {
        Self { status: Status::Other, message: message.into() }
    }
}

/// What a step is asked to do.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Test,
    Create,
    Destroy,
    Diagnose,
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Test => "test",
            Self::Create => "create",
            Self::Destroy => "destroy",
            Self::Diagnose => "diagnose",
        })
    }
}

/// One case of a JUnit or CTRF report that a test handed back.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Case {
    pub name: String,
    /// The suites and class around it, outermost first, without the Test's name.
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub suite: Arc<[String]>,
    /// The last of `suite` is its class.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_class: bool,
    /// The source file, if the report names it.
    #[serde(default, skip_serializing_if = "str::is_empty")]
    pub file: Arc<str>,
    pub status: Status,
    pub duration_ms: u64,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub trace: String,
    /// It passed after it had failed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub flaky: bool,
    /// Its result is that of an earlier attempt.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub carried: bool,
    /// It failed, and is `skipped` because its Test's `knownFailure` covers that.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub known_failure: bool,
}

impl Case {
    /// In no suite, and with nothing to say.
    pub fn new(name: impl Into<String>, status: Status) -> Self {
        Self {
            name: name.into(),
            suite: Arc::default(),
            has_class: false,
            file: Arc::default(),
            status,
            duration_ms: 0,
            message: String::new(),
            trace: String::new(),
            flaky: false,
            carried: false,
            known_failure: false,
        }
    }

    /// What it is known by in every attempt.
    pub fn key(&self) -> (&[String], &str) {
        (&self.suite, &self.name)
    }

    /// Empty if it has none.
    pub fn class(&self) -> &str {
        self.suite.last().filter(|_| self.has_class).map_or("", |class| class)
    }

    /// Its trace, after its message unless that is in it.
    pub fn details(&self) -> String {
        match self.trace.contains(&self.message) {
            true => self.trace.clone(),
            false => format!("{}\n{}", self.message, self.trace).trim_end().into(),
        }
    }

    /// Appends it, sharing what it has in common with the case before, which halves a long list.
    pub fn add_to(mut self, cases: &mut Vec<Self>) {
        if let Some(before) = cases.last() {
            if before.suite == self.suite {
                self.suite = before.suite.clone();
            }
            if before.file == self.file {
                self.file = before.file.clone();
            }
        }
        // glibc returns a block of over 32 MiB to the system, and keeps a smaller one for the thread
        // that had it. Pages that are never touched cost nothing.
        if cases.len() == LONG_LIST {
            cases.reserve((32 << 20) / size_of::<Self>());
        }
        cases.push(self);
    }
}
