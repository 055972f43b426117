//! `check-nvidia-smi`: on each free GPU node, a pod that is given every GPU sees every GPU.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use testrig_core::outcome::{Status, Verdict};
use testrig_validation::Threshold;
use testrig_validation::contract::{self, GPU_RESOURCE};

use super::context::required;
use super::workloads::Program;
use super::{Context, Inconclusive, gpu_pod, mention_left_out, note, verdict_from, worst};
use crate::nodes::GpuOffer;
use crate::snapshot::smi;
use crate::{cluster, nodes};

const NODES_AT_ONCE: usize = 32;
const DRIVER: Threshold = Threshold::GPU_DRIVER_VERSION;
const DRIVER_LINE: &str = "Driver version: ";

pub(super) async fn check(context: &Context) -> Result<Verdict> {
    let mut nodes = context.nodes().await?;
    nodes.retain(nodes::has_gpus);
    if nodes.is_empty() {
        let operator = context.recipe.gpu_operator().map(|it| format!("has {}", it.name));
        return Ok(
            match context.recipe.accelerator().map(|it| format!("is for {it}")).or(operator) {
                Some(need) => Verdict::failed(format!(
                    "The recipe {need}, and no node advertises {GPU_RESOURCE}. \
                 Add GPU nodes, or check the device plugin"
                )),
                None => unmeasured(context, "No node has a GPU"),
            },
        );
    }
    nodes.retain(|node| context.placement.selects(node.labels()));
    ensure!(!nodes.is_empty(), "No GPU node matches --node-selector");

    let inspector = Inspector {
        context,
        image: required(contract::env::GPU_IMAGE)?,
        runtime_class: cluster::nvidia_runtime_class(&context.client).await?,
        holders: gpu_holders(context).await?,
    };
    let mut inspections = stream::iter(&nodes)
        .map(async |node| (node.name_any(), inspector.inspect(node).await))
        .buffered(NODES_AT_ONCE);
    let (mut faults, mut left_out, mut drivers) = (Vec::new(), Vec::new(), Vec::new());
    let mut is_conclusive = false;
    while let Some((name, inspection)) = inspections.next().await {
        let subject = format!("Node {name}");
        match inspection {
            Ok(Inspection::LeftOut(why)) => {
                println!("{subject}: left out, as it is {why}");
                left_out.push(format!("{name} ({why})"));
            }
            Ok(Inspection::Sound { seen, driver }) => {
                println!("{subject}: nvidia-smi sees {seen}");
                if let Some(version) = driver {
                    let finding = format!("{subject} has the driver {version}");
                    drivers.push(context.judge(DRIVER, &version, finding)?);
                }
            }
            Err(error) => {
                is_conclusive |= !error.is::<Inconclusive>();
                note(&mut faults, &subject, Err(format!("{error:#}")));
            }
        }
    }
    let is_outdated = |verdict: &mut Verdict| verdict.status.is_bad();
    let outdated = Vec::from_iter(drivers.extract_if(.., is_outdated).map(|it| it.message));
    let status = if is_conclusive || !outdated.is_empty() { Status::Failed } else { Status::Other };
    faults.extend(outdated);
    let verdict = if !faults.is_empty() {
        Verdict {
            status,
            ..verdict_from(&faults, "Repair the node, or leave it out with --node-selector")
        }
    } else if left_out.len() == nodes.len() {
        unmeasured(context, "No GPU node is free to be checked")
    } else {
        worst(drivers).unwrap_or_else(Verdict::passed)
    };
    Ok(mention_left_out(verdict, &left_out))
}

/// A skip, unless a constraint needed the measurement.
fn unmeasured(context: &Context, reason: &str) -> Verdict {
    let failure = Verdict::failed(format!("{reason}, so {} cannot be measured", DRIVER.constraint));
    let weighed = context.recipe.constraints_for(DRIVER).map(|it| it.weigh(failure.clone()));
    worst(weighed.collect()).unwrap_or_else(|| Verdict::skipped(reason))
}

