//! Reading a cluster, for validators and snapshots.

use std::fmt::Debug;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use serde::de::DeserializeOwned;

/// The field selector for pods that still hold their resources.
pub(crate) const UNFINISHED: &str = "status.phase!=Succeeded,status.phase!=Failed";

const PAGE_SIZE: u32 = 250;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

/// Bounds a request, and words its error. `action` completes "Cannot ...".
pub(crate) async fn request<T>(
    action: &str,
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T> {
    match tokio::time::timeout(REQUEST_TIMEOUT, request).await {
        Ok(Ok(answer)) => Ok(answer),
        Ok(Err(kube::Error::Api(status))) => bail!("Cannot {action}: {}", status.message),
        Ok(Err(error)) => Err(anyhow!(error).context(format!("Cannot {action}"))),
        Err(_) => bail!("Cannot {action}: no answer within {REQUEST_TIMEOUT:?}"),
    }
}

/// Visits every object a page at a time, so that a large cluster's pods need not fit in memory.
pub(crate) async fn for_each<K: kube::Resource + Clone + DeserializeOwned + Debug>(
    api: &Api<K>,
    params: ListParams,
    mut visit: impl FnMut(K),
) -> Result<()> {
    let action = format!("list {}", api.resource_url().rsplit('/').next().unwrap_or_default());
    let mut params = params.limit(PAGE_SIZE);
    loop {
        let page = request(&action, api.list(&params)).await?;
        page.items.into_iter().for_each(&mut visit);
        match page.metadata.continue_.filter(|token| !token.is_empty()) {
            Some(token) => params = params.continue_token(&token),
            None => return Ok(()),
        }
    }
}

pub(crate) async fn list<K: kube::Resource + Clone + DeserializeOwned + Debug>(
    api: &Api<K>,
    params: ListParams,
) -> Result<Vec<K>> {
    let mut objects = Vec::new();
    for_each(api, params, |object| objects.push(object)).await?;
    Ok(objects)
}

/// `NAMESPACE/NAME`.
pub(crate) fn full_name(object: &impl ResourceExt) -> String {
    format!("{}/{}", object.namespace().unwrap_or_default(), object.name_any())
}

/// Why a pod is not getting on, if it is for more than the usual wait.
pub(crate) fn find_obstacle(pod: &Pod) -> Option<String> {
    let status = pod.status.as_ref()?;
    let unscheduled = status.conditions.iter().flatten().find_map(|condition| {
        (condition.type_ == "PodScheduled" && condition.status == "False")
            .then(|| explain(&condition.reason, &condition.message))
    });
    let containers = [&status.init_container_statuses, &status.container_statuses];
    unscheduled.or_else(|| {
        containers.into_iter().flatten().flatten().find_map(|container| {
            let waiting = container.state.as_ref()?.waiting.as_ref()?;
            let usual =
                matches!(waiting.reason.as_deref()?, "ContainerCreating" | "PodInitializing");
            (!usual).then(|| explain(&waiting.reason, &waiting.message))
        })
    })
}

/// Joins the reason and the message that Kubernetes gives for a state.
pub(crate) fn explain(reason: &Option<String>, message: &Option<String>) -> String {
    let parts: Vec<_> = [reason, message].into_iter().flatten().map(|part| part.trim()).collect();
    parts.join(": ")
}

/// The RuntimeClass that puts `nvidia-smi` into a container, where it is not the default.
pub(crate) async fn nvidia_runtime_class(client: &Client) -> Result<Option<&'static str>> {
    const NAME: &str = "nvidia";
    let classes = Api::<k8s_openapi::api::node::v1::RuntimeClass>::all(client.clone());
    Ok(request("get runtimeclasses", classes.get_opt(NAME)).await?.map(|_| NAME))
}
