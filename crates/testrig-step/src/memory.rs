//! What a driver must remember of an object, but may not show.

use std::collections::{BTreeMap, BTreeSet};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use testrig_core::delivery::Parcel;
use testrig_core::template::{self, Outputs, Reference, SELF};

use crate::mask::{MASK, Secrets};

const SHOWN_OUTPUTS_LIMIT: usize = 16 << 10;

/// Bytes, stored as base64.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Blob(pub Vec<u8>);

impl From<Blob> for String {
    fn from(blob: Blob) -> Self {
        BASE64_STANDARD.encode(blob.0)
    }
}

impl TryFrom<String> for Blob {
    type Error = base64::DecodeError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        BASE64_STANDARD.decode(text).map(Self)
    }
}

/// The keys and values of one Secret.
pub type SecretData = BTreeMap<String, Blob>;

/// A stored format: a new field needs a default. Keep it only where secrets may be.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Memory {
    /// What the templates stood for when the create or test started, so that a destroy needs no
    /// other object.
    pub bindings: BTreeMap<String, Value>,
    pub outputs: Outputs,
    /// Whether the create succeeded.
    pub created: bool,
    /// Whether a destroy is about to start, or has, so that no run may borrow it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub withdrawn: bool,
    /// A digest of the artifacts that the create got from each source.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub artifacts: BTreeMap<String, String>,
    /// A resource's `secrets` by role, for a destroy that finds them gone.
    pub secrets: BTreeMap<String, SecretData>,
    /// Where the cluster has the artifacts that the create got.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inputs: Option<Parcel>,
    /// The secret values among all the above, for a later driver to mask.
    pub sensitive: BTreeSet<Blob>,
}

impl Memory {
    /// Whether its resource stands whole.
    pub fn is_lendable(&self) -> bool {
        self.created && !self.withdrawn
    }

    /// Teaches `secrets` what an earlier driver knew.
    pub fn recall_into(&self, secrets: &Secrets) {
        secrets.learn(self.sensitive.iter().map(|blob| blob.0.as_slice()));
    }

    /// The output at `path`, as `${self.PATH}` would find it.
    pub(crate) fn output(&self, path: &str) -> Result<&Value, String> {
        template::field(&self.outputs, Reference { name: SELF, path })
    }

    /// The outputs as they may be shown: one that holds a secret is replaced whole.
    /// `sensitive_keys` count also while a create is still writing them.
    pub fn public_outputs(&self, secrets: &Secrets, sensitive_keys: &[String]) -> Outputs {
        let keys = all_sensitive_keys(sensitive_keys, &self.outputs);
        secrets.learn(values_at(&self.outputs, &keys).iter().map(Vec::as_slice));
        let masker = secrets.masker();
        // As JSON, it shows the keys inside it too.
        let has_secret = |value: &Value| {
            let text = value.to_string();
            masker.mask_text(&text) != text || leaves(value).iter().any(|it| masker.finds(it))
        };
        let shown = |value: &Value| match !value.is_boolean() && has_secret(value) {
            true => MASK.into(),
            false => value.clone(),
        };
        self.outputs.iter().map(|(key, value)| (masker.mask_text(key), shown(value))).collect()
    }
}

/// The outputs that fit in a record, each whole.
pub fn bounded_outputs(mut outputs: Outputs) -> Outputs {
    let mut room = SHOWN_OUTPUTS_LIMIT;
    outputs.retain(|key, value| {
        let left = room.checked_sub(key.len() + value.to_string().len() + r#""":,"#.len());
        room = left.unwrap_or(room);
        left.is_some()
    });
    outputs
}

/// The `declared` keys, and those that the step itself calls sensitive in its `outputs`.
pub(crate) fn all_sensitive_keys(declared: &[String], outputs: &Outputs) -> Vec<String> {
    [declared, &testrig_agent::outputs::sensitive_keys(outputs)].concat()
}

/// The [`leaves`] of the outputs that `paths` name.
pub(crate) fn values_at(outputs: &Outputs, paths: &[String]) -> Vec<Vec<u8>> {
    let find = |path: &String| template::field(outputs, Reference { name: SELF, path }).ok();
    paths.iter().filter_map(find).flat_map(leaves).collect()
}

/// The strings and numbers inside `value`, as text.
pub(crate) fn leaves(value: &Value) -> Vec<Vec<u8>> {
    match value {
        Value::String(text) => vec![text.clone().into()],
        Value::Number(number) => vec![number.to_string().into()],
        Value::Array(items) => items.iter().flat_map(leaves).collect(),
        Value::Object(map) => map.values().flat_map(leaves).collect(),
        Value::Null | Value::Bool(_) => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_large_output_does_not_crowd_out_the_others() {
        let outputs = json!({"a": 1, "b": "x".repeat(SHOWN_OUTPUTS_LIMIT), "c": 3});
        let bounded = bounded_outputs(outputs.as_object().unwrap().clone());
        assert_eq!(json!(bounded), json!({"a": 1, "c": 3}));
    }

    #[test]
    fn an_output_with_a_secret_in_a_key_or_cut_short_is_not_shown() {
        let outputs = json!({"a": {"hunter2-hunter3": 1}, "b": "hunter2-hunte…", "c": "hunter2"});
        let memory = Memory { outputs: outputs.as_object().unwrap().clone(), ..Memory::default() };
        let secrets = Secrets::default();
        secrets.learn([&b"hunter2-hunter3"[..]]);
        let shown = memory.public_outputs(&secrets, &[]);
        assert_eq!(json!(shown), json!({"a": MASK, "b": MASK, "c": "hunter2"}));
    }
}
