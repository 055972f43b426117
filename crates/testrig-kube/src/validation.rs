//! What a validation has in a cluster beside its Jobs: applying it, and sweeping it away by label.

use std::collections::BTreeMap;

use anyhow::Context;
use futures::future::{join_all, try_join_all};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Pod, Secret, Service, ServiceAccount};
use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, Role, RoleBinding};
use kube::api::{ApiResource, DeleteParams, DynamicObject, ListParams, Patch, PatchParams};
use kube::runtime::wait::{await_condition, conditions};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use crate::connection::Connection;
use crate::labels;
use crate::requests::{PATIENCE, code, explain, failed_to, is_missing, patiently};
use crate::rights::Right;

const RBAC: &str = "rbac.authorization.k8s.io";
const OWNER: &str = "/metadata/ownerReferences/0";
const MANAGE: &[&str] = &["create", "patch", "deletecollection"];

/// What a validation takes on top of [`crate::rights::STEPS`].
pub const RIGHTS: &[Right] = &[
    Right { group: "", resource: "configmaps", verbs: MANAGE },
    Right { group: "", resource: "serviceaccounts", verbs: MANAGE },
    Right { group: "", resource: "services", verbs: &["deletecollection"] },
    Right { group: RBAC, resource: "roles", verbs: MANAGE },
    Right { group: RBAC, resource: "rolebindings", verbs: MANAGE },
    Right { group: RBAC, resource: "clusterroles", verbs: MANAGE },
    Right { group: RBAC, resource: "clusterrolebindings", verbs: MANAGE },
];

/// And what it takes if its validators make namespaces.
pub const BENCHMARK_RIGHTS: &[Right] =
    &[Right { group: "", resource: "namespaces", verbs: &["delete", "list", "watch"] }];

/// Every kind that a validation applies. So whatever is applied is also swept.
fn kinds() -> [ApiResource; 7] {
    [
        ApiResource::erase::<Secret>(&()),
        ApiResource::erase::<ConfigMap>(&()),
        ApiResource::erase::<ServiceAccount>(&()),
        ApiResource::erase::<Role>(&()),
        ApiResource::erase::<RoleBinding>(&()),
        ApiResource::erase::<ClusterRole>(&()),
        ApiResource::erase::<ClusterRoleBinding>(&()),
    ]
}

fn api(connection: &Connection, kind: &ApiResource, namespace: &str) -> Api<DynamicObject> {
    match kind.kind.starts_with("Cluster") {
        true => Api::all_with(connection.client.clone(), kind),
        false => Api::namespaced_with(connection.client.clone(), namespace, kind),
    }
}

/// Whether the role is known not to exist. The API would bind it all the same.
pub async fn lacks_cluster_role(connection: &Connection, name: &str) -> bool {
    is_missing(&Api::<ClusterRole>::all(connection.client.clone()), name).await
}

/// Applies manifests on the server's side, in the connection's namespace unless they name one.
///
/// One may name another of them as its owner, without the uid. It is then left out if its
/// namespace is missing or terminating.
pub async fn apply(connection: &Connection, manifests: &[Value]) -> anyhow::Result<()> {
    let mut waves = BTreeMap::<_, Vec<_>>::new();
    for manifest in manifests {
        // Binding a role that does not exist yet takes the verb `bind`.
        let order = (manifest.pointer(OWNER).is_some(), manifest.get("roleRef").is_some());
        waves.entry(order).or_default().push(manifest.clone());
    }
    let mut uids = BTreeMap::new();
    let identity = |kind: &Value, name: &Value| format!("{kind} {name}");
    for mut wave in waves.into_values() {
        for owner in wave.iter_mut().filter_map(|manifest| manifest.pointer_mut(OWNER)) {
            owner["uid"] = json!(uids.get(&identity(&owner["kind"], &owner["name"])));
        }
        // Every request is seen to its end: one that is dropped could arrive after the sweep.
        let results = join_all(wave.iter().map(|it| apply_one(connection, it))).await;
        for (manifest, uid) in wave.iter().zip(results) {
            uids.insert(identity(&manifest["kind"], &manifest["metadata"]["name"]), uid?);
        }
    }
    Ok(())
}

