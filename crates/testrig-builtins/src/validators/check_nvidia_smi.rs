//! `check-nvidia-smi`: on each GPU node, a pod that is given every GPU sees every GPU.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use testrig_core::outcome::Verdict;
use testrig_validation::contract::{self, GPU_RESOURCE};

use super::context::required;
use super::workloads::Program;
use super::{Context, note, verdict_from};
use crate::cluster;

const NODES_AT_ONCE: usize = 32;

pub(super) async fn check(context: &Context) -> Result<Verdict> {
    let mut nodes = context.nodes().await?;
    nodes.retain(cluster::is_gpu_node);
    if nodes.is_empty() {
        return Ok(match context.recipe.accelerator() {
            Some(accelerator) => Verdict::failed(format!(
                "The recipe is for {accelerator}, and no node advertises {GPU_RESOURCE}. \
                 Add GPU nodes, or check the device plugin"
            )),
            None => Verdict::skipped("No node has a GPU, and the recipe names no accelerator"),
        });
    }
    nodes.retain(|node| context.placement.selects(node.labels()));
    ensure!(!nodes.is_empty(), "No GPU node matches --node-selector");

    let inspector = Inspector {
        context,
        image: required(contract::env::GPU_IMAGE)?,
        runtime_class: cluster::nvidia_runtime_class(&context.client).await?,
        holders: gpu_holders(context).await?,
    };
    let mut findings = stream::iter(nodes.iter().enumerate())
        .map(async |(position, node)| (node, inspector.inspect(position, node).await))
        .buffered(NODES_AT_ONCE);
    let mut faults = Vec::new();
    while let Some((node, finding)) = findings.next().await {
        let finding = finding.map_err(|error| format!("{error:#}"));
        note(&mut faults, &format!("Node {}", node.name_any()), finding);
    }
    Ok(verdict_from(&faults, "Repair or free the node, or leave it out with --node-selector"))
}

/// For each node with GPUs in use, one of the pods that use them.
async fn gpu_holders(context: &Context) -> Result<BTreeMap<String, String>> {
    let mut holders = BTreeMap::new();
    let pods = Api::<Pod>::all(context.client.clone());
    cluster::for_each(&pods, ListParams::default().fields(cluster::UNFINISHED), |pod| {
        let Some(spec) = &pod.spec else { return };
        let mut limits =
            spec.containers.iter().filter_map(|c| c.resources.as_ref()?.limits.as_ref());
        if let Some(node) = &spec.node_name
            && limits.any(|limits| limits.get(GPU_RESOURCE).is_some_and(|count| count.0 != "0"))
        {
            holders.insert(node.clone(), cluster::full_name(&pod));
        }
    })
    .await?;
    Ok(holders)
}

struct Inspector<'a> {
    context: &'a Context,
    image: String,
    runtime_class: Option<&'a str>,
    holders: BTreeMap<String, String>,
}

impl Inspector<'_> {
    async fn inspect(&self, position: usize, node: &Node) -> Result<String> {
        let name = node.name_any();
        let (capacity, gpus) = cluster::gpu_counts(node);
        ensure!(capacity > 0, "it is labelled as a GPU node, but advertises no {GPU_RESOURCE}");
        ensure!(gpus >= capacity, "only {gpus} of its {capacity} GPUs are allocatable");
        if let Some(holder) = self.holders.get(&name) {
            bail!("its GPUs cannot all be checked while pod {holder} uses some");
        }
        let program = Program::Gpu {
            image: &self.image,
            command: &["nvidia-smi", "-L"],
            gpus,
            runtime_class: self.runtime_class,
        };
        let role = format!("gpu-{position}");
        let finished = self.context.workloads.run_to_end(&role, &name, program).await?;
        let listing = finished.output.trim();
        println!("nvidia-smi -L on {name}:\n{listing}");
        let first_line = listing.lines().next().unwrap_or_default();
        ensure!(finished.exit_code == 0, "nvidia-smi exited {}: {first_line}", finished.exit_code);

        // Time slicing advertises each device several times.
        let replicas = node.labels().get("nvidia.com/gpu.replicas").and_then(|n| n.parse().ok());
        let expected = gpus.div_ceil(replicas.unwrap_or(1u64).max(1));
        let seen = count_devices(listing);
        ensure!(seen == expected, "nvidia-smi sees {seen} GPUs, and {expected} are advertised");
        Ok(format!("nvidia-smi sees {seen} of {expected} GPUs"))
    }
}

/// Counts what a device plugin would advertise: a GPU's MIG devices, or else the GPU.
fn count_devices(listing: &str) -> u64 {
    let lines: Vec<_> = listing.lines().map(str::trim).collect();
    let is = |kind: &str, line: &str| line.starts_with(kind) && line.contains("(UUID:");
    let devices = lines.iter().enumerate().filter(|&(at, line)| {
        let partitioned = lines.get(at + 1).is_some_and(|next| is("MIG ", next));
        is("MIG ", line) || is("GPU ", line) && !partitioned
    });
    devices.count() as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_partitioned_gpu_counts_as_its_parts_and_a_lost_one_not_at_all() {
        let listing = "GPU 0: NVIDIA A100-SXM4-40GB (UUID: GPU-1)\n  \
                       MIG 1g.5gb      Device  0: (UUID: MIG-2)\n  \
                       MIG 1g.5gb      Device  1: (UUID: MIG-3)\n\
                       GPU 1: NVIDIA A100-SXM4-40GB (UUID: GPU-4)\n\
                       Unable to determine the device handle for gpu 0000:3B:00.0: Unknown Error\n";
        assert_eq!(count_devices(listing), 3);
        assert_eq!(count_devices("No devices found.\n"), 0);
    }
}
