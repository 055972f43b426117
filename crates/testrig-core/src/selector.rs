//! Label selectors, in Kubernetes's syntax.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

/// Requirements that must all hold, such as `tier in (smoke,fast),!slow`.
#[derive(Clone, Debug)]
pub struct Selector {
    text: String,
    requirements: Vec<(String, Demand)>,
}

#[derive(Clone, Debug)]
enum Demand {
    Exists(bool),
    In(Vec<String>),
    NotIn(Vec<String>),
    Above(i64),
    Below(i64),
}

impl Selector {
    /// As in Kubernetes, `!=` and `notin` hold where the label is absent.
    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.requirements.iter().all(|(key, demand)| {
            let value = labels.get(key);
            let number = value.and_then(|value| value.parse::<i64>().ok());
            match demand {
                Demand::Exists(wanted) => value.is_some() == *wanted,
                Demand::In(values) => value.is_some_and(|value| values.contains(value)),
                Demand::NotIn(values) => value.is_none_or(|value| !values.contains(value)),
                Demand::Above(bound) => number.is_some_and(|number| number > *bound),
                Demand::Below(bound) => number.is_some_and(|number| number < *bound),
            }
        })
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut in_list = false;
        let separates = |c| {
            in_list = c == '(' || in_list && c != ')';
            c == ',' && !in_list
        };
        let read = |part: &str| {
            requirement(part.trim()).ok_or_else(|| {
                format!(
                    "`{}` is none of KEY, !KEY, KEY=VALUE, KEY!=VALUE, `KEY in (A,B)` and \
                     `KEY notin (A,B)`",
                    part.trim()
                )
            })
        };
        let requirements = text.split(separates).map(read).collect::<Result<_, _>>()?;
        Ok(Self { text: text.into(), requirements })
    }
}

fn requirement(text: &str) -> Option<(String, Demand)> {
    let in_word = |c: char| c.is_alphanumeric() || "-_./".contains(c);
    let word = |text: &str| text.trim().chars().all(in_word).then(|| text.trim().to_owned());
    let list = |text: &str| {
        text.trim()
            .strip_prefix('(')?
            .strip_suffix(')')?
            .split(',')
            .map(word)
            .collect::<Option<_>>()
    };
    let (key, demand) = if let Some(key) = text.strip_prefix('!') {
        (word(key)?, Demand::Exists(false))
    } else {
        let (key, rest) = text.split_at(text.find(|c| !in_word(c)).unwrap_or(text.len()));
        let rest = rest.trim_start();
        let operators = ["!=", "==", "=", "notin", "in", ">", "<", ""];
        let (operator, rest) =
            operators.iter().find_map(|it| Some((*it, rest.strip_prefix(it)?)))?;
        let demand = match operator {
            "!=" => Demand::NotIn(vec![word(rest)?]),
            "==" | "=" => Demand::In(vec![word(rest)?]),
            "notin" => Demand::NotIn(list(rest)?),
            "in" => Demand::In(list(rest)?),
            ">" => Demand::Above(rest.trim().parse().ok()?),
            "<" => Demand::Below(rest.trim().parse().ok()?),
            _ => rest.is_empty().then_some(Demand::Exists(true))?,
        };
        (key.to_owned(), demand)
    };
    (!key.is_empty()).then_some((key, demand))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selects_as_kubernetes_does() {
        let labels = [("tier", "smoke"), ("a.io/cores", "8"), ("blank", "")];
        let labels = labels.map(|(key, value)| (key.to_owned(), value.to_owned())).into();
        let matches = |text: &str| text.parse::<Selector>().map(|it| it.matches(&labels));
        for text in [
            "tier=smoke",
            "tier == smoke",
            "tier",
            "!slow",
            "slow!=x",
            "slow notin (x)",
            "blank=",
            "tier in (fast, smoke), a.io/cores>4",
            "tier in(smoke),!slow",
        ] {
            assert_eq!(matches(text), Ok(true), "{text}");
        }
        for text in
            ["tier!=smoke", "!tier", "slow", "slow=", "tier notin (a,smoke)", "tier,a.io/cores<8"]
        {
            assert_eq!(matches(text), Ok(false), "{text}");
        }
        for text in
            ["", "tier,", "=a", "tier in smoke", "tier in (a", "a b", "a=b=c", "!a=b", "a>x"]
        {
            assert!(matches(text).is_err(), "{text}");
        }
    }
}
