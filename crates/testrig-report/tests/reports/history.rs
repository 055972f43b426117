//! A run against earlier ones.

use serde_json::{Value, json};
use testrig_core::outcome::{Action, Case, Status, Verdict};
use testrig_report::history::{Comparison, Past};
use testrig_report::model::{Conclusion, Report};
use testrig_report::{ctrf, junit, markdown, summary};
use testrig_testkit::{Ctrf, outside_data};

use crate::runs::{self, Run, START, written};

/// Each word is a test, or after `/` a case of the test before, and then one letter for its result:
/// as `testrig history` has them, or a digit for a pass that took so many seconds.
pub fn run(number: usize, results: &str) -> Report {
    let mut run = Run::new(Conclusion::Passed, 0);
    for word in results.split_whitespace() {
        let (name, letter) = word.split_at(word.len() - 1);
        let status = match letter {
            "F" => Status::Failed,
            "O" => Status::Other,
            "K" | "s" | "-" => Status::Skipped,
            _ => Status::Passed,
        };
        let (flaky, known_failure) = (letter == "R", letter == "K");
        if let Some(name) = name.strip_prefix('/') {
            let cases = std::sync::Arc::make_mut(&mut run.0.entries.last_mut().unwrap().cases);
            cases.push(Case { flaky, known_failure, ..Case::new(name, status) });
            continue;
        }
        let verdict = Verdict { status, message: String::new() };
        run.step(name, Action::Test, [0, 0, letter.parse().unwrap_or(1)], verdict);
        let entry = run.entry(name, 1);
        (entry.flaky, entry.known_failure, entry.left_out) = (flaky, known_failure, letter == "-");
        entry.cases_under = name.split("-shard-").next().unwrap().into();
        entry.family = entry.cases_under.split('@').next().unwrap().into();
        entry.node = name.split_once('@').map(|(_, node)| node.into()).into();
    }
    Report { run_id: format!("r{number}"), start: START - 100 + number as u64, ..run.0 }
}

pub fn compared(mut reports: Vec<Report>) -> Report {
    let (mut now, mut past) = (reports.pop().unwrap(), Past::default());
    for report in &reports {
        let file = written(|out| ctrf::write(report, out));
        let run = past.read_ctrf(file.as_bytes(), "file", 0).unwrap();
        past.add(run);
    }
    now.compare_with(past);
    now
}

fn series(text: &str) -> Vec<Report> {
    text.split('|').enumerate().map(|(number, results)| run(number, results)).collect()
}

fn outline(comparison: &Comparison) -> String {
    let all = comparison.findings().flat_map(|(_, all)| all);
    let lines = all.map(|it| format!("{} {} {}", it.change.word(), it.subject.name, it.note));
    Vec::from_iter(lines.map(|line| line.trim().to_owned())).join("; ")
}

fn changes(reports: Vec<Report>) -> String {
    outline(&compared(reports).comparison.unwrap())
}

#[test]
fn each_kind_of_change_is_found_and_nothing_else() {
    for (runs, expected) in [
        ("a. /x. b. | a. /x. b.", ""),
        ("a. bs | aF bO cF", "new failure a; new failure b; new failure c"),
        ("a. bF | aF bF | aO bF", "still failing a since r1; still failing b since r0 or before"),
        ("aF bK | a. b. c. /x.", "fixed a; fixed b; new c"),
        ("a. /x. | a. /x. /y.", "new y"),
        // A known failure that has grown.
        (
            "aK /xK /y. | aF /xF /yF",
            "new failure a; new failure y; still failing x since r0 or before",
        ),
        (
            "a. /x. /y. /zF b. c. | a. /ys bs",
            "missing b skipped; missing c absent; missing x absent; missing y skipped; missing z absent",
        ),
        ("a. /x. b. | b.", "missing a absent"),
        ("a. b. | a. | a.", ""),
        ("a. /x. b. /y. cs | a- bK", ""),
        ("aF /(suite)F | a. /x.", "fixed a"),
        // A Test that did not get to its end stands for its cases, and is no baseline for them.
        ("a. /x. /y. | aO /x.", "new failure a"),
        (
            "a. /x. /y. | aO /x. | a. /x.",
            "missing y absent, against r0; flaky a changed its result 2 times in 3 runs; fixed a",
        ),
        ("aF /xF /y. | aF | a. /x.", "missing y absent, against r0; fixed a; fixed x against r0"),
        ("a. /x. /y. | as | a. /x.", "missing y absent, against r0"),
        ("aF /xF /y. | aF /xF | a. /x.", "fixed a; fixed x"),
        // Each test has its own baseline.
        ("a. /x. b. | a- b. | a. b.", "missing x absent, against r0"),
        ("aF b. | a- b. | aF b.", "still failing a since r0 or before"),
        ("a-shard-1. /x. a-shard-2. /y. | a-shard-1. /y. /x.", ""),
        ("a-shard-1. /x. a-shard-2. /y. | a-shard-1. /x. a-shard-2-", ""),
        ("a-shard-1. /x. a-shard-2. /y. | a-shard-1. /x.", "missing y absent"),
        ("a@x. /c. b@x. | a@y. /c.", "missing b@x absent; new a@y"),
        // Cases of one name.
        (
            "aF /xF /x. | aF /x. /xF",
            "still failing a since r0 or before; still failing x since r0 or before",
        ),
        ("a. /x. /x. | a. /x.", "missing x absent"),
        ("aR | a. | a.", "flaky a passed on a retry 1 time in 3 runs"),
        ("a. | aF | as | a. | a.", "flaky a changed its result 2 times in 4 runs"),
        ("a2 | a2 | a2 | a2 | a2 | a4", "slower a 4.0s, usually 2.0s"),
        ("a2 | a2 | a2 | a2 | a9", ""),
        ("a2 | a2 | a2 | a2 | a2 | a3", ""),
        ("a1 | a2 | a3 | a4 | a5 | a7", ""),
    ] {
        assert_eq!(changes(series(runs)), expected, "{runs}");
    }
}