/// Returns the object's uid.
async fn apply_one(connection: &Connection, manifest: &Value) -> anyhow::Result<Option<String>> {
    let kind = kinds().into_iter().find(|kind| manifest["kind"] == kind.kind);
    let kind = kind.with_context(|| format!("a validation has no {}", manifest["kind"]))?;
    let name = manifest["metadata"]["name"].as_str().unwrap_or_default();
    let namespace = manifest["metadata"]["namespace"].as_str().unwrap_or(connection.namespace());
    let api = api(connection, &kind, namespace);
    let (params, patch) = (PatchParams::apply(labels::TESTRIG).force(), Patch::Apply(manifest));
    let lacks_namespace = |error: &kube::Error| {
        code(error) == Some(404) || explain(error).contains("being terminated")
    };
    match patiently(|| api.patch_metadata(name, &params, &patch)).await {
        Ok(object) => Ok(object.uid()),
        Err(ref error) if manifest.pointer(OWNER).is_some() && lacks_namespace(error) => Ok(None),
        Err(error) => Err(failed_to(format!("apply the {} {name}", kind.kind))(error)),
    }
}

/// Removes what a run's validators made, and then what the run made for them. Its steps' pods
/// must be gone. The stored reports go only `with_reports`.
pub async fn sweep(connection: &Connection, run: &str, with_reports: bool) -> anyhow::Result<()> {
    // The ledger outlives the sweep.
    let mut selector = format!("{}={run},!{}", labels::RUN, labels::LEDGER);
    if !with_reports {
        selector += &format!(",!{}", labels::REPORT);
    }
    let which = ListParams::default().labels(&selector);
    let remove = async |kind: ApiResource| {
        let (api, how) = (api(connection, &kind, connection.namespace()), DeleteParams::default());
        let removed = patiently(|| api.delete_collection(&how, &which)).await;
        removed.map(drop).map_err(failed_to(format!("delete the run's {}", kind.plural)))
    };
    // Rights go even if a pod will not.
    let pods = remove_pods(connection, &which).await;
    let kinds = kinds().into_iter().chain([ApiResource::erase::<Service>(&())]);
    join_all(kinds.map(remove)).await.into_iter().chain([pods]).collect()
}

/// Deletes those of these namespaces that exist, and waits until what ran in them is gone.
pub async fn remove_namespaces(connection: &Connection, names: &[&str]) -> anyhow::Result<()> {
    let (api, how) = (Api::<Namespace>::all(connection.client.clone()), DeleteParams::default());
    let remove = async |name: &&str| {
        let deleted = patiently(|| api.delete_opt(name, &how)).await;
        let deleted = deleted.map_err(failed_to(format!("delete the namespace {name}")))?;
        let Some(uid) = deleted.and_then(|it| it.left()?.uid()) else { return Ok(()) };
        let gone = await_condition(api.clone(), name, conditions::is_deleted(&uid));
        let advice =
            || format!("the namespace {name} is still terminating; see `kubectl describe`");
        tokio::time::timeout(PATIENCE, gone).await.with_context(advice)?.with_context(advice)?;
        anyhow::Ok(())
    };
    join_all(names.iter().map(remove)).await.into_iter().collect()
}

async fn remove_pods(connection: &Connection, which: &ListParams) -> anyhow::Result<()> {
    // Whoever could have used their last words is gone.
    let (api, how) = (connection.api::<Pod>(), DeleteParams::default().grace_period(1));
    let deleted = patiently(|| api.delete_collection(&how, which)).await;
    let deleted = deleted.map_err(failed_to("delete the pods that validators made"))?;
    let gone = deleted.left().into_iter().flatten().map(async |pod| {
        let uid = pod.uid().unwrap_or_default();
        await_condition(api.clone(), &pod.name_any(), conditions::is_deleted(&uid)).await
    });
    let advice = "pods that validators made are still terminating; see `kubectl get pods`";
    tokio::time::timeout(PATIENCE, try_join_all(gone)).await.context(advice)?.context(advice)?;
    Ok(())
}
