//! Which nodes take pods, and what a pod needs to get onto one.

use std::collections::BTreeSet;

use anyhow::Result;
use k8s_openapi::api::core::v1::{Node, NodeCondition, Taint};
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use testrig_kube::tenancy::LINUX;
use testrig_validation::contract::{GPU_LABEL, GPU_RESOURCE};
use testrig_validation::{Placement, Toleration};

use crate::cluster;

/// By which Cluster Autoscaler and Karpenter mark a node that they are removing.
const LEAVING_TAINTS: [&str; 2] = ["ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"];
/// What the device plugin can be told to append to the name of a resource that is shared.
const SHARED: &str = ".shared";

pub(crate) async fn list(client: &Client) -> Result<Vec<Node>> {
    cluster::list(&Api::all(client.clone()), ListParams::default()).await
}

pub(crate) fn conditions(node: &Node) -> impl Iterator<Item = &NodeCondition> {
    node.status.iter().flat_map(|status| status.conditions.iter().flatten())
}

pub(crate) fn is_ready(node: &Node) -> bool {
    conditions(node).any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

pub(crate) fn is_cordoned(node: &Node) -> bool {
    node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true))
}

pub(crate) fn is_leaving(node: &Node) -> bool {
    node.metadata.deletion_timestamp.is_some()
        || blocking_taints(node).any(|taint| LEAVING_TAINTS.contains(&taint.key.as_str()))
}

/// Whether a new Linux pod could start there, with [`tolerations`].
pub(crate) fn takes_pods(node: &Node) -> bool {
    is_ready(node)
        && !is_cordoned(node)
        && !is_leaving(node)
        && !blocking_taints(node).any(is_a_condition)
        && node.labels().get(LINUX.0).is_none_or(|os| os == LINUX.1)
}

pub(crate) fn blocking_taints(node: &Node) -> impl Iterator<Item = &Taint> {
    let taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
    taints.filter(|taint| taint.effect != "PreferNoSchedule")
}

/// Such a taint is how Kubernetes keeps pods off a sick node, and evicts them from a dead one.
fn is_a_condition(taint: &Taint) -> bool {
    taint.key.starts_with("node.kubernetes.io/")
}

pub(crate) fn is_allowed(taint: &Taint, placement: &Placement) -> bool {
    placement.allows(&taint.key, taint.value.as_deref().unwrap_or_default(), &taint.effect)
}

/// For the taints of `nodes`, as far as `placement` allows.
pub(crate) fn tolerations<'a>(
    nodes: impl IntoIterator<Item = &'a Node>,
    placement: &Placement,
) -> Vec<Toleration> {
    let taints = nodes.into_iter().flat_map(blocking_taints);
    let tolerations =
        taints.filter(|it| !is_a_condition(it) && is_allowed(it, placement)).map(|it| Toleration {
            key: Some(it.key.clone()),
            value: None,
            effect: Some(it.effect.clone()),
        });
    BTreeSet::from_iter(tolerations).into_iter().collect()
}

/// What lets a validator's own pod onto each working node, and onto no other.
pub async fn tolerations_of_working(client: &Client) -> Result<Vec<Toleration>> {
    let nodes = list(client).await?;
    Ok(tolerations(nodes.iter().filter(|node| takes_pods(node)), &Placement::default()))
}

/// Binds a pod to one of `nodes` through the scheduler, which `nodeName` would bypass.
pub(crate) fn affinity_to(nodes: &[&Node]) -> Value {
    let terms = Value::from_iter(nodes.iter().map(|node| {
        json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node.name_any()]}]})
    }));
    json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}})
}

/// One of the resources under which NVIDIA's device plugin advertises a node's GPUs.
pub(crate) struct GpuOffer<'a> {
    pub resource: &'a str,
    pub capacity: u64,
    /// Those that the plugin finds healthy.
    pub allocatable: u64,
    /// By time slicing or MPS, so that each device counts several times.
    pub is_shared: bool,
}

/// Whole GPUs or MIG devices, shared or not.
pub(crate) fn is_gpu_resource(name: &str) -> bool {
    name.strip_suffix(SHARED).unwrap_or(name) == GPU_RESOURCE || name.starts_with("nvidia.com/mig-")
}

pub(crate) fn gpu_offers(node: &Node) -> Vec<GpuOffer<'_>> {
    let Some(status) = &node.status else { return Vec::new() };
    let offers = status.capacity.iter().flatten().filter(|(name, _)| is_gpu_resource(name)).map(
        |(name, capacity)| {
            let allocatable =
                status.allocatable.as_ref().and_then(|all| all.get(name)?.0.parse().ok());
            let replicas = node
                .labels()
                .get(&format!("{name}.replicas"))
                .and_then(|it| it.parse::<u64>().ok());
            GpuOffer {
                resource: name,
                capacity: capacity.0.parse().unwrap_or(0),
                allocatable: allocatable.unwrap_or(0),
                is_shared: name.ends_with(SHARED) || replicas > Some(1),
            }
        },
    );
    offers.filter(|offer| offer.capacity > 0).collect()
}

/// Whether a pod there can have one of [`GPU_RESOURCE`].
pub(crate) fn offers_a_gpu(node: &Node) -> bool {
    gpu_offers(node).iter().any(|offer| offer.resource == GPU_RESOURCE && offer.allocatable > 0)
}

pub(crate) fn has_gpus(node: &Node) -> bool {
    !gpu_offers(node).is_empty()
        || node.labels().get(GPU_LABEL).is_some_and(|value| value == "true")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tainted(keys: &[&str]) -> Node {
        let taints =
            Value::from_iter(keys.iter().map(|it| json!({"key": it, "effect": "NoSchedule"})));
        let status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
        serde_json::from_value(json!({"spec": {"taints": taints}, "status": status})).unwrap()
    }

    #[test]
    fn a_nodes_condition_is_never_tolerated() {
        let sick = tainted(&["team", "gpu", "node.kubernetes.io/disk-pressure"]);
        let tolerated = |given| {
            let placement = Placement::from_variables("", given).unwrap();
            Vec::from_iter(tolerations([&sick], &placement).iter().map(Toleration::to_string))
        };
        assert_eq!(tolerated(""), ["gpu:NoSchedule", "team:NoSchedule"]);
        assert_eq!(tolerated("*"), tolerated(""));
        assert_eq!(tolerated("gpu:NoSchedule"), ["gpu:NoSchedule"]);
        assert!(takes_pods(&tainted(&["team"])));
        assert!(!takes_pods(&sick) && !takes_pods(&tainted(&["karpenter.sh/disrupted"])));
    }
}
