//! What a test's cases, outputs and marks make of its verdict.

use serde_json::{Value, json};
use testrig_testkit::settings::code_blocks;
use testrig_testkit::{Backend, Rig, on_each_driver, outside_data};

use crate::engine::{resource, test};

const FAILS_B: &str =
    r#"<testcase name="a"/><testcase name="b"><failure message="no"/></testcase>"#;

/// A Test that hands back each of `attempts` in turn, as the inside of a suite.
fn handing(name: &str, attempts: &[&str], mut spec: Value) -> String {
    let script = r#"shift $((TESTRIG_ATTEMPT - 1)); cat "${TESTRIG_FAILED_JSON:-/dev/null}"
        echo "<testsuite name='s'>$1</testsuite>" > "$TESTRIG_RESULTS/r.xml""#;
    spec["agent"] = json!({"script": script, "args": attempts});
    (spec["reports"], spec["retries"]) = (json!(["r.xml"]), json!(attempts.len() - 1));
    test(name, spec)
}

fn measuring(name: &str, expect: Value) -> String {
    let script = r#"echo rate=380 >> "$TESTRIG_OUTPUTS""#;
    test(name, json!({"expect": expect, "agent": {"script": script}}))
}

on_each_driver!(marks_outputs_and_failed_cases_reach_the_reports);
fn marks_outputs_and_failed_cases_reach_the_reports(backend: Backend) {
    let rig = Rig::on(backend);
    let first =
        r#"<testcase classname="k" name="c" file="k.py"><failure message="once"/></testcase>"#;
    let suite = [
        handing("known", &[FAILS_B], json!({"knownFailure": {"reason": "bug 7", "cases": ["b"]}})),
        handing("retried", &[first, r#"<testcase classname="k" name="c"/>"#], json!({})),
        measuring("slow", json!({"rate": ">= 400"})),
    ];
    let run = rig.run(&suite.concat()).finish();
    let report = run.assert_code(1).assert_stderr_has("KNOWN FAILURE known").ctrf();
    report.assert_entry("slow", "failed", "Expected rate >= 400, but it is 380");
    report.assert_entry("known", "skipped", "bug 7").assert_entry("c", "passed", "");
    assert_eq!(report.entry("b")["rawStatus"], "known failure");

    let given: Value = serde_json::from_str(report.stdout("retried")[0]).unwrap();
    assert_eq!(given, json!([{"suite": ["s"], "class": "k", "name": "c", "file": "k.py"}]));
    let earlier = &report.entry("retried")["retryAttempts"][0]["extra"]["testrigFailedCases"];
    assert_eq!(earlier[0]["message"], "once");
    let status = rig.testrig(["status", "latest", "--json"]).finish().json();
    let outputs =
        [&status["objects"][2]["outputs"], &report.entry("slow")["extra"]["testrigOutputs"]];
    assert_eq!(outputs, [&json!({"rate": "380"}); 2]);
}

#[test]
fn each_criterion_has_its_limits() {
    let rig = Rig::local();
    let (skipped, renamed) = ("<testcase name='s'><skipped/></testcase>", "<testcase name='z'/>");
    let known = |mark: Value| json!({"knownFailure": mark});
    let hangs = json!({"script": "sleep 600", "timeout": "10ms"});
    let crashes = format!(
        r#"echo '<testsuite>{FAILS_B}</testsuite>' > "$TESTRIG_RESULTS/r.xml"; no-such-tool"#
    );
    let reporting = |name, then: &str, retries| {
        let script = format!(
            r#"cd "$TESTRIG_RESULTS"; echo "<testsuite>{renamed}</testsuite>" > r.xml; {then}"#
        );
        test(name, json!({"reports": ["*.xml"], "retries": retries, "agent": {"script": script}}))
    };
    let linking = |name, glob: &str, link: &str| {
        let script = format!(
            r#"cd "$TESTRIG_RESULTS"; mkdir a; echo "<testsuite>{renamed}</testsuite>" > a/r.xml; ln -s {link}"#
        );
        test(name, json!({"reports": [glob], "agent": {"script": script}}))
    };
    let killed = format!(
        r#"echo "told: ${{TESTRIG_FAILED:+yes}}"; echo '<testsuite>{FAILS_B}</testsuite>' > r.xml; exit 137"#
    );
    let (hook, mended) = (format!("{renamed}<error message='not up'/>"), "<testcase name='b'/>");
    let secretive = "testrig output --sensitive token hunter2-$TESTRIG_NAME";
    let suite = [
        handing("carried", &[FAILS_B, renamed], json!({})),
        handing("all", &[FAILS_B, renamed], json!({"retryCases": "all"})),
        handing("set-up", &["<error message='not up'/>", renamed], json!({})),
        handing("few", &[skipped], json!({"minCases": 1})),
        handing("fewer", &[&hook, mended], json!({"minCases": 2})),
        handing("narrowed", &[FAILS_B, mended], json!({"minCases": 2})),
        reporting("killed", &killed, 1),
        reporting("linked", "ln -s /dev/null far.xml", 0),
        reporting("aliased", "ln -s r.xml latest.xml", 0),
        linking("far-folder", "*/r.xml", "/usr b"),
        linking("far-and-deep", "**/*.xml", "/usr a/b"),
        linking("far-elsewhere", "a/*.xml", "/usr b"),
        linking("aliased-folder", "*/r.xml", "a latest"),
        handing("idle", &[skipped], json!({})),
        handing("unnamed", &[FAILS_B], known(json!({"reason": "r", "cases": ["a"]}))),
        handing("expired", &[FAILS_B], known(json!({"reason": "r", "until": "2020-01-01"}))),
        handing("mended", &[renamed], known(json!({"reason": "r"}))),
        test("hangs", json!({"knownFailure": {"reason": "r"}, "agent": hangs})),
        test(
            "lost",
            json!({"knownFailure": {"reason": "r"}, "agent": {"script": "true", "workingDir": "gone"}}),
        ),
        test(
            "crashes",
            json!({"knownFailure": {"reason": "r", "cases": ["b"]}, "reports": ["r.xml"], "agent": {"script": crashes}}),
        ),
        measuring("unmeasured", json!({"latency": "< 5"})),
        test("secretive", json!({"expect": {"token": "x"}, "agent": {"script": secretive}})),
    ];
    let run = rig.run(&suite.concat()).finish();
    let report = run.assert_code(1).ctrf();
    for (name, status, message) in [
        ("carried", "failed", "b (not run again)"),
        ("carried", "failed", "retryCases"),
        ("all", "passed", ""),
        ("set-up", "passed", ""),
        ("few", "failed", "0 cases ran, but `minCases` is 1"),
        ("fewer", "failed", "1 case ran, but `minCases` is 2"),
        ("narrowed", "passed", ""),
        ("linked", "other", "The report far.xml is no plain file"),
        ("aliased", "passed", ""),
        ("far-folder", "other", "The linked folder b may hold a report"),
        ("far-and-deep", "other", "The linked folder a/b may hold a report"),
        ("far-elsewhere", "passed", ""),
        ("aliased-folder", "passed", ""),
        ("idle", "passed", ""),
        ("unnamed", "failed", "it does not name `b`"),
        ("expired", "failed", "it ended on 2020-01-01"),
        ("hangs", "other", "timeout"),
        ("lost", "failed", "its program never started"),
        ("crashes", "failed", "no case explains exit code 127"),
        ("unmeasured", "other", "no such output"),
        ("secretive", "failed", "but it is ***"),
    ] {
        report.assert_entry(name, status, message);
    }
    assert_eq!(report.stdout("all"), [""; 0], "it is not told what failed");
    assert_eq!(report.stdout("killed"), ["told: "], "its report may lack cases");
    assert!(!format!("{run}{}", report.json).contains("hunter2"));
    run.assert_stderr_has("NOTE idle: All its cases were skipped");
    run.assert_stderr_has("NOTE mended: It passed, so its `knownFailure` can go");
}

#[test]
fn a_service_that_ends_is_no_known_failure_and_its_output_is_shown() {
    let rig = Rig::local();
    let server = "echo $$ > pid; echo out of sockets >&2; exec sleep 600";
    let client = r#"kill "$(cat pid)"; while kill -0 "$(cat pid)"; do sleep 0.05; done; false"#;
    let mark = json!({"reason": "r"});
    let suite =
        resource("web", json!({"service": {"ready": "test -s pid"}, "agent": {"script": server}}))
            + &test(
                "t",
                json!({"resources": ["web"], "knownFailure": mark, "agent": {"script": client}}),
            );
    let run = rig.run(&suite).arg("--quiet").finish();
    run.assert_code(3).ctrf().assert_entry("t", "other", "The service web ended early");
    run.assert_stderr_has("Output of the service web\n    End of stderr:\n    │ out of sockets");
}

#[test]
fn a_bad_criterion_starts_nothing() {
    let rig = Rig::local();
    let suite = measuring("a", json!({"rate": ">= fast"}))
        + &handing("b", &[""], json!({"knownFailure": {"reason": " ", "until": "soon"}}))
        + &handing("e", &[""], json!({"knownFailure": {"reason": "r", "cases": null}}))
        + &test("d", json!({"minCases": 1, "agent": {"script": "true"}}))
        + &handing("c", &[""], json!({"knownFailure": {"reason": "r", "case": ["x"]}}));
    let run = rig.run(&suite).finish();
    run.assert_code(2).assert_stderr_has("is no expression").assert_stderr_has("`reason` is empty");
    run.assert_stderr_has("is not a date").assert_stderr_has("`cases`");
    run.assert_stderr_has("`minCases` has nothing to count").assert_stderr_has("`cases` is empty");
}

#[test]
#[ignore = "needs outside-data"]
fn suites_from_the_field_pass() {
    let rig = Rig::local();
    let run = rig.run_path(outside_data("field/setup-retry.yaml"));
    let report = run.arg(outside_data("field/empty-shard.yaml")).finish().assert_code(0).ctrf();
    let names = ["setup-retry", "reads", "empty-shard", "a"];
    report.assert_statuses(&names.map(|name| (name, "passed")));
    assert_eq!(report.entry("setup-retry")["flaky"], true);
}

#[test]
#[ignore = "needs pytest"]
fn pytest_runs_again_only_what_failed_and_reports_when_stopped() {
    let rig = Rig::local();
    let page = "docs/cases.md";
    rig.write("conftest.py", &code_blocks(page, "python")[0]);
    let fails_once = "import os\nclass TestDb:\n  def test_same(self): assert os.environ['TESTRIG_ATTEMPT'] == '2'";
    rig.write("tests/test_a.py", fails_once);
    rig.write("tests/test_b.py", "def test_same(): pass");
    let hangs = "import time\ndef test_fails(): assert 0\n\
        def test_hangs(): open('hanging', 'w'); time.sleep(600)";
    rig.write("test_hangs.py", hangs);
    let script = r#"pytest test_hangs.py --junitxml "$TESTRIG_RESULTS/junit.xml""#;
    let agent = json!({"script": script, "stopSignal": "INT"});
    let hanging = json!({"dependsOn": ["api"], "reports": ["junit.xml"], "agent": agent});
    let mut run =
        rig.run(&(code_blocks(page, "yaml")[0].clone() + &test("hangs", hanging))).spawn();
    run.wait_until("the hang", |_| rig.path("hanging").exists());
    run.signal(testrig_testkit::Signal::INT);
    let report = run.finish().assert_code(130).ctrf();

    assert!(report.stdout("api").last().unwrap().contains("1 passed"), "{}", report.json);
    let same = report.entries().iter().filter(|it| it["name"] == "test_same");
    assert_eq!(Vec::from_iter(same.map(|it| it["flaky"] == true)), [false, true]);
    report.assert_entry("hangs", "other", "").assert_entry("test_fails", "failed", "assert 0");
}

#[test]
fn the_cases_of_a_test_that_timed_out_are_shown() {
    let rig = Rig::local();
    let script =
        format!(r#"echo '<testsuite>{FAILS_B}</testsuite>' > "$TESTRIG_RESULTS/r.xml"; sleep 600"#);
    let agent = json!({"script": script, "timeout": "4s"});
    let run = rig.run(&test("t", json!({"reports": ["r.xml"], "agent": agent}))).finish();
    run.assert_code(3)
        .assert_stderr_has("failed b: no")
        .ctrf()
        .assert_entry("t", "other", "timeout");
}
