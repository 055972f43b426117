//! A Test or Resource as plans hold it, whether it came from a file, a catalog or the cluster.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::delivery::FileSet;
use crate::gang::Gang;
use crate::loan::{Ingredients, Loan};
use crate::manifest::{Agent, DestructionPolicy, ResourceSpec, TestSpec, is_default};
use crate::outcome::{Status, Verdict};
use crate::service::Service;
use crate::sparse::Sparse;
use crate::template::Scope;

/// A manifest, with what its source adds. It is stored with its run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Object {
    pub name: String,
    pub spec: Spec,
    /// The manifest's folder, where local steps run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub folder: Option<Arc<Path>>,
    /// A test starts only when those of all earlier stages have finished.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stage: u32,
    /// A test's verdict, known without running it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preset: Option<Box<Verdict>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub report: ReportAs,
    #[serde(default, skip_serializing_if = "is_default")]
    pub profile: Profile,
    /// This exit code and those above it say that the step has no verdict.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inconclusive_from: Option<i32>,
    /// What `agent.files` came to when the run began.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub files: Option<Box<FileSet>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub command_scope: Sparse<Scope>,
    /// Its manifest's `metadata.labels`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: Sparse<BTreeMap<String, String>>,
    /// A Resource that `--only` names, so that it is created although no test needs it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub requested: bool,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub ingredients: Sparse<Ingredients>,
    /// A Resource that another run has made. This one neither creates nor destroys it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub loan: Option<Box<Loan>>,
    /// How long a test has taken in earlier runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usual_ms: Option<u64>,
}

/// What a manifest says under `spec`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Spec {
    Test(TestSpec),
    Resource(ResourceSpec),
}

/// How a test appears in reports, where its name is not enough.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ReportAs {
    pub name: Sparse<Option<String>>,
    pub suite: Sparse<Vec<String>>,
    pub extra: Sparse<BTreeMap<String, Value>>,
}

/// The contract that an object's agent keeps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Profile {
    #[default]
    Agent,
    /// AICR's: other names for the Job and container, and a bare exit 2 skips.
    Validator,
}

impl Object {
    /// With nothing but what a manifest says.
    pub fn new(name: impl Into<String>, spec: Spec) -> Self {
        Self {
            name: name.into(),
            spec,
            folder: None,
            stage: 0,
            preset: None,
            report: ReportAs::default(),
            profile: Profile::default(),
            inconclusive_from: None,
            files: None,
            command_scope: Sparse::default(),
            labels: Sparse::default(),
            requested: false,
            ingredients: Sparse::default(),
            loan: None,
            usual_ms: None,
        }
    }

    /// As in a manifest's `kind`.
    pub fn kind(&self) -> &'static str {
        if self.is_test() { "Test" } else { "Resource" }
    }

    /// If not, it is a Resource.
    pub fn is_test(&self) -> bool {
        self.test().is_some()
    }

    /// Nothing for a Resource.
    pub fn test(&self) -> Option<&TestSpec> {
        match &self.spec {
            Spec::Test(test) => Some(test),
            Spec::Resource(_) => None,
        }
    }

    /// Nothing for a Test.
    pub fn resource(&self) -> Option<&ResourceSpec> {
        match &self.spec {
            Spec::Test(_) => None,
            Spec::Resource(resource) => Some(resource),
        }
    }

    /// What its steps run.
    pub fn agent(&self) -> &Agent {
        match &self.spec {
            Spec::Test(test) => &test.agent,
            Spec::Resource(resource) => &resource.agent,
        }
    }

    /// For filling in its templates.
    pub fn agent_mut(&mut self) -> &mut Agent {
        match &mut self.spec {
            Spec::Test(test) => &mut test.agent,
            Spec::Resource(resource) => &mut resource.agent,
        }
    }

    /// The names of the objects whose artifacts it is given.
    pub fn artifacts_from(&self) -> &[String] {
        match &self.spec {
            Spec::Test(test) => &test.artifacts_from,
            Spec::Resource(resource) => &resource.artifacts_from,
        }
    }

    /// Further attempts, or creates, after one that did not pass.
    pub fn retries(&self) -> u32 {
        match &self.spec {
            Spec::Test(test) => test.retries,
            Spec::Resource(_) if self.loan.is_some() => 0,
            Spec::Resource(resource) => resource.retries,
        }
    }

    /// Nothing unless it is a Resource that is a server.
    pub fn service(&self) -> Option<&Service> {
        self.resource()?.service.as_deref()
    }

    /// Nothing unless it is a Test of several copies.
    pub fn gang(&self) -> Option<Gang> {
        self.test()?.gang
    }

    /// Whether it has a step to run after failures, as every built-in agent for a Resource has.
    pub fn diagnoses(&self) -> bool {
        let Agent { diagnose, uses, .. } = self.agent();
        !self.is_test() && (diagnose.is_some() || uses.is_some())
    }

    /// The default for a Test.
    pub fn policy(&self) -> DestructionPolicy {
        self.resource().map(|resource| resource.destruction_policy).unwrap_or_default()
    }

    /// Whether it runs, or is created, even if no other object needs it.
    pub fn is_root(&self) -> bool {
        self.is_test() || self.requested || self.policy().is_lasting()
    }

    /// Whether it is a test that was left out on request.
    pub fn is_left_out(&self) -> bool {
        self.preset.as_ref().is_some_and(|it| it.status == Status::Skipped)
            && !self.report.extra.contains_key("warning")
    }

    /// The fields that list other objects by name.
    pub(crate) fn lists_mut(&mut self) -> [(&'static str, &mut Sparse<Vec<String>>); 3] {
        let (depends_on, artifacts_from, own) = match &mut self.spec {
            Spec::Test(it) => {
                (&mut it.depends_on, &mut it.artifacts_from, ("resources", &mut it.resources))
            }
            Spec::Resource(it) => {
                let own = ("conflictsWith", &mut it.conflicts_with);
                (&mut it.depends_on, &mut it.artifacts_from, own)
            }
        };
        [("dependsOn", depends_on), ("artifactsFrom", artifacts_from), own]
    }

    /// Changes the names by which it refers to other objects.
    pub fn rename_references(&mut self, new_name: impl Fn(&str) -> Option<String>) {
        for name in self.lists_mut().into_iter().flat_map(|(_, names)| names) {
            if let Some(new) = new_name(name) {
                *name = new;
            }
        }
        crate::template::rename(self.agent_mut(), new_name);
    }

    /// The name that people see.
    pub fn display_name(&self) -> &str {
        self.report.name.as_deref().unwrap_or(&self.name)
    }
}
