//! `network-throughput`: TCP between two pods, in Gbit/s.

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use testrig_core::outcome::Verdict;
use testrig_helper::probe::network::{STREAMS, Transfer};
use testrig_validation::Threshold;

use super::Context;
use super::workloads::{Draft, Program, address};

pub(super) async fn check(context: &Context) -> Result<Verdict> {
    let (workloads, nodes) = (&context.workloads, context.probe_nodes().await?);
    let (target, source) = (&nodes[0], nodes.get(1).unwrap_or(&nodes[0]));
    let strong = |draft| Draft { cpu_limit: "1", ..draft };
    let server = workloads.start(strong(workloads.server(target).await?)).await?;
    let args = ["send", "--server", &workloads.stem().await?, address(&server)?];
    let client = workloads.draft("client", &[source], Program::Probe(&args)).await?;
    let Transfer { bytes, seconds } = workloads.run_client(strong(client)).await?;

    println!("{bytes} bytes arrived in {seconds:.3} s over {STREAMS} connections");
    let rate = format!("{:.3}", bytes as f64 * 8.0 / 1e9 / seconds);
    let mut path = match nodes.len() {
        1 => format!("within {}, the only usable node", target.name_any()),
        _ => format!("from {} to {}", source.name_any(), target.name_any()),
    };
    if let Some(limit) = cpu_limit(&server) {
        path += &format!(", under a CPU limit of {limit}");
    }
    context.judge(Threshold::NETWORK_THROUGHPUT, &rate, format!("TCP carries {rate} Gbit/s {path}"))
}

fn cpu_limit(pod: &Pod) -> Option<&str> {
    let resources = pod.spec.as_ref()?.containers.first()?.resources.as_ref()?;
    Some(&resources.limits.as_ref()?.get("cpu")?.0)
}
