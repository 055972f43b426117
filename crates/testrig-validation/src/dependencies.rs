//! A catalog entry's `dependencyAffinity`: the pods that a validator is to run beside.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Dependency {
    pub component_ref: String,
    pub pod_label_selector: BTreeMap<String, String>,
    #[serde(default)]
    topology_key: String,
    #[serde(default)]
    pub requirement: Requirement,
    /// That of the recipe's component, once the entry is selected.
    #[serde(skip)]
    pub namespace: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Requirement {
    #[default]
    Preferred,
    Required,
}

/// As in a pod's spec. Dependencies that the recipe does not place are left out.
pub(crate) fn pod_affinity(dependencies: &[Dependency]) -> Value {
    let (mut required, mut preferred) = (Vec::new(), Vec::new());
    for dependency in dependencies.iter().filter(|it| !it.namespace.is_empty()) {
        let key = Some(dependency.topology_key.as_str()).filter(|key| !key.is_empty());
        let term = json!({
            "labelSelector": {"matchLabels": dependency.pod_label_selector},
            "namespaces": [dependency.namespace],
            "topologyKey": key.unwrap_or("kubernetes.io/hostname"),
        });
        match dependency.requirement {
            Requirement::Required => required.push(term),
            Requirement::Preferred => {
                preferred.push(json!({"weight": 100, "podAffinityTerm": term}))
            }
        }
    }
    if required.is_empty() && preferred.is_empty() {
        return Value::Null;
    }
    json!({
        "requiredDuringSchedulingIgnoredDuringExecution": required,
        "preferredDuringSchedulingIgnoredDuringExecution": preferred,
    })
}
