//! What the Kubernetes API tells: `K8s` and `NodeTopology`.

use std::collections::BTreeSet;

use anyhow::{Result, anyhow};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use testrig_validation::image::Reference;
use testrig_validation::{NodesByLabel, Placement, Reading, Readings, Toleration};

use super::Collection;
use crate::cluster::{self, request};
use crate::nodes;

/// The node that stands for the cluster.
pub struct SourceNode {
    pub name: String,
    pub has_gpu: bool,
    /// Its device plugin has one to give.
    pub offers_gpu: bool,
    /// What puts a pod there.
    pub affinity: serde_json::Value,
    pub tolerations: Vec<Toleration>,
    pub gpu_runtime_class: Option<&'static str>,
}

/// Adds what the API tells, and chooses the node for the rest, if any will do. A label lists
/// up to `most_nodes`.
pub async fn collect(
    client: &Client,
    placement: &Placement,
    most_nodes: usize,
    collection: &mut Collection,
) -> Result<Option<SourceNode>> {
    let (server, images, nodes) = tokio::join!(server(client), images(client), nodes::list(client));
    collection.add("K8s", "server", server);
    collection.add("K8s", "image", images);
    let topology = nodes.as_deref().map(topology).map_err(|error| anyhow!("{error:#}"));
    collection.add("NodeTopology", "summary", topology);

    let nodes = nodes?;
    collection.snapshot.add_node_labels(&by_label(&nodes), most_nodes);
    let Some(node) = choose(&nodes, placement) else { return Ok(None) };
    collection.add("K8s", "node", Ok(describe(node)));
    let name = node.name_any();
    collection.snapshot.metadata.insert("source-node", name.clone());
    let has_gpu = nodes::has_gpus(node);
    // Without the right to look, the default runtime is worth a try.
    let gpu_runtime_class =
        if has_gpu { cluster::nvidia_runtime_class(client).await.unwrap_or(None) } else { None };
    Ok(Some(SourceNode {
        affinity: nodes::affinity_to(&[node]),
        tolerations: nodes::tolerations([node], placement),
        name,
        has_gpu,
        offers_gpu: nodes::offers_a_gpu(node),
        gpu_runtime_class,
    }))
}

/// A GPU node if there is one, and else a worker rather than a tainted control plane node.
fn choose<'a>(nodes: &'a [Node], placement: &Placement) -> Option<&'a Node> {
    nodes
        .iter()
        .filter(|node| nodes::takes_pods(node) && placement.selects(node.labels()))
        .min_by_key(|node| (!nodes::has_gpus(node), nodes::blocking_taints(node).count()))
}

async fn server(client: &Client) -> Result<Readings> {
    let info = request("read the server's version", client.apiserver_version()).await?;
    Ok(texts([
        ("version", &info.git_version),
        ("platform", &info.platform),
        ("goVersion", &info.go_version),
    ]))
}

/// Tags by image name. Where a name has several, the first in text order stands for them.
async fn images(client: &Client) -> Result<Readings> {
    let mut tags = BTreeSet::new();
    cluster::for_each(&Api::<Pod>::all(client.clone()), ListParams::default(), |pod| {
        let Some(spec) = pod.spec else { return };
        let containers = spec.containers.iter().chain(spec.init_containers.iter().flatten());
        for image in containers.filter_map(|container| container.image.as_deref()) {
            let image = Reference::parse(image);
            let tag = image.tag.or(image.digest).unwrap_or("latest");
            tags.insert((image.short_name().to_owned(), tag.to_owned()));
        }
    })
    .await?;
    Ok(tags.into_iter().rev().map(|(name, tag)| (name, Reading::Text(tag))).collect())
}

fn topology(nodes: &[Node]) -> Readings {
    let labels: BTreeSet<_> = nodes.iter().flat_map(ResourceExt::labels).collect();
    let taints: BTreeSet<_> = nodes
        .iter()
        .flat_map(|node| node.spec.iter().flat_map(|spec| spec.taints.iter().flatten()))
        .map(|taint| (&taint.key, &taint.value, &taint.effect))
        .collect();
    [("node-count", nodes.len()), ("label-count", labels.len()), ("taint-count", taints.len())]
        .map(|(key, count)| (key.to_owned(), Reading::Count(count)))
        .into()
}

fn by_label(nodes: &[Node]) -> NodesByLabel<'_> {
    let mut labels = NodesByLabel::new();
    for node in nodes {
        for (key, value) in node.labels() {
            let having = labels.entry(key).or_default().entry(value).or_default();
            having.extend(node.metadata.name.as_deref());
        }
    }
    labels
}

fn describe(node: &Node) -> Readings {
    let info = node.status.as_ref().and_then(|status| status.node_info.clone()).unwrap_or_default();
    let runtime = &info.container_runtime_version;
    let (runtime_name, runtime_version) = runtime.split_once("://").unwrap_or_default();
    let provider_id = node.spec.as_ref().and_then(|s| s.provider_id.as_deref()).unwrap_or_default();
    let provider = match provider_id.split(['.', ':']).next().unwrap_or_default() {
        "aws" => "eks",
        "gce" => "gke",
        "azure" => "aks",
        "oci" | "ocid1" => "oke",
        other => other,
    };
    texts([
        ("source-node", &node.name_any()),
        ("provider", provider),
        ("provider-id", provider_id),
        ("container-runtime-id", runtime),
        ("container-runtime-name", runtime_name),
        ("container-runtime-version", runtime_version),
        ("kernel-version", &info.kernel_version),
        ("kubelet-version", &info.kubelet_version),
        ("operating-system", &info.operating_system),
        ("os-image", &info.os_image),
    ])
}

fn texts<const N: usize>(pairs: [(&str, &str); N]) -> Readings {
    let known = pairs.into_iter().filter(|(_, value)| !value.is_empty());
    known.map(|(key, value)| (key.to_owned(), value.into())).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn node(name: &str, ready: &str, gpus: &str, pool: &str) -> Node {
        serde_json::from_value(json!({
            "metadata": {"name": name, "labels": {"pool": pool}},
            "spec": {"providerID": "aws:///us-west-2a/i-0123"},
            "status": {
                "capacity": {"nvidia.com/gpu": gpus},
                "conditions": [{"type": "Ready", "status": ready}],
            },
        }))
        .unwrap()
    }

    #[test]
    fn a_working_gpu_node_is_preferred_within_the_selector() {
        let nodes = [
            node("cpu", "True", "0", "a"),
            node("down", "False", "8", "b"),
            node("gpu", "True", "8", "b"),
        ];
        let chosen = |selector| {
            choose(&nodes, &Placement::from_variables(selector, "").unwrap()).map(Node::name_any)
        };
        assert_eq!(chosen("").as_deref(), Some("gpu"));
        assert_eq!(chosen("pool=a").as_deref(), Some("cpu"));
        assert_eq!(chosen("pool=c"), None);
        assert_eq!(topology(&nodes)["label-count"], Reading::Count(2));
        assert_eq!(describe(&nodes[0])["provider"], "eks".into());
    }
}
