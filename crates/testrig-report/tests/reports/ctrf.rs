use serde_json::json;
use testrig_core::outcome::Status;
use testrig_report::ctrf;
use testrig_report::model::{Report, Tail};
use testrig_testkit::{Ctrf, outside_data};

use crate::runs::{self, START, written};

const BUDGET: usize = 900_000;

fn whole(report: &Report) -> Ctrf {
    Ctrf::parse(&written(|out| ctrf::write(report, out)))
}

fn within_budget(report: &Report, suite: Option<&str>) -> Ctrf {
    let text = written(|out| ctrf::write_within(report, suite, BUDGET, out));
    assert!(text.len() <= BUDGET);
    Ctrf::parse(&text)
}

#[test]
#[ignore = "needs outside-data"]
fn every_shape_of_run_passes_the_schema() {
    assert!(outside_data("ctrf/ctrf.schema.json").exists());
    let awkward = runs::saying(runs::AWKWARD, 1);
    for report in [
        runs::mixed(),
        runs::validation(),
        runs::saying("", 1),
        runs::release(),
        awkward,
        Report::default(),
    ] {
        assert_eq!(whole(&report).json["specVersion"], "0.0.1");
    }
}

#[test]
fn entries_carry_evidence_attempts_and_cases() {
    let report = whole(&runs::mixed());
    assert_eq!(
        *report.entry("api"),
        json!({
            "name": "api", "testId": "7732628434474f68", "status": "failed", "message": "1 case failed",
            "start": START + 47_000, "stop": START + 80_000, "duration": 33_000,
            "stdout": ["collected 3 items", "1 failed, 1 passed"],
            "attachments": [{
                "name": "out #1.xml", "path": "/state/r1/api/out #1.xml",
                "contentType": "application/xml", "extra": {"testrigSize": 2048},
            }],
            "extra": {"testrigLogsCommand": "testrig logs r1 api"},
        })
    );
    assert_eq!(report.entry("creates")["suite"], json!(["api", "api"]));
    let dns = report.entry("dns");
    assert_eq!(
        [&dns["flaky"], &dns["retries"], &dns["duration"]],
        [&json!(true), &json!(1), &json!(8000)]
    );
    assert_eq!(dns["retryAttempts"][0]["stdout"], json!(["first try"]));
    assert_eq!(report.stdout("dns"), ["second try"]);
    assert_eq!(report.entry("load")["extra"]["testrigStdoutLinesCut"], 4000);
    assert_eq!(report.entry("load")["extra"]["testrigMergedStreams"], true);
    report.assert_entry("destroy cluster", "other", "busy");
    assert!(!report.json.to_string().contains("connection reset"), "stderr is kept out");

    let results = &report.json["results"];
    let counts = ["tests", "passed", "failed", "skipped", "other", "flaky"];
    assert_eq!(counts.map(|name| results["summary"][name].as_u64().unwrap()), [9, 3, 2, 2, 2, 1]);
    assert_eq!(results["extra"]["testrigLeftovers"][0]["name"], "cluster");
    assert_eq!(report.run_id(), "r1");
}

#[test]
fn a_clock_that_went_back_gives_no_negative_duration() {
    let mut run = runs::mixed();
    run.steps[1].start = Some(START + 60_000);
    let report = whole(&run);
    let lint = report.entry("lint");
    assert_eq!((&lint["duration"], &lint["start"]), (&json!(0), &lint["stop"]));
}

#[test]
fn one_suite_can_be_written_alone() {
    let report = within_budget(&runs::validation(), Some("readiness"));
    report.assert_statuses(&[("K8s.server.version", "failed"), ("OS.release.ID", "skipped")]);
    assert_eq!(report.json["results"]["summary"]["tests"], 2);
    assert_eq!(report.entry("K8s.server.version")["extra"]["testrigExpected"], ">= 1.32");
    assert_eq!(report.entry("OS.release.ID")["extra"]["testrigWarning"], true);
}

#[test]
fn a_budget_cuts_only_when_it_must_and_says_so() {
    let mut run = runs::mixed();
    assert_eq!(within_budget(&run, None).json, whole(&run).json);

    for step in &mut run.steps {
        let lines = (0..1000).map(|number| format!("{number} {}", "\"".repeat(250))).collect();
        step.stdout = Tail { lines, cut: 7 }.into();
    }
    let api = run.entries.iter_mut().find(|entry| &*entry.name == "api").unwrap();
    std::sync::Arc::make_mut(&mut api.cases)
        .splice(..0, vec![runs::case("one of many", Status::Passed); 20_000]);
    let report = within_budget(&run, None);

    let (lines, extra) = (report.stdout("api"), &report.entry("api")["extra"]);
    assert!(lines.len() > 100 && lines.last().unwrap().starts_with("999 "));
    assert_eq!(extra["testrigStdoutLinesCut"], 1007 - lines.len());
    report.assert_entry("creates", "failed", "503");
    let listed = report.entries().len() as u64;
    assert_eq!(report.json["results"]["summary"]["tests"], 20_009);
    assert_eq!(extra["testrigCasesCut"], 20_009 - listed);
}

#[test]
fn a_budget_that_cannot_hold_the_entries_is_an_error() {
    let mut out = Vec::new();
    let error = ctrf::write_within(&runs::mixed(), None, 500, &mut out).unwrap_err();
    assert_eq!(error.to_string(), "a report of 6 tests does not fit in 500 bytes");
    assert!(out.is_empty());
}

#[test]
fn instances_known_failures_and_earlier_attempts_keep_what_tells_them_apart() {
    let report = whole(&runs::release());
    let (test, case) = (report.entry("api-1-30-arm64-shard-2"), report.entry("api-1-30-arm64-2"));
    assert_eq!(test["parameters"], json!({"k8s": "1.30", "arch": "arm64"}));
    assert_eq!(
        (&test["labels"]["tier"], &case["parameters"]),
        (&json!("smoke"), &test["parameters"])
    );
    assert_eq!(case["suite"], json!(["api-1-30-arm64", "api"]));
    assert_eq!(test["extra"]["testrigNodes"], json!(["arm64-node"]));
    assert_eq!(test["extra"]["testrigDiagnoses"][0]["stdout"], json!(["too many connections"]));
    for name in ["dial", "v6"] {
        assert_eq!(
            report.assert_entry(name, "skipped", "").entry(name)["rawStatus"],
            "known failure"
        );
    }
    let sync = report.entry("sync");
    let earlier = &sync["retryAttempts"][0]["extra"]["testrigFailedCases"][0];
    assert_eq!(
        (&earlier["name"], &earlier["trace"]),
        (&json!("pushes"), &json!("at test_api.py:7"))
    );
    assert_eq!(sync["extra"]["testrigOutputs"], json!({"rate": 412}));
    let results = &report.json["results"];
    assert_eq!(results["summary"]["extra"]["testrigKnownFailures"], 2);
    assert_eq!(results["extra"]["testrigBorrowed"], json!({"db": "r0"}));
    assert_eq!(results["extra"]["testrigNotes"], json!(["create db: It ended early"]));
    assert_eq!(results["extra"]["testrigParams"], json!({"tag": "v2"}));
}
