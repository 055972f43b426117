//! `gke-gpu-nic-networks` and `gke-gpu-nic-topology`: what GPUDirect TCPXO needs of a GKE cluster.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use kube::api::DynamicObject;
use serde::Deserialize;
use testrig_core::outcome::Verdict;
use testrig_validation::GKE_ACCELERATOR_LABEL;

use super::{Context, Finding, note, verdict_from};
use crate::discovery;

const NICS: usize = 8;
const API_VERSION: &str = "networking.gke.io/v1";
const PARAMETERS: &str = "GKENetworkParamSet";
const ACCELERATOR: &str = "nvidia-h100-mega-80gb";
const ANNOTATION: &str = "networking.gke.io/nic-info";

pub(super) async fn check_networks(context: &Context) -> Result<Verdict> {
    let mut networks = discovery::list(&context.client, API_VERSION, "Network").await?;
    networks.retain(|network| network.name_any().contains("gpu-nic"));
    let sets = discovery::list(&context.client, API_VERSION, PARAMETERS).await?;
    let mut faults = Vec::new();
    let count = format!("{} of {NICS}", networks.len());
    let census = if networks.len() < NICS { Err(count) } else { Ok(count) };
    note(&mut faults, "Networks with `gpu-nic` in their names", census);
    for network in &networks {
        note(&mut faults, &format!("Network {}", network.name_any()), of_network(network, &sets));
    }
    Ok(verdict_from(&faults, &format!("Create a Network and a {PARAMETERS} for each GPU NIC")))
}

fn of_network(network: &DynamicObject, sets: &[DynamicObject]) -> Finding {
    let reference = &network.data["spec"]["parametersRef"];
    let name = reference["name"].as_str().filter(|_| reference["kind"] == PARAMETERS);
    let name = name.ok_or(format!("it names no {PARAMETERS}"))?;
    if !sets.iter().any(|set| set.name_any() == name) {
        return Err(format!("its {PARAMETERS} {name} does not exist"));
    }
    let conditions = || network.data["status"]["conditions"].as_array().into_iter().flatten();
    let is = |kind: &str, status: &str| {
        conditions().any(|it| it["type"] == kind && it["status"] == status)
    };
    match is("Ready", "True") && !is("ParamsReady", "False") {
        true => Ok(format!("Ready, and bound to {name}")),
        false => Err("not Ready".into()),
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Interface {
    #[serde(default)]
    birth_name: String,
    #[serde(default)]
    pci_address: String,
}

pub(super) async fn check_topology(context: &Context) -> Result<Verdict> {
    let mut nodes = context.nodes().await?;
    nodes.retain(|node| {
        node.labels().get(GKE_ACCELERATOR_LABEL).is_some_and(|it| it == ACCELERATOR)
    });
    ensure!(
        !nodes.is_empty(),
        "No node has {GKE_ACCELERATOR_LABEL}={ACCELERATOR}, which TCPXO needs"
    );
    let mut layouts = Vec::new();
    for node in &nodes {
        match interfaces(node) {
            Some(interfaces) => layouts.push((node.name_any(), slots(interfaces))),
            None => {
                println!("Node {}: left out, since {ANNOTATION} is not readable", node.name_any())
            }
        }
    }
    if layouts.is_empty() {
        return Ok(Verdict::skipped(format!("No node has a readable {ANNOTATION}")));
    }
    let mut votes = BTreeMap::<_, usize>::new();
    layouts
        .iter()
        .flat_map(|(_, slots)| slots)
        .for_each(|slots| *votes.entry(slots).or_default() += 1);
    let usual = votes.into_iter().max_by_key(|(_, count)| *count).map(|(slots, _)| slots);
    let mut faults = Vec::new();
    for (name, slots) in &layouts {
        let finding = slots.as_ref().map_err(String::clone).and_then(|slots| {
            match usual.and_then(|usual| slots.difference(usual).next()) {
                Some(slot) => {
                    Err(format!("it has a NIC in the PCI slot {slot}, unlike other nodes"))
                }
                None => Ok(format!("eth1 to eth{NICS}")),
            }
        });
        note(&mut faults, &format!("Node {name}"), finding);
    }
    let mut verdict =
        verdict_from(&faults, "Give the node pool the eight GPU networks and no other");
    if faults.is_empty() {
        verdict.message = format!("{} of {} nodes could be checked", layouts.len(), nodes.len());
    }
    Ok(verdict)
}

fn interfaces(node: &Node) -> Option<Vec<Interface>> {
    serde_json::from_str(node.annotations().get(ANNOTATION)?).ok()
}

/// The PCI addresses of the GPU NICs, or what is wrong with them.
fn slots(interfaces: Vec<Interface>) -> Result<BTreeSet<String>, String> {
    let numbered =
        |it: Interface| Some((it.birth_name.strip_prefix("eth")?.parse().ok()?, it.pci_address));
    let mut by_number: BTreeMap<usize, String> =
        interfaces.into_iter().filter_map(numbered).collect();
    by_number.remove(&0);
    if let Some(beyond) = by_number.keys().find(|&&number| number > NICS) {
        return Err(format!("it has eth{beyond}"));
    }
    if let Some(lacking) = (1..=NICS).find(|it| by_number.get(it).is_none_or(String::is_empty)) {
        return Err(format!("it has no PCI slot for eth{lacking}"));
    }
    let slots = BTreeSet::from_iter(by_number.into_values());
    if slots.len() == NICS { Ok(slots) } else { Err("two of its NICs share a PCI slot".into()) }
}
