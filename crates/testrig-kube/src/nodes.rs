//! The architectures of the nodes that pods could land on.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::Node;
use kube::Api;
use kube::api::ListParams;
use testrig_core::delivery::ARCHITECTURE_LABEL;

use crate::connection::Connection;
use crate::requests::once;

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
