//! Runs against earlier ones: from the state folder and from files, `diff` and `history`.

use serde_json::{Value, json};
use testrig_testkit::{Backend, Cli, Finished, Rig, on_each_driver};

use crate::engine::{manifest, script, test};

/// A Test that hands back these cases. One whose name starts with `!` fails.
fn with_cases(cases: &[&str]) -> String {
    let case = |name: &&str| match name.strip_prefix('!') {
        Some(name) => format!(r#"<testcase name="{name}"><failure/></testcase>"#),
        None => format!(r#"<testcase name="{name}"/>"#),
    };
    let cases = String::from_iter(cases.iter().map(case));
    let script = format!(
        r#"echo '<testsuite>{cases}</testsuite>' > "$TESTRIG_RESULTS/r.xml"
        echo '{{"results": {{"tests": []}}}}' > "$TESTRIG_RESULTS/own.json"; echo rate=7 > "$TESTRIG_OUTPUTS""#
    );
    test(
        "api",
        json!({"reports": ["r.xml"], "expect": {"rate": "> 1"}, "agent": {"script": script}}),
    )
}

/// Always from the same path, which makes it the same suite.
fn run<'a>(rig: &'a Rig, suite: &str) -> Cli<'a> {
    rig.run_path(rig.write("suite.yaml", suite))
}

fn changes(run: &Finished) -> Value {
    run.ctrf().json["insights"]["extra"]["testrigChanges"].clone()
}

on_each_driver!(a_suite_that_shrinks_is_not_green_when_asked);
fn a_suite_that_shrinks_is_not_green_when_asked(backend: Backend) {
    let rig = Rig::on(backend);
    let first = run(&rig, &with_cases(&["a", "b"])).finish().assert_code(0).ctrf();
    assert_eq!(first.entry("api")["extra"]["testrigMeasures"], json!({"rate": 7.0}));
    let second = run(&rig, &with_cases(&["a"])).arg("--fail-on-missing").finish();
    second.assert_code(1).assert_stderr_has("1 missing\n    api › b: absent");
    assert_eq!(second.ctrf().json["baseline"]["source"], first.run_id());
    second.ctrf().assert_statuses(&[("api", "passed"), ("a", "passed")]);
}

#[test]
fn the_state_folder_is_the_history_of_each_suite() {
    let rig = Rig::local();
    let suite = |cases| with_cases(cases) + &script("lint", "true");
    let first = run(&rig, &suite(&["a", "b"])).finish().ctrf().run_id().to_owned();
    rig.write("other/suite.yaml", script("unrelated", "true"));
    let other = rig.run_path("other").finish();
    assert!(!other.assert_code(0).stderr.contains("Against"), "{other}");
    let only = run(&rig, &suite(&[])).args(["--only", "lint", "--fail-on-missing"]).finish();
    only.assert_code(0).assert_stderr_has("nothing has changed");

    // As a run of an earlier release is.
    std::fs::remove_file(rig.state_dir().join(format!("runs/{first}/results.json"))).unwrap();
    let broken = run(&rig, &suite(&["a", "!b"])).finish();
    assert_eq!(changes(broken.assert_code(1)), json!({"newFailure": 2}));
    broken.assert_stderr_has(&format!("new failure: against {first}"));
    let rerun = rig.testrig(["rerun", "latest", "--fail-on-missing"]).with_ctrf().finish();
    assert_eq!(changes(&rerun), json!({"stillFailing": 2}));
    let report = |args: &[&str]| rig.testrig(["report", "latest"]).args(args).with_ctrf().finish();
    assert_eq!(changes(&report(&["--baseline", &first])), json!({"newFailure": 2}));
    assert_eq!(changes(&report(&["--no-history"])), Value::Null);

    let diff = rig.testrig(["diff", &first, broken.ctrf().run_id(), "--json"]).finish();
    assert_eq!(diff.assert_code(1).json()["newFailures"][1]["name"], "b");
    rig.testrig(["diff", "latest", &first]).finish().assert_code(0).assert_stdout_has("2 fixed");

    let listed = |args: &[&str]| {
        let tests = rig.testrig(["history", "--json"]).args(args).finish().json()["tests"].take();
        Vec::from_iter(
            tests.as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap().to_owned()),
        )
    };
    assert_eq!(listed(&[]), ["api", "b", "lint"]);
    assert_eq!(listed(&["api"]), ["api", "b", "a"]);
    assert_eq!(listed(&["unrelated"]), ["unrelated"]);
    rig.testrig(["history"]).finish().assert_stdout_has("33% (1/3)").assert_stdout_has(".-FF");
    rig.testrig(["history", "nope"]).finish().assert_code(2);
}

