//! The readiness phase: a recipe's constraints against a snapshot.

use std::collections::BTreeMap;

use testrig_core::outcome::Verdict;
use testrig_core::problem::excerpt;

use crate::node_labels::{self, LabelRule};
use crate::{Answer, Constraint, Reading, Scale, Snapshot};

const SUGGESTIONS: usize = 3;

pub(crate) struct Readiness<'a> {
    snapshot: &'a Snapshot,
    /// A snapshot put together from several may have a path twice.
    values: BTreeMap<String, Vec<&'a Reading>>,
}

pub(crate) struct Finding {
    /// A skip is a warning.
    pub verdict: Verdict,
    pub actual: Option<String>,
}

impl<'a> Readiness<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let mut values = BTreeMap::<_, Vec<_>>::new();
        for (path, value) in snapshot.values() {
            values.entry(path).or_default().push(value);
        }
        Self { snapshot, values }
    }

    pub fn evaluate(&self, constraint: &Constraint) -> Finding {
        let (verdict, actual) = self.compare(constraint);
        Finding { verdict: constraint.weigh(verdict), actual }
    }

    fn compare(&self, constraint: &Constraint) -> (Verdict, Option<String>) {
        if constraint.name == node_labels::CONSTRAINT {
            let rule = LabelRule::parse(&constraint.value);
            return (rule.map_or_else(Verdict::other, |it| it.evaluate(self.snapshot)), None);
        }
        let expression = match constraint.expression(Scale::Versions) {
            Ok(expression) => expression,
            Err(reason) => return (Verdict::other(reason), None),
        };
        let expected = format!("Expected `{}`", excerpt(&constraint.value));
        let values = self.values.get(&constraint.name).into_iter().flatten().map(|v| v.to_string());
        let Some((answer, actual)) = values.map(|value| (expression.evaluate(&value), value)).min()
        else {
            let hint = self.hint(&constraint.name);
            return (Verdict::other(format!("{expected}, but the snapshot has {hint}")), None);
        };
        let message = format!("{expected}, found `{}`", excerpt(&actual));
        let verdict = match answer {
            Answer::Met => Verdict { message, ..Verdict::passed() },
            Answer::Unmet => Verdict::failed(message),
            Answer::Incomparable => Verdict::other(format!("{message}, which is not a version")),
        };
        (verdict, Some(actual))
    }

    /// Completes "the snapshot has ..." for a path that it lacks.
    fn hint(&self, path: &str) -> String {
        let near = self.near_paths(path);
        if !near.is_empty() {
            return format!("no such value; near paths are `{}`", near.join("`, `"));
        }
        match path.split_once('.') {
            Some((kind, _)) if !self.values.keys().any(|p| p.split('.').next() == Some(kind)) => {
                format!("no `{}` measurement", excerpt(kind))
            }
            Some(_) => "no such value".into(),
            None => "no such value; a name is `Type.subtype.key`".into(),
        }
    }

    /// Paths that differ by a slip, or that end in the same key.
    fn near_paths(&self, path: &str) -> Vec<&str> {
        let path = excerpt(path).to_lowercase();
        let key = path.rsplit(['.', '/']).next();
        let tolerance = (path.len() / 4).clamp(2, 5);
        let mut near: Vec<_> = self
            .values
            .keys()
            .filter_map(|candidate| {
                let lower = candidate.to_lowercase();
                let same_key = lower.rsplit(['.', '/']).next() == key;
                let distance = (same_key || lower.len().abs_diff(path.len()) <= tolerance)
                    .then(|| strsim::osa_distance(&path, &lower))?;
                (same_key || distance <= tolerance).then_some((distance, candidate.as_str()))
            })
            .collect();
        near.sort_unstable();
        near.into_iter().take(SUGGESTIONS).map(|(_, candidate)| candidate).collect()
    }
}
