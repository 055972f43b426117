//! The nodes of a cluster, and what they mean for the Tests that are tied to them.

use std::collections::BTreeMap;

use crate::manifest::{Agent, Toleration};
use crate::object::Object;
use crate::outcome::Verdict;
use crate::plan::Plan;

/// The axis that `nodes` adds to a Test's matrix.
pub const AXIS: &str = "node";
const OS_LABEL: &str = "kubernetes.io/os";
/// A pod that tolerated these would start on a node that has since been cordoned, and never be
/// evicted from one that is lost.
const NEVER_TOLERATED: [&str; 3] = [
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/unreachable",
    "node.kubernetes.io/unschedulable",
];

/// The labels of each node, by its name.
pub type Labelled = BTreeMap<String, BTreeMap<String, String>>;

/// A node, as it was when it was listed.
#[derive(Clone, Debug, Default)]
pub struct Node {
    pub labels: BTreeMap<String, String>,
    /// The key and the effect of each.
    pub taints: Vec<(String, String)>,
    /// Why it is not Ready, if it is not.
    pub ailment: Option<String>,
    pub is_cordoned: bool,
}

impl Node {
    /// The verdict of a Test that cannot run on it.
    fn objection(&self, name: &str, agent: &Agent) -> Option<Verdict> {
        let is_wanted =
            |system: &&String| *system == "linux" || agent.node_selector.contains_key(OS_LABEL);
        if let Some(ailment) = &self.ailment {
            Some(Verdict::other(format!("The node {name} is not Ready: {ailment}")))
        } else if self.is_cordoned {
            Some(Verdict::skipped(format!("The node {name} is cordoned")))
        } else {
            let system = self.labels.get(OS_LABEL).filter(|it| !is_wanted(it))?;
            Some(Verdict::skipped(format!("The node {name} runs {system}, and not Linux")))
        }
    }

    fn tolerate(&self, agent: &mut Agent) {
        for (key, effect) in self.taints.iter().filter(|it| !NEVER_TOLERATED.contains(&&*it.0)) {
            let toleration = Toleration {
                key: Some(key.clone()),
                operator: Some("Exists".into()),
                effect: Some(effect.clone()),
                ..Toleration::default()
            };
            if !agent.tolerations.contains(&toleration) {
                agent.tolerations.push(toleration);
            }
        }
    }
}

impl Object {
    /// The node that `nodes` has tied it to.
    pub fn node(&self) -> Option<&str> {
        self.instance()?.node.as_deref()
    }

    /// Whether it has its verdict only because of its node. One that was left out has no agent.
    pub fn lacks_its_node(&self) -> bool {
        self.preset.is_some() && self.node().is_some() && *self.agent() != Agent::default()
    }

    fn awaits_node(&self) -> bool {
        self.preset.is_none() && self.node().is_some()
    }
}

impl Plan {
    /// Whether any Test that is to run is tied to a node.
    pub fn has_nodes(&self) -> bool {
        self.objects().iter().any(Object::awaits_node)
    }

    /// Lets each such Test tolerate its node's taints. With `judges`, one that cannot run there gets
    /// its verdict. Each object keeps its place.
    pub fn on_nodes(&self, nodes: &BTreeMap<String, Node>, judges: bool) -> Self {
        let mut objects = self.objects().to_vec();
        for object in objects.iter_mut().filter(|object| object.awaits_node()) {
            let name = object.node().unwrap_or_default().to_owned();
            let unmatched = object.instance().and_then(|it| it.unmatched.clone());
            let verdict = match (unmatched, nodes.get(&name)) {
                (Some(selector), _) => Some(Verdict::other(format!(
                    "No node matched {selector} when the suite was read; see `kubectl get nodes \
                     --show-labels`, and then `testrig run` it anew"
                ))),
                (None, None) => Some(Verdict::other(format!("The node {name} is gone"))),
                (None, Some(node)) => {
                    node.tolerate(object.agent_mut());
                    node.objection(&name, object.agent())
                }
            };
            object.preset = verdict.filter(|_| judges).map(Box::new);
        }
        Self::new(objects).0
    }
}
