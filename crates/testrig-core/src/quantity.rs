//! Amounts as Kubernetes writes them.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, de};

use crate::problem::excerpt;

/// `2`, `500m` or `1Gi`, with its spelling kept.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(into = "String")]
pub struct Quantity {
    text: String,
    value: f64,
}

const DECIMAL_SUFFIXES: [(&str, i32); 9] =
    [("n", -3), ("u", -2), ("m", -1), ("k", 1), ("M", 2), ("G", 3), ("T", 4), ("P", 5), ("E", 6)];
const BINARY_SUFFIXES: [(&str, i32); 6] =
    [("Ki", 1), ("Mi", 2), ("Gi", 3), ("Ti", 4), ("Pi", 5), ("Ei", 6)];

impl Quantity {
    /// In bytes, cores or pieces.
    pub fn value(&self) -> f64 {
        self.value
    }
}

impl FromStr for Quantity {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let scaled = |base: f64, suffixes: &[(&str, i32)]| {
            suffixes
                .iter()
                .find_map(|(suffix, power)| Some((text.strip_suffix(suffix)?, base.powi(*power))))
        };
        let (number, scale) = scaled(1024.0, &BINARY_SUFFIXES)
            .or_else(|| scaled(1000.0, &DECIMAL_SUFFIXES))
            .unwrap_or((text, 1.0));
        match number.parse::<f64>() {
            Ok(number) if number.is_finite() && number >= 0.0 => {
                Ok(Self { text: text.to_owned(), value: number * scale })
            }
            _ => {
                Err(format!("`{}` is not a quantity; write it like 2, 500m or 1Gi", excerpt(text)))
            }
        }
    }
}

impl From<Quantity> for String {
    fn from(quantity: Quantity) -> Self {
        quantity.text
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        parse_text_or_number(deserializer, "a quantity, such as 1Gi")
    }
}

/// A [`Quantity`], or text that becomes one when its templates are filled in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Amount(pub String);

impl Amount {
    /// Reads it, or says why it is no quantity.
    pub fn quantity(&self) -> Result<Quantity, String> {
        self.0.parse()
    }
}

impl FromStr for Amount {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match crate::template::references(text).next() {
            Some(_) => Ok(Self(text.to_owned())),
            None => text.parse::<Quantity>().map(Self::from),
        }
    }
}

impl From<Quantity> for Amount {
    fn from(quantity: Quantity) -> Self {
        Self(quantity.text)
    }
}

impl<'de> Deserialize<'de> for Amount {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        parse_text_or_number(deserializer, "a quantity, such as 1Gi")
    }
}

impl JsonSchema for Amount {
    fn schema_name() -> Cow<'static, str> {
        "Quantity".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "pattern": r"^[0-9.]+([numkMGTPE]|[KMGTPE]i|[eE][-+]?[0-9]+)?$|\$\{",
        })
    }
}

pub(crate) fn parse_text_or_number<'de, D: Deserializer<'de>, T: FromStr<Err = String>>(
    deserializer: D,
    expected: &'static str,
) -> Result<T, D::Error> {
    struct Visitor<T>(&'static str, PhantomData<T>);

    impl<T: FromStr<Err = String>> de::Visitor<'_> for Visitor<T> {
        type Value = T;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str(self.0)
        }

        fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
            text.parse().map_err(E::custom)
        }

        fn visit_u64<E: de::Error>(self, number: u64) -> Result<T, E> {
            self.visit_str(&number.to_string())
        }

        fn visit_f64<E: de::Error>(self, number: f64) -> Result<T, E> {
            self.visit_str(&number.to_string())
        }
    }

    deserializer.deserialize_any(Visitor(expected, PhantomData))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_kubernetes_suffixes() {
        for (text, value) in [("2", 2.0), ("500m", 0.5), ("1Ki", 1024.0), ("1e3", 1000.0)] {
            assert_eq!(text.parse::<Quantity>().unwrap().value(), value);
        }
        for text in ["", "1GB", "-1", "inf", "1 Gi"] {
            assert!(text.parse::<Quantity>().is_err(), "{text}");
        }
    }
}
