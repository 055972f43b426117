//! Holds a test's result against its `minCases`, `expect` and `knownFailure`.

use testrig_core::criteria::{KnownFailure, compare};
use testrig_core::expression::Answer;
use testrig_core::manifest::TestSpec;
use testrig_core::outcome::{Case, Millis, Status, Verdict};
use testrig_core::problem::excerpt;
use testrig_core::template::as_text;
use testrig_report::text::count;

use crate::cases::is_test_case;
use crate::mask::Masker;
use crate::memory::Memory;

/// What keeps a test from passing besides its exit and its cases' results, failures first.
/// Cases are counted only in a report that could be read, and those of earlier attempts only if
/// this one `is_narrowed` to their failures.
pub(crate) fn shortfall(
    test: &TestSpec,
    readable: Option<&[Case]>,
    is_narrowed: bool,
    memory: &Memory,
    masker: &Masker,
) -> Option<Verdict> {
    let (mut unmet, mut missing) = (Vec::new(), Vec::new());
    if let Some(cases) = readable.filter(|_| test.min_cases > 0) {
        let has_run = |it: &&Case| {
            it.status != Status::Skipped && is_test_case(it) && (is_narrowed || !it.carried)
        };
        let (ran, least) = (cases.iter().filter(has_run).count(), test.min_cases);
        let message = || format!("{} ran, but `minCases` is {least}", count(ran, "case"));
        unmet.extend((ran < least as usize).then(message));
    }
    for (key, expression) in &test.expect {
        let Ok(actual) = memory.output(key).map(as_text) else {
            missing.push(format!("Expected {key} {expression}, but there is no such output"));
            continue;
        };
        let remark = match compare(expression, &actual) {
            Ok(Answer::Met) => continue,
            Ok(Answer::Unmet) => "",
            _ => ", which cannot be compared with that",
        };
        let actual = excerpt(&masker.mask_text(&actual));
        unmet.push(format!("Expected {key} {expression}, but it is {actual}{remark}"));
    }
    match (unmet.is_empty(), missing.is_empty()) {
        (true, true) => None,
        (true, false) => Some(Verdict::other(missing.join("\n"))),
        (false, _) => Some(Verdict::failed([unmet, missing].concat().join("\n"))),
    }
}

/// What is known of a failed attempt besides its cases.
pub(crate) struct Circumstances<'a> {
    /// Its exit code, if that says that a command could not run or was killed.
    pub crash: Option<i32>,
    pub never_started: bool,
    pub complete_report: bool,
    pub lost: Option<&'a str>,
    pub shortfall: Option<&'a Verdict>,
    pub now: Millis,
}

/// Makes a failure that `known` covers a skip, and its failed cases too, and returns whether it
/// did. Any other failure is told why the mark does not apply.
pub(crate) fn excuse(
    known: &KnownFailure,
    verdict: &mut Verdict,
    cases: &mut [Case],
    circumstances: &Circumstances,
) -> bool {
    if verdict.status != Status::Failed {
        return false;
    }
    if let Some(objection) = objection(known, cases, circumstances) {
        verdict.message += &format!("\n`knownFailure` does not apply: {objection}");
        return false;
    }
    *verdict = Verdict::skipped(format!("Known failure: {}\n{}", known.reason, verdict.message));
    for case in cases.iter_mut().filter(|case| case.status == Status::Failed) {
        (case.status, case.known_failure) = (Status::Skipped, true);
    }
    true
}

fn objection(known: &KnownFailure, cases: &[Case], at: &Circumstances) -> Option<String> {
    let having = |status| cases.iter().filter(move |case| case.status == status);
    if known.has_expired(at.now) {
        Some(format!("it ended on {}", known.until.as_deref().unwrap_or_default()))
    } else if let Some(lost) = at.lost {
        Some(lost.into())
    } else if at.never_started {
        Some("its program never started".into())
    } else if let Some(case) = having(Status::Other).next() {
        Some(format!("the case `{}` is inconclusive", excerpt(&case.name)))
    } else if known.cases.is_none() {
        None
    } else if let Some(code) = at.crash {
        Some(format!("it names only cases, and no case explains exit code {code}"))
    } else if !at.complete_report {
        Some("it names cases, and there is no complete report".into())
    } else if let Some(case) = having(Status::Failed).find(|case| !known.names(case)) {
        Some(format!("it does not name `{}`", excerpt(&case.name)))
    } else if let Some(shortfall) = at.shortfall {
        Some(format!("it names only cases. {}", shortfall.message))
    } else {
        having(Status::Failed).next().is_none().then(|| "it names cases, and none failed".into())
    }
}

