//! What a retry or a rerun makes of the cases before it.

use testrig_core::criteria::RetryCases;
use testrig_core::outcome::{Case, Status};
use testrig_report::surroundings::{Surroundings, is_test_case};

use super::keys;

const NOT_RUN_AGAIN: &str = "It was not run again, and so keeps its result; see `retryCases`";

/// With [`RetryCases::Failed`], a case keeps its earlier result until it runs again; being skipped
/// or absent is not running. One that now passes is flaky only on a retry, since a rerun may follow
/// a fix.
pub(crate) fn merge(
    earlier: &[Case],
    mut latest: Vec<Case>,
    rule: RetryCases,
    is_retry: bool,
) -> Vec<Case> {
    let shaky = keys(earlier.iter().filter(|it| is_retry && (it.status.is_bad() || it.flaky)));
    for case in latest.iter_mut().filter(|case| case.status == Status::Passed) {
        case.flaky |= shaky.contains(&case.key());
    }
    if rule == RetryCases::All || earlier.is_empty() {
        return latest;
    }
    let ran = || latest.iter().filter(|case| case.status != Status::Skipped);
    let ran_again = keys(ran());
    let is_superseded = |case: &Case| {
        let around = case.status.is_bad().then(|| Surroundings::of(case)).flatten();
        around.is_some_and(|around| ran().any(|it| around.hold(it) && is_test_case(it)))
    };
    let standing = earlier.iter().filter(|it| !ran_again.contains(&it.key()) && !is_superseded(it));
    let standing = Vec::from_iter(standing);
    let kept = keys(standing.iter().copied());
    latest.retain(|case| !kept.contains(&case.key()));
    latest.splice(..0, standing.into_iter().map(carried));
    latest
}

fn carried(case: &Case) -> Case {
    let mut case = case.clone();
    if case.status.is_bad() && !case.carried {
        case.message = format!("{NOT_RUN_AGAIN}\n{}", case.message).trim_end().into();
    }
    Case { carried: true, ..case }
}

#[cfg(test)]
mod tests {
    use Status::*;

    use super::*;

    fn cases(list: &[(&str, Status)]) -> Vec<Case> {
        list.iter().map(|&(name, status)| Case::new(name, status)).collect()
    }

    fn outline(cases: &[Case]) -> Vec<(&str, Status, bool)> {
        cases.iter().map(|case| (&*case.name, case.status, case.flaky)).collect()
    }

    #[test]
    fn a_failed_case_stays_failed_until_it_passes_unless_every_attempt_runs_all() {
        let earlier =
            cases(&[("absent", Failed), ("dodged", Failed), ("fixed", Failed), ("ok", Passed)]);
        let latest =
            cases(&[("dodged", Skipped), ("fixed", Passed), ("ok", Skipped), ("new", Skipped)]);
        let after = |rule, is_retry| merge(&earlier, latest.clone(), rule, is_retry);
        assert!(after(RetryCases::Failed, false).iter().all(|case| !case.flaky));
        let merged = after(RetryCases::Failed, true);
        assert_eq!(
            outline(&merged),
            [
                ("absent", Failed, false),
                ("dodged", Failed, false),
                ("ok", Passed, false),
                ("fixed", Passed, true),
                ("new", Skipped, false)
            ]
        );
        assert_eq!(merge(&merged, Vec::new(), RetryCases::Failed, true)[0].message, NOT_RUN_AGAIN);
        assert_eq!(
            outline(&after(RetryCases::All, true)),
            [
                ("dodged", Skipped, false),
                ("fixed", Passed, true),
                ("ok", Skipped, false),
                ("new", Skipped, false)
            ]
        );
    }

    #[test]
    fn a_failure_that_is_no_case_goes_once_the_cases_that_it_hid_have_run() {
        let read = |suite: &str, inside: &str| {
            let xml = format!("<testsuite name='{suite}'>{inside}</testsuite>");
            testrig_report::read::cases(xml.as_bytes()).unwrap()
        };
        let failure = |class: &str, name: &str| {
            let error = if name == "tests.db" { "collection failure" } else { "no" };
            format!(
                "<testcase classname='{class}' name='{name}'><error message='{error}'/></testcase>"
            )
        };
        // The failure, a class that it hid, and one that it did not. `None` is another suite.
        for (first, hidden, unrelated) in [
            ("<error/>".to_owned(), "a", None),
            ("<testcase/>".to_owned(), "a", None),
            (failure("", "tests.db"), "tests.db.Reads", Some("tests.dbx")),
            (failure("", "TestMain"), "pkg", None),
            (failure("", "setUpClass (db.Reads)"), "db.Reads", Some("db.Writes")),
            (failure("a.Reads", "initializationError"), "a.Reads", Some("a.Writes")),
            (failure("a.Reads", "a.Reads"), "a.Reads", Some("a.Writes")),
            (failure("e2e", "[SynchronizedBeforeSuite]"), "e2e", None),
            (failure("\"before all\" hook", "db \"before all\" hook"), "reads", None),
        ] {
            let earlier = read("s", &first);
            let stays = |suite: &str, class: &str, inside: &str| {
                let case = format!("<testcase classname='{class}' name='b'>{inside}</testcase>");
                let merged = merge(&earlier, read(suite, &case), RetryCases::Failed, true);
                merged.iter().any(|case| case.status.is_bad())
            };
            assert!(!stays("s", hidden, ""), "{first}");
            assert!(stays("s", hidden, "<skipped/>"), "{first}");
            assert!(
                stays(unrelated.map_or("t", |_| "s"), unrelated.unwrap_or(hidden), ""),
                "{first}"
            );
        }
        let real = read("s", &failure("pkg", "TestMain"));
        let other = read("s", "<testcase classname='pkg' name='b'/>");
        assert_eq!(merge(&real, other, RetryCases::Failed, true)[0].status, Failed);
    }
}
