//! A snapshot: what a cluster is.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Deserializer, Serialize};
use testrig_core::problem::Problem;

use crate::document::{AICR_GROUPS, Format};

const FORMAT: Format = Format { noun: "snapshot", kinds: &["Snapshot"], groups: AICR_GROUPS };

/// By name.
pub type Readings = BTreeMap<String, Reading>;

/// What was measured of a cluster.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "camelCase")]
pub struct Snapshot {
    #[serde(skip_deserializing)]
    api_version: &'static str,
    #[serde(skip_deserializing)]
    pub metadata: BTreeMap<&'static str, String>,
    measurements: Vec<Measurement>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Measurement {
    #[serde(rename = "type")]
    kind: String,
    #[serde(default)]
    subtypes: Vec<Subtype>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Subtype {
    pub subtype: String,
    pub data: Readings,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub items: Vec<Item>,
}

/// One of several records of a subtype.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Item {
    pub context: Readings,
    pub data: Readings,
}

/// One value. From a file, every scalar is `Text`, as it was spelled.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum Reading {
    Text(String),
    Count(usize),
    Flag(bool),
    /// A list or a map, which no constraint can name.
    Structured,
}

impl<'de> Deserialize<'de> for Reading {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(String::deserialize(deserializer).map_or(Self::Structured, Self::Text))
    }
}

impl From<&str> for Reading {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl fmt::Display for Reading {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => text.fmt(f),
            Self::Count(count) => count.fmt(f),
            Self::Flag(flag) => flag.fmt(f),
            Self::Structured => Ok(()),
        }
    }
}

impl Snapshot {
    /// An empty snapshot, to [`add`](Self::add) to.
    pub fn new(timestamp: String) -> Self {
        let version = env!("CARGO_PKG_VERSION").to_owned();
        Self {
            api_version: "aicr.run/v1",
            metadata: [("timestamp", timestamp), ("version", version)].into(),
            measurements: Vec::new(),
        }
    }

    /// An error points into `file`.
    pub fn parse(file: &str, bytes: &[u8]) -> Result<Self, Problem> {
        FORMAT.open(file, bytes)?.read(file)
    }

    /// Adds readings under a type and a subtype.
    pub fn add(&mut self, kind: &str, subtype: &str, data: Readings) {
        self.add_subtype(kind, Subtype { subtype: subtype.to_owned(), data, items: Vec::new() });
    }

    pub(crate) fn subtypes(&self, kind: &str, name: &str) -> impl Iterator<Item = &Subtype> {
        let of_kind = self.measurements.iter().filter(move |it| it.kind == kind);
        of_kind.flat_map(|it| &it.subtypes).filter(move |it| it.subtype == name)
    }

    pub(crate) fn add_subtype(&mut self, kind: &str, subtype: Subtype) {
        match self.measurements.iter_mut().find(|measurement| measurement.kind == kind) {
            Some(measurement) => measurement.subtypes.push(subtype),
            None => {
                self.measurements.push(Measurement { kind: kind.into(), subtypes: vec![subtype] })
            }
        }
    }

    /// Every value with its path, `Type.subtype.key`. Since all three may hold dots, a path is
    /// only ever matched whole.
    pub fn values(&self) -> impl Iterator<Item = (String, &Reading)> {
        self.measurements.iter().flat_map(|Measurement { kind, subtypes }| {
            subtypes.iter().flat_map(move |Subtype { subtype, data, .. }| {
                let scalars = data.iter().filter(|(_, value)| **value != Reading::Structured);
                scalars.map(move |(key, value)| (format!("{kind}.{subtype}.{key}"), value))
            })
        })
    }
}
