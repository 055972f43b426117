//! `nodes-ready`: every node is Ready and under no pressure.

use std::time::Duration;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use testrig_core::outcome::Verdict;

use super::{Context, Finding, mention_left_out, note, verdict_from};
use crate::cluster::explain;
use crate::nodes;

/// A node of up to this age may still be joining.
const JOINING: SignedDuration = SignedDuration::from_mins(10);
const POLL: Duration = Duration::from_secs(2);

pub(super) async fn check(context: &Context) -> Result<Verdict> {
    let mut told = false;
    let (leaving, staying) = loop {
        let (leaving, staying): (Vec<_>, Vec<_>) =
            context.nodes().await?.into_iter().partition(nodes::is_leaving);
        let unwell = Vec::from_iter(staying.iter().filter(|node| health(node).is_err()));
        let may_recover = unwell.iter().all(|node| is_young(node, Timestamp::now()));
        let Some(first) =
            unwell.first().filter(|_| may_recover && context.workloads.time_left() > POLL)
        else {
            break (leaving, staying);
        };
        if !std::mem::replace(&mut told, true) {
            eprintln!("Waiting for node {}, which is new", first.name_any());
        }
        tokio::time::sleep(POLL).await;
    };
    anyhow::ensure!(!staying.is_empty(), "The cluster has no node that is not being deleted");
    let mut faults = Vec::new();
    for node in &staying {
        note(&mut faults, &format!("Node {}", node.name_any()), health(node));
    }
    let left_out =
        Vec::from_iter(leaving.iter().map(|it| format!("{} (being deleted)", it.name_any())));
    left_out.iter().for_each(|node| println!("Left out: {node}"));
    Ok(mention_left_out(verdict_from(&faults, "See `kubectl describe node`"), &left_out))
}

fn is_young(node: &Node, now: Timestamp) -> bool {
    node.creation_timestamp().is_some_and(|created| now.duration_since(created.0) < JOINING)
}

fn health(node: &Node) -> Finding {
    if !nodes::conditions(node).any(|condition| condition.type_ == "Ready") {
        return Err("has not reported whether it is Ready".into());
    }
    let troubles: Vec<_> = nodes::conditions(node)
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
    fn a_node_is_waited_for_in_its_first_ten_minutes() {
        let node = json!({"metadata": {"creationTimestamp": "2026-01-01T00:00:00Z"}});
        let node = serde_json::from_value(node).unwrap();
        assert!(is_young(&node, "2026-01-01T00:09:59Z".parse().unwrap()));
        assert!(!is_young(&node, "2026-01-01T00:10:00Z".parse().unwrap()));
    }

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
