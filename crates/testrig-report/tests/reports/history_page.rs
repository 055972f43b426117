//! The HTML report of a run that has twenty before it.

use serde_json::json;
use testrig_report::model::{Conclusion, Report};

use crate::browser::{Browser, WIDTHS};
use crate::history::{compared, run};
use crate::phone;

fn with_history() -> Report {
    let results = [
        ("upgrade", "................FFFFF"),
        ("api", "334333433334333433..F"),
        ("/creates-an-order", "....................F"),
        ("/lists-orders", "....................."),
        ("dns", "..R...F..R....R...O.R"),
        ("bandwidth", "222322222232222222229"),
        ("backup", "..........-------..F."),
        ("gpu", "....................s"),
    ];
    let at = |number: usize| {
        let words = results.map(|(name, marks)| format!("{name}{}", &marks[number..=number]));
        let mut report = Report {
            conclusion: Conclusion::Failed,
            exit_code: Some(1),
            ..run(number, &words.join(" "))
        };
        report.params.insert("tag".into(), format!("v1.{number}"));
        report.entries[3]
            .measures
            .insert("gbps".into(), [412.0, 420.5, 405.0][number % 3] - 5.0 * number as f64);
        report
    };
    compared((0..=20).map(at).collect())
}

#[test]
#[ignore = "needs chromium"]
fn changes_come_first_and_each_test_has_a_strip_and_plots() {
    let mut page = Browser::open(&with_history());
    for (width, scheme) in WIDTHS.into_iter().flat_map(|it| [(it, "light"), (it, "dark")]) {
        let features = json!([{"name": "prefers-color-scheme", "value": scheme}]);
        page.call("Emulation.setEmulatedMedia", json!({"features": features}));
        page.visit(width, "");
        page.assert_shows("#changes header", "UTC (tag: v1.19 → v1.20)");
        assert_eq!(
            page.texts(".kind h3"),
            ["2 new failures", "1 missing", "1 still failing", "2 flaky", "1 slower", "1 fixed"]
        );
        assert_eq!(page.texts("#result-list .name")[..2], ["api", "upgrade"]);
        page.assert_shows("#change-stillFailing", "upgrade since r16");
        assert_eq!(page.texts("#cases [open] .strip i").len(), 21);
        page.screenshot(&format!("history-{width}-{scheme}"));

        page.click("#change-slower button");
        assert_eq!(
            page.texts("#details figcaption"),
            ["Duration 2.0s to 9.0s", "gbps 305 to 415.5"]
        );
        assert_eq!(page.texts("#details .plot circle").len(), 42);
        if width < 800 {
            phone::assert_fits(&mut page);
        }
    }
}
