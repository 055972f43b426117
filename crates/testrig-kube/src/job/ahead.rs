//! What may be made for a step before its turn: its own pod, or else one that pulls its image.

use serde_json::{Map, Value, json};
use testrig_core::manifest::PullPolicy;
use testrig_core::record::Settings;
use testrig_step::step::Step;

use super::merge::merge;
use super::{Blueprint, Shape};
use crate::tenancy::DEFAULT_USER;

/// Any other resource, such as a GPU, is too scarce to hold idle.
const PLENTIFUL: [&str; 3] = ["cpu", "memory", "ephemeral-storage"];
/// The fields of a pod that say where it goes and how it gets its image, but for `affinity`.
const PLACING: [&str; 4] =
    ["nodeSelector", "tolerations", "imagePullSecrets", "serviceAccountName"];
/// No image has it, so the container is made and never starts.
const NO_PROGRAM: &str = "/testrig-only-pulls-this-image";

/// What a Job is for.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Purpose<'a> {
    /// A step whose turn has come.
    #[default]
    Step,
    /// One that gets its inputs later, from the driver whose key has this digest.
    Warm(&'a str),
    /// It only pulls the step's image.
    Pull,
}

/// Whether a pod can wait for the step without running or holding anything of the user's, and can
/// do without its variables, which `exec` would not see.
pub(crate) fn can_wait(step: &Step, settings: &Settings) -> bool {
    let image = step.agent.image.as_ref().unwrap_or(&settings.default_image);
    Shape::of(step).is_wrapped()
        // An earlier step may push the image anew, and the old one would then be tested.
        && step.agent.pull_policy(image) != PullPolicy::Always
        && step.service.is_none()
        && step.gang.is_none()
        && step.outputs.is_empty()
        && !needs_scarce(step)
        && step.agent.pod_template.as_ref().is_none_or(|it| is_inert(&json!(it), step))
}

/// Whether a pod that only pulls the image would go to a node that the step could have.
pub(crate) fn can_pull(step: &Step) -> bool {
    !needs_scarce(step) || step.node().is_some() || !step.agent.node_selector.is_empty()
}

fn needs_scarce(step: &Step) -> bool {
    let mut resources = step.agent.requests.keys().chain(step.agent.limits.keys());
    resources.any(|it| !PLENTIFUL.contains(&it.as_str()))
}

/// Whether a `podTemplate` says no more than where the pod goes and whom it runs as.
fn is_inert(template: &Value, step: &Step) -> bool {
    let has_only = |it: &Value, keys: &[&str]| {
        it.as_object().into_iter().flat_map(Map::keys).all(|key| keys.contains(&key.as_str()))
    };
    let is_steps_own = |it: &Value| {
        has_only(it, &["name", "securityContext"])
            && it.get("name").is_none_or(|name| name == Shape::of(step).container)
    };
    let others = ["affinity", "automountServiceAccountToken", "containers", "securityContext"];
    let spec = &template["spec"];
    has_only(&template["metadata"], &["annotations"])
        && has_only(spec, &[PLACING, others].concat())
        && has_only(&spec["affinity"], &["nodeAffinity"])
        && spec["containers"].as_array().into_iter().flatten().all(is_steps_own)
}

impl Blueprint<'_> {
    /// A pod that goes where the step's own `pod` would.
    pub(super) fn puller(&self, pod: &Value) -> Value {
        let (spec, name) = (&pod["spec"], Shape::of(self.step).container);
        let mut containers = spec["containers"].as_array().into_iter().flatten();
        let own = containers.find(|it| it["name"] == name).unwrap_or(&Value::Null);
        let mut container = self.confined_container("pull");
        merge(
            &mut container,
            &json!({
                "image": own["image"],
                "imagePullPolicy": own["imagePullPolicy"],
                "command": [NO_PROGRAM],
                "securityContext": {"runAsUser": self.tenancy.user.unwrap_or(DEFAULT_USER)},
            }),
        );
        self.tenancy.fit(&mut container);
        let mut puller = json!({
            "metadata": {"labels": self.labels()},
            "spec": {
                "containers": [container],
                "affinity": {"nodeAffinity": spec["affinity"]["nodeAffinity"]},
                "automountServiceAccountToken": false,
                "enableServiceLinks": false,
                "restartPolicy": "Never",
            },
        });
        for field in PLACING.into_iter().chain(["nodeName"]) {
            puller["spec"][field] = spec[field].clone();
        }
        puller
    }
}