#[cfg(test)]
mod tests {
    use Status::*;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_known_failure_never_hides_one_that_it_does_not_name() {
        const NAMES: [&str; 4] = ["dial", "dial[tls]", "dials", "d"];
        const PATTERNS: [(&str, &[&str]); 5] = [
            ("dial", &["dial"]),
            ("dial[*]", &["dial[tls]"]),
            ("dial?", &["dials"]),
            ("[d]", &[]),
            ("di*", &["dial", "dial[tls]", "dials"]),
        ];
        let (mut random, mut excused) = (fastrand::Rng::with_seed(15), 0);
        let statuses = [Failed, Failed, Failed, Passed, Passed, Skipped, Other];
        let unmet = Verdict::failed("too slow");
        for _ in 0..20_000 {
            let patterns = Vec::from_iter(PATTERNS.into_iter().filter(|_| random.bool()));
            let until =
                random.choice([None, None, Some("1970-01-01"), Some("1970-01-02")]).unwrap();
            let known = KnownFailure {
                reason: "tracked".into(),
                cases: (!patterns.is_empty())
                    .then(|| patterns.iter().map(|it| it.0.to_owned()).collect()),
                until: until.map(String::from),
            };
            let before = Vec::from_iter((0..random.usize(..4)).map(|_| {
                Case::new(random.choice(NAMES).unwrap(), random.choice(statuses).unwrap())
            }));
            let at = Circumstances {
                crash: (random.u8(..8) == 0).then_some(127),
                never_started: random.u8(..8) == 0,
                complete_report: random.u8(..4) > 0,
                lost: (random.u8(..8) == 0).then_some("lost"),
                shortfall: (random.u8(..8) == 0).then_some(&unmet),
                now: 100_000_000,
            };
            let status = random.choice(statuses).unwrap();
            let (mut verdict, mut cases) = (Verdict { status, message: "".into() }, before.clone());
            let is_excused = excuse(&known, &mut verdict, &mut cases, &at);

            let bad = Vec::from_iter(before.iter().filter(|case| case.status.is_bad()));
            let is_named = |case: &&Case| patterns.iter().any(|it| it.1.contains(&&*case.name));
            let names_it_all = at.complete_report
                && at.shortfall.is_none()
                && at.crash.is_none()
                && !bad.is_empty()
                && bad.iter().all(is_named);
            let may_be = status == Failed
                && until != Some("1970-01-01")
                && at.lost.is_none()
                && !at.never_started
                && bad.iter().all(|case| case.status == Failed)
                && (patterns.is_empty() || names_it_all);
            assert_eq!(is_excused, may_be, "{known:?} of {before:?}");
            assert_eq!(verdict.status, if may_be { Skipped } else { status });
            assert!(if may_be {
                !cases.iter().any(|it| it.status.is_bad())
            } else {
                cases == before
            });
            excused += usize::from(may_be && !patterns.is_empty());
        }
        assert!(excused > 200, "only {excused} were excused by their cases");
    }

    #[test]
    fn too_few_cases_and_unmet_outputs_fail_and_a_missing_output_is_inconclusive() {
        let cases = [("a", Passed), ("b", Skipped), ("[BeforeSuite]", Passed)];
        let cases = cases.map(|(name, status)| Case::new(name, status));
        let outputs = json!({"bandwidth": "380.5", "gpu": {"count": 8}});
        let memory = Memory { outputs: outputs.as_object().unwrap().clone(), ..Memory::default() };
        let judged = |mut spec: serde_json::Value| {
            spec["agent"] = json!({});
            let test = serde_json::from_value(spec).unwrap();
            shortfall(&test, Some(&cases), false, &memory, &Masker::default())
        };
        assert_eq!(judged(json!({"minCases": 1, "expect": {"gpu.count": "== 8"}})), None);
        assert_eq!(
            judged(json!({"minCases": 2})),
            Some(Verdict::failed("1 case ran, but `minCases` is 2"))
        );
        assert_eq!(
            judged(json!({"expect": {"bandwidth": ">= 400"}})),
            Some(Verdict::failed("Expected bandwidth >= 400, but it is 380.5"))
        );
        assert_eq!(judged(json!({"expect": {"latency": "< 5"}})).unwrap().status, Other);
    }
}