/// For each node with GPUs in use, one of the pods that use them.
async fn gpu_holders(context: &Context) -> Result<BTreeMap<String, String>> {
    let mut holders = BTreeMap::new();
    let pods = Api::<Pod>::all(context.client.clone());
    cluster::for_each(&pods, ListParams::default().fields(cluster::UNFINISHED), |pod| {
        let Some(spec) = &pod.spec else { return };
        let containers = spec.containers.iter().chain(spec.init_containers.iter().flatten());
        let mut limits = containers.filter_map(|c| c.resources.as_ref()?.limits.as_ref());
        if let Some(node) = &spec.node_name
            && limits.any(|limits| {
                limits.iter().any(|(name, it)| nodes::is_gpu_resource(name) && it.0 != "0")
            })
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

enum Inspection {
    LeftOut(String),
    /// The driver's version is read only for a constraint.
    Sound {
        seen: String,
        driver: Option<String>,
    },
}

impl Inspector<'_> {
    async fn inspect(&self, node: &Node) -> Result<Inspection> {
        let name = node.name_any();
        if nodes::is_leaving(node) {
            return Ok(Inspection::LeftOut("being deleted".into()));
        }
        ensure!(nodes::is_ready(node), "it is not Ready");
        if nodes::is_cordoned(node) {
            return Ok(Inspection::LeftOut("cordoned".into()));
        }
        let offers = nodes::gpu_offers(node);
        ensure!(
            !offers.is_empty(),
            "it is labelled as a GPU node, but advertises no {GPU_RESOURCE}"
        );
        for GpuOffer { resource, capacity, allocatable, .. } in &offers {
            ensure!(
                allocatable >= capacity,
                "only {allocatable} of its {capacity} {resource} are allocatable"
            );
        }
        if let Some(holder) = self.holders.get(&name) {
            return Ok(Inspection::LeftOut(format!("busy with pod {holder}")));
        }
        let (mut findings, mut driver) = (Vec::new(), None);
        for offer in &offers {
            driver = self.try_offer(node, offer).await?;
            let GpuOffer { resource, allocatable, .. } = offer;
            findings.push(match offer.is_shared {
                true => format!("1 {resource}, which is shared, so that only one was asked for"),
                false => format!("{allocatable} of {allocatable} {resource}"),
            });
        }
        Ok(Inspection::Sound { seen: findings.join(", and "), driver })
    }

    /// Returns the driver's version, if a constraint needs it.
    async fn try_offer(&self, node: &Node, offer: &GpuOffer<'_>) -> Result<Option<String>> {
        let needs_driver = self.context.recipe.constraints_for(DRIVER).next().is_some();
        let mut script = smi::script("nvidia-smi -L");
        if needs_driver {
            script +=
                &format!("\nversion=$({})\necho \"{DRIVER_LINE}$version\"", smi::DRIVER_QUERY);
        }
        let workloads = &self.context.workloads;
        let program = Program::Script { image: &self.image, script: &script };
        let mut draft = workloads.draft("gpu", &[node], program).await?;
        // The device plugin may refuse a request for several shares.
        let asked = if offer.is_shared { 1 } else { offer.allocatable };
        gpu_pod::ask_for(&mut draft, offer.resource, asked, self.runtime_class);
        let (ended, listing) = workloads.run(draft).await?;
        println!("nvidia-smi on {}:\n{}", node.name_any(), listing.trim());
        let last_line = listing.trim().lines().last().unwrap_or_default();
        ensure!(ended.exit_code == 0, "nvidia-smi exited {}: {last_line}", ended.exit_code);

        let seen = smi::count_devices(&listing);
        ensure!(
            seen == asked,
            "nvidia-smi sees {seen} GPUs in a pod with {asked} {}",
            offer.resource
        );
        let driver = listing.lines().find_map(|line| line.strip_prefix(DRIVER_LINE));
        let driver = driver.map(str::trim).filter(|version| !version.is_empty());
        ensure!(driver.is_some() || !needs_driver, "nvidia-smi names no driver");
        Ok(driver.map(String::from))
    }
}
