//! The cases in the reports that a test hands back.

mod merge;

use std::collections::HashSet;
use std::sync::Arc;

use globset::GlobBuilder;
use serde_json::{Value, json};
use testrig_agent::contract::CASES_FILE;
use testrig_core::manifest::TestSpec;
use testrig_core::outcome::{Case, Status};
use testrig_core::yaml::FILE_LIMIT;
use testrig_report::model::Artifact;

use crate::frame::Unkept;
use crate::mask::Masker;
pub(crate) use merge::merge;
pub(crate) use testrig_report::surroundings::is_test_case;

/// How the message of such a case begins.
pub(crate) const LISTED_TWICE: &str = "It is listed twice, as failed and as passed";

#[derive(Default)]
pub(crate) struct Reports {
    pub cases: Vec<Case>,
    /// The first promised report that is absent or cut short, or that none has a case.
    pub problem: Option<String>,
    /// Every promised report is there and whole, though it may be empty.
    pub is_readable: bool,
}

pub(crate) fn read(
    test: &TestSpec,
    artifacts: &[Artifact],
    unkept: &[Unkept],
    masker: &Masker,
) -> Reports {
    let mut reports = Reports::default();
    let mut wanted =
        Vec::from_iter(artifacts.iter().map(|it| origin(test, &it.name).1 == CASES_FILE));
    let mut unread =
        Vec::from_iter(unkept.iter().filter(|it| origin(test, &it.name).1 == CASES_FILE));
    for pattern in &test.reports {
        let is_match = matcher(test, pattern);
        unread.extend(unkept.iter().filter(|it| is_match(&it.name)));
        unread.extend(unkept.iter().filter(|it| it.is_folder && may_hide(test, pattern, it)));
        let mut found = false;
        for (artifact, wanted) in artifacts.iter().zip(&mut wanted) {
            if is_match(&artifact.name) {
                (found, *wanted) = (true, true);
            }
        }
        if !found {
            let absent = format!("The promised report {pattern} is not in TESTRIG_RESULTS");
            reports.problem.get_or_insert(absent);
        }
    }
    let wanted = Vec::from_iter(
        artifacts.iter().zip(wanted).filter_map(|(it, wanted)| wanted.then_some(it)),
    );
    // A link to another of the reports, such as `latest.xml`, hides nothing.
    let names = HashSet::<&str>::from_iter(wanted.iter().map(|it| &*it.name));
    unread.retain(|it| it.target.as_deref().is_none_or(|target| !names.contains(target)));
    if let Some(Unkept { name, is_folder, .. }) = unread.first() {
        let cause = match is_folder {
            true => format!("The linked folder {name} may hold a report"),
            false => format!("The report {name} is no plain file"),
        };
        reports.problem.get_or_insert(format!("{cause}; copy it instead of linking it"));
    }
    let mut first_empty = None;
    for artifact in wanted {
        match read_one(artifact).map(|cases| under(origin(test, &artifact.name).0, cases)) {
            // One of several workers may have had nothing to do.
            Ok(cases) if cases.is_empty() => first_empty = first_empty.or(Some(&artifact.name)),
            Ok(cases) if reports.cases.is_empty() => reports.cases = cases,
            Ok(cases) => reports.cases.extend(cases),
            Err(cause) => {
                reports.problem.get_or_insert(format!("The report {} {cause}", artifact.name));
            }
        }
    }
    reports.is_readable = reports.problem.is_none();
    if let Some(name) = first_empty.filter(|_| reports.cases.is_empty()) {
        reports.problem.get_or_insert(format!("The report {name} has no case"));
    }
    if !masker.is_empty() {
        mask(&mut reports.cases, masker);
    }
    mark_duplicates(&mut reports.cases);
    reports
}

/// Whether the name of an artifact matches `pattern`.
fn matcher(test: &TestSpec, pattern: &str) -> impl Fn(&str) -> bool {
    let glob = GlobBuilder::new(pattern.trim_start_matches("./")).literal_separator(true).build();
    let matcher = glob.map(|glob| glob.compile_matcher()).ok();
    move |name| matcher.as_ref().is_some_and(|it| it.is_match(origin(test, name).1))
}

/// Whether `pattern` leads through a link to a folder, and not through that folder by its own name.
fn may_hide(test: &TestSpec, pattern: &str, link: &Unkept) -> bool {
    pattern.match_indices('/').any(|(end, _)| {
        let is_match = matcher(test, &pattern[..end]);
        is_match(&link.name) && !link.target.as_deref().is_some_and(is_match)
    })
}

/// The folder of the rank that left an artifact, if it is a gang's, and the name that it was given.
fn origin<'a>(test: &TestSpec, artifact: &'a str) -> (Option<&'a str>, &'a str) {
    let parts = artifact.split_once('/').filter(|_| test.gang.is_some());
    parts.map_or((None, artifact), |(rank, name)| (Some(rank), name))
}

/// Ranks run the same cases, so each gets a suite of its own.
fn under(rank: Option<&str>, mut cases: Vec<Case>) -> Vec<Case> {
    if let Some(rank) = rank {
        for case in &mut cases {
            case.suite = [rank.to_owned()].into_iter().chain(case.suite.iter().cloned()).collect();
        }
    }
    cases
}

/// A tool's own rerun looks the same as two cases of one name, so the failure stands.
fn mark_duplicates(cases: &mut [Case]) {
    let failed = keys(cases.iter().filter(|case| case.status == Status::Failed));
    let both =
        keys(cases.iter().filter(|it| it.status == Status::Passed && failed.contains(&it.key())));
    let is_twice = |case: &Case| case.status == Status::Failed && both.contains(&case.key());
    for position in Vec::from_iter((0..cases.len()).filter(|&it| is_twice(&cases[it]))) {
        let message = &mut cases[position].message;
        *message = format!("{LISTED_TWICE}\n{message}").trim_end().into();
    }
}

fn keys<'a>(cases: impl Iterator<Item = &'a Case>) -> HashSet<(&'a [String], &'a str)> {
    cases.map(Case::key).collect()
}

fn read_one(artifact: &Artifact) -> Result<Vec<Case>, String> {
    if artifact.size > FILE_LIMIT as u64 {
        return Err("is over the limit of 32 MiB; split it".into());
    }
    testrig_report::read::file(artifact.path.as_ref())
        .map_err(|error| format!("cannot be read: {error}"))
}

fn mask(cases: &mut [Case], masker: &Masker) {
    // Cases that share their suites' names go on sharing them.
    let mut last: [Arc<[String]>; 2] = Default::default();
    for case in cases {
        if case.suite != last[0] {
            last = [case.suite.clone(), case.suite.iter().map(|it| masker.mask_text(it)).collect()];
        }
        case.suite = last[1].clone();
        for text in [&mut case.name, &mut case.message, &mut case.trace] {
            *text = masker.mask_text(text);
        }
        let file = masker.mask_text(&case.file);
        if file != *case.file {
            case.file = file.into();
        }
    }
}

/// The content of `TESTRIG_FAILED_JSON`.
pub(crate) fn as_json(cases: &[Case]) -> String {
    let describe = |case: &Case| {
        // A suite that is named as its class is listed only once.
        let suites = case.suite.len() - usize::from(case.has_class && case.suite.len() > 1);
        json!({"suite": case.suite[..suites], "class": case.class(), "name": case.name, "file": case.file})
    };
    format!("{}\n", Value::from_iter(cases.iter().map(describe)))
}
