//! Values of a configuration that have a syntax of their own. Their errors never quote them,
//! since they may be secret.

use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use regex::Regex;
use serde::Deserialize;
use serde_json::{Map, Value};
use testrig_core::duration::Period;
use testrig_core::quantity::Quantity;
use testrig_core::yaml;

use super::anywhere::ClusterConfig;
use super::bottlerocket::UserData;

type Parser = fn(&Value) -> Result<(), String>;

/// Makes each type's `parse(&Value)` its `Deserialize`, and names it as a `format` in the schema,
/// by which [`parser`] finds it again.
macro_rules! formats {
    ($($name:ident),*) => {
        $(
            impl<'de> Deserialize<'de> for $name {
                fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                    Self::parse(&Value::deserialize(input)?).map_err(serde::de::Error::custom)
                }
            }

            impl schemars::JsonSchema for $name {
                fn schema_name() -> std::borrow::Cow<'static, str> {
                    stringify!($name).into()
                }

                fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                    schemars::json_schema!({"format": stringify!($name)})
                }
            }
        )*

        pub fn parser(format: &str) -> Option<Parser> {
            match format {
                $(stringify!($name) => Some(|value| {
                    $name::parse(value).map(drop).map_err(|error| format!("{error:#}"))
                }),)*
                _ => None,
            }
        }
    };
}

formats!(
    Base64,
    ClusterConfig,
    Document,
    EncodedDocument,
    KarpenterVersion,
    Limit,
    Memory,
    Pattern,
    UserData,
    Version
);

fn text(value: &Value) -> Result<&str> {
    value.as_str().context("must be text, in quotes if it looks like a number")
}

pub fn encode(bytes: impl AsRef<[u8]>) -> String {
    BASE64_STANDARD.encode(bytes)
}

/// Bytes given as base64, which may be wrapped as the `base64` command does.
pub struct Base64(pub Vec<u8>);

impl Base64 {
    pub fn parse(value: &Value) -> Result<Self> {
        let joined: String = text(value)?.split_whitespace().collect();
        BASE64_STANDARD.decode(joined).ok().map(Self).context("must be base64")
    }
}

/// Another tool's configuration: a map, or the YAML text of one.
pub struct Document(pub Map<String, Value>);

impl Document {
    fn parse(value: &Value) -> Result<Self> {
        match value {
            Value::Object(fields) => Ok(Self(fields.clone())),
            Value::String(text) => Self::from_yaml(text.as_bytes()),
            _ => bail!("must be a map, or the YAML text of one"),
        }
    }

    fn from_yaml(bytes: &[u8]) -> Result<Self> {
        const FILE: &str = "its text";
        let documents = yaml::parse(FILE, bytes)?;
        match Vec::from_iter(documents.iter().map(|document| document.read(FILE))).as_mut_slice() {
            [Ok(Value::Object(fields))] => Ok(Self(std::mem::take(fields))),
            _ => bail!("must hold one YAML document, a map"),
        }
    }
}

/// A [`Document`] as base64.
pub struct EncodedDocument(pub Map<String, Value>);

impl EncodedDocument {
    fn parse(value: &Value) -> Result<Self> {
        Ok(Self(Document::from_yaml(&Base64::parse(value)?.0)?.0))
    }
}

/// How long to wait, written as a `timeout` is.
#[derive(Clone, Copy)]
pub struct Limit(pub Duration);

impl Limit {
    fn parse(value: &Value) -> Result<Self> {
        let period = Period::deserialize(value).ok().filter(|it| it.0.as_secs() > 0);
        Ok(Self(period.context("must be a duration of a second or more, such as 90s or 10m")?.0))
    }
}

/// A release of Karpenter that has the API `v1`, without its `v`.
pub struct KarpenterVersion(pub String);

impl KarpenterVersion {
    fn parse(value: &Value) -> Result<Self> {
        let version = text(value)?.trim_start_matches('v');
        let major = version.split('.').next().and_then(|major| major.parse::<u8>().ok());
        ensure!(major >= Some(1), "must be a version from 1.0.0 on, which has the API `v1`");
        Ok(Self(version.to_owned()))
    }
}

/// An amount of memory. `M` and `G` are binary, and a bare number is MiB, as in qemu.
pub struct Memory {
    pub mebibytes: u64,
}

impl Memory {
    fn parse(value: &Value) -> Result<Self> {
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let suffix = match text.chars().last() {
            Some('0'..='9') => "Mi",
            Some('M' | 'G') => "i",
            _ => "",
        };
        let bytes = format!("{text}{suffix}").parse::<Quantity>().map_or(0.0, |it| it.value());
        let mebibytes = (bytes / f64::from(1 << 20)) as u64;
        ensure!(mebibytes > 0, "must be an amount such as 512Mi or 2Gi, or a number of MiB");
        Ok(Self { mebibytes })
    }
}

/// A regular expression, in which `^` and `$` match at every line.
pub struct Pattern(pub Regex);

impl Pattern {
    fn parse(value: &Value) -> Result<Self> {
        let regex = regex::RegexBuilder::new(text(value)?).multi_line(true).crlf(true).build();
        regex.map(Self).context("must be a regular expression")
    }
}

/// A Kubernetes version, such as `1.33` or `v1.33.2`, without its `v`.
pub struct Version(pub String);

impl Version {
    fn parse(value: &Value) -> Result<Self> {
        // As a number, 1.30 has already become 1.3.
        let version = text(value)?.trim_start_matches('v');
        let numbers = version.split('.').take(2).filter(|part| part.parse::<u8>().is_ok());
        ensure!(numbers.count() == 2, "must be a Kubernetes version, such as \"1.33\"");
        Ok(Self(version.to_owned()))
    }

    pub fn without_patch(&self) -> String {
        Vec::from_iter(self.0.split('.').take(2)).join(".")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn memory_reads_as_qemu_and_kubernetes_write_it() {
        for amount in [json!(2048), json!("2048"), json!("2048M"), json!("2G"), json!("2Gi")] {
            assert_eq!(Memory::parse(&amount).unwrap().mebibytes, 2048, "{amount}");
        }
        for amount in [json!(0), json!("lots"), json!(-1), json!([1])] {
            assert!(Memory::parse(&amount).is_err(), "{amount}");
        }
    }

    #[test]
    fn a_document_reads_the_same_however_it_was_saved() {
        let saved = "\u{feff}---\r\n# note\r\nmetadata: {version: '1.30'}\r\n---\r\n";
        let encoded = encode(saved);
        let wrapped = format!("{}\n{}\n", &encoded[..20], &encoded[20..]);
        let expected = json!({"metadata": {"version": "1.30"}});
        assert_eq!(json!(EncodedDocument::parse(&wrapped.into()).unwrap().0), expected);
        assert_eq!(json!(Document::parse(&expected.to_string().into()).unwrap().0), expected);
    }
}
