//! `gpu-operator-health`: the operator, its ClusterPolicy and its DCGM exporter are ready.

use anyhow::Result;
use kube::ResourceExt;
use testrig_core::outcome::Verdict;

use super::rollout::{of_daemon_set, of_deployment};
use super::{Context, Finding, gpu_operator, note, verdict_from};
use crate::{cluster, discovery};

const POLICY: &str = "cluster-policy";

pub(super) async fn check(context: &Context) -> Result<Verdict> {
    let deployments = gpu_operator::deployments(context).await?;
    let Some(namespace) = deployments.first().and_then(ResourceExt::namespace) else {
        return Ok(gpu_operator::absent(context, false));
    };
    let mut faults = Vec::new();
    for deployment in deployments {
        let subject = format!("Deployment {}", cluster::full_name(&deployment));
        note(&mut faults, &subject, of_deployment(deployment));
    }
    let (name, state) = policy(context).await?;
    note(&mut faults, &format!("ClusterPolicy {name}"), state);
    let exporter = context.inspect(&namespace, gpu_operator::EXPORTER, of_daemon_set).await?;
    note(&mut faults, &format!("DaemonSet {namespace}/{}", gpu_operator::EXPORTER), exporter);
    Ok(verdict_from(&faults, "See the operator's log"))
}

async fn policy(context: &Context) -> Result<(String, Finding)> {
    let policies = discovery::list(&context.client, "nvidia.com/v1", "ClusterPolicy").await?;
    // The operator heeds only one, which has another name on OpenShift.
    let Some(policy) = policies.iter().find(|it| it.name_any() == POLICY || policies.len() == 1)
    else {
        return Ok((POLICY.into(), Err("not found".into())));
    };
    let state = match policy.data["status"]["state"].as_str() {
        Some("ready") => Ok("ready".into()),
        state => Err(format!("its state is {}", state.unwrap_or("not set"))),
    };
    Ok((policy.name_any(), state))
}
