//! The cases in a run's archive, and whether they can be believed.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use flate2::read::GzDecoder;
use regex::bytes::Regex;
use serde_json::Value;
use testrig_agent::{Case, Status};
use testrig_core::outcome;

use crate::agents::shared::items;

/// The case that fails when Ginkgo stopped early, and so reports the tests that it never reached as
/// skipped.
pub const WHOLE_SUITE: &str = "[Suite] runs to its end";

/// Ginkgo's signs of that: the state of the case that it was in, or the reason for the whole suite.
const CUT_SHORT: &str = r#"<testcase [^>]*status="(interrupted|aborted)"|<failure message="A (suite timeout) occurred|<property name="SpecialSuiteFailureReason" value="([^"]+)""#;

/// Ginkgo reports a suite's setup and teardown as cases, which pass even when no test ran.
pub fn is_hook(name: &str) -> bool {
    let kind = name.strip_prefix('[').map_or(name, |rest| rest.split(']').next().unwrap_or(rest));
    let kind = kind.trim_start_matches("Synchronized").trim_start_matches("Report");
    ["BeforeSuite", "AfterSuite", "DeferCleanup (Suite)"].contains(&kind)
}

/// Refuses results that could pass although the tests did not all run.
pub fn verify(status: &Value, cases: &[Case]) -> Result<()> {
    let has_failed_case = cases.iter().any(|case| case.status == Status::Failed);
    for plugin in items(&status["plugins"]) {
        let name = plugin["plugin"].as_str().unwrap_or_default();
        ensure!(
            plugin["status"] == "complete",
            "the plugin {name} did not finish; see the archive"
        );
        let result = plugin["result-status"].as_str().unwrap_or_default();
        ensure!(
            has_failed_case || !["failed", "timeout"].contains(&result),
            "the plugin {name} reports `{result}`, though no case failed; see the archive"
        );
    }
    ensure!(status["status"] == "complete", "Sonobuoy failed; see the archive");
    let has_run_a_test = cases.iter().any(|it| it.status == Status::Passed && !is_hook(&it.name));
    ensure!(
        has_run_a_test || has_failed_case,
        "no case executed; check `mode`, `focus` and `skip`"
    );
    Ok(())
}

/// The cases of every JUnit file under `plugins/NAME/results/`.
pub fn read_cases(archive: &Path) -> Result<Vec<Case>> {
    let (mut cases, mut cut_short) = (Vec::new(), None);
    for entry in tar::Archive::new(GzDecoder::new(File::open(archive)?)).entries()? {
        let mut entry = entry?;
        let path = entry.path()?.into_owned();
        let parts = Vec::from_iter(path.iter().filter_map(OsStr::to_str).filter(|it| *it != "."));
        if matches!(parts[..], ["plugins", _, "results", .., file] if file.ends_with(".xml")) {
            let mut bytes = Vec::new();
            entry.read_to_end(&mut bytes)?;
            let read = testrig_report::read::junit(&bytes).with_context(|| parts.join("/"))?;
            cases.extend(read.into_iter().map(convert));
            cut_short = cut_short.or(why_cut_short(&bytes)?);
        }
    }
    cases.extend(
        cut_short.map(|why| Case::failed(WHOLE_SUITE, format!("Ginkgo stopped early: {why}"))),
    );
    Ok(cases)
}

fn why_cut_short(junit: &[u8]) -> Result<Option<String>> {
    let found = Regex::new(CUT_SHORT)?.captures(junit);
    let why = found.and_then(|found| found.iter().skip(1).flatten().next());
    Ok(why.map(|why| String::from_utf8_lossy(why.as_bytes()).into_owned()))
}

fn convert(read: outcome::Case) -> Case {
    let mut case = match read.status {
        outcome::Status::Passed => Case::passed(read.name),
        outcome::Status::Skipped => Case::skipped(read.name, read.message),
        outcome::Status::Failed | outcome::Status::Other => Case::failed(read.name, read.message),
    };
    (case.duration_ms, case.suite, case.trace) =
        (read.duration_ms, read.suite.to_vec(), read.trace);
    case
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_suite_that_stopped_early_is_cut_short() {
        let reason = |value: &str| {
            format!(r#"<property name="SpecialSuiteFailureReason" value="{value}"></property>"#)
        };
        for (junit, why) in [
            (reason("") + r#"<testcase name="aborted" status="timedout">"#, None),
            (reason("Suite Timeout Elapsed"), Some("Suite Timeout Elapsed")),
            (r#"<testcase name="a" status="aborted">"#.into(), Some("aborted")),
            (
                r#"<failure message="A suite timeout occurred" type="timedout">"#.into(),
                Some("suite timeout"),
            ),
        ] {
            assert_eq!(why_cut_short(junit.as_bytes()).unwrap().as_deref(), why, "{junit}");
        }
    }

    #[test]
    fn hooks_alone_or_an_unfinished_plugin_are_not_a_pass() {
        let status = |state: &str, result: &str| {
            let plugin = json!({"plugin": "e2e", "status": state, "result-status": result});
            json!({"status": "complete", "plugins": [plugin]})
        };
        let hooks =
            ["[SynchronizedBeforeSuite]", "[ReportAfterSuite] Kubernetes e2e", "AfterSuite"];
        let mut cases = Vec::from(hooks.map(Case::passed));
        cases.push(Case::skipped("[It] a", ""));
        assert!(verify(&status("complete", "passed"), &cases).is_err());
        cases.push(Case::passed("[It] [AfterSuite] is only in its name"));
        assert!(verify(&status("complete", "passed"), &cases).is_ok());
        assert!(verify(&status("complete", "failed"), &cases).is_err());
        assert!(verify(&status("failed", "passed"), &cases).is_err());
    }
}
