//! The fields of Tests and Resources. Their comments become the CRDs' and editors' help.

use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::criteria::{KnownFailure, RetryCases};
use crate::duration::Period;
use crate::gang::Gang;
use crate::instance::Instance;
use crate::process::{Shell, StopSignal};
use crate::quantity::Amount;
use crate::service::Service;
use crate::sparse::Sparse;

/// Of testrig's own manifests.
pub const API_VERSION: &str = "testrig.dev/v1";
/// Of TestSys's manifests.
pub const TESTSYS_API_VERSION: &str = "testsys.system/v1";
const DEFAULT_GRACE_PERIOD: Period = Period::from_secs(30);

/// An agent that gives a verdict.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TestSpec {
    pub agent: Agent,
    /// What testrig has expanded it from. Written by testrig.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instance: Option<Box<Instance>>,
    /// Resources that must exist while it runs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub resources: Sparse<Vec<String>>,
    /// Tests that must pass first. If one does not, this one is skipped.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub depends_on: Sparse<Vec<String>>,
    /// Tests and Resources whose artifacts it finds in `$TESTRIG_INPUTS/NAME`. It depends on them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub artifacts_from: Sparse<Vec<String>>,
    /// Names of your choice. Tests that share one never run at once.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub locks: Sparse<Vec<String>>,
    /// Makes it several copies that start together, and pass only if all do.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gang: Option<Gang>,
    /// Further attempts after `failed` or `other`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retries: u32,
    /// Globs under the results folder: JUnit XML or CTRF files whose cases join the report.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reports: Sparse<Vec<String>>,
    /// `failed`, the default: a retry may run only the failed cases, and a case keeps its result
    /// until it runs again. `all`: every attempt runs everything, so the last report stands alone.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retry_cases: RetryCases,
    /// It fails if fewer cases than this ran.
    #[serde(default, skip_serializing_if = "is_default")]
    pub min_cases: u32,
    /// A failure that is expected. It makes the test `skipped`, and is shown apart.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub known_failure: Option<Box<KnownFailure>>,
    /// From an output's key to an expression that its value must meet, such as `>= 400`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub expect: Sparse<BTreeMap<String, String>>,
}

/// Something outside testrig that an agent creates and destroys.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResourceSpec {
    pub agent: Agent,
    /// What testrig has expanded it from. Written by testrig.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instance: Option<Box<Instance>>,
    /// Resources created before it and destroyed after it, and Tests that must pass first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub depends_on: Sparse<Vec<String>>,
    /// Tests and Resources whose artifacts its steps find in `$TESTRIG_INPUTS/NAME`. It depends on them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub artifacts_from: Sparse<Vec<String>>,
    /// Resources that never exist at the same time as it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conflicts_with: Sparse<Vec<String>>,
    /// When it is destroyed: `onTestCompletion` (the default), `onTestSuccess`, `onDeletion` or
    /// `never`.
    #[serde(default)]
    pub destruction_policy: DestructionPolicy,
    /// How long after its create began `testrig reap` and the controller may destroy it, such as `8h`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires_after: Option<Period>,
    /// Output keys whose values are secret.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sensitive_outputs: Sparse<Vec<String>>,
    /// Further creates, each after the one that failed is destroyed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retries: u32,
    /// Makes it a server: its `script`, `command` or entrypoint runs while it is needed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub service: Option<Box<Service>>,
}

/// When a Resource is destroyed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum DestructionPolicy {
    #[default]
    OnTestCompletion,
    OnTestSuccess,
    OnDeletion,
    Never,
}

impl std::fmt::Display for DestructionPolicy {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl DestructionPolicy {
    /// Such a resource is created whether or not a test needs it, and outlives the run.
    pub fn is_lasting(self) -> bool {
        matches!(self, Self::OnDeletion | Self::Never)
    }
}

/// As in Kubernetes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PullPolicy {
    Always,
    IfNotPresent,
    Never,
}

