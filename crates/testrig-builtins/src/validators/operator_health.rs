//! `operator-health`: the GPU operator's pods, and those that it manages, are ready.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::core::Selector;
use testrig_core::outcome::Verdict;

use super::gpu_operator::{self, NAME};
use super::{Context, Finding, note, verdict_from};
use crate::cluster::{self, find_obstacle};

pub(super) async fn check(context: &Context) -> Result<Verdict> {
    let deployments = gpu_operator::deployments(context).await?;
    let mut selectors = BTreeSet::from([format!("app={NAME}")]);
    for spec in deployments.iter().filter_map(|deployment| deployment.spec.as_ref()) {
        selectors.insert(Selector::try_from(spec.selector.clone())?.to_string());
    }
    let mut pods = BTreeMap::new();
    for selector in &selectors {
        pods.append(&mut live_pods(context, selector).await?);
    }
    if pods.is_empty() && deployments.is_empty() {
        return Ok(gpu_operator::absent(context, false));
    }
    anyhow::ensure!(!pods.is_empty(), "The GPU operator's Deployment has no pod");

    pods.append(&mut live_pods(context, &format!("app.kubernetes.io/managed-by={NAME}")).await?);
    let mut faults = Vec::new();
    for (name, pod) in &pods {
        note(&mut faults, &format!("Pod {name}"), readiness(pod));
    }
    Ok(verdict_from(&faults, "See `kubectl describe pod` and `kubectl logs`"))
}

/// By `NAMESPACE/NAME`, less those that are going away or have been replaced.
async fn live_pods(context: &Context, selector: &str) -> Result<BTreeMap<String, Pod>> {
    let params = ListParams::default().labels(selector).fields(cluster::UNFINISHED);
    let pods = cluster::list(&context.api::<Pod>(gpu_operator::namespace(context)), params).await?;
    Ok(pods
        .into_iter()
        .filter(|pod| pod.metadata.deletion_timestamp.is_none())
        .map(|pod| (cluster::full_name(&pod), pod))
        .collect())
}

fn readiness(pod: &Pod) -> Finding {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    if conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True") {
        return Ok("ready".into());
    }
    Err(find_obstacle(pod).map_or("not ready".into(), |obstacle| format!("not ready ({obstacle})")))
}
