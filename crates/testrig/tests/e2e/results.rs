//! Getting results out of a run: report files, `report`, `rerun`, `status`, `logs`, `results`, `prune`.

use serde_json::{Value, json};
use testrig_testkit::{Backend, Ctrf, Rig, on_each_driver, on_every_backend};

use crate::engine::{needing, resource, script, test};

/// Its case `b` fails, unless it is asked to run only what failed.
const NARROWING: &str = r#"
    if [ -n "$TESTRIG_FAILED" ]; then
        echo "only: $(cat "$TESTRIG_FAILED")"
        cases='<testcase name="b"/>'
    else
        echo '</script><b>everything'
        cases='<testcase name="a"/><testcase name="b"><failure message="wrong"/></testcase>'
    fi
    echo "<testsuite>$cases</testsuite>" > "$TESTRIG_RESULTS/junit.xml""#;

on_every_backend!(a_failed_run_is_reported_inspected_and_run_again);
fn a_failed_run_is_reported_inspected_and_run_again(backend: Backend) {
    let rig = Rig::on(backend);
    let flaky =
        r#"echo "try $TESTRIG_ATTEMPT" | tee "$TESTRIG_RESULTS/try"; [ $TESTRIG_ATTEMPT = 2 ]"#;
    let api =
        json!({"resources": ["db"], "reports": ["junit.xml"], "agent": {"script": NARROWING}});
    let suite = resource("db", json!({"agent": {"create": "true", "destroy": "true"}}))
        + &test("api", api)
        + &test("after", json!({"dependsOn": ["api"], "agent": {"script": "true"}}))
        + &test("flaky", json!({"retries": 1, "agent": {"script": flaky}}));
    let summary = rig.write("summary.md", "earlier\n");
    let run = rig.run(&suite).args(["--junit", "-", "--html", "run.html"]);
    let run = run.env("GITHUB_STEP_SUMMARY", summary).finish();
    run.assert_code(1);

    assert!(run.stdout.starts_with("<?xml") && run.stdout.ends_with("</testsuites>\n"), "{run}");
    run.assert_stdout_has(r#"<failure message="wrong""#).assert_stdout_has("<flakyFailure");
    let page = rig.read("run.html");
    assert!(page.contains(r"\u003c/script>\u003cb>everything") && !page.contains("<b>everything"));
    let summary = rig.read("summary.md");
    assert!(summary.starts_with("earlier\n## ❌") && summary.contains("`b` `wrong`"), "{summary}");

    let again = rig.testrig(["report", "latest", "--ctrf", "-", "--html", "again.html"]).finish();
    again.assert_code(0).assert_stderr_has("FAILED api");
    assert_eq!(Ctrf::parse(&again.stdout).json, run.ctrf().json);
    assert!(rig.read("again.html") == page);

    let logs = |args: &[&str]| rig.testrig(["logs", "latest"]).args(args).finish().stdout;
    assert_eq!([logs(&["flaky"]), logs(&["flaky", "--attempt", "1"])], ["try 2\n", "try 1\n"]);
    rig.testrig(["results", "latest", "--output", "all"]).finish().assert_code(0);
    assert_eq!(
        [rig.read("all/flaky/try"), rig.read("all/flaky/test-1/try")],
        ["try 2\n", "try 1\n"]
    );
    rig.testrig(["results", "latest", "api", "--output", "one"]).finish().assert_code(0);
    assert_eq!(rig.read("one/junit.xml"), rig.read("all/api/junit.xml"));

    let rerun = rig.testrig(["rerun", "latest"]).with_ctrf().finish();
    let report = rerun.assert_code(0).ctrf();
    report.assert_statuses(&["api", "a", "b", "after"].map(|name| (name, "passed")));
    assert_eq!(report.stdout("api"), ["only: b"]);
    rerun.assert_stderr_has("passed destroy db");
    rig.testrig(["rerun", "latest"]).finish().assert_code(2).assert_stderr_has("nothing to run");
}

on_each_driver!(a_live_run_is_watched_and_followed);
fn a_live_run_is_watched_and_followed(backend: Backend) {
    let rig = Rig::on(backend);
    let slow = "trap 'echo last; exit' TERM; echo first; sleep 600 & wait";
    let suite = script("slow", slow)
        + &test("next", json!({"dependsOn": ["slow"], "agent": {"script": "true"}}));
    let mut run = rig.run(&suite).spawn();
    run.wait_for_stderr("started slow");

    let mut watch = rig.testrig(["status", "latest", "--watch", "--json"]).spawn();
    let mut follow = rig.testrig(["logs", "latest", "slow", "--follow"]).spawn();
    follow.wait_until("the first line", |follow| follow.stdout() == "first\n");
    watch.wait_until("the first state", |watch| watch.stdout().contains("Waiting for slow"));
    rig.testrig(["prune", "--older-than", "1ms"]).finish().assert_stderr_has("Removed 0 runs");
    let early = rig.testrig(["report", "latest"]).with_ctrf().finish();
    early.ctrf().assert_entry("slow", "other", "still going");

    run.signal(testrig_testkit::Signal::INT);
    run.finish().assert_code(130);
    assert_eq!(follow.finish().assert_code(0).stdout, "first\nlast\n");
    let watched = watch.finish();
    let states = watched.assert_code(0).stdout.lines().map(|it| serde_json::from_str(it).unwrap());
    let states: Vec<Value> = states.collect();
    assert_eq!(states[0]["state"], "running");
    assert_eq!(states.last().unwrap()["exitCode"], 130);
}

#[test]
fn pruning_spares_recent_runs_and_those_that_owe_a_destroy() {
    let rig = Rig::local();
    let agent = json!({"create": "touch kept", "destroy": "rm kept"});
    let owing = resource("kept", json!({"destructionPolicy": "onDeletion", "agent": agent}))
        + &needing("t", "kept");
    let owing = rig.run(&owing).finish();
    let id = owing.assert_code(0).ctrf().run_id().to_owned();
    let last_line = owing.stderr.lines().last().unwrap();
    assert!(last_line.starts_with(&format!("Remove with: testrig delete {id}")), "{owing}");
    for _ in 0..2 {
        rig.run(&script("t", "true")).finish().assert_code(0);
    }
    let runs_after = |args: &[&str]| {
        rig.testrig(["prune"]).args(args).finish().assert_code(0);
        rig.testrig(["status", "--json"]).finish().json()["runs"].as_array().unwrap().len()
    };
    assert_eq!(runs_after(&[]), 3);
    assert_eq!(runs_after(&["--older-than", "1ms", "--keep", "1"]), 2);
    assert_eq!(runs_after(&["--older-than", "1ms"]), 1);
    rig.testrig(["delete", &id]).finish().assert_code(0);
    assert!(!rig.path("kept").exists());
    assert_eq!(runs_after(&["--older-than", "1ms"]), 0);
}

#[test]
fn reports_that_cannot_be_written_are_never_green() {
    let rig = Rig::local();
    let suite = script("t", "touch ran; rm -r out; touch out");
    for args in
        [["--junit", "-", "--html", "-"], ["--junit", "a.xml", "--html", "/dev/null/a.html"]]
    {
        rig.run(&suite).args(args).finish().assert_code(2);
        assert!(!rig.path("ran").exists());
    }
    rig.write("out/soon-gone", "");
    let run = rig.run(&suite).args(["--junit", "out/a.xml", "--html", "a.html"]).finish();
    run.assert_code(3).assert_stderr_has("cannot write out/a.xml");
    assert!(rig.path("a.html").exists());
}

#[test]
fn an_empty_report_beside_others_passes_and_a_case_listed_twice_does_not() {
    let rig = Rig::local();
    let handing = |name, second: &str| {
        let script = format!(
            r#"cd "$TESTRIG_RESULTS"; echo '<testsuite><testcase name="a"/></testsuite>' > 1.xml
            echo '<testsuite>{second}</testsuite>' > 2.xml"#
        );
        test(name, json!({"reports": ["*.xml"], "agent": {"script": script}}))
    };
    let suite =
        handing("shards", "") + &handing("twice", r#"<testcase name="a"><failure/></testcase>"#);
    let report =
        rig.run(&suite).args(["--junit", "new/folder/junit.xml"]).finish().assert_code(1).ctrf();
    report.assert_entry("shards", "passed", "").assert_entry("twice", "failed", "a (listed twice");
    assert!(rig.read("new/folder/junit.xml").contains("listed twice"));
}
