//! `nodes-ready`: every node is Ready and under no pressure.

use anyhow::Result;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use testrig_core::outcome::Verdict;

use super::{Context, Finding, note, verdict_from};
use crate::cluster::{self, explain};

pub(super) async fn check(context: &Context) -> Result<Verdict> {
    let nodes = context.nodes().await?;
    anyhow::ensure!(!nodes.is_empty(), "The cluster has no node");
    let mut faults = Vec::new();
    for node in &nodes {
        note(&mut faults, &format!("Node {}", node.name_any()), health(node));
    }
    Ok(verdict_from(&faults, "See `kubectl describe node`"))
}

fn health(node: &Node) -> Finding {
    if !cluster::conditions(node).any(|condition| condition.type_ == "Ready") {
        return Err("has not reported whether it is Ready".into());
    }
    let troubles: Vec<_> = cluster::conditions(node)
        .filter(|condition| match condition.type_.as_str() {
            "Ready" => condition.status != "True",
            other => {
                (other.ends_with("Pressure") || other == "NetworkUnavailable")
                    && condition.status == "True"
            }
        })
        .map(|c| format!("{} is {} ({})", c.type_, c.status, explain(&c.reason, &c.message)))
        .collect();
    if troubles.is_empty() { Ok("Ready".into()) } else { Err(troubles.join(", ")) }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_ready_node_without_pressure_is_healthy() {
        for (conditions, healthy) in [
            (vec![("Ready", "True"), ("DiskPressure", "False"), ("EtcdIsVoter", "True")], true),
            (vec![("Ready", "True"), ("MemoryPressure", "True")], false),
            (vec![("Ready", "Unknown")], false),
            (vec![], false),
        ] {
            let list: Vec<_> = conditions
                .iter()
                .map(|(kind, status)| json!({"type": kind, "status": status}))
                .collect();
            let node = serde_json::from_value(json!({"status": {"conditions": list}})).unwrap();
            assert_eq!(health(&node).is_ok(), healthy, "{conditions:?}");
        }
    }
}
