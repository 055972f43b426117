//! The HTML report's address and filters, on both sizes of screen.

use serde_json::json;
use testrig_core::outcome::Verdict;
use testrig_report::model::Entry;

use crate::browser::{Browser, WIDTHS};
use crate::runs;

const RESULTS: &str = "#result-list .name";
const TITLE: &str = "#details h2";

#[test]
#[ignore = "needs chromium"]
fn the_address_holds_the_view_and_back_undoes_a_click() {
    let mut page = Browser::open(&runs::mixed());
    for width in WIDTHS {
        for (hash, first) in [("#name=lint", "lint"), ("", "api")] {
            page.visit(width, hash);
            page.click("#result-list [title=load]");
            assert_eq!(page.eval("location.hash"), "#name=load");
            page.back();
            page.assert_shows(TITLE, first);
            assert_eq!(page.eval("location.hash"), hash);
        }

        page.eval(
            "window.writes = [];
             for (const name of ['pushState', 'replaceState']) history[name] = (...given) => {
                 writes.push([name, performance.now()]);
                 History.prototype[name].apply(history, given);
             }",
        );
        for key in ["Escape", "ArrowDown", "ArrowDown", "ArrowUp", "/", "d", "n"] {
            page.press(key);
        }
        page.wait_for("location.hash === '#name=dns&search=dn'");
        let is_seldom = "writes.every(([name, at], place) =>
            name === 'replaceState' && (place === 0 || at - writes[place - 1][1] > 300))";
        assert_eq!(page.eval(is_seldom), true, "{}", page.eval("writes"));

        page.click("#statuses [value=flaky]");
        page.click("#details .choices button + button");
        page.load("Page.reload", json!({}));
        page.assert_shows(".output", "second try");
        assert_eq!(page.eval("document.querySelector('#search').value"), "dn");
        assert_eq!(page.texts("#statuses [aria-pressed=true]"), ["flaky"]);

        page.visit(width, "#name=nope");
        page.assert_shows("#details", "This run has no test or resource named nope.");
    }
}

#[test]
#[ignore = "needs chromium"]
fn a_test_is_listed_by_its_own_status_and_an_exact_name_comes_first() {
    let mut report = runs::mixed();
    report.entries.push(Box::new(Entry::new("lint-docs", Verdict::failed("a typo"))));
    let mut page = Browser::open(&report);
    for width in WIDTHS {
        page.visit(width, "");
        page.click("#statuses [value=wrong]");
        assert_eq!(page.texts(RESULTS), ["api", "lint-docs", "cluster", "load"]);
        page.search("lint");
        page.assert_shows("#matches", "1 more hidden by the status filter");
        page.click("#matches button");
        assert_eq!(page.texts(RESULTS), ["lint", "lint-docs"]);
        assert_eq!(page.texts("#result-list [aria-selected=true] .name"), ["lint"]);
        page.visit(width, "#status=passed");
        assert_eq!(page.texts(RESULTS), ["dns", "lint", "db"]);

        page.eval("navigator.clipboard.writeText = () => Promise.reject(new Error('refused')); 0");
        page.click(".copy");
        page.assert_shows(".copy", "Selected");
        assert_eq!(page.eval("getSelection().toString()"), "testrig rerun r1");
    }
}
