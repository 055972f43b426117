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
