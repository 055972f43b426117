//! `pod-startup-latency`: seconds from asking for a pod to seeing it run, at the 95th percentile.

use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use testrig_core::outcome::Verdict;
use testrig_validation::Threshold;

use super::Context;
use super::workloads::{Workloads, node_of};

const SAMPLES: usize = 10;
const MOST_NODES: usize = 5;

pub(super) async fn check(context: &Context) -> Result<Verdict> {
    let workloads = &context.workloads;
    let mut nodes = context.probe_nodes().await?;
    nodes.truncate(MOST_NODES);

    // As in Kubernetes's own objective for this figure, pulling the image does not count.
    let own_node = node_of(workloads.own_pod().await?);
    let cold_nodes = nodes.iter().filter(|node| node.metadata.name.as_deref() != own_node);
    try_join_all(cold_nodes.map(|node| time_a_start(workloads, node))).await?;

    let mut samples = Vec::new();
    for node in nodes.iter().cycle().take(SAMPLES) {
        let latency = time_a_start(workloads, node).await?;
        println!("{:.3} s on {}", latency.as_secs_f64(), node.name_any());
        samples.push(latency);
    }
    let p95 = format!("{:.3}", percentile(&mut samples, 95).as_secs_f64());
    let finding = format!("The p95 of {SAMPLES} pod starts is {p95} s");
    context.judge(Threshold::POD_STARTUP_LATENCY, &p95, finding)
}

/// By this process's clock: Kubernetes's timestamps have whole seconds, and come from other clocks.
/// A wait for room in a quota does not count.
async fn time_a_start(workloads: &Workloads, node: &Node) -> Result<Duration> {
    let launched = workloads.launch(workloads.server(node).await?).await?;
    workloads.until_running(&launched.name).await?;
    let latency = launched.asked.elapsed();
    workloads.remove(&launched.name).await;
    Ok(latency)
}

/// By the nearest-rank method.
fn percentile(samples: &mut [Duration], percent: usize) -> Duration {
    samples.sort();
    samples[(samples.len() * percent).div_ceil(100) - 1]
}
