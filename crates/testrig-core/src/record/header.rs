//! What is settled when a run starts.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::delivery::Programs;
use crate::duration::Period;
use crate::engine;
use crate::manifest::is_default;
use crate::outcome::Millis;

/// Where a run's steps run, and who drives it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Backend {
    #[default]
    Local,
    Kubernetes,
    Controller,
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Local => "local",
            Self::Kubernetes => "kubernetes",
            Self::Controller => "controller",
        })
    }
}

/// All that a run is, but for its objects. It never changes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Header {
    pub id: String,
    /// What was run, for people: the Suite's name, or the paths as given.
    pub title: String,
    /// The values of the Suite's parameters, but for the secret ones.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub params: BTreeMap<String, String>,
    /// Stands for the paths that were run, if no Suite names them.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub paths_digest: String,
    pub started: Millis,
    pub backend: Backend,
    pub cluster: Option<Cluster>,
    /// A validation also owns RBAC objects, ConfigMaps and whatever its validators made.
    pub validation: bool,
    /// Those of a validation that were not asked for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub phases_left_out: Vec<String>,
    /// It exits 0 whatever its verdicts.
    #[serde(skip_serializing_if = "is_default")]
    pub lenient: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub owed_namespaces: Vec<OwedNamespace>,
    pub rerun_of: Option<String>,
    pub options: engine::Options,
    pub timeout: Option<Period>,
    /// Stands for the `expiresAfter` of every Resource.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expire: Option<Period>,
    /// The runs from which it borrows.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub lenders: Vec<String>,
    pub settings: Settings,
}

impl Header {
    /// Equal for runs of the same suite.
    pub fn suite(&self) -> &str {
        if self.paths_digest.is_empty() { &self.title } else { &self.paths_digest }
    }
}

/// A namespace that a validator may make, and that goes with the run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OwedNamespace {
    pub name: String,
    /// It stays until the run is deleted.
    pub keep: bool,
}

/// Where a run's Jobs are, so that later commands cannot hit another cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Cluster {
    pub server: String,
    /// A digest of the cluster's certificate authority: local clusters often share an address.
    pub authority: Option<String>,
    pub namespace: String,
    pub kubeconfig: Vec<PathBuf>,
    pub context: Option<String>,
}

/// How steps are run. A destroy gets what its create got, however much later it runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Settings {
    pub default_image: String,
    /// Empty if testrig sends itself, or on the controller for however that does it.
    pub testrig_image: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub programs: Option<Programs>,
    pub start_timeout: Period,
    /// Bytes of artifacts kept for one step.
    pub artifact_limit: u64,
    pub secrets_dir: Option<PathBuf>,
    /// By Secret and key, the variable of testrig's own environment that has the value.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub secret_env: BTreeMap<String, BTreeMap<String, String>>,
    /// Only the process that was given them has these.
    #[serde(skip)]
    pub secret_params: SecretParams,
    pub no_containers: bool,
    /// Local processes start in a copy of their `files`.
    #[serde(skip_serializing_if = "is_default")]
    pub isolate: bool,
    /// Pods may take a script from their Job, and listen for the driver. A run of release 0.1.0
    /// has an image that does neither.
    #[serde(default)]
    pub lean_pods: bool,
    /// Whom testrig's own containers run as, whatever the namespace says.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_as_user: Option<u32>,
    /// Further labels for every Job.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub job_labels: BTreeMap<String, String>,
}

/// The values of secret parameters, by the made-up variables under which [`Settings::secret_env`] has them.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct SecretParams(pub BTreeMap<String, String>);

impl fmt::Debug for SecretParams {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.keys()).finish()
    }
}

impl Settings {
    /// The Secret as whose keys secret parameters travel, in the way of `--secret-env`.
    pub const PARAMS_SECRET: &str = "testrig-params";
    /// Of a pod whose step names none.
    pub const DEFAULT_IMAGE: &str = "docker.io/library/busybox:1.35";
    /// As `cargo xtask image` names it.
    pub const TESTRIG_IMAGE: &str = "localhost/testrig:dev";

    /// What pods unpack testrig from, unless an image brings it.
    pub fn sent(&self) -> Option<&Programs> {
        self.programs.as_ref().filter(|_| self.testrig_image.is_empty())
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            default_image: Self::DEFAULT_IMAGE.into(),
            testrig_image: String::new(),
            programs: None,
            start_timeout: Period::from_secs(300),
            artifact_limit: 1 << 30,
            secrets_dir: None,
            secret_env: BTreeMap::new(),
            secret_params: SecretParams::default(),
            no_containers: false,
            isolate: false,
            lean_pods: true,
            run_as_user: None,
            job_labels: BTreeMap::new(),
        }
    }
}
