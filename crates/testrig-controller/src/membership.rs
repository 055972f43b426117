//! The annotation by which an object belongs to a run. A stored format.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use testrig_core::delivery::FileSet;
use testrig_core::format::Format;
use testrig_core::object::{Profile, ReportAs};
use testrig_core::outcome::Verdict;
use testrig_core::record::Header;
use testrig_core::template::Scope;

pub(crate) const ANNOTATION: &str = "testrig.dev/membership";
pub(crate) const FORMAT: Format = Format { name: "membership", newest: 2 };

/// What makes an object part of a run, and what a plan knows of it beyond its spec.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Membership {
    pub version: u32,
    pub header: Header,
    /// The run starts once it has this many objects.
    pub size: usize,
    pub position: usize,
    /// How many of them are Resources. Release 0.1.1 did not say.
    pub resources: Option<usize>,
    /// Its name in the suite.
    pub(crate) name: String,
    pub(crate) stage: u32,
    pub(crate) preset: Option<Verdict>,
    pub(crate) report: ReportAs,
    pub(crate) profile: Profile,
    /// A `configuration` that is not a map, which the CRD does not take.
    pub(crate) configuration: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) files: Option<FileSet>,
    #[serde(skip_serializing_if = "Scope::is_empty")]
    pub(crate) command_scope: Scope,
    /// They need not be valid in Kubernetes.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) labels: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) requested: bool,
    /// The packed cases that a rerun's test inherits.
    pub inherited: Option<String>,
}
