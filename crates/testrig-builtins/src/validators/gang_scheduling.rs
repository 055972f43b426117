//! `gang-scheduling`: KAI places all pods of a group, or none.

use anyhow::{Context as _, Result, ensure};
use futures::future::try_join_all;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use kube::api::{ApiResource, ListParams};
use serde_json::{Value, json};
use testrig_core::outcome::Verdict;
use testrig_validation::Kind;
use testrig_validation::components::KAI_SCHEDULER;

use super::context::optional;
use super::rollout::of_deployment;
use super::workloads::{Program, node_of};
use super::{Context, note, verdict_from};
use crate::{cluster, discovery};

const QUEUE_VARIABLE: &str = "TESTRIG_KAI_QUEUE";
/// No node has it. Unlike a huge request, it meets no quota and makes no autoscaler add a node.
const IMPOSSIBLE_LABEL: &str = "testrig.dev/no-such-node";

pub(super) async fn check(context: &Context) -> Result<Verdict> {
    let component = context.recipe.component(KAI_SCHEDULER);
    let namespace = component.and_then(|it| it.place()).unwrap_or(KAI_SCHEDULER);
    let api = context.api::<Deployment>(Some(namespace));
    let deployments = cluster::list(&api, ListParams::default()).await?;
    if deployments.is_empty() && component.is_none() {
        return Ok(Verdict::skipped("The cluster has no KAI scheduler, and none is required"));
    }
    ensure!(
        !deployments.is_empty(),
        "The recipe has {KAI_SCHEDULER}, and the namespace {namespace} has no Deployment"
    );
    let mut faults = Vec::new();
    for deployment in deployments {
        let subject = format!("Deployment {}", cluster::full_name(&deployment));
        note(&mut faults, &subject, of_deployment(deployment));
    }
    if !faults.is_empty() {
        return Ok(verdict_from(&faults, "See `kubectl rollout status`"));
    }

    let kind = Kind::new("scheduling.run.ai/v2alpha2", "PodGroup");
    let served = discovery::find(&context.client, &kind).await?;
    let kind = served.context("The cluster does not serve KAI's PodGroups")?.resource;
    let (workloads, nodes) = (&context.workloads, context.probe_nodes().await?);
    let nodes = Vec::from_iter(nodes.iter());
    // This one is first, so the scheduler has had its chance with it once the other has run.
    let too_large = submit(context, &kind, &nodes, false).await?;
    let fitting = submit(context, &kind, &nodes, true).await?;
    let ends = try_join_all(fitting.iter().map(|name| workloads.until_ended(name))).await;
    for ended in ends.context("A group that fits did not complete")? {
        let (name, code) = (ended.pod.name_any(), ended.exit_code);
        ensure!(code == 0, "A group that fits did not complete: pod {name} exited {code}");
    }
    println!("A group that fits: both pods completed");
    for name in &too_large {
        let pod = workloads.pod(name).await?;
        let finding =
            node_of(&pod).map_or(Ok("not bound".into()), |it| Err(format!("bound to {it}")));
        note(&mut faults, &format!("Pod {name}, of a group that does not fit"), finding);
    }
    Ok(verdict_from(
        &faults,
        "The scheduler places pods one by one, so a job can hold GPUs and never start",
    ))
}

/// Creates a group of two, and returns the names of its pods.
async fn submit(
    context: &Context,
    kind: &ApiResource,
    nodes: &[&Node],
    fits: bool,
) -> Result<Vec<String>> {
    let (workloads, role) = (&context.workloads, if fits { "fitting" } else { "unfitting" });
    let queue = optional(QUEUE_VARIABLE).unwrap_or("default-queue".into());
    let group = json!({"metadata": workloads.metadata(role).await?, "spec": {"minMember": 2, "queue": queue}});
    let group = workloads.create(kind, group).await?.name_any();
    let mut names = Vec::new();
    for has_a_place in [true, fits] {
        let mut draft =
            workloads.draft(role, nodes, Program::Probe(&["print", "/dev/null"])).await?;
        let metadata = &mut draft.pod["metadata"];
        metadata["labels"]["kai.scheduler/queue"] = json!(queue);
        metadata["annotations"]["pod-group-name"] = json!(group);
        // KAI would put a pod with an owner into a group of its own making.
        metadata["ownerReferences"] = Value::Null;
        draft.pod["spec"]["schedulerName"] = KAI_SCHEDULER.into();
        if !has_a_place {
            draft.pod["spec"]["nodeSelector"][IMPOSSIBLE_LABEL] = "true".into();
        }
        names.push(workloads.launch(draft).await?.name);
    }
    Ok(names)
}
