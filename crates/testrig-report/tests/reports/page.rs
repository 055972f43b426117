//! The HTML report, as a reader uses it.

use serde_json::json;
use testrig_report::model::{Artifact, Report};

use crate::browser::Browser;
use crate::runs;

const RESULTS: &str = "#result-list .name";
const TITLE: &str = "#details h2";

#[test]
#[ignore = "needs chromium"]
fn opens_on_the_first_failure_and_leads_to_the_rest() {
    let mut page = Browser::open(&runs::mixed());
    page.assert_shows("h1", "Failed suite.yaml");
    page.assert_shows("#leftovers", "cluster: its destroy failedRemove withtestrig delete r1");
    assert_eq!(page.texts(RESULTS), ["api", "cluster", "load", "dns", "lint", "db", "upgrade"]);
    for text in ["1 case failed", "testrig logs r1 api", "collected 3 items", "connection reset"] {
        page.assert_shows("#details", text);
    }
    page.assert_shows("#cases [open]", "at test_api.py:7");
    let link = page.eval("document.querySelector('#details a').href");
    assert_eq!(link, "file:///state/r1/api/out%20%231.xml");

    page.click("#statuses [value=other]");
    assert_eq!(page.texts(RESULTS), ["cluster", "load"]);
    page.assert_shows("#details", "destroy cluster: the API is busy");
    page.click("#details .choices button");
    page.assert_shows(".output", "3 nodes are ready");
    page.search("LOA");
    assert_eq!(page.texts("#timeline-list .name"), ["load"]);
    for text in ["4,000 earlier lines cut", "merged", "The log has a gap"] {
        page.assert_shows("#details", text);
    }
    page.search("absent");
    page.assert_shows("#details", "Nothing matches");
    assert_eq!(page.requests, [""; 0]);
}

#[test]
#[ignore = "needs chromium"]
fn the_timeline_and_the_graph_explain_the_order() {
    let mut page = Browser::open(&runs::mixed());
    page.assert_shows("#critical-path", "5 steps: 1m 26s running and 9.0s waiting");
    page.click("#timeline-list .bar.failed");
    page.assert_shows(TITLE, "dns");
    page.assert_shows(".output", "first try");
    page.click("#only-critical");
    assert_eq!(page.texts("#timeline-list .name"), ["cluster", "db", "api"]);

    let left_edges = page.eval(
        "Object.fromEntries([...document.querySelectorAll('.node')]
            .map((it) => [it.lastChild.textContent, it.offsetLeft]))",
    );
    let chain = ["cluster", "db", "api", "upgrade"].map(|name| left_edges[name].as_u64().unwrap());
    assert!(chain.is_sorted_by(|a, b| a < b), "{left_edges}");
    page.click(".node[title='Test load']");
    page.assert_shows("#details .steps", "waited 12.0s, ran 8.0s");

    page.load("Page.reload", json!({}));
    page.assert_shows(TITLE, "load");
}

#[test]
#[ignore = "needs chromium"]
fn works_by_keyboard_in_light_and_dark_and_without_scripts() {
    let mut page = Browser::open(&runs::mixed());
    for key in ["/", "d", "n", "Enter", "Enter"] {
        page.press(key);
    }
    page.assert_shows("#details:focus", "first try");
    // Past the button that copies the command and that of the first attempt.
    for key in ["Tab", "Tab", "Tab", "Enter"] {
        page.press(key);
    }
    page.assert_shows(".output", "second try");
    page.assert_shows("button:focus", "attempt 2");

    let mut backgrounds = Vec::new();
    let background = "getComputedStyle(document.body).backgroundColor";
    for scheme in ["light", "dark"] {
        let features = json!([{"name": "prefers-color-scheme", "value": scheme}]);
        page.call("Emulation.setEmulatedMedia", json!({"features": features}));
        backgrounds.push(page.eval(background));
    }
    assert_ne!(backgrounds[0], backgrounds[1]);
    page.click("#theme");
    assert_eq!(page.eval(background), backgrounds[0]);

    page.call("Emulation.setScriptExecutionDisabled", json!({"value": true}));
    page.load("Page.reload", json!({}));
    page.assert_shows("#fallback", "FAILED api");
}

#[test]
#[ignore = "needs chromium"]
fn text_from_steps_stays_text() {
    let mut page = Browser::open(&runs::saying(runs::AWKWARD, 2));
    for place in
        ["title", "h1", ".notice", ".message", ".output", "#cases", "#details dd", "#details a"]
    {
        page.assert_shows(place, "</script><script>window.ran=1</script><!--<img");
    }
    assert_eq!(
        page.eval("[window.ran, document.scripts.length, document.images.length]"),
        json!([null, 2, 0])
    );
    assert_eq!(page.eval("document.querySelector('#details a').protocol"), "file:");
}

#[test]
#[ignore = "needs chromium"]
fn files_beside_the_page_are_linked_and_images_are_shown_but_never_run() {
    let script = "<script>top.ran = 1</script>";
    let image =
        format!(r#"<svg xmlns="http://www.w3.org/2000/svg" width="7" height="7">{script}</svg>"#);
    let files = [("javascript:ran=1 #%41?.svg", &*image), ("a.html", script), ("out.txt", "all")];
    let file = |name: &str, path: &str| Artifact { name: name.into(), path: path.into(), size: 3 };
    let mut report = Report { has_files_beside: true, ..runs::mixed() };
    let step = report.steps.iter_mut().find(|step| step.object == "api").unwrap();
    step.artifacts = files[..2].iter().map(|(name, _)| file(name, name)).collect();
    step.logs = vec![file("stdout", "out.txt")];

    let mut page = Browser::open_beside(&report, &files);
    let width = "{ const it = document.images[0]; it.scrollIntoView(); it.decode().then(() => it.naturalWidth) }";
    assert_eq!(page.eval(width), 7);
    assert_eq!(
        page.eval("[window.ran, frames.length, document.images.length]"),
        json!([null, 0, 1])
    );
    let links = "[...document.querySelectorAll('#details a')].map((it) => it.getAttribute('href'))";
    let image = "./javascript%3Aran%3D1%20%23%2541%3F.svg";
    assert_eq!(page.eval(links), json!(["./out.txt", image, image, "./a.html"]));
}

#[test]
#[ignore = "needs chromium"]
fn ten_thousand_tests_and_cases_stay_few_elements() {
    let mut page = Browser::open(&runs::large());
    page.press("Escape");
    page.press("End");
    page.press("ArrowUp");
    page.assert_shows("#result-list [aria-selected=true]", "t9999");
    page.assert_shows("#timeline-list [aria-selected=true]", "t9999");
    page.assert_shows(".output", "t9999");

    page.search("t5000");
    page.assert_shows("#cases [open]", "case-9876");
    page.click("#cases .more");
    assert_eq!(page.texts("#cases .case").len(), 250);
    page.search("case-1234");
    assert_eq!(page.texts(RESULTS), ["t5000"]);
    assert_eq!(page.texts("#cases .name"), ["api › case-1234"]);

    page.search(" ");
    assert!(page.eval("document.querySelectorAll('*').length").as_u64().unwrap() < 2000);
}

#[test]
#[ignore = "needs chromium"]
fn runs_with_few_or_no_steps_have_a_page() {
    let mut page = Browser::open(&runs::validation());
    page.assert_shows(TITLE, "readiness › K8s.server.version");
    page.assert_shows("#details dl", "expected>= 1.32");
    Browser::open(&Report::default()).assert_shows("#details", "Nothing ran");
}
