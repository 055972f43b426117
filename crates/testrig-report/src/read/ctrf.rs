//! Reads CTRF. Fields that do not bear on a case's result are ignored.

use serde::Deserialize;
use testrig_core::outcome::{Case, Status};

use super::{ReadError, without_bom};

#[derive(Deserialize)]
struct Document {
    results: Results,
}

#[derive(Deserialize)]
struct Results {
    #[serde(default)]
    summary: Summary,
    tests: Vec<Test>,
}

/// JSON Schema's integers include `1.0`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Summary {
    failed: f64,
    other: f64,
}

#[derive(Deserialize)]
struct Test {
    name: String,
    status: TestStatus,
    duration: Option<f64>,
    suite: Option<Suite>,
    message: Option<String>,
    trace: Option<String>,
    flaky: Option<bool>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum TestStatus {
    Passed,
    Failed,
    Skipped,
    Pending,
    Other,
}

/// Early versions of the format have one string here.
#[derive(Deserialize)]
#[serde(untagged, expecting = "a suite's name or a list of them")]
enum Suite {
    Name(String),
    Path(Vec<String>),
}

/// Reads a CTRF report. A `pending` case, one that is yet to be written, is `skipped`.
pub fn ctrf(bytes: &[u8]) -> Result<Vec<Case>, ReadError> {
    let Document { results } = serde_json::from_slice(without_bom(bytes)).map_err(|error| {
        if error.is_eof() { ReadError::CutShort } else { ReadError::NotCtrf(error.to_string()) }
    })?;
    let mut cases: Vec<Case> = results.tests.into_iter().map(Case::from).collect();
    let declared = results.summary.failed + results.summary.other;
    if declared > 0.0 && !cases.iter().any(|case| case.status.is_bad()) {
        cases.push(Case {
            name: "(summary)".into(),
            suite: Vec::new(),
            status: if results.summary.failed > 0.0 { Status::Failed } else { Status::Other },
            duration_ms: 0,
            message: format!("The summary counts {declared} that did not pass, but lists none"),
            trace: String::new(),
            flaky: false,
        });
    }
    Ok(cases)
}

impl From<Test> for Case {
    fn from(test: Test) -> Self {
        let status = match test.status {
            TestStatus::Passed => Status::Passed,
            TestStatus::Failed => Status::Failed,
            TestStatus::Skipped | TestStatus::Pending => Status::Skipped,
            TestStatus::Other => Status::Other,
        };
        let mut suite = match test.suite {
            None => Vec::new(),
            Some(Suite::Name(name)) => vec![name],
            Some(Suite::Path(path)) => path,
        };
        suite.retain(|name| !name.is_empty());
        Self {
            name: test.name,
            suite,
            status,
            duration_ms: test.duration.unwrap_or_default().round() as u64,
            message: test.message.unwrap_or_default(),
            trace: test.trace.unwrap_or_default(),
            flaky: status == Status::Passed && test.flaky == Some(true),
        }
    }
}
