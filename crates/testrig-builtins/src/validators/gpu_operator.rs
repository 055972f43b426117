//! Finding NVIDIA's GPU operator, for the validators that look at it.

use anyhow::Result;
use k8s_openapi::api::apps::v1::Deployment;
use kube::ResourceExt;
use kube::api::ListParams;
use testrig_core::outcome::Verdict;

use super::Context;
use crate::cluster;

pub(super) const NAME: &str = "gpu-operator";
/// The DaemonSet and the Service that serve its GPUs' metrics.
pub(super) const EXPORTER: &str = "nvidia-dcgm-exporter";

/// Where the recipe puts the operator. If it does not say, any namespace will do.
pub(super) fn namespace(context: &Context) -> Option<&str> {
    context.recipe.gpu_operator()?.place()
}

pub(super) async fn deployments(context: &Context) -> Result<Vec<Deployment>> {
    let mut found = Vec::new();
    let api = context.api::<Deployment>(namespace(context));
    cluster::for_each(&api, ListParams::default(), |deployment| {
        let labelled = |key| deployment.labels().get(key).is_some_and(|value| value == NAME);
        if [NAME, "nvidia-gpu-operator"].contains(&deployment.name_any().as_str())
            || labelled("app")
            || labelled("app.kubernetes.io/component")
        {
            found.push(deployment);
        }
    })
    .await?;
    Ok(found)
}

/// The verdict on a cluster without the operator. `constrained`: a constraint is about it.
pub(super) fn absent(context: &Context, constrained: bool) -> Verdict {
    if context.recipe.gpu_operator().is_none() && !constrained {
        return Verdict::skipped("The cluster has no GPU operator, and none is required");
    }
    let place = namespace(context).map_or("the cluster".into(), |name| format!("namespace {name}"));
    Verdict::failed(format!("The recipe needs the GPU operator, and there is none in {place}"))
}
