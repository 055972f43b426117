//! What a validation has in a cluster beside its Jobs: applying it, and sweeping it away by label.

use anyhow::Context;
use futures::future::{join_all, try_join_all};
use k8s_openapi::api::core::v1::{ConfigMap, Pod, Service, ServiceAccount};
use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, Role, RoleBinding};
use kube::api::{ApiResource, DeleteParams, DynamicObject, ListParams, Patch, PatchParams};
use kube::runtime::wait::{await_condition, conditions};
use kube::{Api, ResourceExt};
use serde_json::Value;

use crate::connection::Connection;
use crate::labels;
use crate::requests::{PATIENCE, failed_to, is_missing, patiently};
use crate::rights::Right;

const RBAC: &str = "rbac.authorization.k8s.io";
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

/// Every kind that a validation applies. So whatever is applied is also swept.
fn kinds() -> [ApiResource; 6] {
    [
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
pub async fn apply(connection: &Connection, manifests: &[Value]) -> anyhow::Result<()> {
    // Binding a role that does not exist yet takes the verb `bind`.
    let (bindings, others): (Vec<_>, Vec<_>) =
        manifests.iter().partition(|manifest| manifest.get("roleRef").is_some());
    for wave in [others, bindings] {
        // Every request is seen to its end: one that is dropped could arrive after the sweep.
        let results = join_all(wave.into_iter().map(|it| apply_one(connection, it))).await;
        results.into_iter().collect::<anyhow::Result<()>>()?;
    }
    Ok(())
}

async fn apply_one(connection: &Connection, manifest: &Value) -> anyhow::Result<()> {
    let kind = kinds().into_iter().find(|kind| manifest["kind"] == kind.kind);
    let kind = kind.with_context(|| format!("a validation has no {}", manifest["kind"]))?;
    let name = manifest["metadata"]["name"].as_str().unwrap_or_default();
    let namespace = manifest["metadata"]["namespace"].as_str().unwrap_or(connection.namespace());
    let api = api(connection, &kind, namespace);
    let (params, patch) = (PatchParams::apply(labels::TESTRIG).force(), Patch::Apply(manifest));
    let applied = patiently(|| api.patch_metadata(name, &params, &patch)).await;
    applied.map(drop).map_err(failed_to(format!("apply the {} {name}", kind.kind)))
}

/// Removes what a run's validators made, and then what the run made for them. Its steps' pods
/// must be gone. The stored reports go only `with_reports`.
pub async fn sweep(connection: &Connection, run: &str, with_reports: bool) -> anyhow::Result<()> {
    let mut selector = format!("{}={run}", labels::RUN);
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
