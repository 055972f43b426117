//! The cases in the reports that a test hands back.

use std::collections::HashSet;

use globset::GlobBuilder;
use testrig_agent::contract::CASES_FILE;
use testrig_core::outcome::{Case, Status};
use testrig_core::yaml::FILE_LIMIT;
use testrig_report::model::Artifact;

use crate::mask::Masker;

/// How the message of such a case begins.
pub(crate) const LISTED_TWICE: &str = "It is listed twice, as failed and as passed";

#[derive(Default)]
pub(crate) struct Reports {
    pub cases: Vec<Case>,
    /// The first promised report that is absent or cut short, or that none has a case.
    pub problem: Option<String>,
}

pub(crate) fn read(patterns: &[String], artifacts: &[Artifact], masker: &Masker) -> Reports {
    let mut reports = Reports::default();
    let mut wanted = Vec::from_iter(artifacts.iter().map(|artifact| artifact.name == CASES_FILE));
    for pattern in patterns {
        let glob =
            GlobBuilder::new(pattern.trim_start_matches("./")).literal_separator(true).build();
        let matcher = glob.map(|glob| glob.compile_matcher()).ok();
        let mut found = false;
        for (artifact, wanted) in artifacts.iter().zip(&mut wanted) {
            if matcher.as_ref().is_some_and(|matcher| matcher.is_match(&artifact.name)) {
                (found, *wanted) = (true, true);
            }
        }
        if !found {
            let absent = format!("The promised report {pattern} is not in TESTRIG_RESULTS");
            reports.problem.get_or_insert(absent);
        }
    }
    let mut first_empty = None;
    for (artifact, _) in artifacts.iter().zip(wanted).filter(|(_, wanted)| *wanted) {
        match read_one(artifact) {
            // One of several workers may have had nothing to do.
            Ok(cases) if cases.is_empty() => first_empty = first_empty.or(Some(&artifact.name)),
            Ok(cases) => reports.cases.extend(cases.into_iter().map(|case| masked(case, masker))),
            Err(cause) => {
                reports.problem.get_or_insert(format!("The report {} {cause}", artifact.name));
            }
        }
    }
    if let Some(name) = first_empty.filter(|_| reports.cases.is_empty()) {
        reports.problem.get_or_insert(format!("The report {name} has no case"));
    }
    mark_duplicates(&mut reports.cases);
    reports
}

/// A tool's own rerun looks the same as two cases of one name, so the failure stands.
fn mark_duplicates(cases: &mut [Case]) {
    let failed = keys(cases.iter().filter(|case| case.status == Status::Failed));
    let passed = cases.iter().filter(|case| !failed.is_empty() && case.status == Status::Passed);
    let both = keys(passed.filter(|case| failed.contains(&key(case))));
    for case in cases.iter_mut().filter(|it| it.status == Status::Failed && both.contains(&key(it)))
    {
        case.message = format!("{LISTED_TWICE}\n{}", case.message).trim_end().into();
    }
}

fn keys<'a>(cases: impl Iterator<Item = &'a Case>) -> HashSet<(Vec<String>, String)> {
    cases.map(key).collect()
}
fn key(case: &Case) -> (Vec<String>, String) {
    (case.suite.clone(), case.name.clone())
}

fn read_one(artifact: &Artifact) -> Result<Vec<Case>, String> {
    if artifact.size > FILE_LIMIT as u64 {
        return Err("is over the limit of 32 MiB; split it".into());
    }
    let bytes =
        std::fs::read(&artifact.path).map_err(|error| format!("cannot be read: {error}"))?;
    testrig_report::read::cases(&bytes).map_err(|error| format!("cannot be read: {error}"))
}

fn masked(mut case: Case, masker: &Masker) -> Case {
    if !masker.is_empty() {
        for text in
            [&mut case.name, &mut case.message, &mut case.trace].into_iter().chain(&mut case.suite)
        {
            *text = masker.mask_text(text);
        }
    }
    case
}

/// A case keeps its earlier result until it runs again; being skipped or absent is not running.
/// One that now passes is flaky only on a retry, since a rerun may follow a fix.
pub(crate) fn merge(earlier: &[Case], latest: Vec<Case>, is_retry: bool) -> Vec<Case> {
    if earlier.is_empty() {
        return latest;
    }
    let ran = keys(latest.iter().filter(|case| case.status != Status::Skipped));
    let known = keys(earlier.iter());
    let shaky =
        keys(earlier.iter().filter(|case| is_retry && (case.status.is_bad() || case.flaky)));
    let standing = earlier.iter().filter(|case| !ran.contains(&key(case))).cloned();
    let fresh = latest.into_iter().filter(|it| ran.contains(&key(it)) || !known.contains(&key(it)));
    let fresh = fresh.map(|case| {
        let flaky = case.flaky || case.status == Status::Passed && shaky.contains(&key(&case));
        Case { flaky, ..case }
    });
    standing.chain(fresh).collect()
}

#[cfg(test)]
mod tests {
    use Status::*;

    use super::*;

    fn cases(list: &[(&str, Status)]) -> Vec<Case> {
        let case = |&(name, status): &(&str, Status)| {
            let (suite, duration_ms, message, trace, flaky) = Default::default();
            Case { name: name.into(), status, suite, duration_ms, message, trace, flaky }
        };
        list.iter().map(case).collect()
    }

    #[test]
    fn a_failed_case_stays_failed_until_it_passes() {
        let earlier =
            cases(&[("absent", Failed), ("dodged", Failed), ("fixed", Failed), ("ok", Passed)]);
        let latest =
            cases(&[("dodged", Skipped), ("fixed", Passed), ("ok", Skipped), ("new", Skipped)]);
        assert!(merge(&earlier, latest.clone(), false).iter().all(|case| !case.flaky));
        let merged = merge(&earlier, latest, true);
        assert_eq!(
            Vec::from_iter(merged.iter().map(|case| (case.name.as_str(), case.status, case.flaky))),
            [
                ("absent", Failed, false),
                ("dodged", Failed, false),
                ("ok", Passed, false),
                ("fixed", Passed, true),
                ("new", Skipped, false)
            ]
        );
    }
}
