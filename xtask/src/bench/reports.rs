//! Workloads whose size is in their cases.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use testrig_testkit::Rig;

use super::Bench;
use super::measure::{self, Comparison, Sample};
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
    comparison.run(bench, || run(count / 10), || run(count))
}

pub fn history(bench: &Bench) -> Result<Row> {
    const MOST_SECONDS: f64 = 3.0;
    const MOST_MIB: f64 = 100.0;
    let (runs, count, rig) = (bench.size(100), bench.size(10_000), bench.local_rig());
    handing_back(&rig, count, 1);
    let run = |flags: &[&str]| {
        let command = rig.testrig(["run", "suite.json", "--ctrf", "r.json", "--html", "r.html"]);
        measure::testrig(&rig, command.args(flags), 0)
    };
    // The second run's file has insights, as those that a job keeps do.
    run(&[])?;
    run(&[])?;
    let mut report: Value = serde_json::from_str(&rig.read("r.json"))?;
    for number in 1..=runs {
        report["reportId"] = format!("00000000-0000-8000-8000-{number:012}").into();
        report["results"]["summary"]["start"] = number.into();
        rig.write(format!("past/{number}.json"), report.to_string());
    }
    let rounds =
        bench.each_round(|| Ok((run(&["--no-history"])?, run(&["--history", "past"])?)))?;
    let analyzed =
        serde_json::from_str::<Value>(&rig.read("r.json"))?["insights"]["runsAnalyzed"].take();
    ensure!(analyzed == runs + 1, "{analyzed} runs were analyzed");
    let (without, with): (Vec<Sample>, Vec<Sample>) = rounds.into_iter().unzip();
    let (peak_without, peak_mib) = (measure::peak_mib(&without), measure::peak_mib(&with));
    let (baseline, median) = (measure::median_seconds(&without), measure::median_seconds(&with));
    Ok(Row {
        workload: format!("A run of {count} cases, with {runs} such runs in `--history`"),
        result: measure::describe(&with),
        baseline: format!("`--no-history`: {}, {peak_without:.0} MiB", measure::describe(&without)),
        ratio: Some(median / baseline),
        peak_mib,
        target: format!("under {MOST_SECONDS} s and {MOST_MIB} MiB more"),
        met: median - baseline < MOST_SECONDS && peak_mib - peak_without < MOST_MIB,
    })
}
