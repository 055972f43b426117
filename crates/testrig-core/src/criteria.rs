//! What a Test asks of its result beyond an exit code: `retryCases`, `knownFailure` and `expect`.

use jiff::civil::Date;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::expression::{Answer, Expression, Malformed, Scale};
use crate::manifest::TestSpec;
use crate::outcome::{Case, Millis};
use crate::plan::{Flaw, Index};
use crate::problem::excerpt;
use crate::version::Version;

/// Which cases a further attempt runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum RetryCases {
    #[default]
    Failed,
    All,
}

/// A failure that is expected, and does not fail the run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct KnownFailure {
    /// Why it fails, or where that is tracked.
    pub reason: String,
    /// The names of the cases that may fail, with `*` and `?`. Without it, any failure is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cases: Option<Vec<String>>,
    /// The last day on which it applies, in UTC, such as `2031-03-15`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<String>,
}

impl KnownFailure {
    /// A date that cannot be read has passed.
    pub fn has_expired(&self, now: Millis) -> bool {
        let today = jiff::Timestamp::from_millisecond(now as i64)
            .map_or(Date::MAX, |now| jiff::tz::Offset::UTC.to_datetime(now).date());
        self.until.as_deref().is_some_and(|until| day(until).is_none_or(|last| last < today))
    }

    /// Only a pattern with `::` sees the class: pytest's modules start with `test_` as its cases do.
    pub fn names(&self, case: &Case) -> bool {
        let with_class = || format!("{}::{}", case.suite.last().map_or("", |it| it), case.name);
        self.cases.iter().flatten().any(|pattern| {
            matches(pattern, &case.name)
                || pattern.contains("::") && matches(pattern, &with_class())
        })
    }
}

fn day(text: &str) -> Option<Date> {
    text.parse().ok().filter(|date: &Date| date.to_string() == text)
}

/// Brackets are text. Cases' names are full of them, and `*[Flaky]*` as a set would match most.
fn matches(pattern: &str, name: &str) -> bool {
    let name = Vec::from_iter(name.chars());
    // Whether the pattern so far matches the start of the name that has this length.
    let mut reached = vec![false; name.len() + 1];
    reached[0] = true;
    for symbol in pattern.chars() {
        if symbol == '*' {
            (1..=name.len()).for_each(|length| reached[length] |= reached[length - 1]);
            continue;
        }
        for (at, &character) in name.iter().enumerate().rev() {
            reached[at + 1] = reached[at] && (symbol == '?' || symbol == character);
        }
        reached[0] = false;
    }
    reached[name.len()]
}

/// What an expression of `expect` says of an output. They are compared as numbers if both are
/// that, since as versions 0.25 comes after 0.5.
pub fn compare(expression: &str, actual: &str) -> Result<Answer, Malformed> {
    let on = |scale| Expression::parse(expression, scale).map(|it| it.evaluate(actual));
    match on(Scale::Decimals) {
        // As text, an empty output or an error message would meet `!= 0`.
        Ok(Answer::Incomparable) if Version::parse(actual.trim()).is_some() => {
            Ok(on(Scale::Versions).unwrap_or(Answer::Incomparable))
        }
        Ok(answer) => Ok(answer),
        Err(_) => on(Scale::Versions),
    }
}

impl TestSpec {
    /// Whether it has a field that version 1 of the stored formats lacks.
    pub(crate) fn has_criteria(&self) -> bool {
        self.retry_cases != RetryCases::default()
            || self.min_cases > 0
            || self.known_failure.is_some()
            || !self.expect.is_empty()
    }

    pub(crate) fn check_criteria(&self, index: Index, flaws: &mut Vec<Flaw>) {
        for (key, expression) in &self.expect {
            if let Err(cause) = compare(expression, "") {
                let message = format!("`{}` is no expression: {cause}", excerpt(expression));
                flaws.push(Flaw::new(index, "spec.expect", message).under(key));
            }
        }
        // An agent that is built on the library reports its cases unasked.
        if self.min_cases > 0 && self.reports.is_empty() && self.agent.script.is_some() {
            let message = "`minCases` has nothing to count; name the script's report in `reports`";
            flaws.push(Flaw::new(index, "spec.minCases", message));
        }
        let Some(KnownFailure { reason, cases, until }) = self.known_failure.as_deref() else {
            return;
        };
        let mut refuse = |field: &str, message: &str| {
            flaws.push(Flaw::new(index, &format!("spec.knownFailure.{field}"), message));
        };
        if reason.trim().is_empty() {
            refuse("reason", "`reason` is empty; say why the test fails, or where that is tracked");
        }
        if cases.as_ref().is_some_and(Vec::is_empty) {
            refuse("cases", "`cases` is empty; name some, or omit it to cover every failure");
        }
        if until.as_deref().is_some_and(|until| day(until).is_none()) {
            refuse("until", "`until` is not a date; write it as 2031-03-15");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::outcome::Status;

    #[test]
    fn a_pattern_names_a_case_and_not_its_class_by_accident() {
        let suite = ["tests.test_api".to_owned()].into();
        let case = Case { suite, ..Case::new("test_é[1-a]", Status::Failed) };
        for (pattern, expected) in [
            ("test_é[1-a]", true),
            ("test_?[*]", true),
            ("*", true),
            ("*.test_api::test_*", true),
            ("test_é", false),
            ("*[Flaky]*", false),
            ("*test_api*", false),
            ("other::*", false),
            ("", false),
        ] {
            let known = KnownFailure { cases: Some(vec![pattern.into()]), ..Default::default() };
            assert_eq!(known.names(&case), expected, "{pattern}");
        }
    }

    #[test]
    fn a_mark_lasts_through_its_last_day() {
        const DAY: Millis = 86_400_000;
        let until = |date: &str| KnownFailure { until: Some(date.into()), ..Default::default() };
        assert!(!until("1970-01-02").has_expired(2 * DAY - 1));
        assert!(until("1970-01-02").has_expired(2 * DAY));
        for date in ["soon", "2999-02-30", "2999-01-01T00:00"] {
            assert!(until(date).has_expired(0), "{date}");
        }
    }

    #[test]
    fn numbers_are_compared_as_numbers_and_the_rest_as_versions_or_text() {
        use Answer::*;
        for (expression, actual, expected) in [
            (">= 400", "412.5", Met),
            (">= 0.5", "0.25", Unmet),
            ("> -1 < 1e-3", "0", Met),
            (">= 400", "fast", Incomparable),
            ("< 400", "NaN", Incomparable),
            ("!= 0", "", Incomparable),
            ("!= 0", "no devices found", Incomparable),
            (">= 1.30", "v1.34.2-eks", Met),
            (">= v1.30", "1.9", Unmet),
            ("ubuntu || rhel", "rhel", Met),
        ] {
            assert_eq!(compare(expression, actual), Ok(expected), "{actual} {expression}");
        }
        assert!(compare(">= fast", "").is_err());
    }
}
