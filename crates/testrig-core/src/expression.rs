//! A constraint's expression: `ubuntu`, `>= 1.30 < 1.35`, `ubuntu || rhel`.

use std::cmp::Ordering;

use crate::version::Version;

/// How an expression's operands compare with the actual value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scale {
    /// As versions or as text, where 0.25 comes after 0.5.
    Versions,
    /// As decimal numbers, for measurements.
    Decimals,
}

/// What an expression says of a value. The order makes `min` "and" and `max` "or".
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Answer {
    Unmet,
    /// The value had to be a version or a number, and is not.
    Incomparable,
    Met,
}

/// Why an expression is refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("it is empty")]
    Empty,
    #[error("`||` needs an expression on both sides")]
    EmptyAlternative,
    #[error("`{0}` is not an operator; use >=, >, <=, <, == or !=")]
    UnknownOperator(String),
    #[error("`{0}` needs a value after it")]
    MissingOperand(String),
    #[error("terms are joined by a space or a comma, and each starts with an operator")]
    BadConjunction,
    #[error("`{0}` is not a version such as 1.32.4")]
    NotAVersion(String),
    #[error("`{0}` is not a decimal number such as 2.5")]
    NotANumber(String),
}

/// Alternatives, of which one must hold, each made of terms that must all hold.
#[derive(Clone, Debug)]
pub struct Expression {
    alternatives: Vec<Vec<Term>>,
    scale: Scale,
}

impl Expression {
    /// Reads a constraint's value.
    pub fn parse(text: &str, scale: Scale) -> Result<Self, Malformed> {
        if text.trim().is_empty() {
            return Err(Malformed::Empty);
        }
        let alternatives: Vec<_> =
            text.split("||").map(|part| parse_terms(part.trim())).collect::<Result<_, _>>()?;
        alternatives.iter().flatten().try_for_each(|term| term.check(scale))?;
        Ok(Self { alternatives, scale })
    }

    /// Whether a reading meets it.
    pub fn evaluate(&self, actual: &str) -> Answer {
        let all =
            |terms: &Vec<Term>| terms.iter().map(|t| t.answer(actual.trim(), self.scale)).min();
        self.alternatives.iter().filter_map(all).max().unwrap_or(Answer::Unmet)
    }
}

const OPERATOR_STARTS: [char; 4] = ['<', '>', '=', '!'];

/// Other tools' range operators count too, so that `~1.2` is refused and not taken for text.
fn is_operator_symbol(c: char) -> bool {
    OPERATOR_STARTS.contains(&c) || "~^≥≤≠".contains(c)
}

fn is_separator(c: char) -> bool {
    c == ',' || c.is_whitespace()
}

fn parse_terms(text: &str) -> Result<Vec<Term>, Malformed> {
    if text.is_empty() {
        return Err(Malformed::EmptyAlternative);
    }
    if !text.starts_with(is_operator_symbol) {
        return Ok(vec![Term { operator: Operator::Exactly, operand: text.to_owned() }]);
    }
    let mut terms = Vec::new();
    let mut rest = text;
    while !rest.is_empty() {
        let next_term = rest
            .match_indices(OPERATOR_STARTS)
            .map(|(at, _)| at)
            .find(|&at| rest[..at].ends_with(is_separator));
        let (term, after) = rest.split_at(next_term.unwrap_or(rest.len()));
        let term = if after.is_empty() { term } else { term.trim_end_matches(is_separator) };
        terms.push(Term::parse(term)?);
        rest = after;
    }
    Ok(terms)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Operator {
    Exactly,
    Equal,
    NotEqual,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

impl Operator {
    fn accepts(self, ordering: Ordering) -> bool {
        match self {
            Self::Exactly | Self::Equal => ordering.is_eq(),
            Self::NotEqual => ordering.is_ne(),
            Self::Less => ordering.is_lt(),
            Self::AtMost => ordering.is_le(),
            Self::Greater => ordering.is_gt(),
            Self::AtLeast => ordering.is_ge(),
        }
    }

    fn orders(self) -> bool {
        !matches!(self, Self::Exactly | Self::Equal | Self::NotEqual)
    }
}

#[derive(Clone, Debug)]
struct Term {
    operator: Operator,
    operand: String,
}

impl Term {
    fn parse(text: &str) -> Result<Self, Malformed> {
        let (symbol, operand) =
            text.split_at(text.find(|c| !is_operator_symbol(c)).unwrap_or(text.len()));
        let operator = match symbol {
            "==" | "=" => Operator::Equal,
            "!=" => Operator::NotEqual,
            "<" => Operator::Less,
            "<=" => Operator::AtMost,
            ">" => Operator::Greater,
            ">=" => Operator::AtLeast,
            _ => return Err(Malformed::UnknownOperator(symbol.to_owned())),
        };
        let operand = operand.trim();
        if operand.is_empty() {
            return Err(Malformed::MissingOperand(symbol.to_owned()));
        }
        // Taken as text, `!= rhel, centos` and `!= rhel && != centos` would be met by rhel.
        if operand.contains("&&") || operand.contains(", ") || operand.ends_with(',') {
            return Err(Malformed::BadConjunction);
        }
        Ok(Self { operator, operand: operand.to_owned() })
    }

    fn check(&self, scale: Scale) -> Result<(), Malformed> {
        let operand = &self.operand;
        match scale {
            Scale::Decimals if decimal(operand).is_none() => {
                Err(Malformed::NotANumber(operand.clone()))
            }
            Scale::Versions if self.operator.orders() && Version::parse(operand).is_none() => {
                Err(Malformed::NotAVersion(operand.clone()))
            }
            _ => Ok(()),
        }
    }

    fn answer(&self, actual: &str, scale: Scale) -> Answer {
        match self.holds(actual, scale) {
            Some(true) => Answer::Met,
            Some(false) => Answer::Unmet,
            None => Answer::Incomparable,
        }
    }

    fn holds(&self, actual: &str, scale: Scale) -> Option<bool> {
        let expected = self.operand.as_str();
        Some(match (scale, self.operator) {
            (Scale::Decimals, operator) => {
                operator.accepts(decimal(actual)?.partial_cmp(&decimal(expected)?)?)
            }
            (Scale::Versions, Operator::Exactly) => actual == expected,
            (Scale::Versions, Operator::Equal) => same(actual, expected),
            // `!= rhel,centos` may mean one value or two, so neither reading meets it.
            (Scale::Versions, Operator::NotEqual) => {
                !expected.split(',').chain([expected]).any(|it| same(actual, it.trim()))
            }
            (Scale::Versions, operator) => {
                operator.accepts(Version::parse(actual)?.compare_to(&Version::parse(expected)?))
            }
        })
    }
}

fn same(actual: &str, expected: &str) -> bool {
    match (Version::parse(actual), Version::parse(expected)) {
        (Some(actual), Some(expected)) if expected.is_dotted() => actual.equals(&expected),
        _ => actual == expected,
    }
}

fn decimal(text: &str) -> Option<f64> {
    text.parse().ok().filter(|number: &f64| number.is_finite())
}
