//! Finding a kind that the program was not built with.

use std::collections::BTreeMap;

use anyhow::Result;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::{Api, Client};
use testrig_validation::Kind;

use crate::cluster::{self, request};

/// A kind, as the cluster serves it.
#[derive(Clone)]
pub(crate) struct Served {
    pub resource: ApiResource,
    pub namespaced: bool,
}

impl Served {
    /// Without a namespace, for all of them.
    pub fn api(&self, client: &Client, namespace: Option<&str>) -> Api<DynamicObject> {
        match namespace.filter(|_| self.namespaced) {
            Some(namespace) => Api::namespaced_with(client.clone(), namespace, &self.resource),
            None => Api::all_with(client.clone(), &self.resource),
        }
    }
}

/// Those of an API group, the preferred one first. There are none if it is not served.
pub(crate) async fn served_versions(client: &Client, group: &str) -> Result<Vec<String>> {
    if group.is_empty() {
        return Ok(vec!["v1".to_owned()]);
    }
    let groups = request("discover the API groups", client.list_api_groups()).await?.groups;
    let own = groups.into_iter().filter(|it| it.name == group);
    Ok(own.flat_map(|it| it.versions).map(|it| it.version).collect())
}

/// In its own version if that is served, and else in the one that the cluster prefers.
pub(crate) async fn find(client: &Client, kind: &Kind) -> Result<Option<Served>> {
    let mut versions = served_versions(client, &kind.group).await?;
    versions.sort_by_key(|version| *version != kind.version);
    for version in versions {
        let found = GroupVersionKind::gvk(&kind.group, &version, &kind.name);
        let api_version = found.api_version();
        let action = format!("discover {api_version}");
        let listed = match kind.group.is_empty() {
            true => request(&action, client.list_core_api_resources(&version)).await?,
            false => request(&action, client.list_api_group_resources(&api_version)).await?,
        };
        let mut resources = listed.resources.into_iter().filter(|it| !it.name.contains('/'));
        if let Some(it) = resources.find(|resource| resource.kind == kind.name) {
            let resource = ApiResource::from_gvk_with_plural(&found, &it.name);
            return Ok(Some(Served { resource, namespaced: it.namespaced }));
        }
    }
    Ok(None)
}

/// Every object of a kind. There are none if it is not served.
pub(crate) async fn list(
    client: &Client,
    api_version: &str,
    kind: &str,
) -> Result<Vec<DynamicObject>> {
    match find(client, &Kind::new(api_version, kind)).await? {
        Some(served) => cluster::list(&served.api(client, None), ListParams::default()).await,
        None => Ok(Vec::new()),
    }
}

/// The names by which roles know these kinds. One that is not served yet gets the usual plural,
/// since its CRD may arrive while a validator waits.
pub async fn plurals<'a>(
    client: &Client,
    kinds: impl IntoIterator<Item = &'a Kind>,
) -> BTreeMap<Kind, String> {
    let named = kinds.into_iter().map(async |kind| {
        let usual =
            ApiResource::from_gvk(&GroupVersionKind::gvk(&kind.group, &kind.version, &kind.name));
        let served = find(client, kind).await.ok().flatten();
        (kind.clone(), served.map_or(usual, |it| it.resource).plural)
    });
    futures::future::join_all(named).await.into_iter().collect()
}
