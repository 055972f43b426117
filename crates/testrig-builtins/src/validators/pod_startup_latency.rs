//! `pod-startup-latency`: seconds from asking for a pod to seeing it run, at the 95th percentile.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures::future::try_join_all;
use testrig_core::outcome::Verdict;
use testrig_validation::Threshold;

use super::Context;

const SAMPLES: usize = 10;
const MOST_NODES: usize = 5;

pub(super) async fn check(context: &Context) -> Result<Verdict> {
    let workloads = &context.workloads;
    let mut nodes = context.usable_nodes().await?;
    nodes.truncate(MOST_NODES);

    // As in Kubernetes's own objective for this figure, pulling the image does not count.
    let own_node =
        workloads.own_pod().await?.spec.as_ref().and_then(|spec| spec.node_name.as_ref());
    let cold_nodes = nodes.iter().filter(|node| Some(*node) != own_node).enumerate();
    let warm_ups = cold_nodes.map(async |(position, node)| {
        workloads.start_server(&format!("warm-{position}"), node).await
    });
    try_join_all(warm_ups).await?;

    let mut samples = Vec::new();
    for (position, node) in nodes.iter().cycle().take(SAMPLES).enumerate() {
        // Kubernetes's timestamps have whole seconds, and come from other clocks.
        let asked = Instant::now();
        workloads.start_server(&format!("sample-{position}"), node).await?;
        let latency = asked.elapsed();
        println!("{:.3} s on {node}", latency.as_secs_f64());
        samples.push(latency);
    }
    let p95 = format!("{:.3}", percentile(&mut samples, 95).as_secs_f64());
    let finding = format!("The p95 of {SAMPLES} pod starts is {p95} s");
    context.judge(Threshold::POD_STARTUP_LATENCY, &p95, finding)
}

/// By the nearest-rank method.
fn percentile(samples: &mut [Duration], percent: usize) -> Duration {
    samples.sort();
    samples[(samples.len() * percent).div_ceil(100) - 1]
}