#[test]
fn a_rerun_and_a_phase_leave_the_rest_out() {
    let mut runs = series("a. bF | b. | aF b.");
    runs[1].rerun_of = Some("r0".into());
    assert_eq!(changes(runs[..2].into()), "fixed b");
    assert_eq!(changes(runs), "new failure a against r0");

    let earlier = Report { run_id: "r0".into(), ..runs::validation() };
    let mut later = runs::validation();
    later.entries.drain(..2);
    assert!(
        changes(vec![earlier.clone(), later.clone()]).starts_with("missing K8s.server.version")
    );
    later.phases_left_out.push("readiness".into());
    assert_eq!(changes(vec![earlier, later]), "");
}

#[test]
fn a_report_and_both_its_files_are_the_same_run() {
    let mut measured = runs::release();
    measured.entries[0].measures.insert("rate".into(), 1.5);
    for report in [runs::mixed(), runs::validation(), measured, runs::saying(runs::AWKWARD, 2)] {
        let expected = Past::default().read_report(&report);
        for file in [
            written(|out| ctrf::write(&report, out)),
            written(|out| ctrf::write_results(&report, out)),
        ] {
            assert_eq!(Past::default().read_ctrf(file.as_bytes(), "file", 0).unwrap(), expected);
        }
    }
}

