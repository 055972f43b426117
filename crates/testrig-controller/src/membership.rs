//! The annotation by which an object belongs to a run. A stored format.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use testrig_core::delivery::FileSet;
use testrig_core::format::Format;
use testrig_core::loan::{Ingredients, Loan};
use testrig_core::object::{Object, Profile, ReportAs};
use testrig_core::outcome::Verdict;
use testrig_core::record::Header;
use testrig_core::sparse::Sparse;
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
    #[serde(flatten)]
    pub(crate) traits: Traits,
    /// The packed cases that a rerun's test inherits.
    pub inherited: Option<String>,
}

/// The parts of an [`Object`] that its custom resource has no place for.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Traits {
    stage: u32,
    preset: Option<Box<Verdict>>,
    report: ReportAs,
    profile: Profile,
    #[serde(skip_serializing_if = "Option::is_none")]
    inconclusive_from: Option<i32>,
    /// A `configuration` that is not a map, which the CRD does not take.
    configuration: Option<Box<Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    files: Option<Box<FileSet>>,
    #[serde(skip_serializing_if = "Scope::is_empty")]
    command_scope: Sparse<Scope>,
    /// They need not be valid in Kubernetes.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    labels: Sparse<BTreeMap<String, String>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    requested: bool,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    ingredients: Sparse<Ingredients>,
    #[serde(skip_serializing_if = "Option::is_none")]
    loan: Option<Box<Loan>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    usual_ms: Option<u64>,
}

impl Traits {
    /// What a spec cannot say of `object`. A `configuration` that is no map is moved out of it.
    pub fn take(object: &mut Object) -> Self {
        let configuration = object.agent_mut().configuration.take_if(|it| !it.is_object());
        let Object {
            stage,
            preset,
            report,
            profile,
            inconclusive_from,
            files,
            command_scope,
            labels,
            requested,
            ingredients,
            loan,
            usual_ms,
            name: _,
            spec: _,
            folder: _,
        } = object.clone();
        Self {
            stage,
            preset,
            report,
            profile,
            inconclusive_from,
            configuration,
            files,
            command_scope,
            labels,
            requested,
            ingredients,
            loan,
            usual_ms,
        }
    }

    /// Undoes [`Traits::take`], on an object that was read from its spec.
    pub fn onto(self, mut object: Object) -> Object {
        let Self {
            stage,
            preset,
            report,
            profile,
            inconclusive_from,
            configuration,
            files,
            command_scope,
            labels,
            requested,
            ingredients,
            loan,
            usual_ms,
        } = self;
        let agent = object.agent_mut();
        agent.configuration = configuration.or(agent.configuration.take());
        Object {
            stage,
            preset,
            report,
            profile,
            inconclusive_from,
            files,
            command_scope,
            labels,
            requested,
            ingredients,
            loan,
            usual_ms,
            ..object
        }
    }
}
