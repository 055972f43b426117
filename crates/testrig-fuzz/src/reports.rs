//! The readers of JUnit and CTRF, against a second and much cruder opinion on what counts a failure.

use anyhow::{Result, ensure};
use quick_xml::Reader;
use quick_xml::events::Event;
use serde_json::Value;
use testrig_core::outcome::Status;
use testrig_report::history::Past;

use crate::Answer;

#[rustfmt::skip]
pub const XML_WORDS: &[&str] = &[
    "<failure/>", "<error>x</error>", "<skipped/>", "<skipped type='todo'/>", "<flakyFailure/>",
    "<rerunError/>", "<testcase name='a'/>", "<testcase/>", "<testsuite errors='2'/>",
    "<testcase name='a' failures='2'><skipped type='todo'/><failure/></testcase>",
    "<w><failure/></w>", "<skipped><error/></skipped>", "<system-out><error/></system-out>",
    "<flakyError><failure/></flakyError>", "<properties><error/></properties>", "<n:error/>",
    "<testsuite><testcase name='b'><flakyError/></testcase></testsuite>", "<![CDATA[<error/>]]>",
    "<!-- -->", "<?xml version='1.0' encoding='koi8-r'?>", "<!DOCTYPE a [<!ENTITY b 'c'>]>",
    "</testcase><testcase name='c'>", "</testsuite><testsuite>", "</testsuites><testsuites>",
    " failures='1'", " errors='3'", " failures='0'", " errors='1e30'", " status='failed'",
    " status='notrun'", " result='x'", " failure='x'", " type='todo'", " time='-1e999'",
    "0", "1", "2", "", "-1", "18446744073709551616", "NaN", "&#xD800;", "&b;", "&", "é", "\u{feff}",
];

#[rustfmt::skip]
pub const JSON_WORDS: &[&str] = &[
    r#"{"name":"a","status":"failed"},"#, r#"{"name":"b","status":"passed","flaky":true},"#,
    r#"{"status":"other","rawStatus":"todo"},"#, r#"{"name":"c","suite":["",""]},"#,
    r#""status":"failed","#, r#""rawStatus":"todo","#, r#""failed":1,"#, r#""tests":[],"#,
    ":0", ":1", ":-1", ":0.5", ":1e308", ":null", ":[]", ":{}", ":true", r#":"failed""#,
    "failed", "passed", "pending", "other", "timedOut", "todo", "", r"\ud83c", r"\udf89\ud83c",
    r"\u12", r"\\", "é", "\u{feff}",
];

pub fn try_out(input: &[u8]) -> Result<Answer> {
    // History only has to survive it.
    let _ = Past::default().read_ctrf(input, "file", 0);
    let cases = match testrig_report::read::cases(input) {
        Ok(cases) => cases,
        Err(cause) => return Ok(Answer::refused(cause)),
    };
    let counts_failure = match serde_json::from_slice(input) {
        Ok(json) => json_counts_failure(&json),
        Err(_) => xml_counts_failure(input),
    };
    let has_bad = cases.iter().any(|case| case.status.is_bad());
    ensure!(has_bad || !counts_failure, "it counts a failure, but reads as {cases:#?}");
    let count = |status| cases.iter().filter(|case| case.status == status).count().min(3);
    let counts = [Status::Passed, Status::Failed, Status::Skipped, Status::Other].map(count);
    let flaky = cases.iter().any(|case| case.flaky);
    let own = cases.iter().any(|case| case.name.starts_with('('));
    Ok(Answer { is_accepted: true, kind: format!("{counts:?} {flaky} {own} {counts_failure}") })
}

fn json_counts_failure(report: &Value) -> bool {
    let results = &report["results"];
    results["summary"]["failed"].as_f64().is_some_and(|count| count > 0.0)
        || results["tests"].as_array().into_iter().flatten().any(|test| test["status"] == "failed")
}

/// Whether it has a failure that is no todo's and not quoted, or a total above all those that are.
fn xml_counts_failure(input: &[u8]) -> bool {
    const QUOTING: [&str; 4] = ["system-out", "system-err", "flakyFailure", "flakyError"];
    const FAILING: [&str; 4] = ["failure", "error", "rerunFailure", "rerunError"];
    let mut reader = Reader::from_reader(input);
    reader.config_mut().expand_empty_elements = true;
    reader.config_mut().allow_dangling_amp = true;
    // Each open element's name, how many failures it has, and whether it is a todo.
    let mut open: Vec<(String, u32, bool)> = Vec::new();
    let (mut largest_total, mut excused, mut failures) = (0.0_f64, 0, 0);
    loop {
        match reader.read_event() {
            Ok(Event::Start(element)) => {
                let name = element.local_name().as_ref().to_owned();
                let mut attributes = element.attributes();
                let attributes = Vec::from_iter(attributes.with_checks(false).flatten());
                let all = |key: &'static str| {
                    attributes.iter().filter(move |it| it.key.as_ref() == key).map(|it| &*it.value)
                };
                let is_quoted = open.iter().any(|(name, ..)| QUOTING.contains(&&**name));
                let mut own = 0;
                if ["testsuites", "testsuite", "testcase"].contains(&&*name) {
                    let totals = all("failures").chain(all("errors")).flat_map(str::parse);
                    largest_total = totals.fold(largest_total, f64::max);
                    let says = all("status").any(|it| it == "failed")
                        || all("failure").any(|it| it.len() > 5);
                    own = u32::from(says);
                }
                excused += u32::from(name.starts_with("flaky"));
                let is_todo = name == "skipped" && all("type").any(|it| it == "todo");
                let fails = u32::from(FAILING.contains(&&*name) && !is_quoted);
                match open.iter_mut().rfind(|(name, ..)| name == "testcase") {
                    Some(case) => (case.1, case.2) = (case.1 + fails, case.2 || is_todo),
                    None => failures += fails,
                }
                open.push((name, own, false));
            }
            Ok(Event::End(_)) => match open.pop() {
                Some((_, count, true)) => excused += count.max(1),
                Some((_, count, false)) => failures += count,
                None => return false,
            },
            Ok(Event::Eof) => return failures > 0 || largest_total > excused.into(),
            Ok(_) => {}
            Err(_) => return false,
        }
    }
}
