//! `gpu-operator-version`: the operator's version meets the recipe's constraint.

use anyhow::{Context as _, Result};
use k8s_openapi::api::apps::v1::Deployment;
use kube::ResourceExt;
use testrig_core::outcome::{Status, Verdict};
use testrig_validation::Threshold;
use testrig_validation::image::Reference;

use super::{Context, gpu_operator};

const VERSION_LABEL: &str = "app.kubernetes.io/version";

pub(super) async fn check(context: &Context) -> Result<Verdict> {
    let threshold = Threshold::GPU_OPERATOR_VERSION;
    let constrained = context.recipe.constraints_for(threshold).next().is_some();
    let deployments = gpu_operator::deployments(context).await?;
    let mut verdict = gpu_operator::absent(context, constrained);
    for deployment in &deployments {
        let name =
            format!("{}/{}", deployment.namespace().unwrap_or_default(), deployment.name_any());
        let version = version(deployment);
        println!("Deployment {name}: version {}", version.unwrap_or("unknown"));
        if !constrained {
            verdict = Verdict::skipped(format!("The recipe has no {}", threshold.constraint));
            continue;
        }
        let version = version.with_context(|| {
            format!("Deployment {name} has neither the label {VERSION_LABEL} nor a tagged image")
        })?;
        verdict = context.judge(threshold, version, format!("The GPU operator is at {version}"))?;
        if verdict.status != Status::Passed {
            break;
        }
    }
    Ok(verdict)
}

/// The label that its Helm chart sets, else its image's tag.
fn version(deployment: &Deployment) -> Option<&str> {
    deployment.labels().get(VERSION_LABEL).map(String::as_str).or_else(|| {
        let containers = &deployment.spec.as_ref()?.template.spec.as_ref()?.containers;
        let images = containers.iter().filter_map(|container| container.image.as_deref());
        images
            .map(Reference::parse)
            .find(|image| image.repository.contains(gpu_operator::NAME))?
            .tag
    })
}
