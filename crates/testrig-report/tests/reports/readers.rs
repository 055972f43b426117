use std::fs;
use std::process::Command;

use testrig_core::outcome::Status::{Failed, Other, Passed, Skipped};
use testrig_core::outcome::{Case, Status};
use testrig_report::read::{ReadError, cases};
use testrig_testkit::outside_data;

const NEXTEST: &str = include_str!("samples/nextest.xml");
const CTRF: &str = r#"{"results": {"tests": [{"name": "a", "status": "failed", "duration": 1}]}}"#;

fn read(text: &str) -> Vec<Case> {
    cases(text.as_bytes()).unwrap()
}

fn statuses(text: &str) -> Vec<Status> {
    read(text).iter().map(|case| case.status).collect()
}

fn named<'a>(cases: &'a [Case], name: &str) -> &'a Case {
    cases.iter().find(|case| case.name == name).unwrap()
}

#[test]
fn junit_cases_have_their_suites_times_and_reasons() {
    let found = read(
        r#"<testsuites name="tool"><testsuite name="outer"><testsuite name="inner">
          <testcase name="a &amp; b" classname="Class" time="1,234.5">
            <system-out>noise</system-out>
            <failure>x &lt; y&#10;<![CDATA[at <main>]]> & &own;</failure>
          </testcase>
        </testsuite>
        <testcase name="c" classname="outer" time="0,25"><skipped message="later"/></testcase>
        </testsuite></testsuites>"#,
    );
    let [failed, skipped] = &found[..] else { panic!("{found:?}") };
    assert_eq!((&*failed.name, failed.status, failed.duration_ms), ("a & b", Failed, 1_234_500));
    assert_eq!(*failed.suite, ["outer", "inner", "Class"]);
    assert_eq!((&*failed.message, &*failed.trace), ("x < y", "x < y\nat <main> & &own;"));
    assert_eq!((skipped.status, &*skipped.message, skipped.duration_ms), (Skipped, "later", 250));
    assert_eq!(*skipped.suite, ["outer"]);
}

