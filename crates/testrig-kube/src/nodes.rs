//! The nodes that pods could land on.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::Node;
use kube::Api;
use kube::api::ListParams;
use testrig_core::delivery::ARCHITECTURE_LABEL;
use testrig_core::nodes;

use crate::connection::Connection;
use crate::requests::{code, failed_to, once, patiently};

const PAGE: u32 = 500;

type Labels = BTreeMap<String, String>;

/// The labels of each node. There are none for a user who may not list nodes, whose pods find out
/// for themselves.
pub struct Nodes(Vec<Labels>);

impl Nodes {
    /// As much as the user's rights let one see of the nodes.
    pub async fn list(connection: &Connection) -> Self {
        let nodes = Api::<Node>::all(connection.client.clone());
        let listed = once(nodes.list_metadata(&ListParams::default())).await;
        Self(listed.into_iter().flatten().filter_map(|node| node.metadata.labels).collect())
    }

    /// Those of the nodes that `selector` matches. With no such node, an autoscaler may yet add one.
    pub fn architectures<'a>(&'a self, selector: &'a Labels) -> BTreeSet<&'a str> {
        let matches = |node: &&Labels| selector.iter().all(|(key, it)| node.get(key) == Some(it));
        let places = self.0.iter().filter(matches).chain([selector]);
        places.filter_map(|labels| labels.get(ARCHITECTURE_LABEL).map(String::as_str)).collect()
    }
}

/// Every node, by its name. Unlike [`Nodes::list`], this fails without the right to list them.
pub async fn survey(connection: &Connection) -> anyhow::Result<BTreeMap<String, nodes::Node>> {
    let api = Api::<Node>::all(connection.client.clone());
    let (mut all, mut params) = (BTreeMap::new(), ListParams::default().limit(PAGE));
    loop {
        let page = patiently(|| api.list(&params)).await.map_err(|error| match code(&error) {
            Some(403) => anyhow::anyhow!(
                "you lack a right at {}: list on nodes, which a Test with `nodes` needs; \
                 docs/nodes.md has the ClusterRole",
                connection.cluster.server
            ),
            _ => failed_to("list the nodes")(error),
        })?;
        all.extend(page.items.into_iter().map(describe));
        match page.metadata.continue_.filter(|token| !token.is_empty()) {
            Some(token) => params = params.continue_token(&token),
            None => return Ok(all),
        }
    }
}

fn describe(Node { metadata, spec, status }: Node) -> (String, nodes::Node) {
    let spec = spec.unwrap_or_default();
    let mut conditions = status.and_then(|it| it.conditions).into_iter().flatten();
    let ailment = match conditions.find(|it| it.type_ == "Ready") {
        Some(ready) if ready.status == "True" => None,
        Some(ready) => Some(ready.message.or(ready.reason).unwrap_or(ready.status)),
        None => Some("its kubelet has not reported".into()),
    };
    let node = nodes::Node {
        labels: metadata.labels.unwrap_or_default(),
        taints: spec.taints.into_iter().flatten().map(|it| (it.key, it.effect)).collect(),
        ailment,
        is_cordoned: spec.unschedulable == Some(true),
    };
    (metadata.name.unwrap_or_default(), node)
}
