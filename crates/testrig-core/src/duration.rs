//! Lengths of time as users write them.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::problem::excerpt;
use crate::quantity::parse_text_or_number;

/// `90s`, `1h30m`, `2d`, `500ms` or bare seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Period(pub Duration);

const UNITS: [(&str, u64); 5] =
    [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)];
/// Ten years: far from overflowing any clock that it is added to.
const LONGEST_MS: f64 = 3650.0 * 86_400_000.0;

impl Period {
    /// The time so long after `start`, at most the year 9000.
    pub fn after(self, start: crate::outcome::Millis) -> crate::outcome::Millis {
        const LATEST: u128 = 221_845_392_000_000;
        (u128::from(start) + self.0.as_millis()).min(LATEST) as u64
    }

    /// For constants.
    pub const fn from_secs(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }

    /// For a field of Kubernetes, which takes no fraction.
    pub fn whole_seconds(self) -> u64 {
        self.0.as_secs_f64().ceil() as u64
    }
}

impl FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match milliseconds(text.trim()) {
            Some(total) if total <= LONGEST_MS => Ok(Self(Duration::from_millis(total as u64))),
            Some(_) => Err(format!("`{}` is over the limit of 3650d", excerpt(text))),
            None => Err(format!(
                "`{}` is not a duration; write it like 90s, 1h30m or 2d",
                excerpt(text)
            )),
        }
    }
}

fn milliseconds(text: &str) -> Option<f64> {
    let in_number = |c: char| c.is_ascii_digit() || c == '.';
    if text.chars().all(in_number) {
        return Some((text.parse::<f64>().ok()? * 1000.0).round());
    }
    let (mut rest, mut total) = (text, 0.0);
    while !rest.is_empty() {
        let (number, after) = rest.split_at(rest.find(|c| !in_number(c))?);
        let (unit, after) = after.split_at(after.find(in_number).unwrap_or(after.len()));
        let (_, scale) = UNITS.iter().find(|(name, _)| *name == unit.trim_end())?;
        total += number.parse::<f64>().ok()? * *scale as f64;
        rest = after;
    }
    Some(total.round())
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rest = self.0.as_millis();
        if rest == 0 {
            return f.write_str("0s");
        }
        for (unit, scale) in UNITS.map(|(unit, scale)| (unit, u128::from(scale))) {
            if rest >= scale {
                write!(f, "{}{unit}", rest / scale)?;
                rest %= scale;
            }
        }
        Ok(())
    }
}

impl Serialize for Period {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Period {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        parse_text_or_number(deserializer, "a duration, such as 90s")
    }
}

impl JsonSchema for Period {
    fn schema_name() -> Cow<'static, str> {
        "Duration".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "pattern": r"^([0-9.]+|([0-9.]+(d|h|ms|m|s) *)+)$",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_and_shows_durations() {
        for (text, shown) in
            [("90", "1m30s"), ("1h30m", "1h30m"), ("2d", "2d"), ("1.5s", "1s500ms"), ("2m0s", "2m")]
        {
            assert_eq!(text.parse::<Period>().unwrap().to_string(), shown);
        }
    }

    #[test]
    fn refuses_what_is_no_duration() {
        for text in ["", "s", "-5", "1h30", "5 minutes", "1..2s", "99999999999999999999d"] {
            assert!(text.parse::<Period>().is_err(), "{text}");
        }
    }
}
