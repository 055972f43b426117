//! How a manifest says that an agent's process is started and stopped.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// What runs an agent's shell text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "`shell` is `sh`, `bash`, or a list of text such as [python3]")]
pub enum Shell {
    Named(String),
    /// A program and its first arguments. The script's file follows them.
    Interpreter(Vec<String>),
}

impl Shell {
    /// The words before the script's file. Nothing for an unknown name or an empty list.
    pub fn words(shell: Option<&Self>) -> Option<Vec<String>> {
        let words: &[&str] = match shell {
            Some(Self::Interpreter(words)) => return words.first().map(|_| words.clone()),
            Some(Self::Named(name)) if name == "bash" => &["bash", "-eo", "pipefail"],
            Some(Self::Named(name)) if name != "sh" => return None,
            _ => &["sh", "-e"],
        };
        Some(words.iter().map(|&word| word.into()).collect())
    }
}

impl JsonSchema for Shell {
    fn schema_name() -> Cow<'static, str> {
        "Shell".into()
    }

    /// A CRD cannot give a field two types.
    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"x-kubernetes-preserve-unknown-fields": true})
    }
}

/// The signal that asks a process to end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum StopSignal {
    #[default]
    #[serde(alias = "SIGTERM")]
    Term,
    #[serde(alias = "SIGINT")]
    Int,
    #[serde(alias = "SIGQUIT")]
    Quit,
    #[serde(alias = "SIGHUP")]
    Hup,
    #[serde(alias = "SIGUSR1")]
    Usr1,
    #[serde(alias = "SIGUSR2")]
    Usr2,
}

impl std::fmt::Display for StopSignal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl JsonSchema for StopSignal {
    fn schema_name() -> Cow<'static, str> {
        "StopSignal".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let names = ["TERM", "INT", "QUIT", "HUP", "USR1", "USR2"];
        let spellings = ["", "SIG"].map(|prefix| names.map(|name| format!("{prefix}{name}")));
        json_schema!({"type": "string", "enum": spellings.as_flattened()})
    }
}
