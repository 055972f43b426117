//! Workloads whose size is in their cases.

use anyhow::{Result, ensure};
use serde_json::json;
use testrig_testkit::Rig;

use super::Bench;
use super::measure::{self, Comparison};
use super::table::Row;

/// A suite of one test, whose attempts hand back `count` cases. The last fails in all but the last.
fn handing_back(rig: &Rig, count: usize, attempts: usize) {
    for attempt in 1..=attempts {
        let case = |number: usize| {
            let (class, fails) = (number / 100, number + 1 == count && attempt < attempts);
            format!(
                r#"<testcase classname="tests.test_module_{class}" name="test_case[{number}]" time="0.01">{}</testcase>"#,
                if fails { r#"<failure message="wrong"/>"# } else { "" }
            )
        };
        let cases = String::from_iter((0..count).map(case));
        rig.write(format!("{attempt}.xml"), format!("<testsuite>{cases}</testsuite>"));
    }
    let agent = json!({"script": r#"cp "$TESTRIG_ATTEMPT.xml" "$TESTRIG_RESULTS/junit.xml""#});
    let spec = json!({"retries": attempts - 1, "reports": ["junit.xml"], "agent": agent});
    let (kind, metadata) = ("Test", json!({"name": "unit"}));
    let test =
        json!({"apiVersion": "testrig.dev/v1", "kind": kind, "metadata": metadata, "spec": spec});
    rig.write("suite.json", test.to_string());
}

pub fn many_cases(bench: &Bench) -> Result<Row> {
    let count = bench.size(200_000);
    let run = |count: usize| {
        let rig = bench.local_rig();
        handing_back(&rig, count, 2);
        let reports = ["--ctrf", "r.json", "--junit", "r.xml", "--html", "r.html"];
        let sample = measure::testrig(&rig, rig.testrig(["run", "suite.json"]).args(reports), 0)?;
        let tally = format!("Cases: {count} passed (1 flaky)");
        ensure!(rig.read("stderr").contains(&tally), "the summary lacks `{tally}`");
        Ok(sample)
    };
    let comparison = Comparison {
        workload: format!("A JUnit file of {count} cases, two attempts, three reports"),
        baseline: format!("{} cases", count / 10),
        max_ratio: 12.0,
        max_mib: Some(143.0),
    };
    comparison.run(bench, || Ok(run(count / 10)?.seconds), || run(count))
}
