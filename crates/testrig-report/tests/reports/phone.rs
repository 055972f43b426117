//! The HTML report on a phone.

use serde_json::json;
use testrig_core::outcome::Verdict;
use testrig_report::model::Entry;

use crate::browser::Browser;
use crate::runs;

/// Only the page scrolls, and only down, but for the graph. Every control is 40 px high.
pub fn assert_fits(page: &mut Browser) {
    let misfits = page.eval(
        "[...document.querySelectorAll('html, #page *')].filter((it) => {
            const { overflowX, overflowY } = getComputedStyle(it);
            const isWide = it.scrollWidth > it.clientWidth + 1 && it.id !== 'graph-view';
            const isControl = it.matches('button, summary, [role=option], #search, label');
            return it.scrollHeight > it.clientHeight + 1 && overflowY === 'auto'
                || isWide && (overflowX === 'auto' || it.matches('html, .card'))
                || isControl && it.checkVisibility() && it.offsetHeight < 40;
        }).map((it) => it.outerHTML.slice(0, 120))",
    );
    assert_eq!((misfits, page.eval("innerWidth")), (json!([]), json!(390)));
}

fn is_in_view(page: &mut Browser, selector: &str, [from, to, limit]: [&str; 3]) -> bool {
    let area = format!("document.querySelector('{selector}').getBoundingClientRect()");
    page.eval(&format!("{area}.{from} >= 0 && {area}.{to} <= {limit}")) == true
}

#[test]
#[ignore = "needs chromium"]
fn the_details_come_into_view_and_only_the_page_scrolls() {
    let (down, across) = (["top", "bottom", "innerHeight / 2"], ["left", "right", "innerWidth"]);
    let mut report = runs::mixed();
    report.entries.extend((0..30).map(|it| Entry::new(format!("t{it}"), Verdict::passed()).into()));
    let api = report.steps.iter_mut().find(|step| &*step.object == "api").unwrap();
    api.stdout.lines = Vec::from_iter((0..100).map(|it| format!("line {it}")));
    let mut page = Browser::open(&report);

    page.visit(390, "");
    assert_fits(&mut page);
    page.screenshot("mixed-390");
    page.assert_shows("#details", "Show 80 earlier lines");
    page.assert_shows("#results .more-rows", "29 hidden");
    page.click("#results .more-rows");
    assert_eq!(page.texts("#result-list .row").len(), 37);
    page.click("#result-list [title=load]");
    assert!(is_in_view(&mut page, "#details h2", down));

    page.visit(390, "#name=upgrade");
    assert!(is_in_view(&mut page, "#details h2", down));
    assert!(is_in_view(&mut page, ".node[aria-pressed=true]", across));
    assert_fits(&mut page);
}