#[test]
fn files_that_a_job_has_kept_are_history_and_a_damaged_one_costs_a_warning() {
    let rig = Rig::local();
    let job = |number: u32, cases: &[&str]| {
        let next = run(&rig, &with_cases(cases)).args(["--output", &format!("kept/jobs/{number}")]);
        next.env("TESTRIG_STATE_DIR", rig.path(format!("state-{number}")))
            .env("TESTRIG_HISTORY", "kept")
            .finish()
    };
    job(1, &["a", "b"]).assert_code(0).assert_stderr_has("history goes without kept");
    let whole = rig.read("kept/jobs/1/ctrf.json");
    rig.write("kept/copy.json", &whole);
    rig.write("kept/cut.json", &whole[..whole.len() / 2]);
    let second = job(2, &["a"]);
    second.assert_code(0).assert_stderr_has("cut.json: the report is cut short");
    assert_eq!(second.ctrf().json["insights"]["runsAnalyzed"], 2);
    assert_eq!(changes(&second), json!({"missing": 1}));

    let diff = || rig.testrig(["diff", "kept/copy.json", "kept/jobs/2"]);
    diff().finish().assert_code(0).assert_stdout_has("api › b: absent");
    diff().arg("--fail-on-missing").finish().assert_code(1);
    rig.testrig(["diff", "kept/copy.json", "kept/cut.json"]).finish().assert_code(2);
    let refused =
        run(&rig, &script("t", "touch ran")).args(["--baseline", "kept/cut.json"]).finish();
    assert!(refused.assert_code(2).stderr.contains("cut.json") && !rig.path("ran").exists());
}

#[test]
fn neither_partial_runs_nor_another_spelling_hide_a_missing_case() {
    let rig = Rig::local();
    let suite = |cases| with_cases(cases) + &script("lint", "true");
    rig.write("suite.yaml", suite(&["a", "b"]));
    rig.write("other.yaml", with_cases(&["a"]));
    for name in ["suite", "other"] {
        let (file, report) = (format!("{name}.yaml"), format!("kept/{name}.json"));
        rig.testrig(["run", &file, "--ctrf", &report]).finish().assert_code(0);
    }
    for _ in 0..20 {
        rig.testrig(["run", "suite.yaml", "--only", "lint"]).finish().assert_code(0);
    }
    rig.write("suite.yaml", suite(&["a"]));
    for source in [&[][..], &["--history", "kept"]] {
        let next = rig.testrig(["run", "./suite.yaml", "--fail-on-missing"]).args(source).finish();
        next.assert_code(1).assert_stderr_has("api › b: absent");
    }
    let moved = run(&rig, &suite(&["a"])).args(["--history", "kept"]).finish();
    moved.assert_stderr_has("history has runs of 2 suites and none of");
}

