use std::fmt::Display;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context as _, Result, bail, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::agent::{Ending, catch_panic};
use crate::{Context, contract, outputs};

/// A test.
///
/// # What testrig promises
///
/// - `run` is called once per attempt, in a fresh process, while the Test's `resources` exist.
/// - The cases join the report. Attempts are merged by name: a failed case stays failed until an
///   attempt passes it.
/// - Processes that the test leaves behind are ended.
///
/// # What the test owes
///
/// - Names of cases that are the same in every attempt. A retry may then run only those for which
///   [`Context::should_run`] holds.
/// - Every case that it was to run, or an error. Returning the first few would let a retry pass
///   without the rest.
/// - To clean up and return once [`Context::is_cancelled`]. What it returns then cannot pass.
///
/// # The verdict
///
/// | `run` | The test |
/// |---|---|
/// | Returns a failed case, no case or an error, or panics | fails |
/// | Returns [`Outcome::Skipped`], or only skipped cases | is skipped |
/// | Returns a passed case and no failed one | passes |
pub trait Runner {
    /// The manifest's `agent.configuration`, with its templates filled in. `()` if there is none.
    type Config: DeserializeOwned;

    /// Runs one attempt.
    fn run(&self, config: Self::Config, context: &Context) -> Result<Outcome>;
}

/// What a [`Runner`] found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It ran these cases.
    Cases(Vec<Case>),
    /// It does not apply here, for this reason.
    Skipped(String),
}

/// How a case or a step ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// It did what it should.
    Passed,
    /// It did not.
    Failed,
    /// It chose not to run.
    Skipped,
}

/// One entry of the report.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Case {
    /// The same in every attempt.
    pub name: String,
    /// How it ended.
    pub status: Status,
    /// How long it took, in milliseconds.
    #[serde(rename = "duration")]
    pub duration_ms: u64,
    /// The groups around it, outermost first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub suite: Vec<String>,
    /// Why it failed or was skipped.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// A longer account of a failure.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub trace: String,
}

impl Case {
    /// Runs and times `body`. An error or a panic fails this case alone.
    pub fn run<T>(name: impl Into<String>, body: impl FnOnce() -> Result<T>) -> Self {
        let start = Instant::now();
        let case = match catch_panic(body) {
            Ok(_) => Self::passed(name),
            Err(error) => Self::failed(name, format!("{error:#}")),
        };
        case.took(start.elapsed())
    }

    /// A case that passed.
    pub fn passed(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            status: Status::Passed,
            duration_ms: 0,
            suite: Vec::new(),
            message: String::new(),
            trace: String::new(),
        }
    }

    /// A case that failed.
    pub fn failed(name: impl Into<String>, message: impl Display) -> Self {
        Self { status: Status::Failed, message: message.to_string(), ..Self::passed(name) }
    }

    /// A case that does not apply.
    pub fn skipped(name: impl Into<String>, reason: impl Display) -> Self {
        Self { status: Status::Skipped, message: reason.to_string(), ..Self::passed(name) }
    }

    /// Sets how long it took.
    #[must_use]
    pub fn took(self, duration: Duration) -> Self {
        Self { duration_ms: duration.as_millis().try_into().unwrap_or(u64::MAX), ..self }
    }
}

pub(crate) fn run_test(runner: &impl Runner, context: &Context) -> Result<Ending> {
    let start = SystemTime::now();
    let outcome = runner.run(context.config()?, context)?;
    let cases = match outcome {
        Outcome::Cases(cases) => cases,
        Outcome::Skipped(reason) => {
            ensure!(!reason.trim().is_empty(), "the test skipped itself without a reason");
            return Ok(Ending::Skipped(reason));
        }
    };
    ensure!(!cases.is_empty(), "the test returned no case");
    write_report(&cases, start, context)?;
    context.check_cancelled()?;

    if let Some(first) = cases.iter().find(|case| case.status == Status::Failed) {
        let failed = count(&cases, Status::Failed);
        let ran = failed + count(&cases, Status::Passed);
        bail!("{failed} of {ran} cases failed; {}: {}", first.name, first.message);
    }
    Ok(match count(&cases, Status::Passed) {
        0 => Ending::Skipped("every case was skipped".into()),
        _ => Ending::Passed,
    })
}

fn count(cases: &[Case], status: Status) -> usize {
    cases.iter().filter(|case| case.status == status).count()
}

fn write_report(cases: &[Case], start: SystemTime, context: &Context) -> Result<()> {
    let millis = |time: SystemTime| {
        time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis()
    };
    let report = json!({
        "reportFormat": "CTRF",
        "specVersion": "0.0.1",
        "results": {
            "tool": {"name": context.name()},
            "summary": {
                "tests": cases.len(),
                "passed": count(cases, Status::Passed),
                "failed": count(cases, Status::Failed),
                "skipped": count(cases, Status::Skipped),
                "pending": 0,
                "other": 0,
                "start": millis(start),
                "stop": millis(SystemTime::now()),
            },
            "tests": cases,
        },
    });
    let path = context.results_dir().join(contract::CASES_FILE);
    outputs::replace(&path, report.to_string().as_bytes())
        .with_context(|| format!("cannot write {}", path.display()))
}
