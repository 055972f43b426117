use testrig_core::outcome::{Case, Status};
use testrig_report::model::{Conclusion, Report};
use testrig_report::{junit, read};

use crate::browser::Browser;
use crate::runs::{self, Run, written};

fn xml(report: &Report) -> String {
    written(|out| junit::write(report, out))
}

fn read_back(report: &Report) -> Vec<Case> {
    read::junit(xml(report).as_bytes()).unwrap()
}

#[test]
fn the_same_record_in_junit() {
    assert_eq!(xml(&runs::mixed()), include_str!("samples/mixed.xml"));
}

#[test]
fn a_run_that_did_not_pass_never_looks_green() {
    let mut run = Run::new(Conclusion::Inconclusive, 3);
    run.0.problems.push("The disk is full".into());
    let [case] = &read_back(&run.0)[..] else { panic!("expected one case") };
    assert!(case.status == Status::Failed && case.trace.contains("The disk is full"), "{case:?}");
    assert!(read_back(&Run::new(Conclusion::Passed, 0).0).is_empty());
}

#[test]
fn repeated_names_are_numbered() {
    let names: Vec<_> = read_back(&runs::saying("same", 1)).into_iter().map(|it| it.name).collect();
    assert_eq!(names[..4], ["t0", "same", "same (2)", "same (3)"]);
}

#[test]
#[ignore = "needs chromium"]
fn a_strict_parser_takes_any_text() {
    let mut browser = Browser::open(&Report::default());
    let xml = serde_json::json!(xml(&runs::saying(runs::AWKWARD, 1)));
    browser.eval(&format!("xml = new DOMParser().parseFromString({xml}, 'text/xml'); 0"));
    assert_eq!(browser.eval("xml.querySelectorAll('parsererror, script').length"), 0);
    let output = browser.eval("xml.querySelector('testcase > system-out').textContent");
    assert!(output.as_str().unwrap().ends_with("@all red \u{fffd}\tend\n"), "{output}");
}

#[test]
fn a_flaky_case_keeps_its_failure_and_a_shard_is_no_part_of_a_class() {
    let xml = xml(&runs::release());
    let flaky = xml.split(r#"<testcase name="pushes""#).nth(1).unwrap();
    assert!(flaky.contains(r#"<flakyFailure message="assert 503 == 200""#), "{flaky}");
    assert!(flaky.contains("at test_api.py:7"), "{flaky}");
    assert!(xml.contains(r#"name="api-1-30-arm64-2" classname="api-1-30-arm64.api""#), "{xml}");
    assert!(xml.contains(r#""testrig.note" value="create db: It ended early""#), "{xml}");
    assert!(xml.contains("[Diagnosis of db]\ntoo many connections"), "{xml}");
}