#[test]
fn a_named_suite_keeps_its_history_wherever_it_lies_and_however_it_is_cut() {
    let rig = Rig::local();
    let suite = |shards: u32| {
        let script = r#"for n in 0 1 2; do
                [ $((n % TESTRIG_SHARD_COUNT)) != "$TESTRIG_SHARD_INDEX" ] || echo "<testcase name='c$n'/>"
            done | sed '1s/^/<testsuite>/; $s|$|</testsuite>|' > "$TESTRIG_RESULTS/r.xml"
            [ "$1" != arm64-v2 ]"#;
        let agent = json!({"script": script, "args": ["${matrix.arch}-${params.tag}"]});
        let matrix = json!({"arch": ["amd64", "arm64"]});
        manifest("Suite", "release", json!({"params": {"tag": {"default": "v1"}}}))
            + &test(
                "api",
                json!({"matrix": matrix, "shards": shards, "reports": ["r.xml"], "agent": agent}),
            )
    };
    rig.write("before.yaml", suite(3));
    rig.run_path("before.yaml").finish().assert_code(0);
    let narrowed =
        run(&rig, &suite(3)).args(["--matrix", "arch=amd64", "--fail-on-missing"]).finish();
    narrowed.assert_code(0).assert_stderr_has("nothing has changed");

    let next = run(&rig, &suite(2)).args(["--param", "tag=v2"]).finish();
    assert_eq!(changes(next.assert_code(1)), json!({"newFailure": 2}));
    next.assert_stderr_has("(tag: v1 → v2)")
        .assert_stderr_has("arch=amd64  arch=arm64\n  passed      failed");
    let report = next.ctrf();
    assert_eq!(report.entry("api-arm64-shard-1")["parameters"], json!({"arch": "arm64"}));
    assert_eq!(report.json["results"]["extra"]["testrigParams"], json!({"tag": "v2"}));
}

#[test]
fn split_files_are_dealt_by_their_durations_and_a_rerun_keeps_its_shares() {
    let rig = Rig::local();
    for (file, seconds) in [("a", "900"), ("b", "100"), ("c", "100"), ("d", "100")] {
        rig.write(format!("t/{file}.py"), seconds);
    }
    let script = r#"echo "$@"; for file; do
            echo "<testcase name='x' file='$file' classname='$file' time='$(cat "$file")'/>"
        done | sed '1s/^/<testsuite>/; $s|$|</testsuite>|' > "$TESTRIG_RESULTS/r.xml"
        test "$FAIL" = no"#;
    let agent = json!({"script": script, "env": {"FAIL": "${params.fail}"}});
    let shards = json!({"count": 2, "split": ["t/*.py"]});
    let suite = manifest("Suite", "s", json!({"params": {"fail": {"default": "no"}}}))
        + &test("api", json!({"shards": shards, "reports": ["r.xml"], "agent": agent}));
    let first = run(&rig, &suite).finish().assert_code(0).ctrf();
    assert_eq!(first.stdout("api-shard-1"), ["t/a.py t/c.py"]);

    // The shards took no time to speak of, so the past gets that of their cases.
    let mut past = first.json.clone();
    let tests = past["results"]["tests"].as_array_mut().unwrap();
    for (name, ms) in [("api-shard-1", 1_000_000), ("api-shard-2", 200_000)] {
        tests.iter_mut().find(|it| it["name"] == name).unwrap()["duration"] = ms.into();
    }
    rig.write("past.json", past.to_string());
    let planned = |flags: &[&str]| {
        let plan = rig.testrig(["plan", "suite.yaml", "--format", "json"]).args(flags).finish();
        plan.json()["objects"][1]["instance"]["shard"]["files"].take()
    };
    assert_eq!(planned(&["--no-history"]), json!(["t/b.py", "t/d.py"]));
    assert_eq!(planned(&["--history", "past.json"]), json!(["t/b.py", "t/c.py", "t/d.py"]));

    let dealt = |cli: Cli| {
        let run = cli.args(["--history", "past.json", "--fail-on-missing"]).finish();
        assert_eq!(run.ctrf().stdout("api-shard-2"), ["t/b.py t/c.py t/d.py"]);
        run
    };
    dealt(run(&rig, &suite)).assert_code(0).assert_stderr_has("nothing has changed");
    dealt(run(&rig, &suite).args(["--param", "fail=yes"])).assert_code(1);
    dealt(rig.testrig(["rerun", "latest"]).with_ctrf()).assert_code(1);
    dealt(rig.testrig(["rerun", "latest", "--param", "fail=no"]).with_ctrf()).assert_code(0);
}
