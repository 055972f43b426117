//! Reads CTRF. Fields that do not bear on a case's result are ignored.

use serde::Deserialize;
use serde_json::Value;
use testrig_core::outcome::{Case, Status};

use testrig_core::problem::excerpt;

use super::{ReadError, require_name, without_bom};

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
#[serde(rename_all = "camelCase")]
struct Test {
    name: Option<String>,
    #[serde(default)]
    status: Value,
    #[serde(default)]
    raw_status: Value,
    #[serde(default)]
    file_path: Value,
    duration: Option<f64>,
    suite: Option<Suite>,
    message: Option<String>,
    trace: Option<String>,
    flaky: Option<bool>,
}

/// Early versions of the format have one string here.
#[derive(Deserialize)]
#[serde(untagged, expecting = "a suite's name or a list of them")]
enum Suite {
    Name(String),
    Path(Vec<String>),
}

/// Reads a CTRF report. A `pending` case, one that is yet to be written, is `skipped`,
/// and so is a todo, which jest's reporter calls `other`.
pub fn ctrf(bytes: &[u8]) -> Result<Vec<Case>, ReadError> {
    let Document { results } = serde_json::from_slice(&whole_characters(without_bom(bytes)))
        .map_err(|error| {
            if error.is_eof() { ReadError::CutShort } else { ReadError::NotCtrf(error.to_string()) }
        })?;
    let is_listed =
        |test: &&Test| !matches!(test.status.as_str(), Some("passed" | "skipped" | "pending"));
    let listed = results.tests.iter().filter(is_listed).count();
    let mut cases = Vec::with_capacity(results.tests.len());
    results.tests.into_iter().for_each(|test| Case::from(test).add_to(&mut cases));
    let Summary { failed, other } = results.summary;
    let declared = failed.max(0.0) + other.max(0.0);
    if declared > listed as f64 || failed > 0.0 && !cases.iter().any(|it| it.status.is_bad()) {
        cases.push(Case {
            message: format!("The summary counts {declared} that did not pass, but lists {listed}"),
            ..Case::new("(summary)", if failed > 0.0 { Status::Failed } else { Status::Other })
        });
    }
    Ok(cases)
}

/// JavaScript can cut a string inside a character. Each half that is left alone becomes U+FFFD.
pub(crate) fn whole_characters(json: &[u8]) -> Vec<u8> {
    let unit = |at: usize| {
        let digits = json.get(at..at + 6)?.strip_prefix(b"\\u")?;
        u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    let (mut whole, mut at) = (json.to_vec(), 0);
    while let Some(escape) = json.get(at..).and_then(|rest| rest.iter().position(|&it| it == b'\\'))
    {
        at += escape;
        at += match (unit(at), unit(at + 6)) {
            (Some(0xd800..0xdc00), Some(0xdc00..0xe000)) => 12,
            (Some(0xd800..0xe000), _) => {
                whole[at..at + 6].copy_from_slice(b"\\ufffd");
                6
            }
            _ => 2,
        };
    }
    whole
}

impl From<Test> for Case {
    fn from(test: Test) -> Self {
        let mut message = test.message.unwrap_or_default();
        let status = match test.status.as_str() {
            Some("passed") => Status::Passed,
            Some("failed") => Status::Failed,
            Some("skipped" | "pending") => Status::Skipped,
            Some("other") if test.raw_status == "todo" => Status::Skipped,
            Some("other") => Status::Other,
            _ => {
                let quoted = excerpt(&test.status.to_string());
                message = format!("Its status is {quoted}\n{message}").trim_end().into();
                Status::Other
            }
        };
        let mut suite = match test.suite {
            None => Vec::new(),
            Some(Suite::Name(name)) => vec![name],
            Some(Suite::Path(path)) => path,
        };
        suite.retain(|name| !name.is_empty());
        let mut case = Self {
            suite: suite.into(),
            file: test.file_path.as_str().unwrap_or_default().into(),
            duration_ms: test.duration.unwrap_or_default().round() as u64,
            message,
            trace: test.trace.unwrap_or_default(),
            flaky: status == Status::Passed && test.flaky == Some(true),
            known_failure: status == Status::Skipped
                && test.raw_status == crate::digest::KNOWN_FAILURE,
            ..Self::new(test.name.unwrap_or_default(), status)
        };
        require_name(&mut case);
        case
    }
}
