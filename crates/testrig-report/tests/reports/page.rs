//! The HTML report, as a reader uses it.

use serde_json::json;
use testrig_core::outcome::{Action, Status, Verdict};
use testrig_report::model::{Artifact, Conclusion, Entry, Kind, Leftover, Report};

use crate::browser::{Browser, WIDTHS};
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
    page.load("Page.reload", json!({}));
    assert_eq!(page.eval(background), backgrounds[0], "the theme is remembered");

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
    let step = report.steps.iter_mut().find(|step| &*step.object == "api").unwrap();
    step.artifacts = files[..2].iter().map(|(name, _)| file(name, name)).collect();
    step.logs = vec![file("stdout", "out.txt")].into();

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
    let mut report = runs::validation();
    report.steps.clear();
    *report.entries[2] = Entry::new("dns", Verdict::other("Run `testrig delete r0` first"));
    let mut page = Browser::open(&report);
    for width in WIDTHS {
        page.visit(width, "#name=dns");
        assert_eq!(page.texts(".message code"), ["testrig delete r0"]);
        let shown = page.eval("document.body.innerText").to_string();
        assert!(!["`", "waited", "critical path"].iter().any(|it| shown.contains(it)), "{shown}");
        page.screenshot(&format!("no-steps-{width}"));
    }
    page.visit(1280, "");
    page.assert_shows(TITLE, "readiness › K8s.server.version");
    page.assert_shows("#details dl", "expected>= 1.32");
    Browser::open(&Report::default()).assert_shows("#details", "Nothing ran");
}

#[test]
#[ignore = "needs chromium"]
fn a_matrix_is_a_grid_and_a_failure_comes_with_what_explains_it() {
    let mut page = Browser::open(&runs::release());
    for width in WIDTHS {
        page.visit(width, "");
        page.assert_shows("#params", "tag=v2");
        assert_eq!(
            page.texts("#notes li"),
            ["create db: It ended early", "db is borrowed from the run r0"]
        );
        page.assert_shows(".tally", "1 known failure");
        page.assert_shows(".grid h2", "api goes wrong only with arch=arm64");
        assert_eq!(page.texts(".grid .word"), ["passed", "failed", "passed", "failed"]);
        page.click(".grid tr + tr .failed");
        page.assert_shows(TITLE, "api-1-31-arm64-shard-2");
        for text in ["Diagnosis of db", "too many connections", "locks.txt"] {
            page.assert_shows(".witness", text);
        }
        page.screenshot(&format!("release-{width}"));
        page.visit(width, "#name=sync");
        page.assert_shows("#attempt-cases [open]", "at test_api.py:7");
        page.assert_shows("#details dl", "rate=412");
    }
}

#[test]
#[ignore = "needs chromium"]
fn long_names_keep_what_differs_and_what_is_left_over_is_named() {
    let mut run = runs::Run::new(Conclusion::Inconclusive, 3);
    let name = |number: usize| {
        let (driver, end) = (["nfs", "iscsi"][number % 2], ["file", "directory"][number / 4]);
        let pattern = ["Dynamic", "Pre-provisioned"][number / 2 % 2];
        format!(
            "[sig-storage] In-tree Volumes of the oldest kind [Driver: {driver}] [Testpattern: \
             {pattern} PV (default fs)] subPath should support an existing, single and writable {end}"
        )
    };
    run.step("e2e", Action::Test, [0, 0, 1], Verdict::passed());
    run.entry("e2e", 1).cases =
        Vec::from_iter((0..8).map(|it| runs::case(&name(it), Status::Passed))).into();
    for resource in ["kept", "stuck"] {
        run.node(resource, Kind::Resource, &[]);
        run.step(resource, Action::Create, [0, 0, 1], Verdict::passed());
    }
    run.step("stuck", Action::Destroy, [1, 1, 2], Verdict::other("busy"));
    run.step("stuck", Action::Destroy, [2, 3, 4], Verdict::passed());
    run.0.leftovers.push(Leftover { name: "kept".into(), reason: "its policy keeps it".into() });

    let mut page = Browser::open(&run.0);
    for width in WIDTHS {
        page.visit(width, "#name=e2e");
        page.click("#cases .more");
        let mut names = page.texts("#cases .name");
        assert!(names.iter().all(|it| it.len() < 100), "{names:#?}");
        names.sort();
        names.dedup();
        assert_eq!(names.len(), 8, "{names:#?}");
        page.click("#cases summary");
        let is_cut = "[...document.querySelectorAll('#cases :is(.name, .whole-name)')]
            .some((it) => it.scrollWidth > it.clientWidth)";
        assert_eq!(page.eval(is_cut), false);
        assert!(page.eval("cases.innerText").as_str().unwrap().contains(&name(0)));
        page.screenshot(&format!("long-names-{width}"));

        assert_eq!(page.texts("#result-list .row:has(.icon.exists) .tag"), ["still exists"]);
        page.visit(width, "#name=stuck&step=destroy-2");
        page.assert_shows("#details .steps", "paused 1.0s before this retry, waited 0ms");
        assert_eq!(page.texts("#timeline-list .pause").len(), 1);
    }
}
