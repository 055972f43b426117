//! The terminal's summary and the Markdown one.

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use testrig_report::model::Report;
use testrig_report::{markdown, summary, text};

use crate::runs::{self, written};

fn terminal(report: &Report) -> String {
    written(|out| summary::write(report, out))
}

fn github(report: &Report) -> String {
    written(|out| markdown::write(report, out))
}

#[test]
fn failures_come_first_and_leftovers_last() {
    assert_eq!(terminal(&runs::mixed()), include_str!("samples/mixed.txt"));
    assert_eq!(github(&runs::mixed()), include_str!("samples/mixed.md"));
}

#[test]
fn constraints_show_their_facts_and_warnings() {
    let shown = terminal(&runs::validation());
    assert!(shown.contains("version\n  Too old\n  actual: 1.30\n  expected: >= 1.32\n"), "{shown}");
    assert!(shown.contains("WARNING readiness › OS.release.ID: Not ubuntu"), "{shown}");
}

#[test]
fn the_only_escapes_are_our_own_colours() {
    let report = runs::saying(runs::AWKWARD, 1);
    let colored = written(|out| summary::write_colored(&report, out));
    assert_eq!(text::plain(&colored), terminal(&report));
    assert!(colored.contains('\x1b') && !colored.contains("[2J") && !colored.contains("[31mred"));
    assert!(!colored.contains(['\0', '\r', '\u{9b}']));
}

#[test]
fn text_from_steps_is_only_ever_code_in_markdown() {
    let text = format!("`{}\n```\n# @all\n{} @all", runs::AWKWARD, "`".repeat(300));
    let page = github(&runs::saying(&text, 12));
    let (mut in_block, mut as_code) = (false, 0);
    for event in Parser::new_ext(&page, Options::ENABLE_TABLES) {
        match event {
            Event::Start(Tag::CodeBlock(_)) => in_block = true,
            Event::End(TagEnd::CodeBlock) => in_block = false,
            Event::Code(code) => as_code += usize::from(code.contains("</script>")),
            Event::Text(_) if in_block => {}
            Event::Text(text) => assert!(!text.contains(['@', '<', '`']), "{text}"),
            Event::Html(html) | Event::InlineHtml(html) => panic!("{html} became markup"),
            _ => {}
        }
    }
    assert!(as_code > 100);
}

#[test]
fn both_stay_short_for_any_run() {
    let shown = terminal(&runs::large());
    assert!(shown.lines().count() < 100 && shown.contains("t1300 and 86 more: wrong"), "{shown}");
    assert!(shown.contains("Tests: 100 failed, 9900 passed"), "{shown}");
    assert!(github(&runs::large()).len() < 20_000);

    let mut varied = runs::large();
    varied.entries.iter_mut().for_each(|entry| entry.verdict.message = entry.name.to_string());
    assert!(terminal(&varied).contains("FAILED t2200: t2200\n… and 77 more\n"));

    let wordy = runs::saying(&"`".repeat(2500), 80);
    assert!(terminal(&wordy).len() < 128 * 1024);
    assert!(github(&wordy).len() < 512 * 1024);
}

#[test]
fn a_matrix_is_a_grid_and_what_is_excused_is_shown_apart() {
    let shown = terminal(&runs::release());
    for part in [
        "api: goes wrong only with arch=arm64\n            arch=amd64  arch=arm64\n  \
         k8s=1.30  passed      failed\n  k8s=1.31  passed      failed\n",
        "FAILED api-1-30-arm64-shard-2 (7.0s, on arm64-node)",
        "│ too many connections\n    1 artifact: locks.txt\n",
        "Diagnosis of db: see above",
        "KNOWN FAILURE dial: Known failure: no IPv6",
        "  failed in attempt 1: api › pushes: assert 503 == 200",
        "NOTE create db: It ended early\nNOTE sync: It passed",
        "Parameters: tag=v2\nBorrowed: db (run r0)\nTests: 2 failed, 1 known failure, 7 passed (1 flaky)",
    ] {
        assert!(shown.contains(part), "no {part:?} in {shown}");
    }
    let page = github(&runs::release());
    for part in [
        "`dial` known failure",
        "failed in attempt 1 of `sync`",
        "too many",
        "**Note:** `create db`",
        "Borrowed: `db (run r0)`",
    ] {
        assert!(page.contains(part), "no {part:?} in {page}");
    }
}

#[test]
fn a_large_matrix_shows_the_rows_that_went_wrong() {
    let mut report = runs::large();
    for (number, entry) in report.entries.iter_mut().enumerate() {
        (entry.family, entry.matrix) = ("t".into(), vec![("n".into(), number.to_string())].into());
    }
    let shown = terminal(&report);
    assert!(shown.contains("  n=1500  failed\n  … and 9984 more\n"), "{shown}");
}
