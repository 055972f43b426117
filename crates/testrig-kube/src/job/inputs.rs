//! How a step's files and variables reach its pod: in its Job, or else in a Secret.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use serde_json::{Value, json};
use testrig_core::record::Settings;
use testrig_step::mask::Masker;
use testrig_step::step::Step;

use crate::pod;

/// A Job is copied to its pod and to every watcher, and an argument holds at most 128 KiB.
const INLINE_LIMIT: usize = 32 << 10;

pub(super) struct Inputs<'a> {
    /// The Secret's name.
    name: &'a str,
    masker: &'a Masker,
    pub data: BTreeMap<String, ByteString>,
    /// The files in the Secret, as the items of its volume.
    files: Vec<Value>,
    /// Or else the arguments with which testrig writes them in the pod.
    pub inline_files: Vec<String>,
    pub come_later: bool,
    pub env: Vec<Value>,
}

impl<'a> Inputs<'a> {
    pub fn new(name: &'a str, masker: &'a Masker) -> Self {
        let (data, files, inline_files, come_later, env) = Default::default();
        Self { name, masker, data, files, inline_files, come_later, env }
    }

    fn store(&mut self, bytes: Vec<u8>) -> String {
        let key = format!("v{}", self.data.len());
        self.data.insert(key.clone(), ByteString(bytes));
        key
    }

    /// A script may stand in the Job, as a command does. Anything else needs the Secret.
    pub fn add_files(&mut self, step: &Step, settings: &Settings) {
        let mut files = step.inputs();
        files.push((pod::INITIAL_OUTPUTS.into(), step.initial_outputs()));
        let has_data = step.agent.configuration.is_some()
            || !step.secrets.is_empty()
            || !step.outputs.is_empty()
            || step.failed.is_some();
        let fits = |bytes: &[u8]| {
            bytes.len() <= INLINE_LIMIT && !bytes.contains(&0) && !self.masker.finds(bytes)
        };
        let is_inline =
            settings.lean_pods && !has_data && files.iter().all(|(_, bytes)| fits(bytes));
        for (path, bytes) in files {
            if is_inline {
                let argument = pod::input_argument(&path, &String::from_utf8_lossy(&bytes));
                self.inline_files.push(literal(&argument));
            } else {
                let key = self.store(bytes);
                self.files.push(json!({"key": key, "path": path}));
            }
        }
    }

    /// A warm pod gets its files later, into memory, as those of a Secret would be.
    pub fn await_files(&mut self) {
        self.inline_files.push(pod::input_argument(pod::INITIAL_OUTPUTS, ""));
        self.come_later = true;
    }

    pub fn add_variable(&mut self, name: &str, value: &str, is_secret: bool) {
        let variable = if is_secret || self.masker.finds(value.as_bytes()) {
            let key = self.store(value.into());
            json!({"name": name, "valueFrom": {"secretKeyRef": {"name": self.name, "key": key}}})
        } else {
            json!({"name": name, "value": literal(value)})
        };
        self.env.push(variable);
    }

    /// `text` as an argument of the container. A secret one is filled in by the kubelet.
    pub fn argument(&mut self, text: &str) -> String {
        if !self.masker.finds(text.as_bytes()) {
            return literal(text);
        }
        let name = format!("TESTRIG_ARGUMENT_{}", self.data.len());
        self.add_variable(&name, text, true);
        format!("$({name})")
    }

    pub fn volume(&self, name: &str) -> Value {
        match self.files.is_empty() {
            _ if self.come_later => json!({"name": name, "emptyDir": {"medium": "Memory"}}),
            true => json!({"name": name, "emptyDir": {}}),
            false => {
                json!({"name": name, "secret": {"secretName": self.name, "items": self.files}})
            }
        }
    }
}

/// The kubelet rewrites `$(VAR)` and `$$`.
pub(super) fn literal(text: &str) -> String {
    text.replace('$', "$$")
}