#[test]
fn new_failures_come_first_in_every_report() {
    let mut runs = series("stuckF oldF /wF /x. young. gone. | stuckF oldF /wF /xF youngO");
    runs[1].params.insert("tag".into(), "v2".into());
    let report = compared(runs);
    let is_in_order =
        |text: &str, parts: [&str; 3]| parts.map(|it| text.find(it).unwrap()).is_sorted();

    let shown = written(|out| summary::write(&report, out));
    assert!(is_in_order(&shown, ["failed x", "OTHER young", "FAILED stuck"]), "{shown}");
    let section = "UTC (tag: none → v2):\n  2 new failures\n    young\n    old › x\n  1 missing\n    gone: absent\n";
    assert!(shown.contains("Against r0 of 2023-11-14") && shown.contains(section), "{shown}");
    let page = written(|out| markdown::write(&report, out));
    assert!(is_in_order(&page, ["**2 new failures**", "**1 missing**", "###"]), "{page}");
    let xml = written(|out| junit::write(&report, out));
    assert!(
        is_in_order(
            &xml,
            [r#""testrig.missing" value="gone""#, r#"name="young""#, r#"name="stuck""#]
        ),
        "{xml}"
    );

    let file = Ctrf::parse(&written(|out| ctrf::write(&report, out)));
    let names = Vec::from_iter(file.entries().iter().map(|it| it["name"].as_str().unwrap()));
    assert_eq!(names, ["old", "x", "w", "young", "stuck"]);
    let insights = &file.entry("x")["insights"];
    assert_eq!(insights["passRate"], json!({"current": 0.5, "baseline": 1, "change": -0.5}));
    assert_eq!(insights["extra"]["testrigChanges"][0]["change"], "newFailure");
    assert_eq!(file.json["insights"]["runsAnalyzed"], 2);
    assert_eq!(file.json["insights"]["extra"]["testrigMissing"][0]["name"], "gone");
    let first = Ctrf::parse(&written(|out| ctrf::write(&run(0, "old. /x."), out)));
    assert_eq!(file.json["baseline"]["reportId"], first.json["reportId"]);
    assert_eq!(file.entry("x")["testId"], first.entry("x")["testId"]);
}

fn between(files: [&[u8]; 2]) -> String {
    let mut past = Past::default();
    let [then, now] = files.map(|file| past.read_ctrf(file, "file", 0).unwrap());
    past.add(then);
    outline(&Comparison::new(past, now).unwrap())
}

#[test]
fn other_tools_may_repeat_names_and_omit_fields() {
    let test =
        |browser: &str, status: &str| json!({"name": "a", "browser": browser, "status": status});
    let named = |name: &str| json!({"name": name, "testId": "7", "status": "passed", "suite": "s"});
    for (then, now, expected) in [
        (
            json!([test("x", "failed"), test("y", "passed")]),
            json!([test("y", "failed"), test("x", "passed")]),
            "new failure a; fixed a",
        ),
        (json!([named("before")]), json!([named("after")]), ""),
        (
            json!([named("a")]),
            json!([{"name": "a", "suite": ["s"], "status": "timedOut", "duration": null}]),
            "new failure a",
        ),
    ] {
        let file = |tests: &Value| {
            format!("\u{feff}{:#}", json!({"results": {"tests": tests}})).replace('\n', "\r\n")
        };
        assert_eq!(between([file(&then).as_bytes(), file(&now).as_bytes()]), expected, "{now}");
    }
    for bad in ["", "[]", "{}", "<testsuite/>", r#"{"results": {"tests": [{"name": "a""#] {
        assert!(Past::default().read_ctrf(bad.as_bytes(), "file", 0).is_err(), "{bad}");
    }
}

#[test]
#[ignore = "needs outside-data"]
fn the_examples_of_the_specification_are_compared() {
    let read = |name: &str| std::fs::read(outside_data(&format!("ctrf/{name}.json"))).unwrap();
    let (large, small) = (read("comprehensive"), read("with-retries"));
    assert!(between([&large, &large]).starts_with("still failing admin dashboard loads"));
    let changes = between([&small, &large]);
    assert!(changes.starts_with("new failure admin dashboard loads; missing"), "{changes}");
}

/// Two shards that took these seconds, with these files.
fn split(number: usize, shards: [(u32, &str); 2]) -> Report {
    let mut report = run(number, &format!("t-shard-1{} t-shard-2{}", shards[0].0, shards[1].0));
    for (entry, (_, files)) in report.entries.iter_mut().zip(shards) {
        entry.shard_files = files.split(' ').map(String::from).collect();
    }
    report
}

fn file_times(reports: &[Report], files: &str) -> Vec<u64> {
    let (mut direct, mut stored) = (Past::default(), Past::default());
    for report in reports {
        let file = written(|out| ctrf::write_results(report, out));
        let (a, b) = (direct.read_report(report), stored.read_ctrf(file.as_bytes(), "file", 0));
        direct.add(a);
        stored.add(b.unwrap());
    }
    let past = stored.of_split_files();
    assert_eq!(past, direct.of_split_files());
    files.split(' ').map(|file| past["t"][file].ms.round() as u64).collect()
}

#[test]
fn a_file_takes_the_time_of_the_cases_that_name_it() {
    let files = "tests/a/test_x.py tests/b/test_x.py src/java/com/FooTest.java web/ui.test.js";
    let mut report = split(0, [(9, files), (1, "idle.py")]);
    let case = |class: &str, file: &str, duration_ms| Case {
        suite: ["pytest".into(), class.into()].into(),
        file: file.into(),
        duration_ms,
        ..Case::new(format!("c{duration_ms}"), Status::Passed)
    };
    report.entries[0].cases = std::sync::Arc::new(vec![
        case("tests.a.test_x.TestLogin", "", 3000),
        case("b.test_x", "", 2000),
        case("com.FooTest$Inner", "", 1000),
        case("Menu", "/build/web/ui.test.js", 500),
        case("tests.a.test_x", "", 100),
        // It could be in either, so it counts for all, as the start of the tool does.
        case("test_x", "", 400),
    ]);
    assert_eq!(file_times(&[report], files), [3700, 2600, 1600, 1100]);
}

#[test]
fn without_cases_files_show_their_times_in_other_company() {
    let runs = [split(0, [(8, "a c"), (2, "b d")]), split(1, [(8, "a b"), (2, "c d")])];
    assert_eq!(file_times(&runs[..1], "a b c d"), [4000, 1000, 4000, 1000]);
    assert_eq!(file_times(&runs, "a b c d"), [6400, 1600, 1600, 400]);
}

#[test]
fn a_shard_with_other_files_is_not_slower() {
    let after = |last| {
        let before = (0..6).map(|number| split(number, [(9, "a b"), (1, "c")]));
        changes(before.chain([split(6, last)]).collect())
    };
    assert_eq!(after([(5, "a"), (5, "b c")]), "");
    assert!(after([(9, "a b"), (5, "c")]).starts_with("slower t-shard-2"));
}
