//! Which nodes a step's pod may have, beyond what its agent says.

use serde_json::Value;
use serde_json::json;
use testrig_step::step::StepId;

use super::Blueprint;
use super::merge::merge;
use crate::labels;

impl Blueprint<'_> {
    /// What the ranks of one attempt of a gang have in common.
    pub(super) fn gang_name(&self) -> Option<String> {
        let first = StepId { rank: 0, ..self.step.id.clone() };
        self.step.gang.map(|_| first.label(self.step.profile))
    }

    /// Comes after the `podTemplate`, and adds to what that requires.
    pub(super) fn place(&self, pod: &mut Value) {
        if let Some(node) = self.step.node() {
            pin(pod, node);
        }
        if self.step.gang.is_some_and(|gang| gang.spread) {
            let apart = json!({
                "labelSelector": {"matchLabels": {labels::GANG: self.gang_name()}},
                "topologyKey": "kubernetes.io/hostname",
            });
            let rule = json!({"requiredDuringSchedulingIgnoredDuringExecution": [apart]});
            merge(pod, &json!({"spec": {"affinity": {"podAntiAffinity": rule}}}));
        }
    }
}

/// By affinity, since `nodeName` would pass over the scheduler, which waits for room. Any one term
/// of an affinity is enough, so each gets the requirement.
fn pin(pod: &mut Value, node: &str) {
    const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
    let path = format!("/spec/affinity/nodeAffinity/{REQUIRED}/nodeSelectorTerms");
    let named =
        json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]});
    match pod.pointer_mut(&path).and_then(Value::as_array_mut).filter(|it| !it.is_empty()) {
        Some(terms) => terms.iter_mut().for_each(|term| merge(term, &named)),
        None => {
            let rule = json!({REQUIRED: {"nodeSelectorTerms": [named]}});
            merge(pod, &json!({"spec": {"affinity": {"nodeAffinity": rule}}}));
        }
    }
    // With this the pod would run elsewhere, or be turned away by that node.
    merge(pod, &json!({"spec": {"nodeName": null}}));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_term_of_a_pod_template_leads_to_another_node() {
        let terms = json!([{"matchExpressions": [{"key": "a"}]}, {"matchFields": [{"key": "b"}]}]);
        let rule =
            json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
        let mut pod = json!({"spec": {"nodeName": "other", "affinity": {"nodeAffinity": rule}}});
        pin(&mut pod, "chosen");
        let text = pod.to_string();
        let counts = ["chosen", "other", r#""a""#, r#""b""#].map(|it| text.matches(it).count());
        assert_eq!(counts, [2, 0, 1, 1], "{text}");
    }
}
