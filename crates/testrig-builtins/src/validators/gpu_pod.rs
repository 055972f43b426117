//! A pod that is given one GPU, by DRA or by the device plugin.

use anyhow::{Context as _, Result, bail, ensure};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::ResourceExt;
use serde_json::json;
use testrig_validation::contract::{GPU_RESOURCE, env};
use testrig_validation::{GpuAllocation, Kind};

use super::Context;
use super::context::required;
use super::dra::{self, GPU_DRIVER};
use super::workloads::{Draft, Program, node_of};
use crate::snapshot::smi;
use crate::{cluster, discovery, nodes};

/// A pod that asked for one GPU, and saw some.
pub(super) struct Trial {
    pub pod: Pod,
    pub gpus_seen: u64,
    /// What happened, in words.
    pub account: String,
}

pub(super) async fn try_one(context: &Context, policy: Option<GpuAllocation>) -> Result<Trial> {
    let (workloads, image) = (&context.workloads, required(env::GPU_IMAGE)?);
    let script = smi::script("nvidia-smi -L");
    let (draft, way) =
        draft(context, policy, Program::Script { image: &image, script: &script }).await?;
    let name = workloads.launch(draft).await?.name;
    let ended = workloads.until_ended(&name).await?;
    let output = workloads.output(&name).await?;
    println!("{}", output.trim_end());
    let got = format!("A pod on {} got a GPU by {way}", node_of(&ended.pod).unwrap_or_default());
    if ended.exit_code != 0 {
        let first_line = output.lines().next().unwrap_or_default();
        bail!("{got}, but nvidia-smi exited {}: {first_line}", ended.exit_code);
    }
    let gpus_seen = smi::count_devices(&output);
    ensure!(gpus_seen > 0, "{got}, but nvidia-smi lists none");
    Ok(Trial { pod: ended.pod, gpus_seen, account: got })
}

/// Without a `policy`, by DRA if that has a GPU to give. Returns the mechanism's name too.
pub(super) async fn draft(
    context: &Context,
    policy: Option<GpuAllocation>,
    program: Program<'_>,
) -> Result<(Draft, &'static str)> {
    let usable = context.usable_nodes().await?;
    let devices = dra::devices(&dra::slices(context).await?);
    let has_device =
        |node: &&Node| devices.iter().any(|it| it.is_free_whole_gpu() && it.is_on(node));
    let by_claim = Vec::from_iter(usable.iter().filter(has_device));
    let by_plugin = Vec::from_iter(usable.iter().filter(|node| nodes::offers_a_gpu(node)));
    let claims = policy.map_or(!by_claim.is_empty(), |it| it == GpuAllocation::Claim);
    let (nodes, way) = if claims { (by_claim, "DRA") } else { (by_plugin, "the device plugin") };
    if nodes.is_empty() {
        let ways = policy.map_or(format!("DRA or {way}"), |policy| format!("{way} ({policy})"));
        bail!("No usable node offers a GPU by {ways}. See the GPU operator, and --node-selector");
    }
    let mut draft = context.workloads.draft("gpu", &nodes, program).await?;
    if claims {
        let claim = create_claim(context).await?;
        draft.pod["spec"]["resourceClaims"] = json!([{"name": "gpu", "resourceClaimName": claim}]);
        draft.container()["resources"]["claims"] = json!([{"name": "gpu"}]);
    } else {
        ask_for(&mut draft, GPU_RESOURCE, 1, cluster::nvidia_runtime_class(&context.client).await?);
    }
    Ok((draft, way))
}

/// From the device plugin.
pub(super) fn ask_for(draft: &mut Draft, resource: &str, count: u64, runtime_class: Option<&str>) {
    draft.container()["resources"]["limits"][resource] = count.to_string().into();
    draft.pod["spec"]["runtimeClassName"] = json!(runtime_class);
}

async fn create_claim(context: &Context) -> Result<String> {
    let served =
        discovery::find(&context.client, &Kind::new(dra::API_VERSION, "ResourceClaim")).await?;
    let kind = served.context("The cluster does not serve ResourceClaims")?.resource;
    let wish = match kind.version.as_str() {
        "v1alpha3" | "v1beta1" => json!({"name": "gpu", "deviceClassName": GPU_DRIVER}),
        _ => json!({"name": "gpu", "exactly": {"deviceClassName": GPU_DRIVER}}),
    };
    let metadata = context.workloads.metadata("claim").await?;
    let claim = json!({"metadata": metadata, "spec": {"devices": {"requests": [wish]}}});
    Ok(context.workloads.create(&kind, claim).await?.name_any())
}
