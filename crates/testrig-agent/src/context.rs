use std::ffi::OsString;
use std::fmt::Display;
use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, anyhow};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::{Secret, contract, outputs};

/// testrig asked the step to stop: it timed out, or the run was interrupted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the step was cancelled")]
pub struct Cancelled;

/// What testrig gives to one step. Threads may share it.
#[derive(Debug)]
pub struct Context {
    pub(crate) action: String,
    name: String,
    run_id: String,
    attempt: u32,
    id: String,
    expires: Option<String>,
    config: PathBuf,
    secrets: Option<PathBuf>,
    pub(crate) outputs: PathBuf,
    pub(crate) message: PathBuf,
    progress: PathBuf,
    results: PathBuf,
    failed: Option<Vec<String>>,
    pub(crate) cancelled: Arc<AtomicBool>,
}

impl Context {
    pub(crate) fn from_variables(lookup: impl Fn(&str) -> Option<OsString>) -> Result<Self> {
        let optional = |name| lookup(name).filter(|value| !value.is_empty());
        let required = |name| {
            optional(name).with_context(|| {
                format!("{name} is not set; this program is an agent, which `testrig run` starts")
            })
        };
        let text = |name| required(name).map(|value| value.to_string_lossy().into_owned());
        let failed = optional(contract::FAILED)
            .map(fs::read_to_string)
            .transpose()
            .with_context(|| format!("cannot read {}", contract::FAILED))?
            .map(|names| names.lines().filter(|name| !name.is_empty()).map(String::from).collect());
        Ok(Self {
            action: text(contract::ACTION)?,
            name: text(contract::NAME)?,
            run_id: text(contract::RUN_ID)?,
            attempt: text(contract::ATTEMPT)?.parse().context(contract::ATTEMPT)?,
            id: text(contract::ID)?,
            expires: text(contract::EXPIRES).ok(),
            config: required(contract::CONFIG)?.into(),
            secrets: optional(contract::SECRETS).map(PathBuf::from),
            outputs: required(contract::OUTPUTS)?.into(),
            message: required(contract::MESSAGE)?.into(),
            progress: required(contract::PROGRESS)?.into(),
            results: required(contract::RESULTS)?.into(),
            failed: failed.filter(|names: &Vec<String>| !names.is_empty()),
            cancelled: Arc::default(),
        })
    }

    /// The name of the Test or Resource.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The id of the run.
    pub fn run_id(&self) -> &str {
        &self.run_id
    }

    /// The number of this attempt, from 1.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// A DNS label unique to this object in this run, the same for create and destroy. Name or tag
    /// what you make with it, so that destroy finds what a crashed create left.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// When the Resource expires, as in RFC 3339, if it does. Tag what you make with it, for those
    /// who sweep the platform.
    pub fn expires(&self) -> Option<&str> {
        self.expires.as_deref()
    }

    /// The Secret that the manifest gives for `role`, if it gives one.
    pub fn secret(&self, role: &str) -> Option<Secret> {
        let folder = self.secrets.as_ref()?.join(role);
        folder.is_dir().then(|| Secret { role: role.to_owned(), folder })
    }

    /// The folder that is kept as the step's artifacts. Secrets in it are not masked.
    pub fn results_dir(&self) -> &Path {
        &self.results
    }

    /// Shows one line while the step runs.
    pub fn progress(&self, text: impl Display) {
        let line = text.to_string().replace('\n', " ") + "\n";
        let file = OpenOptions::new().create(true).append(true).open(&self.progress);
        // Progress is a courtesy, not worth failing a step for.
        let _ = file.and_then(|mut file| file.write_all(line.as_bytes()));
    }

    /// Saves one output at once. Later steps read it as `${NAME.KEY}`.
    pub fn set_output(&self, key: &str, value: impl Serialize) -> Result<()> {
        let value = serde_json::to_value(value).with_context(|| format!("the output {key}"))?;
        Ok(outputs::update(&self.outputs, |all| all.extend([(key.to_owned(), value)]))?)
    }

    /// Declares an output secret, as `sensitiveOutputs` does. Call it before the output is written
    /// or printed.
    pub fn mark_sensitive(&self, key: &str) -> Result<()> {
        Ok(outputs::update(&self.outputs, |all| outputs::mark_sensitive(all, key))?)
    }

    /// The cases that failed last time, on a retry or rerun after a complete report.
    pub fn failed_cases(&self) -> Option<&[String]> {
        self.failed.as_deref()
    }

    /// Whether this attempt needs the case: every case at first, and later those that failed.
    pub fn should_run(&self, case: &str) -> bool {
        self.failed_cases().is_none_or(|failed| failed.iter().any(|name| name == case))
    }

    /// Whether SIGTERM or SIGINT has arrived. The step then has its `gracePeriod` to end.
    pub fn is_cancelled(&self) -> bool {
        self.cancelled.load(Ordering::Relaxed)
    }

    /// [`Context::is_cancelled`], for use with `?`.
    pub fn check_cancelled(&self) -> Result<(), Cancelled> {
        if self.is_cancelled() { Err(Cancelled) } else { Ok(()) }
    }

    /// Sleeps, unless the step is cancelled first.
    pub fn sleep(&self, duration: Duration) -> Result<(), Cancelled> {
        const SLICE: Duration = Duration::from_millis(50);
        let start = Instant::now();
        while start.elapsed() < duration && !self.is_cancelled() {
            thread::sleep(duration.saturating_sub(start.elapsed()).min(SLICE));
        }
        self.check_cancelled()
    }

    pub(crate) fn config<T: DeserializeOwned>(&self) -> Result<T> {
        let file = || format!("cannot read the configuration in {}", self.config.display());
        let bytes = fs::read(&self.config).with_context(file)?;
        let config: Value = serde_json::from_slice(&bytes).with_context(file)?;
        if config.is_null() || config.as_object().is_some_and(Map::is_empty) {
            // No configuration suits both `()` and a struct of defaults.
            return T::deserialize(Value::Null)
                .or_else(|_| typed("configuration", Map::new().into()));
        }
        typed("configuration", config)
    }
}

/// Converts `value`; an error names the field, under `root`.
pub(crate) fn typed<T: DeserializeOwned>(root: &str, value: Value) -> Result<T> {
    serde_path_to_error::deserialize(value).map_err(|error| match error.path().iter().len() {
        0 => anyhow!("{root}: {}", error.inner()),
        _ => anyhow!("{root}.{}: {}", error.path(), error.inner()),
    })
}
