//! The agents that `uses` names.

use std::process::ExitCode;

use serde_json::Value;

/// One built-in agent.
pub struct Builtin {
    pub name: &'static str,
    /// It is for a Test, not a Resource.
    pub is_test: bool,
    /// It leaves a process behind, so it cannot run in a pod.
    pub local_only: bool,
    pub sensitive_outputs: &'static [&'static str],
    /// Checks a configuration whose strings may still hold templates. `is_template` says whether
    /// a string holds one.
    pub check: Check,
    /// Runs the step that the environment describes.
    pub run: fn() -> ExitCode,
}

type Check = fn(&Value, is_template: &dyn Fn(&str) -> bool) -> Vec<ConfigProblem>;

/// Something wrong in a built-in agent's configuration.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigProblem {
    /// The dotted path under `configuration`; empty for the whole of it.
    pub field: String,
    pub message: String,
}

pub fn all() -> &'static [Builtin] {
    &[]
}

pub fn find(name: &str) -> Option<&'static Builtin> {
    all().iter().find(|builtin| builtin.name == name)
}
