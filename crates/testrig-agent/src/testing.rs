//! Runs an agent in a unit test, with no cluster and no CLI.
//!
//! ```
//! use testrig_agent::testing::Harness;
//! use testrig_agent::{Agent, Case, Context, Outcome, Result, Runner, Status};
//!
//! struct NeedsToken;
//!
//! impl Runner for NeedsToken {
//!     type Config = ();
//!
//!     fn run(&self, (): (), context: &Context) -> Result<Outcome> {
//!         Ok(match context.secret("api") {
//!             Some(api) => Outcome::Cases(vec![Case::run("has a token", || api.get("token"))]),
//!             None => Outcome::Skipped("no credentials".into()),
//!         })
//!     }
//! }
//!
//! let harness = Harness::new(Agent::test(NeedsToken))?;
//! assert_eq!(harness.test()?.status, Status::Skipped);
//! let harness = harness.secret("api", "token", "abc")?;
//! assert_eq!(harness.test()?.status, Status::Passed);
//! # Ok::<(), testrig_agent::Error>(())
//! ```

use std::cell::Cell;
use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;
use std::sync::atomic::Ordering;

use anyhow::Result;
use serde::Serialize;
use serde_json::{Map, Value};
use tempfile::TempDir;

use crate::{Agent, Case, Context, Status, contract, outputs};

/// Plays testrig's part for one Test or Resource, in this process and a temporary folder.
pub struct Harness {
    agent: Agent,
    folder: TempDir,
    id: String,
    cancelled: bool,
    steps: Cell<u32>,
}

/// What one step left behind.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Step {
    /// The verdict.
    pub status: Status,
    /// Why it failed or skipped.
    pub message: String,
    /// Its outputs, with the memo.
    pub outputs: Map<String, Value>,
    /// The cases that would join the report.
    pub cases: Vec<Case>,
    /// Every line of progress.
    pub progress: Vec<String>,
    /// Its artifacts, which last as long as the harness.
    pub results_dir: PathBuf,
}

impl Harness {
    /// A harness with no configuration and no secrets.
    pub fn new(agent: Agent) -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("harness-").rand_bytes(12).tempdir()?;
        let id = folder.path().file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        Self { agent, folder, id, cancelled: false, steps: Cell::new(0) }.config(Map::new())
    }

    /// Sets `agent.configuration`.
    pub fn config(self, config: impl Serialize) -> Result<Self> {
        fs::write(self.path("config"), serde_json::to_vec(&config)?)?;
        Ok(self)
    }

    /// Adds a key to the Secret of a role.
    pub fn secret(self, role: &str, key: &str, value: impl AsRef<[u8]>) -> Result<Self> {
        let folder = self.path("secrets").join(role);
        fs::create_dir_all(&folder)?;
        fs::write(folder.join(key), value)?;
        Ok(self)
    }

    /// Makes the next steps retries, after these cases failed.
    pub fn failed_cases(self, names: &[&str]) -> Result<Self> {
        fs::write(self.path("failed"), names.join("\n"))?;
        Ok(self)
    }

    /// Whether the next steps find that SIGTERM has arrived.
    #[must_use]
    pub fn cancelled(self, cancelled: bool) -> Self {
        Self { cancelled, ..self }
    }

    /// What the agent gets from [`Context::id`]; each harness has its own.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Runs an attempt of a test. An error is the harness's own; the agent's is in the [`Step`].
    pub fn test(&self) -> Result<Step> {
        outputs::update(&self.path("outputs"), Map::clear)?;
        self.step("test")
    }

    /// Runs a create.
    pub fn create(&self) -> Result<Step> {
        outputs::update(&self.path("outputs"), Map::clear)?;
        self.step("create")
    }

    /// Runs a destroy, with what the last create saved.
    pub fn destroy(&self) -> Result<Step> {
        self.step("destroy")
    }

    /// Runs a diagnose, with what the last create saved.
    pub fn diagnose(&self) -> Result<Step> {
        self.step("diagnose")
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn step(&self, action: &str) -> Result<Step> {
        self.steps.set(self.steps.get() + 1);
        let step = self.path(&format!("step-{}", self.steps.get()));
        let results_dir = step.join("results");
        fs::create_dir_all(&results_dir)?;
        let retry = self.path("failed").exists();
        let context = Context::from_variables(|name| {
            Some::<OsString>(match name {
                contract::ACTION => action.into(),
                contract::NAME | contract::RUN_ID => "harness".into(),
                contract::ATTEMPT => if retry { "2" } else { "1" }.into(),
                contract::ID => self.id().into(),
                contract::CONFIG => self.path("config").into(),
                contract::SECRETS => self.path("secrets").into(),
                contract::OUTPUTS => self.path("outputs").into(),
                contract::MESSAGE => step.join("message").into(),
                contract::PROGRESS => step.join("progress").into(),
                contract::RESULTS => results_dir.clone().into(),
                contract::FAILED if retry => self.path("failed").into(),
                _ => return None,
            })
        })?;
        context.cancelled.store(self.cancelled, Ordering::Relaxed);
        let status = self.agent.perform(&context);

        let text = |name| fs::read_to_string(step.join(name)).unwrap_or_default();
        let mut cases = Vec::new();
        if let Ok(report) = fs::read(results_dir.join(contract::CASES_FILE)) {
            let mut report: Value = serde_json::from_slice(&report)?;
            cases = serde_json::from_value(report["results"]["tests"].take())?;
        }
        Ok(Step {
            status,
            message: text("message"),
            outputs: outputs::read(&context.outputs)?,
            cases,
            progress: text("progress").lines().map(String::from).collect(),
            results_dir,
        })
    }
}