#[test]
fn the_worst_that_a_junit_case_says_decides() {
    for (rest, expected) in [
        ("/>", Passed),
        (r#"time="-1e999"><flakyFailure/></testcase>"#, Passed),
        ("><error/></testcase>", Failed),
        ("><skipped/><error/></testcase>", Failed),
        ("><failure/><skipped/></testcase>", Failed),
        ("><rerunFailure/></testcase>", Failed),
        (r#"status="fail"/>"#, Failed),
        (r#"status="interrupted"/>"#, Other),
        (r#"status="timeout"/>"#, Other),
        (r#"status="run" result="Broken"><skipped/></testcase>"#, Other),
        (r#"status="PASSED" failure="false" errors="0"/>"#, Passed),
        (r#"failure="no"/>"#, Failed),
        (r#"errors="1"/>"#, Failed),
        ("><results><failure/></results></testcase>", Failed),
        ("><skipped><error/></skipped></testcase>", Failed),
        ("><system-out><error/></system-out></testcase>", Passed),
        (r#"failure="later"><skipped type="todo"/><failure/></testcase>"#, Skipped),
        (r#"status="notrun"/>"#, Skipped),
        (r#"status="run" result="skipped"/>"#, Skipped),
    ] {
        let xml = format!("<testsuite><testcase name='a' {rest}</testsuite>");
        assert_eq!(statuses(&xml), [expected], "{rest}");
    }
}

#[test]
fn failures_that_no_case_shows_become_a_case() {
    for (report, expected) in [
        (
            "<testsuite><testcase name='a'/><error message='no driver'/></testsuite>",
            &[Passed, Failed][..],
        ),
        ("<testsuite errors='1'/>", &[Failed]),
        (
            "<testsuites failures='1'><testsuite><testcase name='a'/></testsuite></testsuites>",
            &[Passed, Failed],
        ),
        ("<testsuites errors='1'><testsuite errors='1'/></testsuites>", &[Failed]),
        ("<testsuite failures='1'><testcase><failure/></testcase></testsuite>", &[Failed]),
        (
            "<testsuite errors='1.0'><testcase name='a'><skipped/></testcase></testsuite>",
            &[Skipped, Failed],
        ),
        (
            "<testsuite errors='3'><testcase name='a'><flakyError/></testcase></testsuite>",
            &[Passed, Failed],
        ),
        (
            "<testsuite errors='1'><testcase name='a'><flakyError/></testcase></testsuite>",
            &[Passed],
        ),
        (
            "<testsuite failures='1'><testcase name='a'><failure/><skipped type='todo'/></testcase></testsuite>",
            &[Skipped],
        ),
        ("<testsuite status='cancelled'><testcase name='a'/></testsuite>", &[Passed, Other]),
        ("<testsuite failure='hook'><testcase name='a'/></testsuite>", &[Passed, Failed]),
        ("<testsuite><problems><error/></problems></testsuite>", &[Failed]),
        ("<testsuite><testcase name='a'/><testcase time='0.000'/></testsuite>", &[Passed, Other]),
        ("<testsuite><rerunError/><testcase name='a'/></testsuite>", &[Failed, Passed]),
        ("<testsuite tests='0'/>", &[]),
        ("<testsuite failures='2'><testcase><failure/></testcase></testsuite>", &[Failed, Failed]),
        (
            "<testsuite status='aborted'><testcase><failure/></testcase></testsuite>",
            &[Failed, Other],
        ),
        (
            r#"{"results": {"summary": {"failed": 2}, "tests": [{"status": "failed"}]}}"#,
            &[Failed, Failed],
        ),
        (r#"{"results": {"summary": {"failed": 1}, "tests": []}}"#, &[Failed]),
        (r#"{"results": {"summary": {"other": 1.0}, "tests": []}}"#, &[Other]),
    ] {
        assert_eq!(statuses(report), expected, "{report}");
    }
}

#[test]
fn ctrf_of_any_age_is_read() {
    let found = read(
        r#"{"results": {"tests": [
          {"name": "a", "status": "passed", "duration": 1.6, "suite": "old", "flaky": true},
          {"name": "b", "status": "pending", "suite": ["x", "y"], "message": null}]}}"#,
    );
    assert_eq!((found[0].duration_ms, found[0].flaky, &*found[0].suite[0]), (2, true, "old"));
    assert_eq!((found[1].status, found[1].suite.len()), (Skipped, 2));
}

#[test]
fn an_unknown_status_is_quoted_and_costs_only_its_case() {
    let ctrf = read(
        r#"{"results": {"tests": [{"name": "a", "status": "timedOut"}, {"name": "b", "status": "passed"}]}}"#,
    );
    assert_eq!(
        (ctrf[0].status, &*ctrf[0].message, ctrf[1].status),
        (Other, r#"Its status is "timedOut""#, Passed)
    );
    let junit = read("<testsuite><testcase name='a' status='broken'/></testsuite>");
    assert_eq!(junit[0].message, "Its status is `broken`");
}

#[test]
fn half_a_character_in_a_name_is_replaced() {
    let found = read(&CTRF.replace(r#""a""#, r#""\ud83c \\ud83c \ud83c\udf89 \udf89\ud83c""#));
    assert_eq!(found[0].name, "\u{fffd} \\ud83c 🎉 \u{fffd}\u{fffd}");
}

#[test]
fn a_file_cut_anywhere_is_an_error() {
    for report in [NEXTEST.trim_end(), CTRF] {
        for length in 0..report.len() {
            assert!(cases(&report.as_bytes()[..length]).is_err(), "{}", &report[..length]);
        }
        let half = cases(&report.as_bytes()[..report.len() / 2]);
        assert!(matches!(half, Err(ReadError::CutShort)), "{half:?}");
    }
}

#[test]
fn other_files_are_refused_with_the_cause() {
    let wide = format!("<testsuite name='{}'>{}", "n".repeat(1 << 20), "<testcase/>".repeat(1000));
    for (file, cause) in [
        (" \n", "the file is empty"),
        ("ok 1 - tap", "it has no <testsuites>"),
        ("<html/>", "it starts with <html>"),
        ("<testsuite></testcase>", "expected `</testsuite>`"),
        (&"<testsuite>".repeat(100_000), "deeper than 64"),
        (&wide, "names are too long"),
        ("<testsuite errors='1' errors='0'/>", "`errors` is given twice"),
        ("{}", "missing field `results`"),
    ] {
        let error = cases(file.as_bytes()).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn the_way_a_file_is_saved_does_not_matter() {
    let xml = "<testsuite>\n<testcase name='é'><failure>a\nb</failure></testcase></testsuite>";
    let declared = |encoding| format!("<?xml version='1.0' encoding='{encoding}'?>{xml}");
    let utf16 = format!("\u{feff}{}", declared("UTF-16"));
    for saved in [
        format!("\u{feff}{}", xml.replace('\n', "\r\n")).into_bytes(),
        format!("\n<?xml version='1.0'?><!DOCTYPE x><!-- note -->{xml}\n").into_bytes(),
        declared("ISO-8859-1").chars().map(|c| c as u8).collect(),
        utf16.encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ] {
        assert_eq!(cases(&saved).unwrap(), read(xml));
    }
    assert_eq!(read(&format!("\u{feff}\r\n{CTRF}")), read(CTRF));
}

#[test]
fn damaged_files_never_panic() {
    let mut random = fastrand::Rng::with_seed(7);
    let pieces = ["<", ">", "&", "\"", "\0", "]]>", "<?xml encoding='koi8-r'?>", "</testcase>"];
    let mut refused = 0;
    for _ in 0..500 {
        let mut bytes = NEXTEST.as_bytes().to_vec();
        for _ in 0..3 {
            let reach = random.usize(1..bytes.len());
            let at = random.usize(..reach);
            bytes.splice(at..=at, random.choice(pieces).unwrap().bytes().chain([random.u8(..)]));
        }
        refused += usize::from(cases(&bytes).is_err());
    }
    assert!(refused > 0);
}

#[test]
fn output_of_nextest() {
    let found = read(NEXTEST);
    let outcome = |name| (named(&found, name).status, named(&found, name).flaky);
    let outcomes = ["passes", "flaky", "fails", "aborts"].map(outcome);
    assert_eq!(outcomes, [(Passed, false), (Passed, true), (Failed, false), (Failed, false)]);
    assert_eq!(found.len(), 4);
    assert!(named(&found, "fails").trace.contains("sums <&> differ"));
}

/// `samples/tools/make` has written these.
#[test]
fn output_of_pytest_jest_node_and_go() {
    let outcome = |file: String| {
        let path = format!("{}/tests/reports/samples/tools/{file}", env!("CARGO_MANIFEST_DIR"));
        let Ok(bytes) = fs::read(path) else { return "no file".into() };
        let statuses =
            |found: Vec<Case>| Vec::from_iter(found.iter().map(|it| it.status.to_string()));
        cases(&bytes).map_or_else(|error| error.to_string(), |found| statuses(found).join(" "))
    };
    for (tool, format, expected) in [
        ("pytest", "xml", ["passed", "passed failed", "failed", "passed skipped", "passed other"]),
        // jest-junit writes a todo exactly as it does a pass.
        ("jest", "xml", ["passed", "passed failed", "failed", "passed passed", "no file"]),
        ("jest", "json", ["passed", "passed failed", "failed", "passed skipped", "no file"]),
        (
            "node",
            "xml",
            ["passed", "passed failed", "failed", "passed skipped", "the report is cut short"],
        ),
        ("go", "xml", ["passed", "failed passed", "failed", "skipped passed", "failed passed"]),
    ] {
        let stories = ["pass", "fail", "setup", "todo", "interrupt"];
        assert_eq!(stories.map(|it| outcome(format!("{tool}-{it}.{format}"))), expected, "{tool}");
    }
}

#[test]
#[ignore = "needs outside-data"]
fn reports_from_the_field() {
    for (file, expected) in [
        ("unknown-status.xml", &[Other][..]),
        ("totals-only-skips.xml", &[Skipped, Failed]),
        ("totals-beside-flaky.xml", &[Passed, Passed, Failed]),
        ("nameless-stub.xml", &[Passed, Other]),
        ("todo-failure.xml", &[Passed, Skipped]),
        ("lone-surrogate.json", &[Passed]),
        ("rerun-duplicates.xml", &[Failed, Passed]),
    ] {
        let report = fs::read_to_string(outside_data(format!("field/{file}").as_str())).unwrap();
        assert_eq!(statuses(&report), expected, "{file}");
    }
}

#[test]
#[ignore = "needs pytest"]
fn output_of_pytest() {
    let folder = tempfile::tempdir().unwrap();
    let source = r#"
import pytest
@pytest.fixture
def broken(): raise OSError("no database")
def test_passes(): pass
def test_fails(): assert "\x1b[31m<é>" == ""
def test_errors(broken): pass
def test_skips(): pytest.skip("no GPU")
@pytest.mark.xfail
def test_known_fault(): assert False
"#;
    fs::write(folder.path().join("test_sample.py"), source).unwrap();
    fs::write(folder.path().join("test_unloadable.py"), "import absent").unwrap();
    let mut pytest = Command::new("pytest");
    pytest.args(["--junitxml=out.xml", "--continue-on-collection-errors"]);
    assert_eq!(pytest.current_dir(&folder).output().unwrap().status.code(), Some(1));

    let found = cases(&fs::read(folder.path().join("out.xml")).unwrap()).unwrap();
    assert_eq!(found.len(), 6);
    for (name, status, message) in [
        ("test_passes", Passed, ""),
        ("test_fails", Failed, "<é>"),
        ("test_errors", Failed, "no database"),
        ("test_skips", Skipped, "no GPU"),
        ("test_known_fault", Skipped, ""),
        ("test_unloadable", Failed, "collection failure"),
    ] {
        let case = named(&found, name);
        assert!(case.status == status && case.message.contains(message), "{case:?}");
    }
}

#[test]
#[ignore = "needs outside-data"]
fn reports_of_other_projects() {
    for (file, expected) in [
        ("junit/kubernetes-e2e.xml", [1, 0, 697, 0]),
        ("junit/multiple-suites.xml", [0, 2, 2, 0]),
        ("ctrf/comprehensive.json", [2, 1, 0, 0]),
        ("ctrf/with-retries.json", [2, 0, 0, 0]),
    ] {
        let found = statuses(&fs::read_to_string(outside_data(file)).unwrap());
        let count = |status| found.iter().filter(|&&found| found == status).count();
        assert_eq!([Passed, Failed, Skipped, Other].map(count), expected, "{file}");
    }
}
