//! `dra-support`: Dynamic Resource Allocation is served, and a driver publishes devices.

use std::collections::BTreeMap;

use anyhow::Result;
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use kube::api::ListParams;
use testrig_core::outcome::Verdict;
use testrig_validation::components::DRA_DRIVER;
use testrig_validation::{Component, GpuAllocation};

use super::dra::{self, Device, GPU_DRIVER};
use super::rollout::{of_daemon_set, of_deployment};
use super::{Context, Finding, gpu_pod, note, verdict_from};
use crate::{cluster, discovery, nodes};

const COMPUTE_DOMAIN_DRIVER: &str = "compute-domain.nvidia.com";
const CLIQUE_LABEL: &str = "nvidia.com/gpu.clique";

pub(super) async fn check(context: &Context) -> Result<Verdict> {
    let classes = discovery::list(&context.client, dra::API_VERSION, "DeviceClass").await?;
    classes.iter().for_each(|class| println!("DeviceClass {}", class.name_any()));
    let slices = dra::slices(context).await?;
    let devices = dra::devices(&slices);
    let mut counts = BTreeMap::<_, usize>::new();
    devices.iter().for_each(|device| *counts.entry(&device.driver).or_default() += 1);
    counts.iter().for_each(|(driver, count)| println!("Driver {driver} publishes {count} devices"));

    let wanted = context.recipe.components().find(|it| it.name.contains("dra-driver"));
    Ok(match (wanted, context.recipe.component(DRA_DRIVER)) {
        (Some(driver), _) if classes.is_empty() && slices.is_empty() => {
            Verdict::failed(format!("The recipe has {}, but no driver is installed", driver.name))
        }
        (None, _) if classes.is_empty() && slices.is_empty() => {
            Verdict::skipped("The cluster has no DRA driver, and none is required")
        }
        _ if classes.is_empty() => {
            Verdict::failed("There is no DeviceClass, so no pod can claim a device")
        }
        (_, Some(driver)) => check_nvidias(context, driver, &devices).await?,
        _ if devices.is_empty() => {
            Verdict::failed("No DRA driver publishes a device. See its kubelet plugin's log")
        }
        _ => Verdict::passed(),
    })
}

async fn check_nvidias(
    context: &Context,
    driver: &Component,
    devices: &[Device],
) -> Result<Verdict> {
    let mut faults = Vec::new();
    let (place, all) = (driver.place(), ListParams::default);
    let controllers = cluster::list(&context.api::<Deployment>(place), all()).await?;
    note_part(&mut faults, "-controller", controllers, of_deployment);
    let plugins = cluster::list(&context.api::<DaemonSet>(place), all()).await?;
    note_part(&mut faults, "-kubelet-plugin", plugins, of_daemon_set);
    let nodes = context.nodes().await?;
    note(&mut faults, "NVIDIA's devices", availability(devices, &nodes));
    if !faults.is_empty() {
        return Ok(verdict_from(&faults, "See the driver's logs"));
    }

    let publishes = |node| devices.iter().any(|it| it.is_free_whole_gpu() && it.is_on(node));
    let mut message = match nodes.iter().any(|node| is_working(node) && publishes(node)) {
        true => gpu_pod::try_one(context, Some(GpuAllocation::Claim)).await?.account,
        false => "No whole GPU is published, so none was claimed".into(),
    };
    if nodes.iter().any(|node| node.labels().contains_key(CLIQUE_LABEL)) {
        message +=
            &format!(". IMEX channels, on nodes with {CLIQUE_LABEL}, are left to AICR's image");
    }
    Ok(Verdict { message, ..Verdict::passed() })
}

/// The chart's names start with that of its release, which varies.
fn note_part<K: ResourceExt<DynamicType = ()>>(
    faults: &mut Vec<String>,
    ending: &str,
    mut workloads: Vec<K>,
    judge: fn(K) -> Finding,
) {
    let is_the_part =
        |name: String| name.ends_with(ending) && name.split('-').any(|it| it == "dra");
    workloads.retain(|it| is_the_part(it.name_any()));
    if workloads.is_empty() {
        note(faults, &format!("{} {DRA_DRIVER}{ending}", K::kind(&())), Err("not found".into()));
    }
    for it in workloads {
        note(faults, &format!("{} {}", K::kind(&()), cluster::full_name(&it)), judge(it));
    }
}

fn is_working(node: &Node) -> bool {
    nodes::is_ready(node) && !nodes::is_cordoned(node)
}

fn availability(devices: &[Device], nodes: &[Node]) -> Finding {
    const AVAILABLE: &str = "available";
    let working = Vec::from_iter(nodes.iter().filter(|node| is_working(node)));
    let mut counts = BTreeMap::<_, usize>::new();
    for device in
        devices.iter().filter(|it| [GPU_DRIVER, COMPUTE_DOMAIN_DRIVER].contains(&&*it.driver))
    {
        let is_reachable = working.iter().any(|node| device.is_on(node));
        let by_node = if is_reachable { AVAILABLE } else { "on no Ready, uncordoned node" };
        *counts.entry(device.hindrance.unwrap_or(by_node)).or_default() += 1;
    }
    let text =
        Vec::from_iter(counts.iter().map(|(state, count)| format!("{count} {state}"))).join(", ");
    match counts.contains_key(AVAILABLE) {
        true => Ok(text),
        false if counts.is_empty() => {
            Err(format!("{GPU_DRIVER} and {COMPUTE_DOMAIN_DRIVER} publish none"))
        }
        false => Err(text),
    }
}