/// What to run, and how.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Agent {
    /// A label for display.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Sparse<Option<String>>,
    /// The shell text of a Test or a service.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub script: Option<String>,
    /// Shell text that creates a Resource.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub create: Sparse<Option<String>>,
    /// Shell text that destroys a Resource, even a half-made one. It must be safe to run twice.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub destroy: Sparse<Option<String>>,
    /// Shell text that collects evidence of a Resource, when its create or a test that needed it has failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub diagnose: Sparse<Option<String>>,
    /// What runs shell text: `sh` (the default; with `-e`), `bash` (with `-eo pipefail`), or a list such as [python3].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shell: Option<Box<Shell>>,
    /// Where the step starts, relative to where it otherwise would. Takes templates.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub working_dir: Sparse<Option<String>>,
    /// Folders to put before the step's `PATH`, relative to the manifest. Takes templates.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub path: Sparse<Vec<String>>,
    /// A program and its first arguments. Takes templates.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub command: Sparse<Vec<String>>,
    /// Arguments for the script, the command or the image's entrypoint. Takes templates.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub args: Sparse<Vec<String>>,
    /// The name of a built-in agent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uses: Sparse<Option<String>>,
    /// The container image. With no script, `command` or `uses`, its entrypoint runs. Takes templates.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// The Secret that holds the image's registry credentials.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pull_secret: Sparse<Option<String>>,
    /// `IfNotPresent` by default, and `Always` for `:latest` or no tag.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image_pull_policy: Option<PullPolicy>,
    /// Open content, handed to the agent as JSON. Takes templates.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "open_content")]
    pub configuration: Option<Box<Value>>,
    /// Files, folders and globs, relative to the manifest, that the step needs. Only for `testrig run`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Sparse<Vec<String>>,
    /// Environment variables. Takes templates.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env: Sparse<BTreeMap<String, String>>,
    /// From a role that the agent defines to the name of a Secret.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub secrets: Sparse<BTreeMap<String, String>>,
    /// From a variable's name to the `ROLE/KEY` of a secret that is its value.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub secret_env: Sparse<BTreeMap<String, String>>,
    /// How long the process may run, such as `90s` or `1h30m`. No limit by default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Period>,
    /// The signal that asks the process to end; TERM by default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stop_signal: Option<StopSignal>,
    /// The time between that signal and KILL; 30s by default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grace_period: Option<Period>,
    /// The container's resource requests.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub requests: Sparse<BTreeMap<String, Amount>>,
    /// The container's resource limits.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub limits: Sparse<BTreeMap<String, Amount>>,
    /// Labels that the pod's node must have.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub node_selector: Sparse<BTreeMap<String, String>>,
    /// The pod's tolerations.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tolerations: Sparse<Vec<Toleration>>,
    /// The pod's ServiceAccount. Without one the pod gets no API token.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub service_account_name: Sparse<Option<String>>,
    /// Runs the container privileged.
    #[serde(default, skip_serializing_if = "is_default")]
    pub privileged: bool,
    /// Linux capabilities to add to the container.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub capabilities: Sparse<Vec<String>>,
    /// `metadata` and `spec` to merge into the pod. The step's container is named `agent`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod_template: Option<Box<PodTemplate>>,
    /// Keeps the pod alive after the verdict, until the run is deleted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub keep_running: bool,
}

impl Agent {
    /// The time between TERM and KILL, or its default.
    pub fn grace_period(&self) -> Period {
        self.grace_period.unwrap_or(DEFAULT_GRACE_PERIOD)
    }

    /// Whether what it runs is its image's entrypoint.
    pub fn runs_entrypoint(&self) -> bool {
        let own = [&self.script, &self.create, &self.uses];
        own.iter().all(|it| it.is_none()) && self.command.is_empty()
    }

    /// The pull policy for `image`, by Kubernetes's rule unless one is set.
    pub fn pull_policy(&self, image: &str) -> PullPolicy {
        let last_segment = image.rsplit('/').next().unwrap_or(image);
        let floating = !last_segment.contains(':') || last_segment.ends_with(":latest");
        let default = if floating { PullPolicy::Always } else { PullPolicy::IfNotPresent };
        self.image_pull_policy.unwrap_or(default)
    }
}

/// What is merged into a step's pod.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PodTemplate {
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[schemars(schema_with = "open_map")]
    pub metadata: Map<String, Value>,
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[schemars(schema_with = "open_map")]
    pub spec: Map<String, Value>,
}

/// As in Kubernetes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Toleration {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub operator: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub effect: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub toleration_seconds: Option<i64>,
}

fn open_content(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"x-kubernetes-preserve-unknown-fields": true})
}

pub(crate) fn open_map(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
