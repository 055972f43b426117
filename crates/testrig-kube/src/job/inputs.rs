//! The Secret that carries a step's files, and those of its variables that are secret.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use serde_json::{Value, json};
use testrig_step::mask::Masker;

pub(super) struct Inputs<'a> {
    /// The Secret's name.
    name: &'a str,
    masker: &'a Masker,
    pub data: BTreeMap<String, ByteString>,
    files: Vec<Value>,
    pub env: Vec<Value>,
}

impl<'a> Inputs<'a> {
    pub fn new(name: &'a str, masker: &'a Masker) -> Self {
        Self { name, masker, data: BTreeMap::new(), files: Vec::new(), env: Vec::new() }
    }

    fn store(&mut self, bytes: Vec<u8>) -> String {
        let key = format!("v{}", self.data.len());
        self.data.insert(key.clone(), ByteString(bytes));
        key
    }

    pub fn add_file(&mut self, path: &str, bytes: Vec<u8>) {
        let key = self.store(bytes);
        self.files.push(json!({"key": key, "path": path}));
    }

    pub fn add_variable(&mut self, name: &str, value: &str) {
        let variable = if self.masker.finds(value.as_bytes()) {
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
        self.add_variable(&name, text);
        format!("$({name})")
    }

    pub fn volume(&self) -> Value {
        json!({"secretName": self.name, "items": self.files})
    }
}

/// The kubelet rewrites `$(VAR)` and `$$`.
pub(super) fn literal(text: &str) -> String {
    text.replace('$', "$$")
}
